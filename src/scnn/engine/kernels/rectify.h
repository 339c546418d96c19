// The ending of a library's convolution, in one pass over memory.
#include "ending.h"

struct InMemory {
    long long snippet;

    MEMBER Form at(const Arguments& a, int y, int x, int channel) const {
        const int offset = (y * a.width + x) * a.channels + channel;
        const long long size = (long long)a.height * a.width * a.channels, first = snippet * (1 + SOURCES) * size + offset;
        Form form;
        UNROLL for (int k = 0; k <= SOURCES; k++) {
#if INT8_INPUT && SETTLED  // the library has ended it already, but for the pooling
            form.plane[k] = (load((const unsigned char*)a.input + first + k * size) - a.input_levels->zero) * a.input_levels->step;
#elif INT8_INPUT  // the library saw levels, and `scale` is its answer to an image of ones
            const Levels levels = a.input_levels[k > 0];
            form.plane[k] = (load((const float*)a.input + first + k * size) - levels.zero * load(a.scale + offset)) * levels.step;
#else
            form.plane[k] = load((const Stored*)a.input + first + k * size);
#endif
        }
        form.noise = MOMENTS ? load(a.noise + snippet * size + offset) : splat(0.f);
        return form;
    }
};

INLINE void rectify(const Arguments& a, int snippet, int index, const float* sources) {
    const unsigned offset = index * LANES, pixel = offset / a.channels;
    end(a, InMemory{snippet}, snippet, pixel / a.output_width, pixel % a.output_width, offset % a.channels, sources);
}

FOR_EACH_ITEM(rectify)

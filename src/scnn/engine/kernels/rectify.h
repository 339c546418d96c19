// The epilogue of a library's convolution, in one pass over memory.
#include "epilogue.h"

struct InMemory {
    long long snippet;

    MEMBER Form at(const Arguments& a, int y, int x, int channel) const {
        const int offset = (y * a.width + x) * a.channels + channel;
        const long long size = (long long)a.height * a.width * a.channels, first = snippet * (1 + SOURCES) * size + offset;
        Form form;
        UNROLL for (int k = 0; k <= SOURCES; k++) {
#if INT8_INPUT  // the library saw levels, and `scale` is its answer to an image of ones
            const Quantisation levels = a.input_levels[k > 0];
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
    const unsigned row = WINDOW == 1 && STRIDE == 1 ? 0 : pixel / a.output_width;  // unpooled, an image is one long row
    end(a, InMemory{snippet}, snippet, row, pixel - row * a.output_width, offset % a.channels, sources);
}

FOR_EACH_ITEM(rectify)

// A convolution and its epilogue in one, so that the planes are unmixed while they are still in the cache.
// Each thread goes down a strip of the image.
#include "strip_cpu.h"
#include "epilogue.h"

// A strip of a form. Under `moments`, its noise is convolved beside its planes, with the squared weights.
struct FormStrip {
    Strip<1 + SOURCES> planes;
    Strip<1> noise;

    FormStrip(const Arguments& a, int widest)
        : planes(a, a.input, a.weights, widest), noise(a, a.noise, a.noise_weights, MOMENTS ? widest : 0) {}

    MEMBER void advance(const Arguments& a, int snippet, int top, int left, int right, bool follows) {
        planes.left = noise.left = left;
        planes.columns = noise.columns = right - left;
        planes.advance(a, snippet, top, follows);
        if (MOMENTS) noise.advance(a, snippet, top, follows);
    }

    static MEMBER Vector value_of(const Arguments& a, Vector sum, int plane, int channel) {
        return INT8_INPUT ? dequantised(sum, a.dequantisation + (plane > 0) * 2 * a.channels + channel, a.channels) : sum;
    }

    MEMBER Form at(const Arguments& a, int y, int x, int channel) const {
        Form form = {};
        UNROLL for (int k = 0; k <= SOURCES; k++) form.plane[k] = value_of(a, load(planes.sums_at(y, x, k) + channel), k, channel);
        // Winograd's sums cancel, and may leave a variance just below zero.
        if (MOMENTS) form.noise = larger(load(noise.sums_at(y, x, 0) + channel), splat(0.f));
        return form;
    }
};

// In an ordinary frame, the largest sum gives the largest value, so the rest of the epilogue runs once for a window.
INLINE void pool_sums(const Arguments& a, const FormStrip& strip, int frame, int row, int column) {
    const float* window[WINDOW * WINDOW];
    UNROLL for (int place = 0; place < WINDOW * WINDOW; place++) {  // beyond the edge, a place inside counts twice
        const int y = row * STRIDE - PADDING + place / WINDOW, x = column * STRIDE - PADDING + place % WINDOW;
        window[place] = strip.planes.sums_at(least(most(y, 0), a.height - 1), least(most(x, 0), a.width - 1), 0);
    }
    for (int channel = 0; channel < a.channels; channel += LANES) {
        Vector best = load(window[0] + channel);
        UNROLL for (int place = 1; place < WINDOW * WINDOW; place++) {
            const Vector sum = load(window[place] + channel);
            best = INT8_INPUT ? ((Integers)sum > (Integers)best ? sum : best) : larger(sum, best);
        }
        Form form = {};
        form.plane[0] = FormStrip::value_of(a, best, 0, channel) + load(a.shift + channel);
        Pool pool;
        admit(pool, form, nullptr);
        store_pool(a, pool, frame, row, column, channel, nullptr);
    }
}

INLINE void admit_column(Pool& pool, const Arguments& a, const FormStrip& strip, int snippet, int row, int x, int channel,
                         const float* sources) {
    ROLLED for (int y = row * STRIDE - PADDING; y < row * STRIDE - PADDING + WINDOW; y++)
        if (y >= 0 && y < a.height && x >= 0 && x < a.width) admit_at(pool, a, strip, snippet, y, x, channel, sources);
}

static __attribute__((noinline)) void end_row(const Arguments a, const FormStrip& strip, int snippet, int row, int from, int to) {
    float sources[SPAN * SOURCES + 1];
    memcpy(sources, a.sources + snippet * SPAN * SOURCES, 4 * SPAN * SOURCES);
#if !SOURCES && !RESIDUAL && WINDOW > 1
    for (int column = from; column < to; column++) pool_sums(a, strip, snippet, row, column);
#elif SOURCES && !MOMENTS && WINDOW == STRIDE + 1  // neighbouring windows share a column, which is unmixed once
    for (int channel = 0; channel < a.channels; channel += LANES) {
        Pool shared;
        admit_column(shared, a, strip, snippet, row, from * STRIDE - PADDING, channel, sources);
        for (int column = from; column < to; column++) {
            Pool pool = shared;
            ROLLED for (int x = column * STRIDE - PADDING + 1; x < (column + 1) * STRIDE - PADDING; x++)
                admit_column(pool, a, strip, snippet, row, x, channel, sources);
            admit_column(shared = Pool{}, a, strip, snippet, row, (column + 1) * STRIDE - PADDING, channel, sources);
            UNROLL for (int n = 0; n < SPAN; n++) pool.frame[n] = larger(pool.frame[n], shared.frame[n]);
            store_pool(a, pool, snippet, row, column, channel, sources);
        }
    }
#else
    for (int column = from; column < to; column++)
        for (int channel = 0; channel < a.channels; channel += LANES) end(a, strip, snippet, row, column, channel, sources);
#endif
}

// `strips` cut the output's columns evenly.
extern "C" void kernel(const Arguments* given, int snippets, int strips, int threads) {
    constexpr int BAND = TILE > 1 ? TILE / STRIDE : 1;  // the output rows of one item
#pragma omp parallel num_threads(threads)
    {
        const Arguments a = *given;
        const int wide = (a.output_width + strips - 1) / strips, bands = (a.output_height + BAND - 1) / BAND;
        FormStrip strip(a, (wide - 1) * STRIDE + WINDOW);
        int expected = -1;
#pragma omp for schedule(guided) nowait
        for (int item = 0; item < snippets * strips * bands; item++) {
            const int top = item % bands * BAND, snippet = item / bands / strips;
            const int from = item / bands % strips * wide, to = least(from + wide, a.output_width);
            if (from >= to) continue;
            const int left = most(0, from * STRIDE - PADDING), right = least(a.width, (to - 1) * STRIDE - PADDING + WINDOW);
            strip.advance(a, snippet, top * STRIDE - PADDING, left, right, item == expected && top);
            for (int row = top; row < least(top + BAND, a.output_height); row++) end_row(a, strip, snippet, row, from, to);
            expected = item + 1;
        }
    }
}

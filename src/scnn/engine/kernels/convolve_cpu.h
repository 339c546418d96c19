// A convolution and its epilogue in one, so that the planes are unmixed while they are still in the cache.
//
// A thread goes down a strip of the image. It copies each input row once, padded, so that the planes of a pixel, and the
// pixels that one tap meets, lie side by side. The convolution is then a plain product of matrices, whatever m and STEP.
// With TILE 4, four output rows come from six products, by Winograd's F(4, 3) down the columns.
#include <cstdlib>
#define UNROLL_WORDS _Pragma("GCC unroll 3")
#include "multiply_cpu.h"
#include "epilogue.h"

constexpr int PLANES = 1 + SOURCES, PHASES = STEP < KERNEL ? STEP : KERNEL, HALO = (KERNEL - 1) / STEP;
constexpr int FEW_ROWS = ROWS / 3;
constexpr int LINES = KERNEL + TILE - 1, SUMS = TILE > 1 ? LINES : WINDOW;  // the rows of input and of sums that are held
constexpr int TAPS = TILE > 1 ? KERNEL : KERNEL * KERNEL;                   // of one product

template <int COUNT>
static void sum_rows(const Word* const* taps, int count, int row, const Wide* weights, float* out, int stride) {
    multiply<COUNT>(
        count, weights,
        [=](int tap, int r) LAMBDA { return taps[tap] + row * WORDS + r * WORDS; },
        [=](int r, int v, Wide sums) LAMBDA { ((Wide*)(out + (row + r) * stride))[v] = sums; });
}

struct Strip {
    int pieces, stride, length;  // of the input's channels; the floats of a row of sums; the rows of one phase
    int left, columns;           // of the convolution's output
    Word* inputs;                // [LINES][pieces][PHASES][length][WORDS]
    float* sums;                 // [SUMS][length][stride]

    Strip(const Arguments& a, int widest)
        : pieces(a.input_channels / PIECE), stride((a.channels + BLOCK - 1) / BLOCK * BLOCK),
          length(((widest + HALO) * PLANES + FEW_ROWS) | 1) {
        const long words = (long)LINES * pieces * PHASES * length * WORDS, floats = (long)SUMS * length * stride;
        sums = (float*)aligned_alloc(64, (4 * (floats + words) + 63) / 64 * 64);
        inputs = (Word*)memset(sums + floats, 0, 4 * words);
    }
    ~Strip() { free(sums); }

    MEMBER Word* line(int slot, int piece, int phase) const {
        return inputs + ((slot * pieces + piece) * PHASES + phase) * length * WORDS;
    }

    MEMBER const Word* tap(int slot, int piece, int across) const {
        return line(slot, piece, across % STEP) + across / STEP * PLANES * WORDS;
    }

    // The columns of one phase that lie in the image. The others are cleared.
    struct Inside { int origin, first, last; };
    MEMBER Inside padded(const Arguments& a, int slot, int phase, bool has_row) const {
        const int origin = left * STEP - MARGIN + phase, count = columns + HALO;
        const int first = least(count, most(0, (STEP - 1 - origin) / STEP));
        const int last = has_row ? most(first, least(count, (a.input_width - origin + STEP - 1) / STEP)) : first;
        for (int piece = 0; piece < pieces; piece++) {
            Word* const start = line(slot, piece, phase);
            if (first) memset(start, 0, 4 * first * PLANES * WORDS);
            if (last < count) memset(start + last * PLANES * WORDS, 0, 4 * (count - last) * PLANES * WORDS);
        }
        return {origin, first, last};
    }

    MEMBER void product(const Word* const* taps, const Word* weights, float* out) const {
        const int rows = columns * PLANES, count = pieces * TAPS;
        for (int channel = 0; channel < stride; channel += BLOCK) {
            const Wide* own = (const Wide*)(weights + (long)channel * count * WORDS);
            int row = 0;
            for (; row + ROWS - FEW_ROWS < rows; row += ROWS) sum_rows<ROWS>(taps, count, row, own, out + channel, stride);
            for (; row < rows; row += FEW_ROWS) sum_rows<FEW_ROWS>(taps, count, row, own, out + channel, stride);
        }
    }

#if TILE > 1
#include "winograd_cpu.h"
#else
    int copied, convolved;  // the next input row and the next output row

    MEMBER void copy(const Arguments& a, long long snippet, int y) {
        const int channels = a.input_channels, apart = PHASES * length * WORDS, pieces = this->pieces;
        const long long size = (long long)a.input_height * a.input_width * channels;
        for (int phase = 0; phase < PHASES; phase++) {
            const Inside own = padded(a, (y + MARGIN) % LINES, phase, y >= 0 && y < a.input_height);
            Word* const start = line((y + MARGIN) % LINES, 0, phase);
            const Stored* row = (const Stored*)a.input + snippet * PLANES * size + (y * a.input_width + own.origin) * channels;
            // Three colours are quicker to move as four. The extra one is overwritten, or meets a weight of zero.
            constexpr int BYTES = PIECE * sizeof(Stored), ROUND = BYTES <= 8 ? 8 : (BYTES + 15) / 16 * 16;
            for (int x = own.first; x < own.last; x++)
                for (int piece = 0; piece < pieces; piece++) {
                    const Stored* from = row + x * STEP * channels + piece * PIECE;
                    Word* to = start + piece * apart + x * PLANES * WORDS;
                    if (BYTES > 4 && x + 1 < own.last) UNROLL for (int k = 0; k < PLANES; k++) memcpy(to + k * WORDS, from + k * size, ROUND);
                    else UNROLL for (int k = 0; k < PLANES; k++) memcpy(to + k * WORDS, from + k * size, BYTES);
                }
        }
    }

    MEMBER void convolve(const Arguments& a, int y) {
        const Word* taps[pieces * TAPS];
        for (int down = 0; down < KERNEL; down++)
            for (int piece = 0, slot = (y * STEP + down) % LINES; piece < pieces; piece++)
                UNROLL for (int across = 0; across < KERNEL; across++)
                    taps[piece * TAPS + down * KERNEL + across] = tap(slot, piece, across);
        float* const out = sums + y % SUMS * length * stride;
        if (!DEPTHWISE) return product(taps, (const Word*)a.weights, out);
        for (int piece = 0, rows = columns * PLANES, stride = this->stride; piece < pieces; piece++) {  // PIECE is LANES
            const Stored* own[TAPS];
            Vector weights[TAPS];
            UNROLL for (int index = 0; index < TAPS; index++) {
                own[index] = (const Stored*)taps[piece * TAPS + index];
                weights[index] = load((const float*)a.weights + index * a.channels + piece * PIECE);
            }
            for (int row = 0; row < rows; row++) {
                Vector sum = {};
                UNROLL for (int index = 0; index < TAPS; index++) sum += weights[index] * load(own[index] + row * PIECE);
                store(out + row * stride + piece * PIECE, sum);
            }
        }
    }

    // Fills the sums of the rows from `top` on. Those of the call before are kept if this one `follows` it.
    MEMBER void advance(const Arguments& a, long long snippet, int top, bool follows) {
        if (!follows) copied = convolved = -MARGIN;
        for (int y = most(convolved, most(top, 0)); y < least(top + WINDOW, a.height); convolved = ++y) {
            for (copied = most(copied, y * STEP - MARGIN); copied < y * STEP - MARGIN + KERNEL; copied++) copy(a, snippet, copied);
            convolve(a, y);
        }
    }
#endif

    MEMBER Form at(const Arguments&, int y, int x, int channel) const {
        const float* first = sums + ((unsigned)y % (TILE > 1 ? TILE : WINDOW) * length + (x - left) * PLANES) * stride + channel;
        Form form = {};
        UNROLL for (int k = 0; k < PLANES; k++) form.plane[k] = load(first + k * stride);
        return form;
    }
};

INLINE void admit_column(Pool& pool, const Arguments& a, const Strip& strip, int snippet, int row, int x, int channel,
                         const float* sources) {
    ROLLED for (int y = row * STRIDE - PADDING; y < row * STRIDE - PADDING + WINDOW; y++)
        if (y >= 0 && y < a.height && x >= 0 && x < a.width) admit_at(pool, a, strip, snippet, y, x, channel, sources);
}

static __attribute__((noinline)) void end_row(const Arguments a, const Strip& strip, int snippet, int row, int from, int to) {
    float sources[SPAN * SOURCES + 1];
    memcpy(sources, a.sources + snippet * SPAN * SOURCES, 4 * SPAN * SOURCES);
    if (SOURCES && WINDOW == STRIDE + 1) {  // neighbouring windows share a column, which is unmixed once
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
        return;
    }
    for (int column = from; column < to; column++)
        for (int channel = 0; channel < a.channels; channel += LANES) end(a, strip, snippet, row, column, channel, sources);
}

// `strips` cut the output's columns evenly.
extern "C" void kernel(const Arguments* given, int snippets, int strips, int threads) {
    constexpr int BAND = TILE > 1 ? TILE / STRIDE : 1;  // the output rows of one item
#pragma omp parallel num_threads(threads)
    {
        const Arguments a = *given;
        const int wide = (a.output_width + strips - 1) / strips, bands = (a.output_height + BAND - 1) / BAND;
        Strip strip(a, (wide - 1) * STRIDE + WINDOW);
        int expected = -1;
#pragma omp for schedule(static) nowait
        for (int item = 0; item < snippets * strips * bands; item++) {
            const int top = item % bands * BAND, snippet = item / bands / strips;
            const int from = item / bands % strips * wide, to = least(from + wide, a.output_width);
            if (from >= to) continue;
            strip.left = most(0, from * STRIDE - PADDING);
            strip.columns = least(a.width, (to - 1) * STRIDE - PADDING + WINDOW) - strip.left;
            strip.advance(a, snippet, top * STRIDE - PADDING, item == expected && top);
            for (int row = top; row < least(top + BAND, a.output_height); row++) end_row(a, strip, snippet, row, from, to);
            expected = item + 1;
        }
    }
}

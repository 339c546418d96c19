// A strip of an image while it is convolved: the few rows of input and of sums that the next output row needs.
//
// Each input row is copied once, padded, so that the planes of a pixel, and the pixels that one tap meets, lie side by
// side. The convolution is then a plain product of matrices, whatever m and STEP.
// With WHOLE_LINES, a tap is a whole line of the window, since a few colours alone would leave a word half empty.
// With TILE 4, four output rows come from six products, by Winograd's F(4, 3) down the columns.
//
// KERNEL, STEP and MARGIN are the convolution's size, stride and padding. WINDOW, STRIDE and PADDING are the pooling's.
#include <cstdlib>
#define UNROLL_WORDS _Pragma("GCC unroll 3")
#include "multiply_cpu.h"

constexpr int ACROSS = WHOLE_LINES ? 1 : KERNEL;       // the taps in one line of the window
constexpr int PHASES = STEP < ACROSS ? STEP : ACROSS;  // a row's columns are sorted by their remainder under STEP
constexpr int HALO = (ACROSS - 1) / STEP;              // the columns that a phase has beyond the output's
constexpr int FEW_ROWS = ROWS / 3;                     // that are multiplied at once at the end of a product
constexpr int LINES = KERNEL + TILE - 1, SUMS = TILE > 1 ? LINES : WINDOW;  // the rows of input and of sums that are held
constexpr int TAPS = TILE > 1 ? KERNEL : KERNEL * ACROSS;                   // of one product

template <int COUNT>
static void sum_rows(const Word* const* taps, int count, int row, const Wide* weights, float* out, int pitch) {
    multiply<COUNT>(
        count, weights,
        [=](int tap, int r) LAMBDA { return taps[tap] + row * WORDS + r * WORDS; },
        [=](int r, int v, Wide sums) LAMBDA { ((Wide*)(out + (row + r) * pitch))[v] = sums; });
}

template <int PLANES> struct Strip {
    const Factor* images;        // [snippets, PLANES, input_height, input_width, input_channels]
    const Word* weights;
    int pieces, pitch, length;   // of the input's channels; the floats of a row of sums; the rows of one phase
    int left, columns;           // of the convolution's output
    Word* inputs;                // [LINES][pieces][PHASES][length][WORDS]
    float* sums;                 // [SUMS][length][pitch]

    Strip(const Arguments& a, const void* images, const void* weights, int widest)
        : images((const Factor*)images), weights((const Word*)weights), pieces(WHOLE_LINES ? 1 : a.input_channels / PIECE),
          pitch((a.channels + BLOCK - 1) / BLOCK * BLOCK), length(((widest + HALO) * PLANES + FEW_ROWS) | 1) {
        const long words = (long)LINES * pieces * PHASES * length * WORDS, floats = (long)SUMS * length * pitch;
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

    // Fills some pixels with what stands for zero, which in int8 is each plane's own level.
    static MEMBER void clear(const Arguments& a, Word* to, int pixels) {
        if (INT8_INPUT)
            for (int row = 0; row < pixels * PLANES; row++)
                memset(to + row * WORDS, (int)a.input_levels[row % PLANES > 0].zero, 4 * WORDS);
        else if (pixels) memset(to, 0, 4 * pixels * PLANES * WORDS);
    }

    // The columns of one phase that lie in the image. The others are cleared.
    struct Inside { int origin, first, last; };
    MEMBER Inside padded(const Arguments& a, int slot, int phase, bool has_row) const {
        const int origin = left * STEP - MARGIN + phase, count = columns + HALO;
        const int first = least(count, most(0, (STEP - 1 - origin) / STEP));
        const int last = has_row ? most(first, least(count, (a.input_width - origin + STEP - 1) / STEP)) : first;
        for (int piece = 0; piece < pieces; piece++) {
            clear(a, line(slot, piece, phase), first);
            clear(a, line(slot, piece, phase) + last * PLANES * WORDS, count - last);
        }
        return {origin, first, last};
    }

    MEMBER void product(const Word* const* taps, const Word* weights, float* out) const {
        const int rows = columns * PLANES, count = pieces * TAPS;
        for (int channel = 0; channel < pitch; channel += BLOCK) {
            const Wide* block = (const Wide*)(weights + (long)channel * count * WORDS);
            int row = 0;
            for (; row + ROWS - FEW_ROWS < rows; row += ROWS) sum_rows<ROWS>(taps, count, row, block, out + channel, pitch);
            for (; row < rows; row += FEW_ROWS) sum_rows<FEW_ROWS>(taps, count, row, block, out + channel, pitch);
        }
    }

#if TILE > 1
#include "winograd_cpu.h"
#else
    int copied, convolved;  // the next input row and the next output row

#if WHOLE_LINES
    MEMBER void copy(const Arguments& a, long long snippet, int y) {
        // It is quicker to move whole registers. The extra values are overwritten, or meet a weight of zero.
        constexpr int COLOURS = PIECE / KERNEL, MOVED = (WORDS <= 2 ? 4 * WORDS : (WORDS + 3) / 4 * 16) / sizeof(Factor);
        const int width = a.input_width, columns = this->columns;
        const long long size = (long long)a.input_height * width * COLOURS;
        Word* to = line((y + MARGIN) % LINES, 0, 0);
        if (y < 0 || y >= a.input_height) return clear(a, to, columns);
        const Factor* row = images + snippet * PLANES * size + y * width * COLOURS;
        for (int column = 0, x = left * STEP - MARGIN; column < columns; column++, x += STEP, to += PLANES * WORDS) {
            if (x >= 0 && x * COLOURS + MOVED <= width * COLOURS) {
                UNROLL for (int k = 0; k < PLANES; k++)
                    memcpy(to + k * WORDS, row + k * size + x * COLOURS, MOVED * sizeof(Factor));
                continue;
            }
            clear(a, to, 1);
            const int first = most(x, 0), values = (least(x + KERNEL, width) - first) * COLOURS;
            for (int k = 0; k < PLANES && values > 0; k++)
                memcpy((Factor*)(to + k * WORDS) + (first - x) * COLOURS, row + k * size + first * COLOURS,
                       values * sizeof(Factor));
        }
    }
#else
    MEMBER void copy(const Arguments& a, long long snippet, int y) {
        const int channels = a.input_channels, apart = PHASES * length * WORDS, pieces = this->pieces;
        const long long size = (long long)a.input_height * a.input_width * channels;
        for (int phase = 0; phase < PHASES; phase++) {
            const Inside inside = padded(a, (y + MARGIN) % LINES, phase, y >= 0 && y < a.input_height);
            Word* const start = line((y + MARGIN) % LINES, 0, phase);
            const Factor* row = images + snippet * PLANES * size + (y * a.input_width + inside.origin) * channels;
            for (int x = inside.first; x < inside.last; x++)
                for (int piece = 0; piece < pieces; piece++) {
                    const Factor* from = row + x * STEP * channels + piece * PIECE;
                    Word* to = start + piece * apart + x * PLANES * WORDS;
                    UNROLL for (int k = 0; k < PLANES; k++) memcpy(to + k * WORDS, from + k * size, PIECE * sizeof(Factor));
                }
        }
    }
#endif

    MEMBER void convolve(const Arguments& a, int y) {
        const Word* taps[pieces * TAPS];
        for (int down = 0; down < KERNEL; down++)
            for (int piece = 0, slot = (y * STEP + down) % LINES; piece < pieces; piece++)
                UNROLL for (int across = 0; across < ACROSS; across++)
                    taps[piece * TAPS + down * ACROSS + across] = tap(slot, piece, across);
        float* const out = sums + y % SUMS * length * pitch;
        if (!DEPTHWISE) return product(taps, weights, out);
        for (int piece = 0, rows = columns * PLANES, pitch = this->pitch; piece < pieces; piece++) {  // PIECE is LANES
            const Factor* values[TAPS];
            Vector factors[TAPS];
            UNROLL for (int index = 0; index < TAPS; index++) {
                values[index] = (const Factor*)taps[piece * TAPS + index];
                factors[index] = load((const float*)weights + index * a.channels + piece * PIECE);
            }
            for (int row = 0; row < rows; row++) {
                Vector sum = {};
                UNROLL for (int index = 0; index < TAPS; index++) sum += factors[index] * load(values[index] + row * PIECE);
                store(out + row * pitch + piece * PIECE, sum);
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

    MEMBER const float* sums_at(int y, int x, int plane) const {
        return sums + ((unsigned)y % (TILE > 1 ? TILE : WINDOW) * length + (x - left) * PLANES + plane) * pitch;
    }
};

// An inverted residual block in one pass: a 1x1 convolution from INPUTS to HIDDEN channels, a depthwise one, and a 1x1
// one back to a few. The first two end in ACTIVATION. Each thread goes down a strip, and holds only KERNEL wide rows.
#include <cstdlib>
#define UNROLL_WORDS _Pragma("GCC unroll 4")
#include "multiply_cpu.h"
#include "epilogue.h"

constexpr int PLANES = 1 + SOURCES, INPUTS = PIECE, TAPS = KERNEL * KERNEL;
constexpr int PITCH = (OUTPUTS + WIDTH - 1) / WIDTH * WIDTH;  // the floats of a row of the last convolution
constexpr int SLACK = 3 * WIDTH / 2;                         // the most rows that are multiplied at once

// `weights` holds the three convolutions' one after the other, and `shift` their biases.
constexpr int DEPTHWISE_WEIGHTS = INPUTS * HIDDEN * sizeof(Stored) / 4, LAST_WEIGHTS = DEPTHWISE_WEIGHTS + TAPS * HIDDEN;

// Multiplies rows [count][FROM] into sums [count][TO], and perhaps a few more rows of each.
template <int FROM, int TO, int REGISTERS> static void pointwise(const Stored* rows, int count, const float* weights, float* sums) {
    constexpr int AT_ONCE = SLACK / REGISTERS, ROW_WORDS = FROM * sizeof(Stored) / 4;
    for (int row = 0; row < count; row += AT_ONCE)
        for (int channel = 0; channel < TO; channel += REGISTERS * WIDTH)
            multiply<AT_ONCE, REGISTERS, ROW_WORDS>(
                1, (const Wide*)(weights + channel * ROW_WORDS),
                [=](int, int r) LAMBDA { return (const Word*)(rows + (row + r) * FROM); },
                [=](int r, int v, Wide sum) LAMBDA { ((Wide*)(sums + (row + r) * TO + channel))[v] = sum; });
}

template <class Element> INLINE void store_activated(Form form, Vector bias, const float* sources, Element* to) {
    form.plane[0] += bias;
    Pool pool;
    admit(pool, form, sources);
    form = finish(pool, sources);
    UNROLL for (int k = 0; k < PLANES; k++) store(to + k * HIDDEN, form.plane[k]);
}

// Every buffer has a row for each plane of each of its columns.
struct WideStrip {
    int length;        // the rows of one line
    int from, to;      // the output's columns
    int snippet;
    float* lines;      // [KERNEL][length][HIDDEN]: the first convolution's output
    float* sums;       // [length][PITCH]: the last one's
    Stored* filtered;  // [length][HIDDEN]: the depthwise one's
    Stored* inputs;    // [length][INPUTS]
    float sources[SPAN * SOURCES + 1];

    WideStrip(int columns) : length(((columns - 1) * STEP + KERNEL) * PLANES + SLACK) {
        const long bytes = (4L * length * ((KERNEL + 1) * HIDDEN + PITCH + INPUTS) + 63) / 64 * 64;
        lines = (float*)memset(aligned_alloc(64, bytes), 0, bytes);
        sums = lines + KERNEL * length * HIDDEN;
        filtered = (Stored*)(sums + length * PITCH);
        inputs = filtered + length * HIDDEN;
    }
    ~WideStrip() { free(lines); }

    MEMBER float* line(int y) const { return lines + (y + MARGIN) % KERNEL * length * HIDDEN; }

    void expand(const Arguments& a, int y) {
        const int left = from * STEP - MARGIN, count = (to - from - 1) * STEP + KERNEL;
        const bool has_row = y >= 0 && y < a.input_height;
        const int first = least(count, most(0, -left)), last = has_row ? most(first, least(count, a.input_width - left)) : first;
        const long long size = (long long)a.input_height * a.input_width * INPUTS;
        const Stored* row = (const Stored*)a.input + snippet * PLANES * size + (y * a.input_width + left) * INPUTS;
        for (int x = first; x < last; x++)
            UNROLL for (int k = 0; k < PLANES; k++)
                memcpy(inputs + ((x - first) * PLANES + k) * INPUTS, row + k * size + x * INPUTS, INPUTS * sizeof(Stored));

        float* const wide = line(y);
        pointwise<INPUTS, HIDDEN, VECTORS>(inputs, (last - first) * PLANES, (const float*)a.weights, wide + first * PLANES * HIDDEN);
        for (int x = first; x < last; x++)
            for (int channel = 0; channel < HIDDEN; channel += LANES) {
                float* const place = wide + x * PLANES * HIDDEN + channel;
                Form form;
                UNROLL for (int k = 0; k < PLANES; k++) form.plane[k] = load(place + k * HIDDEN);
                store_activated(form, load(a.shift + channel), sources, place);
            }
        memset(wide, 0, 4 * first * PLANES * HIDDEN);
        memset(wide + last * PLANES * HIDDEN, 0, 4 * (count - last) * PLANES * HIDDEN);
    }

    void filter(const Arguments& a, int y) {
        const float* const weights = (const float*)a.weights + DEPTHWISE_WEIGHTS;
        const float* window[KERNEL];
        UNROLL for (int down = 0; down < KERNEL; down++) window[down] = line(y * STEP - MARGIN + down);
        for (int x = 0; x < to - from; x++)
            for (int channel = 0; channel < HIDDEN; channel += LANES) {
                Form form = {};
                UNROLL for (int tap = 0; tap < TAPS; tap++) {
                    const float* values = window[tap / KERNEL] + (x * STEP + tap % KERNEL) * PLANES * HIDDEN + channel;
                    const Vector weight = load(weights + tap * HIDDEN + channel);
                    UNROLL for (int k = 0; k < PLANES; k++) form.plane[k] += weight * load(values + k * HIDDEN);
                }
                store_activated(form, load(a.shift + HIDDEN + channel), sources, filtered + x * PLANES * HIDDEN + channel);
            }
    }

    void project(const Arguments& a, int y) {
        pointwise<HIDDEN, PITCH, LAST_VECTORS>(filtered, (to - from) * PLANES, (const float*)a.weights + LAST_WEIGHTS, sums);
        for (int x = from; x < to; x++)
            for (int start = 0; start < OUTPUTS; start += LANES) {
                const int channel = least(start, OUTPUTS - LANES);  // the last Vector may overlap the one before
                const int offset = (y * a.width + x) * OUTPUTS + channel;
                Form form;
                UNROLL for (int k = 0; k < PLANES; k++) form.plane[k] = load(sums + ((x - from) * PLANES + k) * PITCH + channel);
                form.plane[0] += load(a.shift + 2 * HIDDEN + channel);
                if (RESIDUAL) add_residual(a, snippet, offset, form);
                store_form(a, snippet, (long long)a.height * a.width * OUTPUTS, offset, form);
            }
    }
};

// `strips` cut the output's columns evenly.
extern "C" void kernel(const Arguments* given, int snippets, int strips, int threads) {
#pragma omp parallel num_threads(threads)
    {
        const Arguments a = *given;
        const int columns = (a.width + strips - 1) / strips;
        WideStrip strip(columns);
        int expected = -1, expanded;  // the item that follows the last, and the next input row
#pragma omp for schedule(guided) nowait
        for (int item = 0; item < snippets * strips * a.height; item++) {
            const int y = item % a.height, top = y * STEP - MARGIN;
            if (item != expected || !y) {
                strip.snippet = item / a.height / strips;
                strip.from = item / a.height % strips * columns;
                strip.to = least(strip.from + columns, a.width);
                memcpy(strip.sources, a.sources + strip.snippet * SPAN * SOURCES, 4 * SPAN * SOURCES);
                expanded = top;
            }
            if (strip.from >= strip.to) continue;
            for (expanded = most(expanded, top); expanded < top + KERNEL; expanded++) strip.expand(a, expanded);
            strip.filter(a, y);
            strip.project(a, y);
            expected = item + 1;
        }
    }
}

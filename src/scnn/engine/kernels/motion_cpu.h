// From snippets to their median, their sum and their moving cells, as schemes/motion.py defines them.
#include "sparse.h"

// The pairs that Batcher's odd-even merge sort compares. The compiler drops those that the median does not need.
struct SortingNetwork {
    int count = 0, low[256] = {}, high[256] = {};

    constexpr SortingNetwork() {
        for (int block = 1; block < SPAN; block *= 2)
            for (int apart = block; apart >= 1; apart /= 2)
                for (int start = apart % block; start + apart < SPAN; start += 2 * apart)
                    for (int i = start; i < start + apart && i + apart < SPAN; i++)
                        if (i / (2 * block) == (i + apart) / (2 * block)) {
                            low[count] = i;
                            high[count++] = i + apart;
                        }
    }
};
constexpr SortingNetwork NETWORK;

typedef unsigned char Byte;
typedef Pixel Pixels __attribute__((vector_size(AT_ONCE * sizeof(Pixel)), aligned(1), may_alias));
typedef unsigned short Sums __attribute__((vector_size(2 * AT_ONCE), aligned(2), may_alias));

// Takes AT_ONCE values of each frame, which lie `size` apart. `farthest` keeps their largest distances from the median.
INLINE void compare(const Pixel* frames, long long size, Pixel* median, unsigned short* total, Pixel* farthest, int pitch) {
    Pixels values[SPAN], sorted[SPAN];
    UNROLL for (int n = 0; n < SPAN; n++) sorted[n] = values[n] = *(const Pixels*)(frames + n * size);
    if (GAIN) {
        Sums sum = {};
        UNROLL for (int n = 0; n < SPAN; n++) sum += __builtin_convertvector(values[n], Sums);
        *(Sums*)total = sum;
    }
#pragma GCC unroll 256
    for (int pair = 0; pair < NETWORK.count; pair++) {
        const Pixels a = sorted[NETWORK.low[pair]], b = sorted[NETWORK.high[pair]];
        sorted[NETWORK.low[pair]] = a < b ? a : b;
        sorted[NETWORK.high[pair]] = a < b ? b : a;
    }
    const Pixels middle = *(Pixels*)median = sorted[(SPAN - 1) / 2];
    UNROLL for (int n = 0; n < SPAN; n++) {
        const Pixels distance = (values[n] < middle ? middle : values[n]) - (values[n] < middle ? values[n] : middle);
        Pixels& kept = *(Pixels*)(farthest + n * pitch);
        kept = distance > kept ? distance : kept;
    }
}

// One row of cells of each of a snippet's frames, without the margin.
static void mark_cells(const SparseArguments& a, int snippet, int cell_row) {
    const int values = 3 * a.input_width, pitch = 3 * CELL * a.cell_columns;
    const long long size = (long long)a.input_height * values;
    Pixel farthest[SPAN * pitch];
    memset(farthest, 0, sizeof farthest);
    for (int y = cell_row * CELL; y < least((cell_row + 1) * CELL, a.input_height); y++)
        for (int i = 0; i < values; i += AT_ONCE) {
            const int x = least(i, values - AT_ONCE);  // the last step overlaps the one before
            const long long in_image = (long long)y * values + x, at = snippet * size + in_image;
            compare(a.frames + snippet * SPAN * size + in_image, size, a.median + at, a.total + at, farthest + x, pitch);
        }
    const Level threshold = a.threshold;
    Byte is_far[SPAN * pitch];
    for (int i = 0; i < SPAN * pitch; i++) is_far[i] = farthest[i] > threshold;
    for (int n = 0; n < SPAN; n++) {
        Byte* const marks = a.cells + ((snippet * SPAN + n) * a.cell_rows + cell_row) * a.cell_columns;
        for (int column = 0, columns = a.cell_columns; column < columns; column++) {
            unsigned long long words[3 * CELL / 8], any = 0;
            memcpy(words, is_far + n * pitch + 3 * CELL * column, sizeof words);
            for (const auto word : words) any |= word;
            marks[column] = any != 0;
        }
    }
}

static void add_margin(const SparseArguments& a, int margin, const Byte* marks, Byte* __restrict cells) {
    const int rows = a.cell_rows, columns = a.cell_columns;
    Byte near[columns + 2 * margin];
    for (int row = 0; row < rows; row++) {
        memset(near, 0, sizeof near);
        for (int y = most(0, row - margin); y < least(rows, row + margin + 1); y++)
            for (int x = 0; x < columns; x++) near[margin + x] |= marks[y * columns + x];
        memset(cells + row * columns, 0, columns);
        for (int across = 0; across <= 2 * margin; across++)
            for (int x = 0; x < columns; x++) cells[row * columns + x] |= near[x + across];
    }
}

// `cells` gets three sets of marks: without a margin, with a margin of at most one cell, and with the whole margin.
extern "C" void kernel(const SparseArguments* given, int snippets, int, int threads) {
#pragma omp parallel num_threads(threads)
    {
        const SparseArguments a = *given;
        const int cells = a.cell_rows * a.cell_columns, all_cells = snippets * SPAN * cells;
#pragma omp for collapse(2) schedule(static)
        for (int snippet = 0; snippet < snippets; snippet++)
            for (int cell_row = 0; cell_row < a.cell_rows; cell_row++) mark_cells(a, snippet, cell_row);
#pragma omp for schedule(static) nowait
        for (int frame = 0; frame < snippets * SPAN; frame++) {
            Byte* const marks = a.cells + frame * cells;
            add_margin(a, least(a.margin, 1), marks, marks + all_cells);
            add_margin(a, a.margin, marks, marks + 2 * all_cells);
        }
    }
}

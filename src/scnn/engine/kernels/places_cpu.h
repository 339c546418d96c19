// Gives a row of a table to each place of the backgrounds' maps, and to each place of a frame's that overlaps a moving cell.
#include "sparse.h"

// Calls `stretch(y, from, to)` for each stretch of an image's places that have rows of their own, in order.
// The map and the cells cover the same picture, so overlaps are rounded outwards, as adaptive_max_pool2d does.
template <class Stretch> INLINE void for_each_stretch(const SparseArguments& a, int image, Stretch stretch) {
    const int snippet = image / (1 + a.span), frame = image % (1 + a.span) - 1, columns = a.cell_columns;
    if (frame < 0) {
        for (int y = 0; y < a.height; y++) stretch(y, 0, a.width);
        return;
    }
    const unsigned char* cells = a.cells + (snippet * a.span + frame) * a.cell_rows * columns;
    struct { int from, to; } found[columns];  // in one line of the map
    int count = 0, last_top = -1, last_bottom = -1;
    for (int y = 0; y < a.height; y++) {
        const int top = y * a.cell_rows / a.height, bottom = ((y + 1) * a.cell_rows + a.height - 1) / a.height;
        if (top != last_top || bottom != last_bottom) {  // a fine map has several lines in one row of cells
            unsigned char moves[columns];
            memcpy(moves, cells + top * columns, columns);
            for (int row = top + 1; row < bottom; row++)
                for (int x = 0; x < columns; x++) moves[x] |= cells[row * columns + x];
            count = 0;
            for (int x = 0; x < columns; x++) {
                if (!moves[x]) continue;
                found[count].from = most(x * a.width / columns, count ? found[count - 1].to : 0);
                while (x < columns && moves[x]) x++;
                found[count++].to = (x * a.width + columns - 1) / columns;
            }
            last_top = top, last_bottom = bottom;
        }
        for (int i = 0; i < count; i++) stretch(y, found[i].from, found[i].to);
    }
}

// `output` gets the count of rows, which the last place pads to a multiple of ROUND.
extern "C" void kernel(const SparseArguments* given, int images, int, int threads) {
    const SparseArguments a = *given;
    const int size = a.height * a.width;
    int first_rows[images + 1];
    first_rows[0] = 0;
#pragma omp parallel num_threads(threads) firstprivate(a, size)
    {
#pragma omp for schedule(static)
        for (int image = 0; image < images; image++) {
            int count = 0;
            for_each_stretch(a, image, [&](int, int from, int to) { count += to - from; });
            first_rows[image + 1] = count;
        }
#pragma omp single
        for (int image = 0; image < images; image++) first_rows[image + 1] += first_rows[image];
#pragma omp for schedule(static) nowait
        for (int image = 0; image < images; image++) {
            int* const index = a.index + image * size;
            const int background = first_rows[image - image % (1 + a.span)];
            for (int place = 0; place < size; place++) index[place] = background + place;
            int row = first_rows[image];
            for_each_stretch(a, image, [&](int y, int from, int to) {
                const int start = y * a.width + from, first = row;
                for (int i = 0; i < to - from; i++) index[start + i] = first + i;
                for (int i = 0; i < to - from; i++) a.places[first + i] = image * size + start + i;
                row += to - from;
            });
        }
    }
    int rows = first_rows[images];
    for (; rows % ROUND; rows++) a.places[rows] = a.places[rows - 1];
    *(int*)a.output = rows;
}

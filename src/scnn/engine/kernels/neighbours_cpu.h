// Lists, for each tap of a window and each of the output's rows, the input's row that it meets. `index` is the input's.
#include "sparse.h"

constexpr int CHUNK = 1024;

INLINE void list(const SparseArguments& a, Run run, int row) {
    UNROLL for (int across = 0; across < KERNEL; across++) {
        const int left = run.x * STEP - MARGIN + across * DILATION;
        const int first = least(run.length, most(0, (STEP - 1 - left) / STEP));
        const int last = most(first, least(run.length, (a.input_width - left + STEP - 1) / STEP));
        ROLLED for (int down = 0; down < KERNEL; down++) {
            const int y = run.y * STEP - MARGIN + down * DILATION;
            const int* __restrict index = a.index + (run.image * a.input_height + y) * a.input_width + left;
            int* __restrict neighbours = a.neighbours + (long long)(down * KERNEL + across) * a.rows + row;
            const int stop = y >= 0 && y < a.input_height ? last : first;
            for (int i = 0; i < first; i++) neighbours[i] = -1;
            for (int i = first; i < stop; i++) neighbours[i] = index[i * STEP];
            for (int i = stop; i < run.length; i++) neighbours[i] = -1;
        }
    }
}

extern "C" void kernel(const SparseArguments* given, int, int, int threads) {
    const SparseArguments a = *given;
#pragma omp parallel for schedule(static) num_threads(threads) firstprivate(a)
    for (int first = 0; first < a.rows; first += CHUNK)
        for (int row = first, stop = least(first + CHUNK, a.rows); row < stop;) {
            const Run run = run_from(a, row, stop);
            list(a, run, row);
            row += run.length;
        }
}

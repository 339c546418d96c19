// A convolution of a table, which reads each row's TAPS neighbours where they lie.
#define UNROLL_WORDS UNROLL
#include "multiply_cpu.h"
#include "sparse_epilogue.h"

constexpr int CHUNK = 96;  // rows that pass one block of weights while it is in the cache

extern "C" void kernel(const SparseArguments* given, int, int, int threads) {
    const SparseArguments a = *given;
    const int taps = a.input_channels / PIECE * TAPS;
#pragma omp parallel for collapse(2) schedule(static) num_threads(threads) firstprivate(a)
    for (int first = 0; first < a.rows; first += CHUNK)
        for (int channel = 0; channel < a.channels; channel += BLOCK) {
            const Wide* weights = (const Wide*)((const Word*)a.weights + (long long)channel * taps * WORDS);
            for (int row = first; row < least(first + CHUNK, a.rows); row += ROWS)
                multiply<ROWS>(
                    taps, weights,
                    [&](unsigned tap, int r) LAMBDA { return (const Word*)(neighbour(a, tap % TAPS, row + r) + tap / TAPS * PIECE); },
                    [&](int r, int v, Wide sums) LAMBDA { finish_outputs(a, row + r, channel + v * WIDTH, sums); });
        }
}

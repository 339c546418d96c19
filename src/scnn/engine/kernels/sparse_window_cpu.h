// A window on each channel of a table: a DEPTHWISE convolution, or else the max-pooling that follows a ReLU.
#include "sparse_epilogue.h"

extern "C" void kernel(const SparseArguments* given, int, int, int threads) {
    const SparseArguments a = *given;
#pragma omp parallel for schedule(static) num_threads(threads) firstprivate(a)
    for (int row = 0; row < a.rows; row++) {
        const Factor* taps[TAPS];
        UNROLL for (int tap = 0; tap < TAPS; tap++) taps[tap] = neighbour(a, tap, row);
        for (int channel = 0; channel < a.channels; channel += LANES) {
            Vector result = {};
            UNROLL for (int tap = 0; tap < TAPS; tap++) {
                const Vector values = load(taps[tap] + channel);
                if (DEPTHWISE) result += values * load((const float*)a.weights + tap * a.channels + channel);
                else result = larger(result, values);
            }
            if (DEPTHWISE) finish_output(a, row, channel, result);
            else store((Factor*)a.output + (long long)row * a.channels + channel, result);
        }
    }
}

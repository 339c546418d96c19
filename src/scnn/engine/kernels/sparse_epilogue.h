// What follows a sparse convolution: bias, residual and ACTIVATION.
#include "epilogue.h"
#include "sparse.h"

INLINE void finish_output(const SparseArguments& a, int row, int channel, Vector sum) {
    const long long offset = (long long)row * a.channels + channel;
    if (INT8_INPUT) sum = dequantised(sum, a.dequantisation + channel, a.channels);
    sum += load(a.bias + channel);
    if (RESIDUAL) sum += load_residual(a.residual, offset, a.residual_levels);
    store_output(a.output, offset, a.output_levels, ACTIVATION == RELU ? larger(sum, splat(0.f)) : activate(sum));
}

// The same for a whole register of sums, of which the last may lie beyond the channels.
template <class Register> INLINE void finish_outputs(const SparseArguments& a, int row, int channel, Register sums) {
    UNROLL for (int lane = 0; lane < sizeof sums / 4; lane += LANES)
        if (channel + lane < a.channels) finish_output(a, row, channel + lane, load((const float*)&sums + lane));
}

INLINE const Factor* neighbour(const SparseArguments& a, int tap, int row) {
    const long long source = a.neighbours[(long long)tap * a.rows + row];
    return source < 0 ? a.zeros : a.input + source * a.input_channels;
}

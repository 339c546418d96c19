// What follows a sparse convolution: bias, residual and ACTIVATION.
#include "epilogue.h"
#include "sparse.h"

INLINE void store_output(const SparseArguments& a, int row, int channel, Vector sum) {
    const long long offset = (long long)row * a.channels + channel;
    sum += load(a.bias + channel);
    if (RESIDUAL) sum += load(a.residual + offset);
    store((Stored*)a.output + offset, ACTIVATION == RELU ? larger(sum, splat(0.f)) : activate(sum));
}

// The same for a whole register of sums, of which the last may lie beyond the channels.
template <class Register> INLINE void store_outputs(const SparseArguments& a, int row, int channel, Register sums) {
    UNROLL for (int lane = 0; lane < sizeof sums / 4; lane += LANES)
        if (channel + lane < a.channels) store_output(a, row, channel + lane, load((const float*)&sums + lane));
}

INLINE const Stored* neighbour(const SparseArguments& a, int tap, int row) {
    const long long source = a.neighbours[(long long)tap * a.rows + row];
    return source < 0 ? a.zeros : a.input + source * a.input_channels;
}

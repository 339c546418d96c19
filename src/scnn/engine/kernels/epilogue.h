// What follows a convolution: bias, residual, ACTIVATION and max-pooling. Without pooling, WINDOW and STRIDE are 1.

enum { LINEAR, RELU, RELU6, SILU, HARDSWISH };  // as ACTIVATIONS in epilogues.py

#if MOMENTS
// As Hinge in canonical/moments.py. `lift` and `leftover` are already scaled by the spread.
struct Hinge { Vector share, lift, leftover; };

INLINE Hinge hinge(Vector gap, Vector spread) {
    const Vector zero = splat(0.f), limit = splat(8.f), inverse = reciprocal_root(larger(spread, splat(1e-30f)));
    Vector t = larger(gap, zero - gap) * inverse;
    t = if_less(t, limit, t, limit);
    const Vector density = if_less(t, limit, .39894228f * power_of_two(-.72134752f * t * t), zero);
    // Abramowitz and Stegun 26.2.17: the normal tail to within 7.5e-8.
    const Vector u = reciprocal(1.f + .2316419f * t);
    const Vector tail =
        density * u * (.31938153f + u * (-.356563782f + u * (1.781477937f + u * (-1.821255978f + u * 1.330274429f))));
    const Vector lift = density - t * tail;
    return {if_less(gap, zero, tail, 1.f - tail), spread * inverse * lift,
            spread * larger(tail * (1.f - tail) - lift * (t + lift), zero)};
}

INLINE Form relu(Form form) {
    Vector spread = form.noise;
    UNROLL for (int k = 1; k <= SOURCES; k++) spread = spread + form.plane[k] * form.plane[k];
    const Hinge h = hinge(form.plane[0], spread);
    form.plane[0] = larger(form.plane[0], splat(0.f)) + h.lift;
    UNROLL for (int k = 1; k <= SOURCES; k++) form.plane[k] = form.plane[k] * h.share;
    form.noise = h.share * h.share * form.noise + h.leftover;
    return form;
}

INLINE Form maximum(Form a, Form b) {
    Vector spread = a.noise + b.noise;
    UNROLL for (int k = 1; k <= SOURCES; k++) {
        a.plane[k] = a.plane[k] - b.plane[k];
        spread = spread + a.plane[k] * a.plane[k];
    }
    const Hinge h = hinge(a.plane[0] - b.plane[0], spread);
    b.plane[0] = larger(a.plane[0], b.plane[0]) + h.lift;
    UNROLL for (int k = 1; k <= SOURCES; k++) b.plane[k] = b.plane[k] + h.share * a.plane[k];
    b.noise = h.share * h.share * a.noise + (1.f - h.share) * (1.f - h.share) * b.noise + h.leftover;
    return b;
}

struct Pool {
    Form best;
    bool empty = true;
};

INLINE void admit(Pool& pool, const Form& form, const float*) {
    const Form rectified = ACTIVATION == RELU ? relu(form) : form;
    if (pool.empty) pool.best = rectified; else pool.best = maximum(pool.best, rectified);
    pool.empty = false;
}

INLINE Form finish(const Pool& pool, const float*) { return pool.best; }

#else  // projection; with SPAN 1 and no sources it is the ordinary layer
INLINE Vector activate(Vector x) {
    const Vector zero = splat(0.f), six = splat(6.f);
    if (ACTIVATION == RELU6) return smaller(larger(x, zero), six);
    if (ACTIVATION == HARDSWISH) return x * smaller(larger(x + 3.f, zero), six) * (1.f / 6);
    if (ACTIVATION != SILU) return x;
    const Vector faint = power_of_two(larger(-1.44269504f * larger(x, zero - x), splat(-100.f)));
    return if_less(x, zero, x * faint, x) * reciprocal(1.f + faint);
}

struct Pool {
    Vector frame[SPAN] = {};  // starting from zero is the ReLU, and only that is ever pooled
    Form summed = {};
};

INLINE void project(Form& summed, Vector value, int n, const float* sources) {
    summed.plane[0] = summed.plane[0] + value;
    UNROLL for (int k = 0; k < sources_of(n); k++) summed.plane[k + 1] = summed.plane[k + 1] + sources[n * SOURCES + k] * value;
}

INLINE void admit(Pool& pool, const Form& form, const float* sources) {
    if (ACTIVATION == LINEAR) pool.summed = form;
    else UNROLL for (int n = 0; n < SPAN; n++) {
        Vector value = form.plane[0];
        UNROLL for (int k = 0; k < sources_of(n); k++) value = value + sources[n * SOURCES + k] * form.plane[k + 1];
        pool.frame[n] = ACTIVATION == RELU ? larger(pool.frame[n], value) : activate(value);
        if (WINDOW == 1) project(pool.summed, pool.frame[n], n, sources);  // while that frame's sources are in registers
    }
}

INLINE Form finish(const Pool& pool, const float* sources) {
    Form form = pool.summed;
    if (ACTIVATION == LINEAR) return form;
    if (WINDOW > 1) UNROLL for (int n = 0; n < SPAN; n++) project(form, pool.frame[n], n, sources);
    UNROLL for (int k = 0; k <= SOURCES; k++) form.plane[k] = form.plane[k] * (1.f / SPAN);
    return form;
}
#endif

INLINE void add_residual(const Arguments& a, long long snippet, int offset, Form& form) {
    const long long size = (long long)a.height * a.width * a.channels, first = snippet * (1 + SOURCES) * size + offset;
    UNROLL for (int k = 0; k <= SOURCES; k++)
        form.plane[k] = form.plane[k] + load_residual(a.residual, first + k * size, a.residual_levels[k > 0]);
    if (MOMENTS) form.noise = form.noise + load(a.residual_noise + snippet * size + offset);
}

// `convolved.at(y, x, channel)` is the convolution's form there.
template <class Convolved>
INLINE void admit_at(Pool& pool, const Arguments& a, const Convolved& convolved, int snippet, int y, int x, int channel,
                     const float* sources) {
    Form form = convolved.at(a, y, x, channel);
    if (RESIDUAL) add_residual(a, snippet, (y * a.width + x) * a.channels + channel, form);
    form.plane[0] = form.plane[0] + load(a.shift + channel);
    admit(pool, form, sources);
}

INLINE void store_pool(const Arguments& a, const Pool& pool, int snippet, int row, int column, int channel,
                       const float* sources) {
    const long long size = (long long)a.output_height * a.output_width * a.channels;
    store_form(a, snippet, size, (row * a.output_width + column) * a.channels + channel, finish(pool, sources));
}

// Stores one Vector of each plane of the output.
template <class Convolved>
INLINE void end(const Arguments& a, const Convolved& convolved, int snippet, int row, int column, int channel,
                const float* sources) {
    Pool pool;
    if (WINDOW == 1 && STRIDE == 1) {
        admit_at(pool, a, convolved, snippet, row, column, channel, sources);
    } else {
        const int top = row * STRIDE - PADDING, left = column * STRIDE - PADDING;
        ROLLED for (int y = top; y < top + WINDOW; y++)
            UNROLL for (int step = 0; step < WINDOW; step++) {
                const int x = left + step;
                if (y >= 0 && y < a.height && x >= 0 && x < a.width)
                    admit_at(pool, a, convolved, snippet, y, x, channel, sources);
            }
    }
    store_pool(a, pool, snippet, row, column, channel, sources);
}

// Bias, residual, ReLU and max-pooling in one pass over memory. Without pooling, WINDOW and STRIDE are 1.

INLINE Form load_form(const Arguments& a, long long snippet, int offset, Vector bias) {
    const long long size = (long long)a.height * a.width * a.channels, first = snippet * (1 + SOURCES) * size + offset;
    Form form;
    UNROLL for (int k = 0; k <= SOURCES; k++) form.plane[k] = load((const Stored*)a.input + first + k * size);
    form.noise = MOMENTS ? load(a.noise + snippet * size + offset) : splat(0.f);
    if (RESIDUAL) {
        UNROLL for (int k = 0; k <= SOURCES; k++) form.plane[k] = form.plane[k] + load(a.residual + first + k * size);
        if (MOMENTS) form.noise = form.noise + load(a.residual_noise + snippet * size + offset);
    }
    form.plane[0] = form.plane[0] + bias;
    return form;
}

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
    const Form rectified = relu(form);
    if (pool.empty) pool.best = rectified; else pool.best = maximum(pool.best, rectified);
    pool.empty = false;
}

INLINE Form finish(const Pool& pool, const float*) { return pool.best; }

#else  // projection; with SPAN 1 and no sources it is the ordinary layer
struct Pool {
    Vector frame[SPAN] = {};  // starting from zero is the ReLU
};

INLINE void admit(Pool& pool, const Form& form, const float* sources) {
    UNROLL for (int n = 0; n < SPAN; n++) {
        Vector value = form.plane[0];
        UNROLL for (int k = 0; k < SOURCES; k++) value = value + sources[n * SOURCES + k] * form.plane[k + 1];
        pool.frame[n] = larger(pool.frame[n], value);
    }
}

INLINE Form finish(const Pool& pool, const float* sources) {
    Form form = {};
    UNROLL for (int n = 0; n < SPAN; n++) {
        form.plane[0] = form.plane[0] + pool.frame[n];
        UNROLL for (int k = 0; k < SOURCES; k++)
            form.plane[k + 1] = form.plane[k + 1] + sources[n * SOURCES + k] * pool.frame[n];
    }
    UNROLL for (int k = 0; k <= SOURCES; k++) form.plane[k] = form.plane[k] * (1.f / SPAN);
    return form;
}
#endif

INLINE void rectify(const Arguments& a, int snippet, int index, const float* sources) {
    const unsigned offset = index * LANES, pixel = offset / a.channels, channel = offset % a.channels;
    const Vector bias = load(a.shift + channel);
    Pool pool;
    if (WINDOW == 1 && STRIDE == 1) {
        admit(pool, load_form(a, snippet, offset, bias), sources);
    } else {
        const int top = pixel / a.output_width * STRIDE - PADDING, left = pixel % a.output_width * STRIDE - PADDING;
        ROLLED for (int y = top; y < top + WINDOW; y++)
            UNROLL for (int step = 0; step < WINDOW; step++) {
                const int x = left + step;
                if (y >= 0 && y < a.height && x >= 0 && x < a.width)
                    admit(pool, load_form(a, snippet, (y * a.width + x) * a.channels + channel, bias), sources);
            }
    }
    store_form(a, snippet, (long long)a.output_height * a.output_width * a.channels, offset, finish(pool, sources));
}

FOR_EACH_ITEM(rectify)

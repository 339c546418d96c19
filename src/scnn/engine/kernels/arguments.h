// An int8 value is (level - zero) * step. The mean has levels of its own, and the sensitivities share theirs.
struct Quantisation { float step, zero; };

// Mirrored by Arguments in native.py. Planes are [snippets, 1 + SOURCES, height, width, channels], the mean first.
struct Arguments {
    const void* input;
    const Stored* noise;
    const void* residual;
    const Stored* residual_noise;
    const void* weights;
    const void* noise_weights;
    const float* scale;
    const float* shift;
    const float* dequantisation;  // [2, 2, channels], as Int8Weights in int8.py gives it
    const float* sources;  // [snippets, SPAN, SOURCES]
    void* output;
    Stored* output_noise;
    int height, width, channels, output_height, output_width, input_height, input_width, input_channels;
    Quantisation input_levels[2], residual_levels[2], output_levels[2];
};

// TRIANGULAR sources are zero above the diagonal, so the first frames meet only some of them.
INLINE constexpr int sources_of(int frame) { return TRIANGULAR && frame < SOURCES ? frame + 1 : SOURCES; }

struct Form {
    Vector plane[1 + SOURCES];
    Vector noise;
};

// Each of a kernel's maps is either int8 or Stored. These read and write one Vector of it, `offset` values in.
INLINE Vector load_residual(const void* map, long long offset, Quantisation levels) {
#if INT8_RESIDUAL
    return (load((const unsigned char*)map + offset) - levels.zero) * levels.step;
#else
    return load((const Stored*)map + offset);
#endif
}

INLINE void store_output(void* map, long long offset, Quantisation levels, Vector values) {
#if INT8_OUTPUT
    store((unsigned char*)map + offset, values * (1.f / levels.step) + (levels.zero + .5f));
#else
    store((Stored*)map + offset, values);
#endif
}

INLINE void store_form(const Arguments& a, long long snippet, long long size, int offset, const Form& form) {
    const long long first = snippet * (1 + SOURCES) * size + offset;
    UNROLL for (int k = 0; k <= SOURCES; k++) store_output(a.output, first + k * size, a.output_levels[k > 0], form.plane[k]);
    if (MOMENTS) store(a.output_noise + snippet * size + offset, form.noise);
}

// From uint8 frames and their sources to normalised planes. `scale` and `shift` repeat the three colours LANES times.

INLINE void planes(const Arguments& a, int snippet, int index, const float* sources) {
    const long long size = (long long)a.height * a.width * a.channels;
    const unsigned char* frames = (const unsigned char*)a.input + snippet * SPAN * size + index * LANES;
    Vector frame[SPAN];
    Form form = {};
    UNROLL for (int n = 0; n < SPAN; n++) {
        frame[n] = load(frames + n * size);
        form.plane[0] = form.plane[0] + frame[n];
    }
    form.plane[0] = form.plane[0] * (1.f / SPAN);
    UNROLL for (int n = 0; n < SPAN; n++) {
        const Vector centred = frame[n] - form.plane[0];
        form.noise = form.noise + centred * centred;
        UNROLL for (int k = 0; k < sources_of(n); k++) form.plane[k + 1] = form.plane[k + 1] + sources[n * SOURCES + k] * centred;
    }
    const Vector scale = load(a.scale + index % 3 * LANES);
    form.plane[0] = form.plane[0] * scale + load(a.shift + index % 3 * LANES);
    form.noise = form.noise * scale * scale * (1.f / SPAN);
    UNROLL for (int k = 1; k <= SOURCES; k++) {
        form.plane[k] = form.plane[k] * scale * (1.f / SPAN);
        form.noise = form.noise - form.plane[k] * form.plane[k];
    }
    form.noise = larger(form.noise, splat(0.f));
    store_form(a, snippet, size, index * LANES, form);
}

FOR_EACH_ITEM(planes)

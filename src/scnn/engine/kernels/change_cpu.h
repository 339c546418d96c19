// From uint8 frames to the input of `input=change`. With STACK frames to a pass: the mean, then each one's grey
// difference from it. With STACK 0: each frame beside its own difference. `scale` and `shift` have the three colours.

INLINE void change(const Arguments& a, int snippet, int row, const float*) {
    constexpr int CHANNELS = STACK ? 3 + STACK : 6, GROUP = STACK ? STACK : 1;
    const long long pixels = (long long)a.height * a.width, values = 3 * a.width;
    const unsigned char* frames = (const unsigned char*)a.input + snippet * SPAN * 3 * pixels + row * values;
    const float scale[3] = {a.scale[0], a.scale[1], a.scale[2]}, shift[3] = {a.shift[0], a.shift[1], a.shift[2]};
    float mean[values];
    for (int i = 0; i < values; i++) mean[i] = 0;
    for (int n = 0; n < SPAN; n++)
        for (int i = 0; i < values; i++) mean[i] += frames[n * 3 * pixels + i] * (1.f / SPAN);
    for (int pass = 0; pass < SPAN / GROUP; pass++) {
        float line[a.width * CHANNELS];
        float* __restrict out = line;
        const unsigned char* __restrict own = frames + pass * GROUP * 3 * pixels;
        for (int x = 0; x < a.width; x++, out += CHANNELS) {
            UNROLL for (int c = 0; c < 3; c++) {
                out[c] = (STACK ? mean[3 * x + c] : own[3 * x + c]) * scale[c] + shift[c];
                if (!STACK) out[3 + c] = GAIN * (own[3 * x + c] - mean[3 * x + c]) * scale[c];
            }
            UNROLL for (int n = 0; n < STACK; n++) {
                float grey = 0;
                UNROLL for (int c = 0; c < 3; c++) grey += (own[n * 3 * pixels + 3 * x + c] - mean[3 * x + c]) * scale[c];
                out[3 + n] = GAIN / 3.f * grey;
            }
        }
        Stored* __restrict to = (Stored*)a.output + ((snippet * (SPAN / GROUP) + pass) * pixels + row * a.width) * CHANNELS;
        for (int i = 0; i < a.width * CHANNELS; i += LANES) store(to + i, load(line + i));
    }
}

FOR_EACH_ITEM(change)

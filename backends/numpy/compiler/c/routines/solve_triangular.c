EACH(step, 0, N) {
    const int64_t i = LOWER ? step : N - 1 - step;
    EACH(k, 0, K) y0[i * K + k] = x1[i * K + k];
    EACH(known, 0, step) {
        const int64_t j = LOWER ? known : N - 1 - known;
        EACH(k, 0, K) y0[i * K + k] -= x0[i * N + j] * y0[j * K + k];
    }
    if (!UNIT) EACH(k, 0, K) y0[i * K + k] /= x0[i * N + i];
}

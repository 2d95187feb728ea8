for (int64_t k = 0; k < K; k++) {
    const uint64_t key = KEY(x1[k]);
    int64_t low = 0;
    for (int64_t count = N; count;) {
        const int64_t half = count / 2;
        const int is_after = RIGHT ? key >= KEY(x0[low + half]) : key > KEY(x0[low + half]);
        low += is_after ? half + 1 : 0, count = is_after ? count - half - 1 : half;
    }
    y0[k] = low;
}

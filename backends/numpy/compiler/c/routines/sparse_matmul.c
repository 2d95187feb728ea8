// x0 holds the entries. Those of row i lie from x2[i] up to x2[i + 1], in the columns x3.
if (TRANSPOSED) FILL(y0, N * K, 0);
for (int64_t i = 0; i < M; i++) {
    if (K == 1 && !TRANSPOSED) {  // the total stays in a register
        T total = 0;
        for (int64_t e = x2[i]; e < x2[i + 1]; e++) total += x0[e] * x1[x3[e]];
        y0[i] = total;
        continue;
    }
    if (!TRANSPOSED) EACH(k, 0, K) y0[i * K + k] = 0;
    for (int64_t e = x2[i]; e < x2[i + 1]; e++) {
        int64_t to = TRANSPOSED ? x3[e] : i, from = TRANSPOSED ? i : x3[e];
#pragma omp simd
        for (int64_t k = 0; k < K; k++) y0[to * K + k] += x0[e] * x1[from * K + k];
    }
}

// Gaussian elimination with partial pivoting, of x0 beside the K columns of `b`. Rows are exchanged
// as soon as a better pivot is seen, so that no index depends on the data.
#if N > 6  // whole vectors are quicker, and what lies left of the pivot is not read again
#define ALONG_ROW(j, from) _Pragma("omp simd") for (int64_t j = 0; j < N; j++)
#else
#define ALONG_ROW(j, from) EACH(j, from, N)
#endif
T a[N * N], sign = 1, *b = y0;
EACH(i, 0, N * N) a[i] = x0[i];
#if SOLUTION
EACH(i, 0, N * K) b[i] = x1[i];
#endif
EACH(c, 0, N) {
    EACH(i, c + 1, N) if (SIZE_OF(a[i * N + c]) > SIZE_OF(a[c * N + c])) {
        ALONG_ROW(j, c) { const T kept = a[i * N + j]; a[i * N + j] = a[c * N + j], a[c * N + j] = kept; }
        EACH(k, 0, K) { const T kept = b[i * K + k]; b[i * K + k] = b[c * K + k], b[c * K + k] = kept; }
        sign = -sign;
    }
    EACH(i, c + 1, N) {
        const T factor = a[i * N + c] == 0 ? 0 : a[i * N + c] / a[c * N + c];
        ALONG_ROW(j, c + 1) a[i * N + j] -= factor * a[c * N + j];
        EACH(k, 0, K) b[i * K + k] -= factor * b[c * K + k];
    }
}
#undef ALONG_ROW
EACH(step, 0, N) {
    const int64_t i = N - 1 - step;
    EACH(j, i + 1, N) EACH(k, 0, K) b[i * K + k] -= a[i * N + j] * b[j * K + k];
    EACH(k, 0, K) b[i * K + k] /= a[i * N + i];
}
#include "routines/determinant.c"

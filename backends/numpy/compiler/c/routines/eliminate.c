// Gaussian elimination with partial pivoting, of x0 beside the K columns of `b`. Rows are exchanged
// as soon as a better pivot is seen, so that no index depends on the data.
T a[N * N], sign = 1, *b = y0;
EACH(i, 0, N * N) a[i] = x0[i];
#if SOLUTION
EACH(i, 0, N * K) b[i] = x1[i];
#endif
EACH(c, 0, N) {
    EACH(i, c + 1, N) if (SIZE_OF(a[i * N + c]) > SIZE_OF(a[c * N + c])) {
        T kept;
        EACH(j, c, N) kept = a[i * N + j], a[i * N + j] = a[c * N + j], a[c * N + j] = kept;
        EACH(k, 0, K) kept = b[i * K + k], b[i * K + k] = b[c * K + k], b[c * K + k] = kept;
        sign = -sign;
    }
    EACH(i, c + 1, N) {
        const T factor = a[i * N + c] == 0 ? 0 : a[i * N + c] / a[c * N + c];
        EACH(j, c + 1, N) a[i * N + j] -= factor * a[c * N + j];
        EACH(k, 0, K) b[i * K + k] -= factor * b[c * K + k];
    }
}
EACH(step, 0, N) {
    const int64_t i = N - 1 - step;
    EACH(j, i + 1, N) EACH(k, 0, K) b[i * K + k] -= a[i * N + j] * b[j * K + k];
    EACH(k, 0, K) b[i * K + k] /= a[i * N + i];
}
#include "routines/determinant.c"

#if N == 3  // with the indices taken cyclically, the minors have their signs already
EACH(i, 0, 3) EACH(j, 0, 3) {
    const T *second = x0 + (i + 1) % 3 * 3, *third = x0 + (i + 2) % 3 * 3;
    y0[i * 3 + j] = second[(j + 1) % 3] * third[(j + 2) % 3] - second[(j + 2) % 3] * third[(j + 1) % 3];
}
#elif N == 2
y0[0] = x0[3], y0[1] = -x0[2], y0[2] = -x0[1], y0[3] = x0[0];
#else
// Elimination with complete pivoting finds `left` and `right` that make x0 diagonal. The adjugate
// of that needs no division, so a singular matrix is no special case (Stewart, 1998).
T a[N * N], left[N * N], right[N * N], sign = 1, kept;
EACH(i, 0, N) EACH(j, 0, N) a[i * N + j] = x0[i * N + j], left[i * N + j] = right[i * N + j] = i == j;
EACH(c, 0, N) {
    int64_t row = c, column = c;
    EACH(i, c, N) EACH(j, c, N) if (SIZE_OF(a[i * N + j]) > SIZE_OF(a[row * N + column])) row = i, column = j;
    if ((row != c) != (column != c)) sign = -sign;
    EACH(j, 0, N) {
        kept = a[row * N + j], a[row * N + j] = a[c * N + j], a[c * N + j] = kept;
        kept = left[row * N + j], left[row * N + j] = left[c * N + j], left[c * N + j] = kept;
    }
    EACH(i, 0, N) {
        kept = a[i * N + column], a[i * N + column] = a[i * N + c], a[i * N + c] = kept;
        kept = right[i * N + column], right[i * N + column] = right[i * N + c], right[i * N + c] = kept;
    }
    EACH(i, c + 1, N) {
        const T below = a[i * N + c] == 0 ? 0 : a[i * N + c] / a[c * N + c];
        const T beside = a[c * N + i] == 0 ? 0 : a[c * N + i] / a[c * N + c];
        EACH(j, c + 1, N) a[i * N + j] -= below * a[c * N + j];
        EACH(j, 0, N) left[i * N + j] -= below * left[c * N + j], right[j * N + i] -= beside * right[j * N + c];
    }
}
EACH(i, 0, N * N) y0[i] = 0;
EACH(k, 0, N) {
    long double others = sign;  // its range holds partial products that the result's does not
    EACH(i, 0, N) if (i != k) others *= a[i * N + i];
    EACH(i, 0, N) EACH(j, 0, N) y0[i * N + j] += (T)others * left[k * N + i] * right[j * N + k];
}
#endif

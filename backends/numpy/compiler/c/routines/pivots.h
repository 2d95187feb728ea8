// Determinants from the pivots on the diagonal of `factors`, and the `sign` of the permutation.
PG_INLINE T det_from_pivots(const T *factors, T sign, int64_t n) {
    long double product = sign;  // its range holds partial products that the result's does not
    EACH(i, 0, n) product *= factors[i * n + i];
    return product;
}

PG_INLINE void slogdet_from_pivots(const T *factors, T sign, T *whole_sign, T *logarithm, int64_t n) {
    double total = 0;
    EACH(i, 0, n) {
        const T pivot = factors[i * n + i];
        sign *= pivot != pivot ? 1 : (pivot > 0) - (pivot < 0);
        total += __builtin_log(MAGNITUDE(pivot));
    }
    *whole_sign = sign + 0, *logarithm = total;  // adding 0 turns -0 into 0
}

// From the pivots on the diagonal of `a`, and the `sign` of the rows' permutation.
#if SLOGDET
double logarithm = 0;
EACH(i, 0, N) {
    const T pivot = a[i * N + i];
    sign *= pivot != pivot ? 1 : (pivot > 0) - (pivot < 0);
    logarithm += __builtin_log(SIZE_OF(pivot));
}
y0[0] = sign + 0, y1[0] = logarithm;
#elif DET
long double det = sign;  // its range holds partial products that the result's does not
EACH(i, 0, N) det *= a[i * N + i];
y0[0] = det;
#endif

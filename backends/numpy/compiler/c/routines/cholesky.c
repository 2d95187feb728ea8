EACH(i, 0, N) EACH(j, 0, N) {
    T rest = j <= i ? x0[i * N + j] : 0;
    if (j <= i) EACH(k, 0, j) rest -= y0[i * N + k] * y0[j * N + k];
    y0[i * N + j] = j < i ? rest / y0[j * N + j] : j > i ? 0 : rest > 0 ? (T)__builtin_sqrt(rest) : NAN;
}

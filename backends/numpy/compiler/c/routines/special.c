// Special functions of one element.
#define SERIES_START 12  // plus the order: from there on, the terms below reach float64's precision
#define LOWEST_SUMMED -1e7  // from further down, it would take too many terms to get there

// `function` is one of scipy.special.cython_special, which takes a flag that matters only to Cython.
PG_INLINE void apply(const T *x, T *y, void *function) {
    *y = ((double (*)(double, int))function)(*x, 0);
}

// (-1)^(n+1) n! zeta(n + 1, x): its first terms one by one, and the rest by Euler and Maclaurin.
PG_INLINE void polygamma(const T *argument, T *y, int n) {
    static const double bernoulli[] = {1. / 6, -1. / 30, 1. / 42, -1. / 30, 5. / 66, -691. / 2730, 7. / 6};
    double x = *argument, sum = 0, scale = n % 2 ? 1 : -1;
    for (int i = 2; i <= n; i++) scale *= i;
    if (x <= 0 && x == __builtin_floor(x)) sum = x = INFINITY;
    if (x < LOWEST_SUMMED) x = NAN;
    for (; x < SERIES_START + n; x++) sum += __builtin_powi(x, -n - 1);
    double term = __builtin_powi(1 / x, n + 1);
    sum += __builtin_powi(1 / x, n) / n + term / 2;
    term *= (n + 1) / (2 * x);
    for (int k = 1; k <= (int)(sizeof bernoulli / sizeof *bernoulli); k++) {
        sum += bernoulli[k - 1] * term;
        term *= (n + 2. * k) * (n + 2 * k + 1) / ((2 * k + 1) * (2 * k + 2) * x * x);
    }
    *y = scale * sum;
}

// (-1)^(N+1) N! zeta(N + 1, x): its first terms one by one, and the rest by Euler and Maclaurin.
static const double bernoulli[] = {1. / 6, -1. / 30, 1. / 42, -1. / 30, 5. / 66, -691. / 2730, 7. / 6};
double x = x0[0], sum = 0, scale = N % 2 ? 1 : -1;
for (int i = 2; i <= N; i++) scale *= i;
if (x <= 0 && x == __builtin_floor(x)) sum = x = INFINITY;
if (x < -1e7) x = NAN;  // too far from the series
for (; x < 12 + N; x++) sum += __builtin_powi(x, -N - 1);
double term = __builtin_powi(1 / x, N + 1);
sum += __builtin_powi(1 / x, N) / N + term / 2;
term *= (N + 1) / (2 * x);
for (int k = 1; k <= 7; k++) {
    sum += bernoulli[k - 1] * term;
    term *= (N + 2. * k) * (N + 2 * k + 1) / ((2 * k + 1) * (2 * k + 2) * x * x);
}
y0[0] = scale * sum;

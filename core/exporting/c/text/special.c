// What compiled routines ask of SciPy's special functions, from those of the C library. The second
// parameter is in SciPy's signatures, and means nothing here.
#define PI 0x1.921fb54442d18p1
#define ROOT_PI 0x1.c5bf891b4ef6bp0
#define ROOT_TWO 0x1.6a09e667f3bcdp0
#define MAX_STEPS 12  // of Newton's method, which doubles the digits at each

// C's own lgamma writes a global variable, so two threads could not call it.
double gammaln(double x, int dispatch) {
    if (__builtin_isinf(x)) return x;
    if (x <= 0 && x == __builtin_floor(x)) return __builtin_inf();
    if (__builtin_fabs(x) < 1e-100) return -__builtin_log(__builtin_fabs(x));
    if (x < -100) {
        const double sine = __builtin_sin(PI * (x - __builtin_rint(x)));
        return __builtin_log(PI / __builtin_fabs(sine)) - gammaln(1 - x, dispatch);
    }
    if (x < 100) return __builtin_log(__builtin_fabs(__builtin_tgamma(x)));
    const double w = 1 / (x * x), stirling = (1. / 12 - w * (1. / 360 - w / 1260)) / x;
    return (x - 0.5) * __builtin_log(x) - x + __builtin_log(ROOT_TWO * ROOT_PI) + stirling;
}

double psi(double x, int dispatch) {
    static const double bernoulli[] = {1. / 6, -1. / 30, 1. / 42, -1. / 30, 5. / 66, -691. / 2730};
    if (x == 0) return -1 / x;
    if (x < 0 && x == __builtin_floor(x)) return __builtin_nan("");
    if (x < 0) return psi(1 - x, dispatch) - PI / __builtin_tan(PI * (x - __builtin_rint(x)));
    double skipped = 0, series = 0;
    for (; x < 14; x++) skipped += 1 / x;
    for (int k = 6; k > 0; k--) series = (series + bernoulli[k - 1] / (2 * k)) / (x * x);
    return __builtin_log(x) - 0.5 / x - series - skipped;
}

// erfc(x) exp(x^2), which does not underflow.
static double scaled_erfc(double x) {
    if (x < 25) return __builtin_erfc(x) * __builtin_exp(x * x);
    double series = 1;
    for (int k = 6; k > 0; k--) series = 1 - series * (k - 0.5) / (x * x);
    return series / (x * ROOT_PI);
}

// For a tail of 1/2 at most. log erfc is concave, so from above the steps cannot overshoot.
static double inverse_erfc(double tail) {
    if (tail == 0) return __builtin_inf();
    const double target = __builtin_log(tail);
    double x = __builtin_sqrt(-target), change = x;
    for (int step = 0; step < MAX_STEPS && __builtin_fabs(change) > 1e-9 * x; step++) {
        const double scaled = scaled_erfc(x);
        x += change = (__builtin_log(scaled) - x * x - target) * scaled * ROOT_PI / 2;
    }
    return x;
}

double erfinv(double y, int dispatch) {
    if (__builtin_fabs(y) > 0.5) return __builtin_copysign(inverse_erfc(1 - __builtin_fabs(y)), y);
    double x = y * ROOT_PI / 2, change = x;
    for (int step = 0; step < MAX_STEPS && __builtin_fabs(change) > 1e-9 * __builtin_fabs(x); step++)
        x += change = (y - __builtin_erf(x)) * __builtin_exp(x * x) * ROOT_PI / 2;
    return x;
}

double ndtri(double p, int dispatch) {
    return ROOT_TWO * (p < 0.25 ? -inverse_erfc(2 * p) : erfinv(2 * p - 1, dispatch));
}

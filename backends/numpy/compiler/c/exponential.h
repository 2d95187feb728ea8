// Exponentials and logarithms, and what is made of them: powers, hyperbolic and error functions.
// Each computes its usual case whatever the argument, and chooses the limits at the end.
#define EXP_RANGE BY_WIDTH(104.0f, 746.0)  // exp is 0 or infinite past this on either side
#define EXP_OVERFLOWS BY_WIDTH(89.0f, 710.0)
#define COSH_OVERFLOWS BY_WIDTH(89.5f, 710.5)
#define EXP_SWAMPS_ONE BY_WIDTH(18.5f, 38.5)

// exp(x + tail) = 2^n (1 + lead + rest), for a tiny tail. The low bits of `n` hold it.
typedef struct { REAL lead, rest; WORD n; } FN(exponential);

PG_INLINE FN(exponential) FN(split_exp)(REAL x, REAL tail) {
    REAL shifted = MAD(x, LOG2_E_HIGH, ROUNDER), whole = shifted - ROUNDER;
    REAL lead = MAD(whole, -LN2_HIGH, x), low = MAD(whole, -LN2_LOW, tail), r = lead + low;
    return (FN(exponential)){lead, MAD(FN(exp_fit)(r), r * r, low), TO_BITS(shifted)};
}

PG_INLINE REAL FN(power_of_two)(WORD n) { return FROM_BITS((n + EXPONENT_BIAS) << FRACTION_BITS); }

// exp(x) / 2^halvings and expm1(x) / 2^halvings, where 2^(n - halvings) is a normal number.
PG_INLINE REAL FN(scaled_exp)(REAL x, int halvings) {
    FN(exponential) e = FN(split_exp)(x, 0);
    REAL scale = FN(power_of_two)(e.n - halvings);
    return MAD(e.lead + e.rest, scale, scale);
}

PG_INLINE REAL FN(scaled_expm1)(REAL x, int halvings) {
    FN(exponential) e = FN(split_exp)(x, 0);
    REAL scale = FN(power_of_two)(e.n - halvings);
    return MAD(e.rest, scale, MAD(e.lead, scale, scale - (REAL)1 / (1 << halvings)));
}

PG_INLINE REAL FN(exp_of_sum)(REAL x, REAL tail) {
    FN(exponential) e = FN(split_exp)(x, tail);
    REAL half = FN(power_of_two)(e.n >> 1), other_half = FN(power_of_two)(e.n - (e.n >> 1));
    // Underflowing to an unused zero would take the processor's slow path for denormals.
    REAL y = MAD(e.lead + e.rest, half, half) * (FABS(x) > EXP_RANGE ? 0 : other_half);
    REAL limit = x > 0 ? INFINITY : 0;
    return FABS(x) > EXP_RANGE ? limit : y;
}

PG_INLINE REAL FN(exp)(REAL x) { return FN(exp_of_sum)(x, 0); }

PG_INLINE REAL FN(expm1)(REAL x) {
    REAL y = 2 * FN(scaled_expm1)(x, 1);
    y = x > EXP_OVERFLOWS ? INFINITY : y;
    y = x < -EXP_SWAMPS_ONE ? -1 : y;
    return FABS(x) < NEGLIGIBLE ? x : y;
}

// Unlike exp, it needs no care for tiny exponentials.
PG_INLINE REAL FN(sigmoid)(REAL x) {
    REAL y = (REAL)0.5 / ((REAL)0.5 + FN(scaled_exp)(-x, 1));
    y = x < -EXP_OVERFLOWS ? 0 : y;
    return x > EXP_SWAMPS_ONE ? 1 : y;
}

PG_INLINE REAL FN(tanh)(REAL x) {
    REAL size = FABS(x), grown = FN(scaled_expm1)(size + size, 0), y = grown / (grown + 2);
    return COPYSIGN(size > EXP_SWAMPS_ONE / 2 ? 1 : y, x);
}

// These two work on a quarter of the exponential, which is finite wherever they are.
PG_INLINE REAL FN(sinh)(REAL x) {
    REAL size = FABS(x), quarter = FN(scaled_expm1)(size, 2);
    REAL y = MAD(quarter / (quarter + 0.25f), 0.5f, quarter + quarter);
    y = size > COSH_OVERFLOWS ? INFINITY : y;
    return COPYSIGN(size < NEGLIGIBLE ? size : y, x);
}

PG_INLINE REAL FN(cosh)(REAL x) {
    REAL size = FABS(x), quarter = FN(scaled_exp)(size, 2), y = MAD(quarter, 2, 0.125f / quarter);
    return size > COSH_OVERFLOWS ? INFINITY : y;
}

// x = 2^n (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
typedef struct { REAL n, f; } FN(factors);

PG_INLINE FN(factors) FN(factor_normal)(REAL x) {
    WORD lowest = BY_WIDTH(0x3f3504f3, 0x3fe6a09e667f3bcd);  // sqrt(1/2)
    WORD one = (WORD)EXPONENT_BIAS << FRACTION_BITS;
    WORD moved = TO_BITS(x) + (one - lowest), fraction = moved & (((WORD)1 << FRACTION_BITS) - 1);
    REAL n = FROM_BITS(TO_BITS(ROUNDER) + (moved >> FRACTION_BITS)) - (ROUNDER + EXPONENT_BIAS);
    return (FN(factors)){n, FROM_BITS(fraction + lowest) - 1};
}

PG_INLINE FN(factors) FN(factor)(REAL x) {
    FN(factors) scaled = FN(factor_normal)(x < SMALLEST_NORMAL ? x * 0x1p60f : x);
    return (FN(factors)){x < SMALLEST_NORMAL ? scaled.n - 60 : scaled.n, scaled.f};
}

// log(1 + f) - f + tail. With s = f / (2 + f), log(1 + f) = 2 atanh(s) and 2 s = f - s f.
PG_INLINE REAL FN(log_rest)(REAL f, REAL tail) {
    REAL s = f / (2 + f), z = s * s;
    return MAD(s, MAD(z, FN(log_fit)(z), -f), tail);
}

PG_INLINE REAL FN(with_log_limits)(REAL x, REAL y) {
    REAL limit = x < 0 ? NAN : x;
    limit = x == 0 ? -INFINITY : limit;
    return (x > 0) & (x < INFINITY) ? y : limit;
}

PG_INLINE REAL FN(log)(REAL x) {
    FN(factors) a = FN(factor)(x);
    return FN(with_log_limits)(x, MAD(a.n, LN2_HIGH, a.f + FN(log_rest)(a.f, a.n * LN2_LOW)));
}

PG_INLINE REAL FN(log2)(REAL x) {
    FN(factors) a = FN(factor)(x);
    REAL low = MAD(FN(log_rest)(a.f, 0), LOG2_E_HIGH, a.f * LOG2_E_LOW);
    return FN(with_log_limits)(x, a.n + MAD(a.f, LOG2_E_HIGH, low));
}

PG_INLINE REAL FN(log10)(REAL x) {
    FN(factors) a = FN(factor)(x);
    REAL low = MAD(FN(log_rest)(a.f, 0), LOG10_E_HIGH, MAD(a.f, LOG10_E_LOW, a.n * LOG10_2_LOW));
    return FN(with_log_limits)(x, MAD(a.n, LOG10_2_HIGH, MAD(a.f, LOG10_E_HIGH, low)));
}

// log(1 + x) + doublings ln 2.
PG_INLINE REAL FN(shifted_log1p)(REAL x, REAL doublings) {
    REAL sum = 1 + x, lost = (x - (sum - 1)) / sum;
    FN(factors) a = FN(factor_normal)(sum);
    REAL n = a.n + doublings, rest = FN(log_rest)(a.f, MAD(n, LN2_LOW, lost));
    return FN(with_log_limits)(sum, MAD(n, LN2_HIGH, a.f + rest));
}

PG_INLINE REAL FN(log1p)(REAL x) { return COPYSIGN(FN(shifted_log1p)(x, -0.0f), x); }

// Before x^2 can overflow, both of these have become log(2 x).
PG_INLINE REAL FN(asinh)(REAL x) {
    REAL size = FABS(x), usual = size + x * x / (1 + SQRT(MAD(x, x, 1)));
    REAL doublings = size > 1 / NEGLIGIBLE ? 1 : 0;
    return COPYSIGN(FN(shifted_log1p)(size > 1 / NEGLIGIBLE ? size : usual, doublings), x);
}

PG_INLINE REAL FN(acosh)(REAL x) {
    REAL excess = x - 1, usual = excess + SQRT(MAD(excess, excess, excess + excess));
    REAL doublings = x > 1 / NEGLIGIBLE ? 1 : 0;
    REAL y = FN(shifted_log1p)(x > 1 / NEGLIGIBLE ? x : usual, doublings);
    return x < 1 ? NAN : y;
}

PG_INLINE REAL FN(atanh)(REAL x) {
    REAL size = FABS(x), twice = size + size, ratio = twice / (1 - size);
    return COPYSIGN(FN(shifted_log1p)(size < 0.5f ? MAD(ratio, size, twice) : ratio, -0.0f) / 2, x);
}

// log(x) with about a dozen more bits, since a power multiplies its error by up to EXP_RANGE.
PG_INLINE PAIR FN(long_log)(REAL x) {
    FN(factors) a = FN(factor)(x);
    PAIR divisor = FN(ordered_sum)(2, a.f);
    REAL inverse = 1 / divisor.high, s = a.f * inverse;
    REAL s_low = MAD(-s, divisor.low, EXACT_MAD(-s, divisor.high, a.f)) * inverse;

    PAIR square = FN(exact_product)(s, s), cube = FN(exact_product)(square.high, s);
    PAIR cubic = FN(exact_product)(cube.high, TWO_THIRDS_HIGH);
    REAL z = square.high, low = MAD(a.n, LN2_LOW, MAD(cube.high, TWO_THIRDS_LOW, cubic.low));
    low = MAD(MAD(square.low, s, cube.low), TWO_THIRDS_HIGH, low);
    low = MAD(s_low + s_low, MAD(z, z, z) + 1, low);  // the slope of 2 atanh(s) is 2 / (1 - z)

    PAIR first = FN(ordered_sum)(a.n * LN2_HIGH, s + s);
    PAIR second = FN(ordered_sum)(first.high, cubic.high);
    low += first.low + second.low;
    return FN(ordered_sum)(second.high, MAD(cube.high * z, FN(long_log_fit)(z), low));
}

PG_INLINE REAL FN(pow)(REAL x, REAL y) {
    // An exponent of this size is as good as infinite, and unlike infinity it turns log(1) into 0.
    REAL exponent = FABS(y) > 0x1p70f ? COPYSIGN(0x1p70f, y) : y, size = FABS(x);
    PAIR logarithm = FN(long_log)(size);
    PAIR product = FN(exact_product)(exponent, logarithm.high);
    REAL high = exponent * FN(with_log_limits)(size, logarithm.high);
    REAL power = FN(exp_of_sum)(high, MAD(exponent, logarithm.low, product.low));

    power = FABS(y - 2 * RINT(y / 2)) == 1 ? COPYSIGN(power, x) : power;  // an odd exponent
    power = (x < 0) & (x > -INFINITY) & (RINT(y) != y) ? NAN : power;
    return (y == 0) | (x == 1) ? 1 : power;
}

PG_INLINE REAL FN(erf)(REAL x) {
    REAL size = FABS(x), near = MAD(FN(erf_fit)(x * x), size, size);
    REAL far = 1 - FN(scaled_exp)(FN(log_erfc_fit)(size - 1), 0);
    far = size > BY_WIDTH(4, 6) ? 1 : far;
    return COPYSIGN(size >= 1 ? far : near, x);
}

PG_INLINE REAL FN(erfc)(REAL x) {
    REAL size = FABS(x) > 28 ? 28 : FABS(x), twice = size + size;  // by 28 it has vanished
    PAIR square = FN(exact_product)(size, size);
    REAL gaussian = FN(exp_of_sum)(-square.high, -square.low);
    REAL y = MAD(FN(erfc_fit)(twice / (size + 3) - 1), gaussian, gaussian) / (1 + twice);
    return x < 0 ? 2 - y : y;
}

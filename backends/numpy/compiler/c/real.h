// Arithmetic on REAL, the float of WIDTH bits. FN(name) is pg_namef or pg_name, as in libm.
// Whatever is built on this must vectorise on AVX2, so it has no calls or loops, no integers of
// another width, no signed shifts, and no conversions between integers and floats.
#define REAL BY_WIDTH(float, double)
#define WORD BY_WIDTH(uint32_t, uint64_t)
#define FN(name) BY_WIDTH(pg_##name##f, pg_##name)
#define FRACTION_BITS BY_WIDTH(23, 52)
#define EXPONENT_BIAS BY_WIDTH(127, 1023)
#define SMALLEST_NORMAL BY_WIDTH(0x1p-126f, 0x1p-1022)
#define NEGLIGIBLE BY_WIDTH(0x1p-26f, 0x1p-55)  // beside 1
#define ROUNDER BY_WIDTH(0x1.8p23f, 0x1.8p52)   // adding it leaves an integer in the low bits

#define FABS BY_WIDTH(fabsf, fabs)
#define SQRT BY_WIDTH(sqrtf, sqrt)
#define RINT BY_WIDTH(rintf, rint)
#define COPYSIGN BY_WIDTH(copysignf, copysign)
#define TO_BITS FN(bits)
#define FROM_BITS FN(from_bits)
#define EXACT_MAD FN(exact_mad)

PG_INLINE WORD TO_BITS(REAL x) { return (union { REAL real; WORD word; }){.real = x}.word; }
PG_INLINE REAL FROM_BITS(WORD x) { return (union { WORD word; REAL real; }){.word = x}.real; }

// Both are a * b + c. The exact one never rounds the product: use it where c nearly cancels that.
#if defined(__FMA__) || defined(__aarch64__)
#define PG_HAS_FMA
#define MAD BY_WIDTH(__builtin_fmaf, __builtin_fma)
PG_INLINE REAL EXACT_MAD(REAL a, REAL b, REAL c) { return MAD(a, b, c); }
#else
#define MAD(a, b, c) ((REAL)(a) * (REAL)(b) + (REAL)(c))
PG_INLINE REAL EXACT_MAD(REAL a, REAL b, REAL c) {  // by halves, as in Dekker (1971)
    REAL splitter = BY_WIDTH(0x1p12f, 0x1p27) + 1, product = a * b;
    REAL a1 = a * splitter - (a * splitter - a), a2 = a - a1;
    REAL b1 = b * splitter - (b * splitter - b), b2 = b - b1;
    return (product + c) + ((a1 * b1 - product) + a1 * b2 + a2 * b1 + a2 * b2);
}
#endif

// The one function that does not vectorise, since a huge quotient needs libm's long division.
PG_INLINE REAL FN(fmod)(REAL x, REAL y) {
#ifdef PG_HAS_FMA
    REAL size = FABS(x), step = FABS(y), steps = RINT(size / step);
    if (steps < ROUNDER / 2 && step < INFINITY) {
        REAL rest = MAD(-steps, step, size);  // exact, and less than a step from zero
        return COPYSIGN(rest + (rest < 0 ? step : 0), x);
    }
#endif
    return BY_WIDTH(__builtin_fmodf, __builtin_fmod)(x, y);
}

// A number of twice the precision, as an unevaluated sum.
#define PAIR FN(pair)
typedef struct { REAL high, low; } PAIR;

PG_INLINE PAIR FN(exact_product)(REAL a, REAL b) {
    return (PAIR){a * b, EXACT_MAD(a, b, -(a * b))};
}

PG_INLINE PAIR FN(exact_sum)(REAL a, REAL b) {
    REAL sum = a + b, from_b = sum - a;
    return (PAIR){sum, (a - (sum - from_b)) + (b - from_b)};
}

// The same in half the work, if `large` is zero or the larger in size.
PG_INLINE PAIR FN(ordered_sum)(REAL large, REAL small) {
    REAL sum = large + small;
    return (PAIR){sum, small - (sum - large)};
}

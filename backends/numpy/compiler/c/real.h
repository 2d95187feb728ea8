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

// Both are a * b + c. The exact one never rounds the product, and is for a c that nearly cancels it.
#if defined(__FMA__) || defined(__aarch64__)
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

// Coefficients go from the constant up. Taking two at a time halves the chain of dependent steps.
#define POLYNOMIAL1(x, a) a
#define POLYNOMIAL2(x, a, b) MAD(b, x, a)
#define POLYNOMIAL3(x, a, b, ...) MAD(POLYNOMIAL1(x, __VA_ARGS__), x * x, MAD(b, x, a))
#define POLYNOMIAL4(x, a, b, ...) MAD(POLYNOMIAL2(x, __VA_ARGS__), x * x, MAD(b, x, a))
#define POLYNOMIAL5(x, a, b, ...) MAD(POLYNOMIAL3(x, __VA_ARGS__), x * x, MAD(b, x, a))
#define POLYNOMIAL6(x, a, b, ...) MAD(POLYNOMIAL4(x, __VA_ARGS__), x * x, MAD(b, x, a))
#define POLYNOMIAL7(x, a, b, ...) MAD(POLYNOMIAL5(x, __VA_ARGS__), x * x, MAD(b, x, a))
#define POLYNOMIAL8(x, a, b, ...) MAD(POLYNOMIAL6(x, __VA_ARGS__), x * x, MAD(b, x, a))
#define POLYNOMIAL9(x, a, b, ...) MAD(POLYNOMIAL7(x, __VA_ARGS__), x * x, MAD(b, x, a))
#define POLYNOMIAL10(x, a, b, ...) MAD(POLYNOMIAL8(x, __VA_ARGS__), x * x, MAD(b, x, a))
#define POLYNOMIAL11(x, a, b, ...) MAD(POLYNOMIAL9(x, __VA_ARGS__), x * x, MAD(b, x, a))
#define POLYNOMIAL12(x, a, b, ...) MAD(POLYNOMIAL10(x, __VA_ARGS__), x * x, MAD(b, x, a))
#define POLYNOMIAL13(x, a, b, ...) MAD(POLYNOMIAL11(x, __VA_ARGS__), x * x, MAD(b, x, a))
#define POLYNOMIAL14(x, a, b, ...) MAD(POLYNOMIAL12(x, __VA_ARGS__), x * x, MAD(b, x, a))
#define POLYNOMIAL15(x, a, b, ...) MAD(POLYNOMIAL13(x, __VA_ARGS__), x * x, MAD(b, x, a))
#define POLYNOMIAL16(x, a, b, ...) MAD(POLYNOMIAL14(x, __VA_ARGS__), x * x, MAD(b, x, a))
#define POLYNOMIAL17(x, a, b, ...) MAD(POLYNOMIAL15(x, __VA_ARGS__), x * x, MAD(b, x, a))
#define POLYNOMIAL18(x, a, b, ...) MAD(POLYNOMIAL16(x, __VA_ARGS__), x * x, MAD(b, x, a))
#define POLYNOMIAL19(x, a, b, ...) MAD(POLYNOMIAL17(x, __VA_ARGS__), x * x, MAD(b, x, a))
#define POLYNOMIAL20(x, a, b, ...) MAD(POLYNOMIAL18(x, __VA_ARGS__), x * x, MAD(b, x, a))
#define POLYNOMIAL21(x, a, b, ...) MAD(POLYNOMIAL19(x, __VA_ARGS__), x * x, MAD(b, x, a))
#define POLYNOMIAL22(x, a, b, ...) MAD(POLYNOMIAL20(x, __VA_ARGS__), x * x, MAD(b, x, a))
#define POLYNOMIAL23(x, a, b, ...) MAD(POLYNOMIAL21(x, __VA_ARGS__), x * x, MAD(b, x, a))
#define POLYNOMIAL24(x, a, b, ...) MAD(POLYNOMIAL22(x, __VA_ARGS__), x * x, MAD(b, x, a))

// What generated kernels start with: float32 functions without branches or tables, so that they
// vectorise, and reductions of one block. Each polynomial is a minimax fit on the stated range.
// The system's headers are left out, as parsing them takes longer than most kernels do.
typedef __INT8_TYPE__ int8_t;   typedef __UINT8_TYPE__ uint8_t;
typedef __INT16_TYPE__ int16_t; typedef __UINT16_TYPE__ uint16_t;
typedef __INT32_TYPE__ int32_t; typedef __UINT32_TYPE__ uint32_t;
typedef __INT64_TYPE__ int64_t; typedef __UINT64_TYPE__ uint64_t;
#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define PG_INLINE static inline __attribute__((always_inline))

#define UNARY(name) double name(double); float name##f(float);
#define BINARY(name) double name(double, double); float name##f(float, float);
UNARY(acos) UNARY(acosh) UNARY(asin) UNARY(asinh) UNARY(atan) UNARY(atanh) UNARY(ceil) UNARY(cos)
UNARY(cosh) UNARY(erf) UNARY(erfc) UNARY(exp) UNARY(expm1) UNARY(fabs) UNARY(floor) UNARY(log)
UNARY(log10) UNARY(log1p) UNARY(log2) UNARY(rint) UNARY(sin) UNARY(sinh) UNARY(sqrt) UNARY(tan)
UNARY(tanh) UNARY(trunc) BINARY(atan2) BINARY(copysign) BINARY(fmod) BINARY(pow)

#if defined(__FMA__) || defined(__aarch64__)
#define MAD(a, b, c) __builtin_fmaf(a, b, c)
#else
#define MAD(a, b, c) ((a) * (b) + (c))
#endif

PG_INLINE uint32_t bits_of(float x) { return (union { float f; uint32_t u; }){.f = x}.u; }
PG_INLINE float from_bits(uint32_t x) { return (union { uint32_t u; float f; }){.u = x}.f; }
PG_INLINE double as_double(int64_t x) { return (union { int64_t i; double f; }){.i = x}.f; }
PG_INLINE float power_of_two(int32_t n) { return from_bits((uint32_t)(n + 127) << 23); }

#define LN2_HIGH 0x1.62e4p-1f  // short enough that its multiples are exact
#define LN2_LOW 0x1.7f7d1cp-20f
#define ROUNDER 0x1.8p23f  // adding it rounds to an integer, which lands in the low bits

// Splits x into n ln 2 + r with |r| <= ln 2 / 2, and returns exp(r) - 1.
PG_INLINE float reduced_expm1(float x, int32_t *n) {
    float shifted = MAD(x, 0x1.715476p0f, ROUNDER), whole = shifted - ROUNDER;
    *n = bits_of(shifted) - bits_of(ROUNDER);
    float r = MAD(whole, -LN2_LOW, MAD(whole, -LN2_HIGH, x));
    float p = MAD(1.394647858e-03f, r, 8.366601735e-03f);
    p = MAD(MAD(MAD(p, r, 4.166628164e-02f), r, 1.666654286e-01f), r, 0.5f);
    return MAD(p, r * r, r);
}

PG_INLINE float pg_expf(float x) {
    int32_t n, vanishes = x < -104.0f;  // computing such a zero would take the slow denormal path
    float inside = from_bits(bits_of(x) & (vanishes - 1));
    float y = reduced_expm1(inside, &n) + 1;
    y = y * power_of_two(n >> 1) * power_of_two(n - (n >> 1));
    return x > 89.0f ? INFINITY : from_bits(bits_of(y) & (vanishes - 1));
}

PG_INLINE float pg_tanhf(float x) {
    int32_t n;
    float size = fabsf(x), q = reduced_expm1(size + size, &n), scale = power_of_two(n);
    float grown = MAD(q, scale, scale - 1);  // exp(2|x|) - 1
    float y = grown / (grown + 2);
    return copysignf(size > 9.1f ? 1 : y, x);
}

// log(x) + correction + shift ln 2, for a normal positive x and a tiny correction.
PG_INLINE float corrected_log(float x, float correction, float shift) {
    int32_t n = (int32_t)(bits_of(x) - 0x3f3504f3) >> 23;  // leaves 1 + f in [sqrt(1/2), sqrt(2))
    float f = from_bits(bits_of(x) - ((uint32_t)n << 23)) - 1, exponent = n + shift;
    float p = MAD(MAD(-7.861557699e-02f, f, 1.288379639e-01f), f, -1.312902360e-01f);
    p = MAD(MAD(MAD(p, f, 1.418091187e-01f), f, -1.662450134e-01f), f, 2.000229697e-01f);
    p = MAD(MAD(MAD(p, f, -2.500081200e-01f), f, 3.333331661e-01f), f, -0.5f);
    return MAD(exponent, LN2_HIGH, MAD(p, f * f, MAD(exponent, LN2_LOW, correction)) + f);
}

PG_INLINE float with_log_limits(float x, float y) {
    float limit = x == 0 ? -INFINITY : x < 0 ? NAN : x;
    return (x > 0) & (x < INFINITY) ? y : limit;
}

PG_INLINE float pg_logf(float x) {
    float scaled = x * 0x1p23f;
    int32_t is_denormal = x < 0x1p-126f;
    return with_log_limits(x, corrected_log(is_denormal ? scaled : x, 0, is_denormal ? -23 : 0));
}

PG_INLINE float pg_log1pf(float x) {
    float sum = 1 + x, y = with_log_limits(sum, corrected_log(sum, (x - (sum - 1)) / sum, 0));
    return x == 0 ? x : y;
}

// sin(x + shift pi). 1/pi is cut into 29-bit pieces whose products with x are exact in float64,
// so whole turns drop out exactly, however large x is.
PG_INLINE double within_a_turn(double half_turns) { return half_turns - 2 * rint(0.5 * half_turns); }
PG_INLINE float shifted_sine(float x, double shift) {
    double wide = x;
    double high = within_a_turn(wide * 0x1.45f306cp-2) + within_a_turn(wide * 0x1.c9c882ap-30);
    double middle = within_a_turn(wide * 0x1.4fe13aap-60) + within_a_turn(wide * 0x1.e8fa9a6p-88);
    double low = within_a_turn(wide * 0x1.dc0db62p-117) + wide * 0x1.2b32788720840p-146;
    double half_turns = (high + shift) + (middle + low), whole = rint(half_turns);
    float r = (half_turns - whole) * 0x1.921fb54442d18p1, z = r * r;  // |r| <= pi / 2
    float p = MAD(MAD(-2.390959546e-08f, z, 2.752663918e-06f), z, -1.984089451e-04f);
    p = MAD(MAD(p, z, 8.333331327e-03f), z, -1.666666663e-01f);
    return from_bits(bits_of(MAD(p * z, r, r)) ^ bits_of((float)whole + ROUNDER) << 31);
}

PG_INLINE float pg_sinf(float x) { float y = shifted_sine(x, 0); return x == 0 ? x : y; }
PG_INLINE float pg_cosf(float x) { return shifted_sine(x, 0.5); }

PG_INLINE float pg_erff(float x) {
    float size = fabsf(x), z = x * x, t = size - 1;
    float p = MAD(MAD(7.889119530e-05f, z, -8.020841279e-04f), z, 5.189535339e-03f);  // |x| < 1
    p = MAD(MAD(MAD(p, z, -2.685444459e-02f), z, 1.128360018e-01f), z, -3.761262714e-01f);
    float near = MAD(MAD(p, z, 1.283791659e-01f), size, size);
    float q = MAD(MAD(-1.804886677e-05f, t, 2.681378108e-04f), t, -1.965839001e-03f);  // log erfc
    q = MAD(MAD(MAD(q, t, 1.000076586e-02f), t, -4.154206847e-02f), t, -8.431114662e-01f);
    int32_t n;
    float rest = reduced_expm1(MAD(MAD(q, t, -2.638967208f), t, -1.849605513f), &n) + 1;
    float far = MAD(-rest, power_of_two(n), 1);
    return copysignf(size > 4 ? 1 : size >= 1 ? far : near, x);
}

#define expf pg_expf
#define tanhf pg_tanhf
#define logf pg_logf
#define log1pf pg_log1pf
#define sinf pg_sinf
#define cosf pg_cosf
#define erff pg_erff

// Eight running results, then a tree over those: quick, and more accurate than one in a row.
// Vectors of this size suit every target, and are quick to take apart.
#define REDUCTION(name, T, MASK, COMBINE, SCALAR)                                               \
    __attribute__((noinline, unused)) static T pg_##name##_##T(const T *terms, int64_t count) { \
        typedef T Lanes __attribute__((vector_size(32), aligned(4), may_alias));                \
        typedef MASK Mask __attribute__((vector_size(32)));                                     \
        enum { N = 32 / sizeof(T) };                                                            \
        T result = terms[0];                                                                    \
        int64_t done = 1;                                                                       \
        if (count >= N) {                                                                       \
            const Lanes *vectors = (const Lanes *)terms;                                        \
            Lanes a = vectors[0];                                                               \
            for (done = 1; done + 4 <= count / N; done += 4) {                                  \
                Lanes b = COMBINE(vectors[done], vectors[done + 1]);                            \
                Lanes c = COMBINE(vectors[done + 2], vectors[done + 3]), d = COMBINE(b, c);     \
                a = COMBINE(a, d);                                                              \
            }                                                                                   \
            for (; done < count / N; done++) a = COMBINE(a, vectors[done]);                     \
            _Pragma("GCC unroll 4") for (int gap = N / 2; gap; gap /= 2) {                      \
                Lanes other;                                                                    \
                _Pragma("GCC unroll 8") for (int i = 0; i < N; i++) other[i] = a[i ^ gap];      \
                a = COMBINE(a, other);                                                          \
            }                                                                                   \
            result = a[0], done *= N;                                                           \
        }                                                                                       \
        for (; done < count; done++) result = SCALAR(result, terms[done]);                      \
        return result;                                                                          \
    }
#define SUM(a, b) ((a) + (b))
#define CHOOSE(take, a, b) ((Lanes)(((Mask)(take) & (Mask)(a)) | (~(Mask)(take) & (Mask)(b))))
#define LARGER_LANES(a, b) CHOOSE(((a) > (b)) | ((a) != (a)), a, b)
#define SMALLER_LANES(a, b) CHOOSE(((a) < (b)) | ((a) != (a)), a, b)
#define LARGER(a, b) (((a) > (b)) | ((a) != (a)) ? (a) : (b))
#define SMALLER(a, b) (((a) < (b)) | ((a) != (a)) ? (a) : (b))
#define REDUCTIONS(T, MASK)                           \
    REDUCTION(add, T, MASK, SUM, SUM)                 \
    REDUCTION(maximum, T, MASK, LARGER_LANES, LARGER) \
    REDUCTION(minimum, T, MASK, SMALLER_LANES, SMALLER)
REDUCTIONS(float, int32_t)
REDUCTIONS(double, int64_t)

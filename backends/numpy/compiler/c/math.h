// What generated kernels start with: elementary functions that vectorise, and reductions of one
// block. The system's headers are left out, as parsing them takes longer than most kernels do.

// GCC vectorises `c ? a : b` only while it remains one fork that joins again at once. These passes
// copy later code into its arms, and then the whole loop stays scalar. Before version 12 the pragma
// may drop the command line's options, so they are repeated.
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("no-thread-jumps", "no-tree-pre")
#pragma GCC optimize("fp-contract=off", "no-math-errno", "no-trapping-math")
#endif

typedef __INT8_TYPE__ int8_t;   typedef __UINT8_TYPE__ uint8_t;
typedef __INT16_TYPE__ int16_t; typedef __UINT16_TYPE__ uint16_t;
typedef __INT32_TYPE__ int32_t; typedef __UINT32_TYPE__ uint32_t;
typedef __INT64_TYPE__ int64_t; typedef __UINT64_TYPE__ uint64_t;
#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define PG_INLINE static inline __attribute__((always_inline))

#define UNARY(name) double name(double); float name##f(float);
UNARY(ceil) UNARY(fabs) UNARY(floor) UNARY(rint) UNARY(sqrt) UNARY(trunc)
double copysign(double, double); float copysignf(float, float);

PG_INLINE double as_double(int64_t x) { return (union { int64_t i; double f; }){.i = x}.f; }

// The functions are written once, and read for each width.
#define WIDTH 64
#define BY_WIDTH(narrow, wide) wide
#include "real.h"
#include "coefficients.h"
#include "exponential.h"
#include "circular.h"
#undef WIDTH
#undef BY_WIDTH
#define WIDTH 32
#define BY_WIDTH(narrow, wide) narrow
#include "real.h"
#include "coefficients.h"
#include "exponential.h"
#include "circular.h"
#undef WIDTH

#define acos pg_acos
#define acosf pg_acosf
#define acosh pg_acosh
#define acoshf pg_acoshf
#define asin pg_asin
#define asinf pg_asinf
#define asinh pg_asinh
#define asinhf pg_asinhf
#define atan pg_atan
#define atanf pg_atanf
#define atan2 pg_atan2
#define atan2f pg_atan2f
#define atanh pg_atanh
#define atanhf pg_atanhf
#define cos pg_cos
#define cosf pg_cosf
#define cosh pg_cosh
#define coshf pg_coshf
#define erf pg_erf
#define erff pg_erff
#define erfc pg_erfc
#define erfcf pg_erfcf
#define exp pg_exp
#define expf pg_expf
#define expm1 pg_expm1
#define expm1f pg_expm1f
#define fmod pg_fmod
#define fmodf pg_fmodf
#define log pg_log
#define logf pg_logf
#define log10 pg_log10
#define log10f pg_log10f
#define log1p pg_log1p
#define log1pf pg_log1pf
#define log2 pg_log2
#define log2f pg_log2f
#define pow pg_pow
#define powf pg_powf
#define sigmoid pg_sigmoid
#define sigmoidf pg_sigmoidf
#define sin pg_sin
#define sinf pg_sinf
#define sinh pg_sinh
#define sinhf pg_sinhf
#define tan pg_tan
#define tanf pg_tanf
#define tanh pg_tanh
#define tanhf pg_tanhf

// Eight running results, then a tree over those: quick, and more accurate than one in a row.
// Vectors of this size suit every target, and are quick to take apart.
#define REDUCTION(name, T, MASK, COMBINE, SCALAR)                                               \
    __attribute__((noinline, unused)) static T pg_##name##_##T(const T *terms, int64_t count) { \
        typedef T Lanes __attribute__((vector_size(32), aligned(4), may_alias));                \
        typedef MASK Mask __attribute__((vector_size(32), unused));                             \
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

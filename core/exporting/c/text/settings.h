// What jit tells the compiler with flags, as far as source can say it.
#if !defined(__GNUC__)
#error "This needs the vector extensions of gcc or clang."
#elif defined(__FAST_MATH__) || __FINITE_MATH_ONLY__ || defined(__ASSOCIATIVE_MATH__)
#error "This depends on exact rounding, NaN and infinity. Build it without -ffast-math."
#elif __FLT_EVAL_METHOD__ == 1 || __FLT_EVAL_METHOD__ == 2
#error "This depends on exact rounding. On 32-bit x86, build it with -msse2 -mfpmath=sse."
#elif __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "The data in here is little-endian."
#endif

#if defined(__STRICT_ANSI__) && !defined(_POSIX_C_SOURCE)
#define _POSIX_C_SOURCE 200809L
#endif
#define PG_NO_CLOCK

// Kernels share one signature and one library, and tables are written flat.
#pragma GCC diagnostic ignored "-Wunused-parameter"
#pragma GCC diagnostic ignored "-Wunused-function"
#pragma GCC diagnostic ignored "-Wunused-variable"
#pragma GCC diagnostic ignored "-Wunused-local-typedefs"
#pragma GCC diagnostic ignored "-Wmissing-braces"
// The model's own constants may wrap around, decide a comparison, or sit behind a guard.
#pragma GCC diagnostic ignored "-Wtype-limits"
#pragma GCC diagnostic ignored "-Wtautological-compare"
#pragma GCC diagnostic ignored "-Woverflow"
#pragma GCC diagnostic ignored "-Wdiv-by-zero"
#pragma GCC diagnostic ignored "-Wshift-count-overflow"
#pragma GCC diagnostic ignored "-Wshift-count-negative"

// Between BEGIN_EXACT and END each operation rounds. After BEGIN_FUSED, a * b + c may round once.
// The steps of a loop after PG_SIMD are independent.
#if defined(__clang__)
#pragma clang diagnostic ignored "-Wconstant-conversion"
#pragma clang diagnostic ignored "-Wpass-failed"  // not every loop can be vectorised
#pragma clang diagnostic ignored "-Wbitwise-conditional-parentheses"  // | has no branch, unlike ||
#define PG_BEGIN_EXACT _Pragma("clang fp contract(off)")
#define PG_BEGIN_FUSED _Pragma("clang fp contract(fast)")
#define PG_END _Pragma("clang fp contract(off)")
#define PG_SIMD _Pragma("clang loop vectorize(assume_safety)")
#else
#if defined(__AVX512F__)
#pragma GCC target("prefer-vector-width=512")
#endif
#pragma GCC optimize("no-math-errno", "no-trapping-math", "no-tree-slp-vectorize")
#define PG_BEGIN_EXACT \
    _Pragma("GCC push_options") \
    _Pragma("GCC optimize(\"fp-contract=off\", \"tree-loop-vectorize\", \"vect-cost-model=dynamic\")")
#define PG_BEGIN_FUSED \
    _Pragma("GCC push_options") \
    _Pragma("GCC optimize(\"fp-contract=fast\", \"tree-loop-vectorize\", \"vect-cost-model=dynamic\")")
#define PG_END _Pragma("GCC pop_options")
#define PG_SIMD _Pragma("GCC ivdep")
#endif

// Nothing reads errno, and a root that had to set it would not vectorise.
__attribute__((const)) double sqrt(double);
__attribute__((const)) float sqrtf(float);

#include <errno.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#if defined(__unix__) || defined(__APPLE__)
#include <unistd.h>
#define PG_FLUSH_TO_DISK(file) fsync(fileno(file))
#else
#define PG_FLUSH_TO_DISK(file) 0
#endif

typedef union { int64_t number; void (*function)(void); } Parameter;
#define PG_CALL_WITH_ARRAY(function, ...) \
    ((void (*)(const void *const *))(function))((const void *const[]){__VA_ARGS__})

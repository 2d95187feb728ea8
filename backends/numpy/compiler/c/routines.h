// What the functions in routines/ share. Each works on one row or matrix, whose elements lie side
// by side. It takes its operands, results, scratch memory, sizes and library functions in that order.
//
// kernels/routines.py makes a copy of a file for each element type T. The functions are inlined, so
// sizes that are known fold away, and with UNROLL a small matrix stays in registers.
#define EACH(i, from, to) UNROLL for (int64_t i = from; i < to; i++)
#define MAGNITUDE(x) ((T)__builtin_fabs(x))

// An unsigned number that sorts as the element does, with NaN last and both zeros alike.
PG_INLINE uint64_t pg_key_double(double x) {
    uint64_t bits = (union { double f; uint64_t u; }){.f = x + 0.0}.u;
    return x != x ? ~0ull : bits >> 63 ? ~bits : bits | 1ull << 63;
}
PG_INLINE uint64_t pg_key_float(float x) {
    uint32_t bits = (union { float f; uint32_t u; }){.f = x + 0.0f}.u;
    return x != x ? ~0u : bits >> 31 ? ~bits : bits | 1u << 31;
}
#define KEY(x) \
    _Generic((T)0, double: pg_key_double(x), float: pg_key_float(x), \
             default: (uint64_t)(x) + ((T)-1 < 0 ? 1ull << (8 * sizeof(T) - 1) : 0))

// LAPACK takes every argument by address. lowering/routines.py has checked that its integers are
// `int`, and that the sizes fit.
#define FORTRAN(function, ...) ((void (*)())(function))(__VA_ARGS__)
#define INT(n) (&(int){n})

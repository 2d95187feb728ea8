// What the pieces in routines/ share. Each is the body of a block that works on one row or matrix.
// It is given operands x0, x1, ..., results and then scratch y0, y1, ..., the type T of x0's
// elements, its sizes as macros, and library functions in call[]. UNROLL unrolls a small matrix.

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

#define EACH(i, from, to) UNROLL for (int64_t i = from; i < to; i++)
#define SIZE_OF(x) ((T)__builtin_fabs(x))

// LAPACK takes every argument by address, and matrices column by column.
#define FORTRAN(function, ...) ((void (*)())(function))(__VA_ARGS__)
#define INT(n) (&(int){n})
#define TRANSPOSE(to, from, rows, columns) \
    for (int64_t i = 0; i < rows; i++) \
        for (int64_t j = 0; j < columns; j++) (to)[j * (rows) + i] = (from)[i * (columns) + j]
#define FILL(to, count, value) for (int64_t i = 0; i < (count); i++) (to)[i] = value
// An iterative factorization may never end on NaN or infinity.
#define ALL_FINITE(flag, x, count) \
    int flag = 1; \
    for (int64_t i = 0; i < (count); i++) flag &= x[i] - x[i] == 0

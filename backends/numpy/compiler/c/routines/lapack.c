// Linear algebra through LAPACK, which holds matrices column by column. A failure gives NaN.
#include "routines/pivots.h"

PG_INLINE void transpose_matrix(const T *restrict from, T *restrict to, int64_t rows, int64_t columns) {
    EACH(i, 0, rows) EACH(j, 0, columns) to[j * rows + i] = from[i * columns + j];
}

PG_INLINE void fill_with_nan(T *x, int64_t count) { EACH(i, 0, count) x[i] = NAN; }

// An iterative factorization may never end on NaN or infinity.
PG_INLINE int all_finite(const T *x, int64_t count) {
    int is_finite = 1;
    EACH(i, 0, count) is_finite &= x[i] - x[i] == 0;
    return is_finite;
}

PG_INLINE void cholesky(const T *restrict a, T *restrict lower, int64_t n, void *potrf) {
    int info;
    EACH(i, 0, n) EACH(j, 0, n) lower[i * n + j] = j <= i ? a[i * n + j] : 0;
    FORTRAN(potrf, "U", INT(n), lower, INT(n), &info);  // by columns, the lower triangle is the upper
    if (info) fill_with_nan(lower, n * n);
}

// By columns, this is x' a' = b'.
PG_INLINE void solve_triangular(const T *restrict a, const T *restrict b, T *restrict x, int64_t n,
                                int64_t columns, int is_lower, int has_unit_diagonal, void *trsm) {
    EACH(i, 0, n * columns) x[i] = b[i];
    FORTRAN(trsm, "R", is_lower ? "U" : "L", "N", has_unit_diagonal ? "U" : "N", INT(columns), INT(n),
            &(T){1}, a, INT(n), x, INT(columns));
}

// Returns whether a pivot is zero.
PG_INLINE int factor_lu(const T *restrict a, T *restrict factors, int *pivots, int64_t n, void *getrf) {
    int info;
    transpose_matrix(a, factors, n, n);
    FORTRAN(getrf, INT(n), INT(n), factors, INT(n), pivots, &info);
    return info != 0;
}

PG_INLINE T sign_of_permutation(const int *pivots, int64_t n) {
    T sign = 1;
    EACH(i, 0, n) if (pivots[i] != i + 1) sign = -sign;
    return sign;
}

PG_INLINE void solve(const T *restrict a, const T *restrict b, T *restrict x, T *restrict factors,
                     int *pivots, T *restrict by_columns, int64_t n, int64_t columns, void *getrf,
                     void *getrs) {
    int info;
    if (factor_lu(a, factors, pivots, n, getrf)) {
        fill_with_nan(x, n * columns);
        return;
    }
    transpose_matrix(b, by_columns, n, columns);
    FORTRAN(getrs, "N", INT(n), INT(columns), factors, INT(n), pivots, by_columns, INT(n), &info);
    transpose_matrix(by_columns, x, columns, n);
}

PG_INLINE void det(const T *restrict a, T *restrict determinant, T *restrict factors, int *pivots,
                   int64_t n, void *getrf) {
    factor_lu(a, factors, pivots, n, getrf);
    *determinant = det_from_pivots(factors, sign_of_permutation(pivots, n), n);
}

PG_INLINE void slogdet(const T *restrict a, T *restrict sign, T *restrict logarithm,
                       T *restrict factors, int *pivots, int64_t n, void *getrf) {
    factor_lu(a, factors, pivots, n, getrf);
    slogdet_from_pivots(factors, sign_of_permutation(pivots, n), sign, logarithm, n);
}

PG_INLINE void eigh(const T *restrict a, T *restrict values, T *restrict vectors,
                    T *restrict by_columns, T *restrict work, int *integers, int64_t n,
                    int64_t work_size, int64_t integer_count, void *syevd) {
    int info = !all_finite(a, n * n);
    transpose_matrix(a, by_columns, n, n);
    if (!info)
        FORTRAN(syevd, "V", "L", INT(n), by_columns, INT(n), values, work, INT(work_size), integers,
                INT(integer_count), &info);
    transpose_matrix(by_columns, vectors, n, n);
    if (info) fill_with_nan(values, n), fill_with_nan(vectors, n * n);
}

// `a` is m by n, and `q` m by `width`.
PG_INLINE void qr(const T *restrict a, T *restrict q, T *restrict r, T *restrict by_columns,
                  T *restrict scales, T *restrict work, int64_t m, int64_t n, int64_t width,
                  int64_t work_size, void *geqrf, void *orgqr) {
    int info;
    transpose_matrix(a, by_columns, m, n);
    FORTRAN(geqrf, INT(m), INT(n), by_columns, INT(m), scales, work, INT(work_size), &info);
    EACH(i, 0, width) EACH(j, 0, n) r[i * n + j] = i <= j ? by_columns[j * m + i] : 0;
    FORTRAN(orgqr, INT(m), INT(width), INT(MIN(m, n)), by_columns, INT(m), scales, work,
            INT(work_size), &info);
    transpose_matrix(by_columns, q, width, m);
}

PG_INLINE void transpose_in_place(T *restrict x, T *restrict room, int64_t rows, int64_t columns) {
    EACH(i, 0, rows * columns) room[i] = x[i];
    transpose_matrix(room, x, rows, columns);
}

// `a` is m by n. `room` holds it, or either factor.
PG_INLINE void svd(const T *restrict a, T *restrict u, T *restrict values, T *restrict vt,
                   T *restrict room, T *restrict work, int *integers, int64_t m, int64_t n,
                   int is_full, int64_t work_size, void *gesdd) {
    const int64_t rank = MIN(m, n), width = is_full ? m : rank, height = is_full ? n : rank;
    int info = !all_finite(a, m * n);
    transpose_matrix(a, room, m, n);
    if (!info)
        FORTRAN(gesdd, is_full ? "A" : "S", INT(m), INT(n), room, INT(m), values, u, INT(m), vt,
                INT(height), work, INT(work_size), integers, &info);
    if (info) fill_with_nan(u, m * width), fill_with_nan(values, rank), fill_with_nan(vt, height * n);
    transpose_in_place(u, room, width, m);
    transpose_in_place(vt, room, n, height);
}

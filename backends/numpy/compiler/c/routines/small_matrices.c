// Linear algebra on matrices of at most MAX_SMALL_MATRIX rows, for which calling LAPACK is slower.
#include "routines/pivots.h"

#define ROOM (MAX_SMALL_MATRIX * MAX_SMALL_MATRIX)

PG_INLINE void cholesky(const T *restrict a, T *restrict lower, int64_t n) {
    EACH(i, 0, n) EACH(j, 0, n) {
        T rest = j <= i ? a[i * n + j] : 0;
        if (j <= i) EACH(k, 0, j) rest -= lower[i * n + k] * lower[j * n + k];
        if (j < i) lower[i * n + j] = rest / lower[j * n + j];
        else lower[i * n + j] = j > i ? 0 : rest > 0 ? (T)__builtin_sqrt(rest) : NAN;
    }
}

PG_INLINE void solve_triangular(const T *restrict a, const T *restrict b, T *restrict x, int64_t n,
                                int64_t columns, int is_lower, int has_unit_diagonal) {
    EACH(step, 0, n) {
        const int64_t i = is_lower ? step : n - 1 - step;
        EACH(k, 0, columns) x[i * columns + k] = b[i * columns + k];
        EACH(known, 0, step) {
            const int64_t j = is_lower ? known : n - 1 - known;
            EACH(k, 0, columns) x[i * columns + k] -= a[i * n + j] * x[j * columns + k];
        }
        if (!has_unit_diagonal) EACH(k, 0, columns) x[i * columns + k] /= a[i * n + i];
    }
}

PG_INLINE void exchange(T *x, T *y) {
    const T kept = *x;
    *x = *y, *y = kept;
}

// Gaussian elimination with partial pivoting, of `a` beside the columns of `b`. Returns the sign of
// the permutation. Rows are exchanged as soon as a better pivot is seen, so that no index depends on
// the data. In a long row whole vectors are quicker, as what lies left of the pivot is not read again.
#define ALONG_ROW(j, from, statement)                                                \
    if (n > MAX_UNROLLED) { _Pragma("omp simd") for (int64_t j = 0; j < n; j++) statement; } \
    else EACH(j, from, n) statement
PG_INLINE T eliminate(const T *restrict a, T *restrict upper, T *restrict b, int64_t n,
                      int64_t columns) {
    T sign = 1;
    EACH(i, 0, n * n) upper[i] = a[i];
    EACH(c, 0, n) {
        EACH(i, c + 1, n) if (MAGNITUDE(upper[i * n + c]) > MAGNITUDE(upper[c * n + c])) {
            ALONG_ROW(j, c, exchange(upper + i * n + j, upper + c * n + j));
            EACH(k, 0, columns) exchange(b + i * columns + k, b + c * columns + k);
            sign = -sign;
        }
        EACH(i, c + 1, n) {
            const T factor = upper[i * n + c] == 0 ? 0 : upper[i * n + c] / upper[c * n + c];
            ALONG_ROW(j, c + 1, upper[i * n + j] -= factor * upper[c * n + j]);
            EACH(k, 0, columns) b[i * columns + k] -= factor * b[c * columns + k];
        }
    }
    return sign;
}

PG_INLINE void solve(const T *restrict a, const T *restrict b, T *restrict x, int64_t n,
                     int64_t columns) {
    T upper[ROOM];
    EACH(i, 0, n * columns) x[i] = b[i];
    eliminate(a, upper, x, n, columns);
    EACH(step, 0, n) {
        const int64_t i = n - 1 - step;
        EACH(j, i + 1, n) EACH(k, 0, columns) x[i * columns + k] -= upper[i * n + j] * x[j * columns + k];
        EACH(k, 0, columns) x[i * columns + k] /= upper[i * n + i];
    }
}

PG_INLINE void det(const T *restrict a, T *restrict determinant, int64_t n) {
    T upper[ROOM];
    *determinant = det_from_pivots(upper, eliminate(a, upper, 0, n, 0), n);
}

PG_INLINE void slogdet(const T *restrict a, T *restrict sign, T *restrict logarithm, int64_t n) {
    T upper[ROOM];
    slogdet_from_pivots(upper, eliminate(a, upper, 0, n, 0), sign, logarithm, n);
}

PG_INLINE void cofactors_of_2(const T *restrict a, T *restrict result) {
    result[0] = a[3], result[1] = -a[2], result[2] = -a[1], result[3] = a[0];
}

// With the indices taken cyclically, the minors have their signs already.
PG_INLINE void cofactors_of_3(const T *restrict a, T *restrict result) {
    EACH(i, 0, 3) EACH(j, 0, 3) {
        const T *second = a + (i + 1) % 3 * 3, *third = a + (i + 2) % 3 * 3;
        const int64_t next = (j + 1) % 3, last = (j + 2) % 3;
        result[i * 3 + j] = second[next] * third[last] - second[last] * third[next];
    }
}

// Elimination with complete pivoting finds `left` and `right` that make `a` diagonal. The adjugate
// of that needs no division, so a singular matrix is no special case (Stewart, 1998).
PG_INLINE void cofactors(const T *restrict a, T *restrict result, int64_t n) {
    T rest[ROOM], left[ROOM], right[ROOM], sign = 1;
    EACH(i, 0, n) EACH(j, 0, n) rest[i * n + j] = a[i * n + j], left[i * n + j] = right[i * n + j] = i == j;
    EACH(c, 0, n) {
        int64_t row = c, column = c;
        EACH(i, c, n) EACH(j, c, n)
            if (MAGNITUDE(rest[i * n + j]) > MAGNITUDE(rest[row * n + column])) row = i, column = j;
        if ((row != c) != (column != c)) sign = -sign;
        EACH(j, 0, n) {
            exchange(rest + row * n + j, rest + c * n + j);
            exchange(left + row * n + j, left + c * n + j);
        }
        EACH(i, 0, n) {
            exchange(rest + i * n + column, rest + i * n + c);
            exchange(right + i * n + column, right + i * n + c);
        }
        EACH(i, c + 1, n) {
            const T below = rest[i * n + c] == 0 ? 0 : rest[i * n + c] / rest[c * n + c];
            const T beside = rest[c * n + i] == 0 ? 0 : rest[c * n + i] / rest[c * n + c];
            EACH(j, c + 1, n) rest[i * n + j] -= below * rest[c * n + j];
            EACH(j, 0, n) {
                left[i * n + j] -= below * left[c * n + j];
                right[j * n + i] -= beside * right[j * n + c];
            }
        }
    }
    EACH(i, 0, n * n) result[i] = 0;
    EACH(k, 0, n) {
        long double others = sign;  // its range holds partial products that the result's does not
        EACH(i, 0, n) if (i != k) others *= rest[i * n + i];
        EACH(i, 0, n) EACH(j, 0, n) result[i * n + j] += (T)others * left[k * n + i] * right[j * n + k];
    }
}

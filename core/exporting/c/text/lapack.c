// What compiled routines ask of LAPACK, for the element type T, so that an export needs no library.
// Matrices lie column by column, without gaps.
#define EPSILON (sizeof(T) == 4 ? 0x1p-23 : 0x1p-52)
#define MAX_SWEEPS 100
#define COLUMN(matrix, stride, j) ((matrix) + (int64_t)(j) * (stride))

static void add_multiple(T *restrict to, const T *restrict from, T factor, int count) {
#pragma omp simd
    for (int i = 0; i < count; i++) to[i] += factor * from[i];
}

static double dot(const T *x, const T *y, int count) {
    double sums[8] = {0};
    int i = 0;
    for (; i + 8 <= count; i += 8)
#pragma omp simd
        for (int lane = 0; lane < 8; lane++) sums[lane] += (double)x[i + lane] * y[i + lane];
    for (; i < count; i++) sums[0] += (double)x[i] * y[i];
    for (int lane = 1; lane < 8; lane++) sums[0] += sums[lane];
    return sums[0];
}

static void exchange(T *x, T *y, int count, int64_t stride) {
    for (int64_t i = 0; i < count * stride; i += stride) {
        const T kept = x[i];
        x[i] = y[i], y[i] = kept;
    }
}

// Brings the largest element near 1 without rounding, so that squares stay in range. Returns the
// power of two that undoes this.
static int normalize(T *x, int64_t count) {
    double largest = 0;
    int exponent = 0;
    for (int64_t i = 0; i < count; i++) largest = __builtin_fmax(largest, __builtin_fabs(x[i]));
    if (largest - largest == 0) __builtin_frexp(largest, &exponent);
    for (int64_t i = 0; exponent && i < count; i++) x[i] = __builtin_ldexp(x[i], -exponent);
    return exponent;
}

// Elimination

// Returns whether a pivot is zero.
static int factor_lu(T *a, int *pivots, int n) {
    int is_singular = 0;
    for (int c = 0; c < n; c++) {
        T *column = COLUMN(a, n, c);
        int best = c;
        for (int i = c + 1; i < n; i++)
            if (__builtin_fabs(column[i]) > __builtin_fabs(column[best])) best = i;
        pivots[c] = best + 1;
        if (column[best] == 0) {
            is_singular = 1;
            continue;
        }
        exchange(a + c, a + best, n, n);
        for (int i = c + 1; i < n; i++) column[i] /= column[c];
        for (int j = c + 1; j < n; j++) {
            T *later = COLUMN(a, n, j);
            add_multiple(later + c + 1, column + c + 1, -later[c], n - c - 1);
        }
    }
    return is_singular;
}

static void solve_lu(const T *a, const int *pivots, T *b, int n, int count) {
    for (int j = 0; j < count; j++) {
        T *x = COLUMN(b, n, j);
        for (int c = 0; c < n; c++) exchange(x + c, x + pivots[c] - 1, 1, 1);
        for (int c = 0; c < n; c++)
            add_multiple(x + c + 1, COLUMN(a, n, c) + c + 1, -x[c], n - c - 1);
        for (int c = n - 1; c >= 0; c--) {
            x[c] /= COLUMN(a, n, c)[c];
            add_multiple(x, COLUMN(a, n, c), -x[c], c);
        }
    }
}

// The upper factor. Returns whether there is none.
static int factor_cholesky(T *a, int n) {
    for (int j = 0; j < n; j++) {
        T *column = COLUMN(a, n, j);
        for (int i = 0; i < j; i++) {
            const T *earlier = COLUMN(a, n, i);
            column[i] = (column[i] - dot(earlier, column, i)) / earlier[i];
        }
        const double square = column[j] - dot(column, column, j);
        if (!(square > 0)) return 1;
        column[j] = __builtin_sqrt(square);
    }
    return 0;
}

// Replaces b by the x for which x a = b.
static void solve_triangular(const T *a, T *b, int m, int n, int is_upper, int is_unit) {
    for (int step = 0; step < n; step++) {
        const int j = is_upper ? step : n - 1 - step;
        T *x = COLUMN(b, m, j);
        for (int known = 0; known < step; known++) {
            const int k = is_upper ? known : n - 1 - known;
            add_multiple(x, COLUMN(b, m, k), -COLUMN(a, n, j)[k], m);
        }
        for (int i = 0; !is_unit && i < m; i++) x[i] /= COLUMN(a, n, j)[j];
    }
}

// Householder's reflections, 1 - scale v v', with LAPACK's signs. The first element of v is 1.

static void reflect(T *x, const T *v, T scale, int count) {
    const T amount = scale * (x[0] + dot(v + 1, x + 1, count - 1));
    x[0] -= amount;
    add_multiple(x + 1, v + 1, -amount, count - 1);
}

static void find_reflections(T *a, T *scales, int m, int n) {
    for (int c = 0; c < m && c < n; c++) {
        T *v = COLUMN(a, m, c) + c;
        const int count = m - c, exponent = normalize(v, count);
        const double first = v[0], rest = dot(v + 1, v + 1, count - 1);
        const double length = __builtin_sqrt(first * first + rest);
        const double image = rest == 0 ? first : -__builtin_copysign(length, first);
        scales[c] = rest == 0 ? 0 : (image - first) / image;
        for (int i = 1; rest != 0 && i < count; i++) v[i] /= first - image;
        v[0] = __builtin_ldexp(image, exponent);
        for (int j = c + 1; j < n; j++) reflect(COLUMN(a, m, j) + c, v, scales[c], count);
    }
}

// The first n columns of the product of k reflections.
static void multiply_reflections(T *a, const T *scales, int m, int n, int k) {
    for (int c = n - 1; c >= 0; c--) {
        T *v = COLUMN(a, m, c);
        for (int j = c + 1; c < k && j < n; j++)
            reflect(COLUMN(a, m, j) + c, v + c, scales[c], m - c);
        for (int i = 0; i < m; i++)
            v[i] = c >= k || i < c ? i == c : i == c ? 1 - scales[c] : -scales[c] * v[i];
    }
}

// Jacobi's rotations

// The tangent of the angle that makes the matrix [first, between; between, second] diagonal.
static double tangent_for(double first, double between, double second) {
    const double ratio = (second - first) / (2 * between);
    return __builtin_copysign(1, ratio) / (__builtin_fabs(ratio) + __builtin_hypot(1, ratio));
}

static void rotate(T *restrict x, T *restrict y, double tangent, int count) {
    const double cosine = 1 / __builtin_sqrt(1 + tangent * tangent), sine = tangent * cosine;
#pragma omp simd
    for (int i = 0; i < count; i++) {
        const double old = x[i];
        x[i] = cosine * old - sine * y[i], y[i] = sine * old + cosine * y[i];
    }
}

static void set_identity(T *a, int n) {
    for (int j = 0; j < n; j++)
        for (int i = 0; i < n; i++) COLUMN(a, n, j)[i] = i == j;
}

// `from` has these `rows` and `columns`.
static void transpose(T *to, const T *from, int rows, int columns) {
    for (int j = 0; j < columns; j++)
        for (int i = 0; i < rows; i++) COLUMN(to, columns, i)[j] = COLUMN(from, rows, j)[i];
}

// From the lower triangle. Returns whether the rotations came to an end.
static int diagonalize(T *a, T *values, T *work, int n) {
    for (int j = 0; j < n; j++)
        for (int i = j; i < n; i++)
            COLUMN(work, n, j)[i] = COLUMN(work, n, i)[j] = COLUMN(a, n, j)[i];
    const int exponent = normalize(work, (int64_t)n * n);
    set_identity(a, n);
    int is_done = 0;
    for (int sweep = 0; sweep < MAX_SWEEPS && !is_done; sweep++) {
        is_done = 1;
        for (int q = 1; q < n; q++)
            for (int p = 0; p < q; p++) {
                T *x = COLUMN(work, n, p), *y = COLUMN(work, n, q);
                const double first = x[p], between = x[q], second = y[q];
                if (__builtin_fabs(between) <= EPSILON / n) continue;
                const double tangent = tangent_for(first, between, second);
                rotate(COLUMN(a, n, p), COLUMN(a, n, q), tangent, n);
                rotate(x, y, tangent, n);
                x[p] = first - tangent * between, y[q] = second + tangent * between;
                x[q] = y[p] = 0;
                for (int j = 0; j < n; j++) COLUMN(work, n, j)[p] = x[j], COLUMN(work, n, j)[q] = y[j];
                is_done = 0;
            }
    }
    for (int j = 0; j < n; j++) values[j] = __builtin_ldexp(COLUMN(work, n, j)[j], exponent);
    for (int j = 0; j < n; j++) {
        int least = j;
        for (int i = j + 1; i < n; i++) least = values[i] < values[least] ? i : least;
        exchange(values + j, values + least, 1, 1);
        exchange(COLUMN(a, n, j), COLUMN(a, n, least), n, 1);
    }
    return is_done;
}

// Rotates the n columns of u until they are orthogonal and fall in length, and v along with them.
// Returns whether that was reached.
static int orthogonalize(T *u, T *v, T *squares, int m, int n) {
    const double tolerance = EPSILON * __builtin_sqrt(m), negligible = EPSILON * EPSILON * EPSILON;
    int is_done = 0;
    for (int sweep = 0; sweep < MAX_SWEEPS && !is_done; sweep++) {
        is_done = 1;
        for (int q = 1; q < n; q++)
            for (int p = 0; p < q; p++) {
                T *x = COLUMN(u, m, p), *y = COLUMN(u, m, q);
                const double first = dot(x, x, m), between = dot(x, y, m), second = dot(y, y, m);
                if (first < negligible || second < negligible) continue;
                if (__builtin_fabs(between) <= tolerance * __builtin_sqrt(first * second)) continue;
                const double tangent = tangent_for(first, between, second);
                rotate(x, y, tangent, m);
                rotate(COLUMN(v, n, p), COLUMN(v, n, q), tangent, n);
                is_done = 0;
            }
    }
    for (int j = 0; j < n; j++) squares[j] = dot(COLUMN(u, m, j), COLUMN(u, m, j), m);
    for (int j = 0; j < n; j++) {
        int most = j;
        for (int i = j + 1; i < n; i++) most = squares[i] > squares[most] ? i : most;
        exchange(squares + j, squares + most, 1, 1);
        exchange(COLUMN(u, m, j), COLUMN(u, m, most), m, 1);
        exchange(COLUMN(v, n, j), COLUMN(v, n, most), n, 1);
    }
    return is_done;
}

// For m >= n. The matrix comes in u, which gets `width` columns. Reflections find those, so that
// they are orthonormal whatever the rank.
static int tall_svd(T *u, T *values, T *v, T *scales, int m, int n, int width) {
    const int exponent = normalize(u, (int64_t)m * n);
    set_identity(v, n);
    const int is_done = orthogonalize(u, v, values, m, n);
    find_reflections(u, scales, m, n);
    for (int j = 0; j < n; j++) {
        const T diagonal = COLUMN(u, m, j)[j];
        values[j] = __builtin_ldexp(__builtin_fabs(diagonal), exponent);
        if (j && values[j] > values[j - 1]) values[j] = values[j - 1];  // a tie, but for rounding
        for (int i = 0; diagonal < 0 && i < n; i++) COLUMN(v, n, j)[i] *= -1;
    }
    multiply_reflections(u, scales, m, width, n);
    return is_done;
}

static int any_svd(T *a, T *u, T *values, T *vt, T *work, int m, int n, int is_full) {
    if (m >= n) {
        for (int64_t i = 0; i < (int64_t)m * n; i++) u[i] = a[i];
        const int is_done = tall_svd(u, values, a, work, m, n, is_full ? m : n);
        transpose(vt, a, n, n);
        return is_done;
    }
    transpose(vt, a, m, n);
    const int is_done = tall_svd(vt, values, u, work, n, m, is_full ? n : m);
    if (is_full) {
        for (int j = 1; j < n; j++)
            for (int i = 0; i < j; i++) exchange(COLUMN(vt, n, j) + i, COLUMN(vt, n, i) + j, 1, 1);
    } else {
        for (int64_t i = 0; i < (int64_t)m * n; i++) a[i] = vt[i];
        transpose(vt, a, n, m);
    }
    return is_done;
}

// The entry points. Each is given the addresses that LAPACK's would be, in an array, and honours
// the options that the routines use.
typedef const void *const *Addresses;
#define AT(i) ((void *)at[i])
#define NUMBER(i) (*(int *)AT(i))
#define IS(i, letter) (*(char *)AT(i) == letter)

void getrf(Addresses at) { NUMBER(5) = factor_lu(AT(2), AT(4), NUMBER(1)); }
void getrs(Addresses at) { solve_lu(AT(3), AT(5), AT(6), NUMBER(1), NUMBER(2)); }
void potrf(Addresses at) { NUMBER(4) = factor_cholesky(AT(2), NUMBER(1)); }
void trsm(Addresses at) {
    solve_triangular(AT(7), AT(9), NUMBER(4), NUMBER(5), IS(1, 'U'), IS(3, 'U'));
}
void geqrf(Addresses at) { find_reflections(AT(2), AT(4), NUMBER(0), NUMBER(1)); }
void orgqr(Addresses at) { multiply_reflections(AT(3), AT(5), NUMBER(0), NUMBER(1), NUMBER(2)); }
void syevd(Addresses at) { NUMBER(10) = !diagonalize(AT(3), AT(5), AT(6), NUMBER(2)); }
void gesdd(Addresses at) {
    NUMBER(13) = !any_svd(AT(3), AT(6), AT(5), AT(8), AT(10), NUMBER(1), NUMBER(2), IS(0, 'A'));
}

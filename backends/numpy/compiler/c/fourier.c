// Forward Fourier transforms of the lines of a matrix, by Stockham's algorithm. Complex operands
// come as two planes. With FROM_REAL or TO_REAL, the real side has an even length, and is
// transformed as half as many complex numbers; TO_REAL is the inverse transform.
//
// Each lane of a vector works on a line of its own. With ALONG, it takes every LANES-th element of
// one line instead, and a last pass across the lanes joins their transforms.
#define NARROW_VECTORS
#include "vectors.h"

#if defined(FROM_REAL)
enum { RESULTS = 2, SOURCES = 1, REAL = 1 };
#elif defined(TO_REAL)
enum { RESULTS = 1, SOURCES = 2, REAL = 1 };
#else
enum { RESULTS = 2, SOURCES = 2, REAL = 0 };
#endif
#define OPERANDS (RESULTS + SOURCES + 2)  // then come the table and the scratch

typedef struct { Index lines, length, line, element; } Matrix;
typedef struct { Matrix to[RESULTS], from[SOURCES]; Index table[2], n, group; } Core;
typedef struct { Vector re, im; } Pair;
// The table has cos and sin of 2 pi k / count, and then the factor for the result.
typedef struct { const T *cosines, *sines; Index count; T scale; } Roots;

// Enough for the radices that are compiled by themselves.
#define UNROLL_RADIX _Pragma("GCC unroll 7")
#define UNROLL_HALF _Pragma("GCC unroll 3")

#define TURNED(z, c, s) ((Pair){(z).re * (c) + (z).im * (s), (z).im * (c) - (z).re * (s)})
INLINE Pair plus(Pair a, Pair b) { return (Pair){a.re + b.re, a.im + b.im}; }
INLINE Pair minus(Pair a, Pair b) { return (Pair){a.re - b.re, a.im - b.im}; }
INLINE Pair over_i(Pair a) { return (Pair){a.im, -a.re}; }

INLINE void of_four(Pair *z) {
    const Pair even = plus(z[0], z[2]), odd = plus(z[1], z[3]);
    const Pair even_gap = minus(z[0], z[2]), odd_gap = over_i(minus(z[1], z[3]));
    z[0] = plus(even, odd), z[1] = plus(even_gap, odd_gap);
    z[2] = minus(even, odd), z[3] = minus(even_gap, odd_gap);
}

// The transform of 2, 4, 8 or an odd number of elements, in place.
INLINE void butterfly(Pair *z, const Index radix, const Roots *roots) {
    if (radix == 2) {
        const Pair sum = plus(z[0], z[1]);
        z[1] = minus(z[0], z[1]), z[0] = sum;
    } else if (radix == 4) {
        of_four(z);
    } else if (radix == 8) {
        Pair even[4] = {z[0], z[2], z[4], z[6]}, odd[4] = {z[1], z[3], z[5], z[7]};
        const T root = (T)0.70710678118654752440;
        of_four(even), of_four(odd);
        odd[1] = TURNED(odd[1], root, root), odd[2] = over_i(odd[2]);
        odd[3] = TURNED(odd[3], -root, root);
        UNROLL for (int k = 0; k < 4; k++) z[k] = plus(even[k], odd[k]), z[k + 4] = minus(even[k], odd[k]);
    } else {  // opposite elements share their cosine, and their sine but for its sign
        const Index half = radix / 2, step = roots->count / radix;
        const Pair first = z[0];
        Pair sums[LARGEST_RADIX / 2], gaps[LARGEST_RADIX / 2];
        UNROLL_HALF for (Index j = 0; j < half; j++) {
            sums[j] = plus(z[j + 1], z[radix - 1 - j]), gaps[j] = over_i(minus(z[j + 1], z[radix - 1 - j]));
            z[0] = plus(z[0], sums[j]);
        }
        UNROLL_HALF for (Index k = 1; k <= half; k++) {
            Pair even = first, odd = {0};
            Index turn = 0;
            UNROLL_HALF for (Index j = 0; j < half; j++) {
                turn += k - (turn + k >= radix) * radix;
                const T c = roots->cosines[turn * step], s = roots->sines[turn * step];
                even.re += c * sums[j].re, even.im += c * sums[j].im;
                odd.re += s * gaps[j].re, odd.im += s * gaps[j].im;
            }
            z[k] = plus(even, odd), z[radix - k] = minus(even, odd);
        }
    }
}

// `ways` interleaved sequences, each of `radix * rest` elements, become `radix` times as many.
INLINE void pass(Pair *restrict to, const Pair *restrict from, const Index radix, Index rest, Index ways,
                 const Roots *roots) {
    const Index step = roots->count / (radix * rest);
    const T *restrict cosines = roots->cosines, *restrict sines = roots->sines;
    for (Index p = 0; p < rest; p++)
        for (Index q = 0; q < ways; q++) {
            Pair z[LARGEST_RADIX], *out = to + q + ways * radix * p;
            UNROLL_RADIX for (Index j = 0; j < radix; j++) z[j] = from[q + ways * (p + j * rest)];
            butterfly(z, radix, roots);
            out[0] = z[0];
            UNROLL_RADIX for (Index j = 1; j < radix; j++)
                out[ways * j] = p ? TURNED(z[j], cosines[p * j * step], sines[p * j * step]) : z[j];
        }
}

// The last pass turns nothing, which leaves registers enough for eight.
static void last_eight(Pair *restrict to, const Pair *restrict from, Index ways) {
    for (Index q = 0; q < ways; q++) {
        Pair z[8];
        UNROLL for (int j = 0; j < 8; j++) z[j] = from[q + ways * j];
        butterfly(z, 8, 0);
        UNROLL for (int j = 0; j < 8; j++) to[q + ways * j] = z[j];
    }
}

// Transforms the `n` elements of buffers[0], and leaves the result there. The two may trade places.
static void transform(Pair **buffers, Index n, const Roots *roots) {
    for (Index ways = 1, radix; n > 1; n /= radix, ways *= radix) {
        Pair *from = buffers[0], *to = buffers[1];
        const Index odd = n / (n & -n);
        for (radix = 3; odd > 1 && odd % radix;) radix += 2;
        if (odd == 1) radix = n <= 8 ? n : 4;
        if (radix == 8) last_eight(to, from, ways);
        else if (radix == 4) pass(to, from, 4, n / 4, ways, roots);
        else if (radix == 2) pass(to, from, 2, 1, ways, roots);
        else if (radix == 3) pass(to, from, 3, n / 3, ways, roots);
        else if (radix == 5) pass(to, from, 5, n / 5, ways, roots);
        else if (radix == 7) pass(to, from, 7, n / 7, ways, roots);
        else pass(to, from, radix, n / radix, ways, roots);
        buffers[0] = to, buffers[1] = from;
    }
}

// Element k of a real line's spectrum, from elements k and n - k of its pairs' transform. With
// those two exchanged, it leads from the spectrum to what the forward transform turns into pairs.
#define UNTANGLE(to_re, to_im, a_re, a_im, b_re, b_im, k, factor) { \
    const T c = roots->cosines[k], s = roots->sines[k]; \
    to_re = (factor) * ((a_re + b_re) - s * (a_re - b_re) + c * (a_im + b_im)); \
    to_im = (factor) * ((a_im - b_im) - c * (a_re - b_re) - s * (a_im + b_im)); }

#ifdef ALONG
// From `m` transformed vectors to the planes of the whole line's transform.
static void join_lanes(T *re, T *im, const Pair *from, Index m, T factor, const Roots *roots) {
    const Index step = roots->count / (m * LANES);
    for (Index next = 0; next < m; next += LANES) {
        const Index k = MIN(next, m - LANES);
        Pair z[LANES];
        transpose_square((T *)&z->re, 2 * LANES, (const T *)&from[k].re, 2 * LANES);
        transpose_square((T *)&z->im, 2 * LANES, (const T *)&from[k].im, 2 * LANES);
        UNROLL for (int l = 1; l < LANES; l++) {
            Vector c = {0}, s = {0};
            UNROLL for (int i = 0; i < LANES; i++)
                c[i] = roots->cosines[(k + i) * l * step], s[i] = roots->sines[(k + i) * l * step];
            z[l] = TURNED(z[l], c, s);
        }
        butterfly(z, LANES, roots);
        UNROLL for (int q = 0; q < LANES; q++)
            *(Vector *)(re + k + m * q) = factor * z[q].re, *(Vector *)(im + k + m * q) = factor * z[q].im;
    }
}

#define SIMD _Pragma("omp simd")
// All operands have adjacent elements.
static void run_lines(const Core *core, T **to, T **from, Pair **buffers, Index count, const Roots *roots) {
    const Index n = core->n, m = n / LANES;
    const T *restrict first = from[0], *restrict second = from[SOURCES - 1];
    (void)count;
    if (REAL) {
        T *restrict re = (T *)buffers[1], *restrict im = re + n;
        if (SOURCES == 1) {
            SIMD for (Index k = 0; k < n; k++) re[k] = first[2 * k], im[k] = first[2 * k + 1];
        } else {
            SIMD for (Index k = 0; k < n; k++)
                UNTANGLE(re[k], im[k], first[n - k], second[n - k], first[k], second[k], k, 1)
            re[0] = first[0] + first[n], im[0] = first[0] - first[n];
        }
        for (Index j = 0; j < m; j++) buffers[0][j] = (Pair){load(re + j * LANES), load(im + j * LANES)};
    } else {
        for (Index j = 0; j < m; j++) buffers[0][j] = (Pair){load(first + j * LANES), load(second + j * LANES)};
    }
    transform(buffers, m, roots);
    if (!REAL) {
        join_lanes(to[0], to[RESULTS - 1], buffers[0], m, roots->scale, roots);
        return;
    }
    T *re = (T *)buffers[1], *im = re + n + 1, *result = to[0], *other = to[RESULTS - 1];
    join_lanes(re, im, buffers[0], m, roots->scale / RESULTS, roots);
    if (RESULTS == 1) {
        SIMD for (Index k = 0; k < n; k++) result[2 * k] = re[k], result[2 * k + 1] = im[k];
    } else {
        re[n] = re[0], im[n] = im[0];
        SIMD for (Index k = 0; k < n; k++) UNTANGLE(result[k], other[k], re[k], im[k], re[n - k], im[n - k], k, 1)
        result[n] = 2 * (re[0] - im[0]), other[n] = 0;
    }
}
#else
// Element k of `count` lines goes to the lanes of `to[k * spacing]`.
static void read_lines(Vector *to, Index spacing, const T *from, const Matrix *shape, Index count) {
    if (count == LANES && shape->line == 1) {
        for (Index k = 0; k < shape->length; k++) to[k * spacing] = load(from + k * shape->element);
    } else if (count == LANES && shape->element == 1) {
        transpose((T *)to, spacing * LANES, from, shape->line, shape->length, LANES);
    } else {
        for (Index k = 0; k < shape->length; k++)
            for (Index l = 0; l < LANES; l++)
                ((T *)(to + k * spacing))[l] = l < count ? from[l * shape->line + k * shape->element] : 0;
    }
}

// Either its lines or their elements are adjacent.
static void write_lines(T *to, const Matrix *shape, const Vector *from, Index spacing, Index count) {
    if (shape->element == 1) {
        transpose(to, shape->line, (const T *)from, spacing * LANES, count, shape->length);
    } else if (count == LANES) {
        for (Index k = 0; k < shape->length; k++) *(Vector *)(to + k * shape->element) = from[k * spacing];
    } else {
        for (Index k = 0; k < shape->length; k++)
            for (Index l = 0; l < count; l++) to[l + k * shape->element] = ((const T *)(from + k * spacing))[l];
    }
}

static void run_lines(const Core *core, T **to, T **from, Pair **buffers, Index count, const Roots *roots) {
    const Index n = core->n;
    const T scale = roots->scale;
    const int is_inverse = SOURCES > RESULTS;
    for (int plane = 0; plane < SOURCES; plane++)
        read_lines((Vector *)buffers[is_inverse] + plane, SOURCES, from[plane], core->from + plane, count);
    if (is_inverse) {
        Pair *restrict x = buffers[1], *restrict z = buffers[0];
        x[0].im = x[n].im = (Vector){0};
        for (Index k = 0; k < n; k++) UNTANGLE(z[k].re, z[k].im, x[n - k].re, x[n - k].im, x[k].re, x[k].im, k, scale)
    }
    transform(buffers, n, roots);
    Pair *z = buffers[0];
    if (RESULTS > SOURCES) {
        Pair *restrict x = buffers[1];
        z[n] = z[0];
        for (Index k = 0; k <= n; k++)
            UNTANGLE(x[k].re, x[k].im, z[k].re, z[k].im, z[n - k].re, z[n - k].im, k, scale / 2)
        z = x;
    } else if (!REAL && scale != 1) {
        for (Index k = 0; k < n; k++) z[k].re *= scale, z[k].im *= scale;
    }
    for (int plane = 0; plane < RESULTS; plane++)
        write_lines(to[plane], core->to + plane, (Vector *)z + plane, RESULTS, count);
}
#endif

// The pieces are groups of lines. A ragged last group goes with the one before.
static void run(const Core *core, T **at, Index piece, Index pieces) {
    const Index angles = core->n << REAL, lines = core->to->lines;
    const Index end = piece + 1 < pieces ? (piece + 1) * core->group : lines;
    const T *table = at[RESULTS + SOURCES];
    const Roots roots = {table, table + angles, angles, table[2 * angles]};
#ifdef ALONG
    const Index count = 1, room = core->n / LANES + 1;
#else
    const Index count = MIN(lines, LANES), room = core->n + 1;
#endif
    Pair *buffers[2] = {(Pair *)at[OPERANDS - 1], (Pair *)at[OPERANDS - 1] + room};
    for (Index next = piece * core->group; next < end; next += count) {
        const Index line = MIN(next, end - count);
        T *to[RESULTS], *from[SOURCES];
        for (int n = 0; n < RESULTS; n++) to[n] = at[n] + line * core->to[n].line;
        for (int n = 0; n < SOURCES; n++) from[n] = at[RESULTS + n] + line * core->from[n].line;
        run_lines(core, to, from, buffers, count, &roots);
    }
}

#include "stack.h"

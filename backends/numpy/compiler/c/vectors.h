// Vectors of the element type T, in the extensions that gcc and clang share.
#include "shared.h"

typedef __INT64_TYPE__ Index;

#if defined(__AVX512F__) && !defined(NARROW_VECTORS)
#define VECTOR_BYTES 64
#elif defined(__AVX__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif
#if defined(NARROW_VECTORS) ? VECTOR_BYTES > NARROW_VECTOR_BYTES : VECTOR_BYTES > 4 * MOST_LANES
#error "shared.py plans for narrower vectors than these"
#endif
#define LANES (VECTOR_BYTES / T_BYTES)
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define UNROLL _Pragma("GCC unroll 16")
#define INLINE __attribute__((always_inline, unused)) static inline

typedef T Vector __attribute__((vector_size(VECTOR_BYTES), aligned(T_BYTES), may_alias));
typedef __UINT32_TYPE__ Words __attribute__((vector_size(VECTOR_BYTES)));
typedef __UINT16_TYPE__ Half;

// It may reach past the end of an array.
INLINE void fetch_ahead(const void *from, Index bytes) {
    __builtin_prefetch((const char *)((__UINTPTR_TYPE__)from + bytes));
}

INLINE Words load_halves(const Half *from) {
    typedef Half Part __attribute__((vector_size(VECTOR_BYTES / 2), aligned(2), may_alias));
    Words words;
#if defined(__AVX2__)  // gcc would convert each half of the vector by itself
    __asm__("vpmovzxwd %1, %0" : "=v"(words) : "m"(*(const Part *)from));
#else
    words = __builtin_convertvector(*(const Part *)from, Words);
#endif
    return words;
}

// A `Source` is a T, or a half-precision number that becomes one as it is loaded.
#if defined(BFLOAT16) || defined(FLOAT16)
typedef Half Source;

INLINE Vector widen(Words half) {
#ifdef BFLOAT16
    return (Vector)(half << 16);
#else
    Words size = (half & 0x7fff) << 13, is_tiny = (Words)((half & 0x7c00) == 0);
    Words normal = size + (112 << 23) + ((Words)((half & 0x7c00) == 0x7c00) & 112 << 23);
    Words tiny = (Words)((Vector)(size + (113 << 23)) - 0x1p-14f);
    return (Vector)((is_tiny & tiny) | (~is_tiny & normal) | (half & 0x8000) << 16);
#endif
}

INLINE Vector load(const Source *from) { return widen(load_halves(from)); }
INLINE T load_one(const Source *from) { return widen((Words){*from})[0]; }
#else
typedef T Source;
INLINE Vector load(const Source *from) { return *(const Vector *)from; }
INLINE T load_one(const Source *from) { return *from; }
#endif

// ZIP(a, b, 0) interleaves the first halves of two vectors, ZIP(a, b, LANES / 2) the second.
#define PAIRS_2(i) i, i + LANES
#define PAIRS_4(i) PAIRS_2(i), PAIRS_2(i + 1)
#define PAIRS_8(i) PAIRS_4(i), PAIRS_4(i + 2)
#define PAIRS_16(i) PAIRS_8(i), PAIRS_8(i + 4)
#if LANES == 16
#define PAIRS PAIRS_16
#elif LANES == 8
#define PAIRS PAIRS_8
#elif LANES == 4
#define PAIRS PAIRS_4
#else
#define PAIRS PAIRS_2
#endif
#if defined(__clang__)
#define ZIP(a, b, i) __builtin_shufflevector(a, b, PAIRS(i))
#else
typedef __typeof__(_Generic((T)0, float: 0, double: 0ll)) Positions
    __attribute__((vector_size(VECTOR_BYTES)));
#define ZIP(a, b, i) __builtin_shuffle(a, b, (Positions){PAIRS(i)})
#endif

// Adds the two halves of each vector, and interleaves the sums.
INLINE Vector fold(Vector a, Vector b) { return ZIP(a, b, 0) + ZIP(a, b, LANES / 2); }

INLINE T sum_of_lanes(Vector lanes) {
    UNROLL for (int width = LANES; width > 1; width /= 2) lanes = fold(lanes, lanes);
    return lanes[0];
}

// Lane `i` gets the sum of the lanes of vector `i`. It uses them up.
INLINE Vector sums_of_lanes(Vector each[LANES]) {
    UNROLL for (int half = LANES / 2; half; half /= 2)
        UNROLL for (int i = 0; i < half; i++) each[i] = fold(each[i], each[i + half]);
    return each[0];
}

// A lane holds a GROUP of neighbours along the depth of a product, whose left operand is a `Left`.
#ifdef PAIRED
#include "pairs.h"
#else
#define GROUP 1
typedef T Left;
#define load_groups load
#define load_group load_one
#endif

INLINE void store_transposed(T *to, Index to_stride, Vector rows[LANES]) {
    Vector zipped[LANES];
    UNROLL for (int round = 1; round < LANES; round *= 2) {
        UNROLL for (int i = 0; i < LANES / 2; i++) {
            zipped[2 * i] = ZIP(rows[i], rows[i + LANES / 2], 0);
            zipped[2 * i + 1] = ZIP(rows[i], rows[i + LANES / 2], LANES / 2);
        }
        UNROLL for (int i = 0; i < LANES; i++) rows[i] = zipped[i];
    }
    UNROLL for (int i = 0; i < LANES; i++, to += to_stride) *(Vector *)to = rows[i];
}

INLINE void transpose_square(T *to, Index to_stride, const Source *from, Index from_stride) {
    Vector rows[LANES];
    UNROLL for (int i = 0; i < LANES; i++, from += from_stride) rows[i] = load_groups(from);
    store_transposed(to, to_stride, rows);
}

// to[i * to_stride + j] = from[j * from_stride + i * GROUP]. Ragged squares overlap the ones before.
__attribute__((noinline, unused)) static void transpose(
    T *to, Index to_stride, const Source *from, Index from_stride, Index rows, Index columns) {
    if (rows < LANES || columns < LANES) {
        for (Index i = 0; i < rows; i++)
            for (Index j = 0; j < columns; j++)
                to[i * to_stride + j] = load_group(from + j * from_stride + i * GROUP);
        return;
    }
    for (Index next_column = 0; next_column < columns; next_column += LANES)
        for (Index next_row = 0; next_row < rows; next_row += LANES) {
            Index i = MIN(next_row, rows - LANES), j = MIN(next_column, columns - LANES);
            transpose_square(to + i * to_stride + j, to_stride, from + j * from_stride + i * GROUP,
                             from_stride);
        }
}

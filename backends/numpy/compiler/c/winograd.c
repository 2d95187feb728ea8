// to = MATRIX @ from @ MATRIX.T for each channel, where MATRIX has TO rows and FROM columns.
//
// A result errs in proportion to its whole square of `from`. With REDO, one that is small beside
// that, or not finite, is summed directly. So a zero stays zero, and a NaN stays in its windows.
#include "vectors.h"

typedef struct { Index rows, columns, channels, row, column, channel; } Square;

#ifdef REDO
#define OPERANDS 5
// to[i, j] is the sum over three axes of factors[i, j, a, b, c] * vectors[a, b, c].
typedef struct {
    Square to, from;
    struct { Index shape[5], stride[5]; } factors;
    struct { Index shape[4], stride[4]; } vectors;
    struct { Index shape[2], stride[2]; } wanted;  // 0 beyond the edge of the image
} Core;
#else
#define OPERANDS 2
typedef struct { Square to, from; } Core;
#endif

// The matrix is known here, so its zeros cost nothing.
INLINE Vector combine(int row, const Vector terms[FROM]) {
    static const T matrix[TO][FROM] = MATRIX;
    Vector sum = {0};
    int is_first = 1;
    UNROLL for (int k = 0; k < FROM; k++)
        if (matrix[row][k] != 0) {
            sum = is_first ? matrix[row][k] * terms[k] : sum + matrix[row][k] * terms[k];
            is_first = 0;
        }
    return sum;
}

#ifdef REDO
typedef __INT32_TYPE__ Mask __attribute__((vector_size(VECTOR_BYTES)));  // -1 where true

// The scale of a square adds up its magnitudes, times the WEIGHTS of their row and column.
// Rounding errors were measured at up to 2 ** -21 of it, and the median result at 2 ** -6.
// Chance seldom brings MANY results of a square under SMALL, but one outlier among the inputs does.
#define NOISE 0x1p-19f
#define SMALL 0x1p-13f
#define MANY 3

INLINE Vector magnitude(Vector x) { return (Vector)((Mask)x & ~(Mask)(-(Vector){0})); }
INLINE Mask is_under(Vector x, Vector limit) { return ~(magnitude(x) - limit >= 0); }  // or NaN

INLINE int any(Mask mask) {
    int found = 0;
    UNROLL for (int lane = 0; lane < LANES; lane++) found |= mask[lane];
    return found;
}

static Vector direct_sum(const Core *core, const T *factors, const T *vectors, Mask doubtful) {
    const Index *shape = core->vectors.shape, *x = core->factors.stride + 2, *w = core->vectors.stride;
    Vector total = {0};
    for (Index a = 0; a < shape[0] && any(doubtful & (total == total)); a++) {
        Vector plane = {0};
        for (Index b = 0; b < shape[1]; b++) {
            const T *factor = factors + a * x[0] + b * x[1], *vector = vectors + a * w[0] + b * w[1];
            Vector sums[4] = {{0}};
            Index c = 0;
            for (; c + 4 <= shape[2]; c += 4)
                UNROLL for (int k = 0; k < 4; k++)
                    sums[k] += factor[(c + k) * x[2]] * load(vector + (c + k) * w[2]);
            for (; c < shape[2]; c++) sums[0] += factor[c * x[2]] * load(vector + c * w[2]);
            plane += (sums[0] + sums[1]) + (sums[2] + sums[3]);
        }
        total += plane;
    }
    return total;
}

INLINE int is_wanted(const Core *core, T **at, int i, int j) {
    return at[4][i * core->wanted.stride[0] + j * core->wanted.stride[1]] != 0;
}

__attribute__((noinline)) static void redo(const Core *core, T **at, Index channel, Vector limit) {
    for (int i = 0; i < TO; i++)
        for (int j = 0; j < TO; j++) {
            Vector *result = (Vector *)(at[0] + channel + i * core->to.row + j * core->to.column);
            Mask doubtful = is_under(*result, limit);
            if (!is_wanted(core, at, i, j) || !any(doubtful)) continue;
            const T *factors = at[2] + i * core->factors.stride[0] + j * core->factors.stride[1];
            Vector sum = direct_sum(core, factors, at[3] + channel, doubtful);
            *result = (Vector)((doubtful & (Mask)sum) | (~doubtful & (Mask)*result));
        }
}
#endif

// Channels are adjacent, and fill at least one vector.
static void run(const Core *core, T **at, Index piece, Index pieces) {
    (void)piece, (void)pieces;
    const Square to = core->to, from = core->from;
    for (Index next = 0; next < to.channels; next += LANES) {
        Index channel = MIN(next, to.channels - LANES);
        Vector row[FROM], halfway[TO][FROM];
#ifdef REDO
        Vector scale = {0};
        Mask small = {0}, noise = {0};
#endif
        const T *source = at[1] + channel;
        UNROLL for (int i = 0; i < FROM; i++, source += from.row) {
            __asm__("" : "+r"(source));  // or every element gets a pointer of its own
            UNROLL for (int k = 0; k < FROM; k++) row[k] = load(source + k * from.column);
            UNROLL for (int j = 0; j < TO; j++) halfway[j][i] = combine(j, row);
#ifdef REDO
            static const T weights[FROM] = WEIGHTS;
            Vector size = weights[0] * magnitude(row[0]);
            UNROLL for (int k = 1; k < FROM; k++) size += weights[k] * magnitude(row[k]);
            scale += weights[i] * size;
#endif
        }
        T *target = at[0] + channel;
        UNROLL for (int j = 0; j < TO; j++, target += to.column) {
            __asm__("" : "+r"(target));
            UNROLL for (int i = 0; i < TO; i++) {
                Vector result = *(Vector *)(target + i * to.row) = combine(i, halfway[j]);
#ifdef REDO
                if (is_wanted(core, at, i, j)) {
                    small += is_under(result, scale * SMALL);
                    noise |= is_under(result, scale * NOISE);
                }
#else
                (void)result;
#endif
            }
        }
#ifdef REDO
        Mask many = small <= -MANY;
        if (any(many | noise))
            redo(core, at, channel, (Vector)((many & (Mask)(scale * SMALL)) | (~many & (Mask)(scale * NOISE))));
#endif
    }
}

#include "stack.h"

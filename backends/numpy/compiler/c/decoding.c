// Attention for a query at a time, as in decoding. Keys and values stream past where they lie.
//
// Their rows are whole vectors. Keys at either end that the query may not see are skipped.
#include "vectors.h"

#define EXP(x) _Generic((T)0, float: expf, double: exp)(x)
#define KEY_BLOCK 256  // a long sum stays accurate in two levels
#define VALUE_VECTORS 4
#define AHEAD 32  // rows

enum { ATTENDED, QUERY, KEY, VALUE, BIAS, SCRATCH, OPERANDS };
typedef struct { Index rows, columns, row, column; } Layout;
typedef struct { Layout of[SCRATCH]; Index scale, is_causal, is_masked; } Core;

#ifdef PAIRED  // reading takes all the time, so it only rounds
INLINE Vector rounded(Vector x) { return (Vector)(nearest(x) << 16); }
#else
INLINE Vector rounded(Vector x) { return x; }
#endif

INLINE Vector operand(const Source *from) {
    return sizeof(Source) < sizeof(T) ? load(from) : rounded(load(from));
}

// The values are fetched meanwhile, since memory serves two streams faster than one.
static void score(T *scores, const T *query, const Source *keys, Layout key, const Source *values,
                  Layout value, Index count) {
    for (Index first = 0; first < count; first += LANES) {
        Vector sums[LANES] = {{0}};
        for (Index k = 0; k < key.columns; k += LANES) {
            const Vector part = rounded(*(const Vector *)(query + k));
            const Source *row = keys + first * key.row + k, *later = values + first * value.row + k;
            UNROLL for (int n = 0; n < LANES; n++) {
                sums[n] += part * operand(row);
                if (k * sizeof(Source) % CACHE_LINE == 0)
                    fetch_ahead(row, AHEAD * key.row * sizeof(Source)), fetch_ahead(later, 0);
                if (first + n + 1 < count) row += key.row, later += value.row;
                __asm__("" : "+r"(row), "+r"(later));  // or every row gets a pointer of its own
            }
        }
        *(Vector *)(scores + first) = sums_of_lanes(sums);
    }
}

static void mix(T *out, const T *weights, const Source *values, Layout value, Index count, T share) {
    for (Index j = 0; j < value.columns; j += VALUE_VECTORS * LANES) {
        Index at[VALUE_VECTORS];
        Vector totals[VALUE_VECTORS] = {{0}};
        UNROLL for (int v = 0; v < VALUE_VECTORS; v++) at[v] = MIN(j + v * LANES, value.columns - LANES);
        for (Index first = 0; first < count; first += KEY_BLOCK) {
            Vector sums[VALUE_VECTORS] = {{0}};
            for (Index n = first; n < MIN(count, first + KEY_BLOCK); n++)
                UNROLL for (int v = 0; v < VALUE_VECTORS; v++)
                    sums[v] += weights[n] * operand(values + n * value.row + at[v]);
            UNROLL for (int v = 0; v < VALUE_VECTORS; v++) totals[v] += sums[v];
        }
        UNROLL for (int v = 0; v < VALUE_VECTORS; v++) *(Vector *)(out + at[v]) = totals[v] * share;
    }
}

// Only now, since it keeps what follows from fusing multiplications with additions.
#include "math.h"

// Turns scores into exponentials, and returns their sum.
static T exponentiate(const Core *core, T *restrict scores, const T *bias, Index count) {
    const T scale = as_double(core->scale);
    const Index stride = core->of[BIAS].row;
    T peak = -INFINITY, total = 0;
    _Pragma("omp simd reduction(max:peak)") for (Index n = 0; n < count; n++) {
        const T added = bias[n * stride];
        scores[n] = added == -INFINITY ? -INFINITY : scores[n] * scale + added;
        peak = scores[n] > peak ? scores[n] : peak;
    }
    if (core->is_masked && peak == -INFINITY) peak = 0;
    for (Index first = 0; first < count; first += KEY_BLOCK) {
        const Index end = MIN(count, first + KEY_BLOCK);
        T sum = 0;
        _Pragma("omp simd reduction(+:sum)") for (Index n = first; n < end; n++)
            sum += scores[n] = EXP(scores[n] - peak);
        total += sum;
    }
    return total;
}

// The bias has a row for each key.
static void run(const Core *core, T **at, Index piece, Index pieces) {
    (void)piece, (void)pieces;
    const Layout key = core->of[KEY], value = core->of[VALUE], bias = core->of[BIAS];
    for (Index i = 0; i < core->of[QUERY].rows; i++) {
        const T *added = at[BIAS] + i * bias.column;
        Index first = 0, end = core->is_causal ? MIN(key.rows, i + 1) : key.rows;
        while (first < end && added[(end - 1) * bias.row] == -INFINITY) end--;
        while (first < end && added[first * bias.row] == -INFINITY) first++;
        const T *query = at[QUERY] + i * core->of[QUERY].row;
        const Source *values = (const Source *)at[VALUE] + first * value.row;
        const Source *keys = (const Source *)at[KEY] + first * key.row;
        score(at[SCRATCH], query, keys, key, values, value, end - first);
        const T total = exponentiate(core, at[SCRATCH], added + first * bias.row, end - first);
        T *out = at[ATTENDED] + i * core->of[ATTENDED].row;
        mix(out, at[SCRATCH], values, value, end - first, total == 0 ? 0 : 1 / total);
    }
}

#include "stack.h"

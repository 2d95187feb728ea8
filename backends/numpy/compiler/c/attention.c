// Attention, or with GRADIENT its gradients, for one block of queries at a time.
//
// The scores of a block lie with a row for each key, so that softmax runs down whole vectors.
// Keys at either end that no query of the block may see are skipped.
#include "tiles.h"
#include "math.h"

#define EACH_QUERY _Pragma("omp simd") for (Index i = 0; i < width; i++)
#define EXP(x) _Generic((T)0, float: expf, double: exp)(x)

#ifdef GRADIENT
enum { QUERY_GRAD, KEY_GRAD, VALUE_GRAD, QUERY, KEY, VALUE, BIAS, OUT_GRAD, SCRATCH, OPERANDS };
#else
enum { ATTENDED, QUERY, KEY, VALUE, BIAS, SCRATCH, OPERANDS };
#endif

typedef struct { Index rows, columns, row, column; } Layout;
typedef struct { Layout of[SCRATCH]; Index scale, is_causal, is_masked; } Core;
typedef struct { T *data; Layout layout; } Matrix;

static Matrix rows_of(const Core *core, T **at, int operand, Span span) {
    Layout layout = core->of[operand];
    layout.rows = length_of(span);
    return (Matrix){at[operand] + span.first * layout.row, layout};
}

static Matrix transposed(Matrix m) {
    return (Matrix){m.data, {m.layout.columns, m.layout.rows, m.layout.column, m.layout.row}};
}

static void matmul(Matrix out, Matrix left, Matrix right, Index adds, T *scratch) {
    Axis rows = {out.layout.rows, {out.layout.row, left.layout.row, 0}};
    Axis depth = {right.layout.rows, {0, left.layout.column, right.layout.row}};
    multiply(&(Product){
        .out = out.data, .left = left.data, .right = right.data, .rows = {1, &rows},
        .depth = {1, &depth}, .row_span = {0, rows.length}, .depth_span = {0, depth.length},
        .columns = out.layout.columns, .column_stride = right.layout.column,
        .depth_stride = right.layout.row, .adds = adds, .scratch = scratch});
}

static void clear(Matrix m) {
    for (Index i = 0; i < m.layout.rows; i++)
        __builtin_memset(m.data + i * m.layout.row, 0, m.layout.columns * sizeof(T));
}

// The bias has a row for each key, in which the queries are adjacent or all alike.
static int is_hidden(const Core *core, T **at, Index key, Span queries) {
    Layout bias = core->of[BIAS];
    const T *row = at[BIAS] + key * bias.row + queries.first * bias.column;
    for (Index i = 0; i < (bias.column ? length_of(queries) : 1); i++)
        if (row[i] != -INFINITY) return 0;
    return 1;
}

static Span visible_keys(const Core *core, T **at, Span queries) {
    Span keys = {0, core->of[KEY].rows};
    if (core->is_causal) keys.end = MIN(keys.end, queries.end);
    while (keys.first < keys.end && is_hidden(core, at, keys.end - 1, queries)) keys.end--;
    while (keys.first < keys.end && is_hidden(core, at, keys.first, queries)) keys.first++;
    return keys;
}

// Turns scores into exponentials. Times `shares`, those are the weights.
static void exponentiate(const Core *core, T **at, T *scores, Span keys, Span queries, T *shares) {
    const Index width = length_of(queries);
    const Layout bias = core->of[BIAS];
    const T scale = as_double(core->scale);
    T peaks[QUERY_BLOCK], sums[QUERY_BLOCK];
    EACH_QUERY peaks[i] = -INFINITY, sums[i] = 0;
    for (Index key = keys.first; key < keys.end; key++) {
        T *row = scores + (key - keys.first) * SCORE_PITCH;
        const T *added = at[BIAS] + key * bias.row + queries.first * bias.column, same = *added;
        if (bias.column) {
            EACH_QUERY row[i] = added[i] == -INFINITY ? -INFINITY : row[i] * scale + added[i];
        } else {
            EACH_QUERY row[i] = same == -INFINITY ? -INFINITY : row[i] * scale + same;
        }
        for (Index i = 0; core->is_causal && i < key - queries.first; i++) row[i] = -INFINITY;
        EACH_QUERY peaks[i] = row[i] > peaks[i] ? row[i] : peaks[i];
    }
    // Under a mask, a query that may attend to nothing gets weights of 0.
    if (core->is_masked) EACH_QUERY peaks[i] = peaks[i] == -INFINITY ? 0 : peaks[i];
    for (Index first = 0; first < length_of(keys); first += QUERY_BLOCK) {
        T partial[QUERY_BLOCK] = {0};  // a long sum stays accurate in two levels
        for (Index key = first; key < MIN(length_of(keys), first + QUERY_BLOCK); key++) {
            T *row = scores + key * SCORE_PITCH;
            EACH_QUERY partial[i] += row[i] = EXP(row[i] - peaks[i]);
        }
        EACH_QUERY sums[i] += partial[i];
    }
    EACH_QUERY shares[i] = sums[i] == 0 ? 0 : 1 / sums[i];
}

static void attend(const Core *core, T **at, Span queries) {
    const Span keys = visible_keys(core, at, queries);
    const Index width = length_of(queries), count = length_of(keys), room = core->of[KEY].rows * SCORE_PITCH;
    Matrix q = rows_of(core, at, QUERY, queries), out = rows_of(core, at, 0, queries);
    if (!count) {
        clear(out);
        return;
    }
    Matrix k = rows_of(core, at, KEY, keys), v = rows_of(core, at, VALUE, keys);
    Matrix weights = {at[SCRATCH], {count, width, SCORE_PITCH, 1}};
    T shares[QUERY_BLOCK];
#ifndef GRADIENT
    T *scratch = weights.data + room;
    matmul(weights, k, transposed(q), 0, scratch);
    exponentiate(core, at, weights.data, keys, queries, shares);
    matmul(out, transposed(weights), v, 0, scratch);
    for (Index i = 0; i < width; i++) {
        T *row = out.data + i * out.layout.row;
        _Pragma("omp simd") for (Index j = 0; j < out.layout.columns; j++) row[j] *= shares[i];
    }
#else
    Matrix g = rows_of(core, at, OUT_GRAD, queries), slopes = {weights.data + room, weights.layout};
    T *scratch = slopes.data + room, means[QUERY_BLOCK] = {0}, scale = as_double(core->scale);
    matmul(weights, k, transposed(q), 0, scratch);
    exponentiate(core, at, weights.data, keys, queries, shares);
    matmul(slopes, v, transposed(g), 0, scratch);
    for (Index at_key = 0; at_key < count * SCORE_PITCH; at_key += SCORE_PITCH) {
        T *restrict weight = weights.data + at_key, *restrict slope = slopes.data + at_key;
        EACH_QUERY means[i] += (weight[i] *= shares[i]) * slope[i];
    }
    for (Index at_key = 0; at_key < count * SCORE_PITCH; at_key += SCORE_PITCH) {
        T *restrict weight = weights.data + at_key, *restrict slope = slopes.data + at_key;
        EACH_QUERY slope[i] = weight[i] * (slope[i] - means[i]) * scale;
    }
    matmul(out, transposed(slopes), k, 0, scratch);
    matmul(rows_of(core, at, KEY_GRAD, keys), slopes, q, 1, scratch);
    matmul(rows_of(core, at, VALUE_GRAD, keys), weights, g, 1, scratch);
#endif
}

// Piece `n` takes every `pieces`-th block, so that causal pieces have about the same work.
static void run(const Core *core, T **at, Index piece, Index pieces) {
#ifdef GRADIENT
    Span all = {0, core->of[KEY].rows};
    clear(rows_of(core, at, KEY_GRAD, all)), clear(rows_of(core, at, VALUE_GRAD, all));
#endif
    Index queries = core->of[QUERY].rows;
    for (Index first = piece * QUERY_BLOCK; first < queries; first += pieces * QUERY_BLOCK)
        attend(core, at, (Span){first, MIN(queries, first + QUERY_BLOCK)});
}

#include "stack.h"

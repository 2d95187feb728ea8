// The kernels of a `Product` task. kernels/products.py writes their parameters.
#include "tiles.h"

#define DOTS 4  // columns at a time, so that no sum waits for its last term
#define AHEAD 1024  // bytes to prefetch: about what arrives while memory answers

#ifdef PAIRED
#define DOT(sums, left, right) dot(sums, load_groups(left), load_groups(right))
#define TERM(left, right) (pair(0, bits_at(left)) * pair(0, bits_at(right)))
#else
#define DOT(sums, left, right) ((sums) + *(const Vector *)(left) * load(right))
#define TERM(left, right) (*(left) * load_one(right))
#endif

// For a few rows and a transposed right operand, which then streams past once and is not packed.
static void multiply_by_dots(const Product *p) {
    Index rows = length_of(p->row_span), left_rows[DOT_ROWS], out_rows[DOT_ROWS];
    enumerate(left_rows, p->rows, LEFT, p->row_span.first, rows);
    enumerate(out_rows, p->rows, OUT, p->row_span.first, rows);
    // Columns that are far apart make separate streams, which memory serves faster than one.
    Index share = (p->columns + DOTS - 1) / DOTS, end = p->depth_span.end;
    for (Index j = 0; j < share; j++)
        for (Index i = 0; i < rows; i++) {
            const Left *left = p->left + left_rows[i];
            const Source *right[DOTS];
            Vector sums[DOTS];
            UNROLL for (int n = 0; n < DOTS; n++) {
                right[n] = p->right + MIN(j + n * share, p->columns - 1) * p->column_stride;
                sums[n] = (Vector){0};
            }
            Index k = p->depth_span.first;
            for (; k + LANES * GROUP <= end; k += LANES * GROUP)
                UNROLL for (int n = 0; n < DOTS; n++) {
                    fetch_ahead(right[n] + k, AHEAD);
                    sums[n] = DOT(sums[n], left + k, right[n] + k);
                }
            UNROLL for (int n = 0; n < DOTS; n++) {
                if (j + n * share >= p->columns) break;
                T sum = sum_of_lanes(sums[n]), *out = p->out + out_rows[i] + j + n * share;
                for (Index rest = k; rest < end; rest++) sum += TERM(left + rest, right[n] + rest);
                *out = sum + (p->adds ? *out : 0);
            }
        }
}

// A unit of work is one of `column_pieces`, and in that one of `pieces` along the `split`.
typedef struct {
    Index split, pieces, column_pieces, columns, column_stride, depth_stride, is_packed, by_dots;
    Index stack_rank, row_rank, depth_rank;
    Axis axes[];
} Params;

static Index size_of(Nest nest) {
    Index size = 1;
    for (Index axis = 0; axis < nest.rank; axis++) size *= nest.axes[axis].length;
    return size;
}

static Nest depth_of(const Params *params) {
    return (Nest){params->depth_rank, params->axes + params->stack_rank + params->row_rank};
}

static Index piece_start(const Params *params, Index piece) {
    Index grain = params->by_dots ? 1 : MOST_LANES, grains = (params->columns + grain - 1) / grain;
    return MIN(params->columns, piece * grains / params->column_pieces * grain);
}

// Packs a range of the depth of a whole right operand.
void pg_pack(char **p, Index lo, Index hi, const Index *numbers) {
    const Params *params = (const Params *)numbers;
    Index depth = size_of(depth_of(params)), groups = groups_in(depth), offsets[DEPTH_BLOCK];
    Index end = MIN(depth, hi * groups / params->pieces * GROUP), stride = params->column_stride;
    for (Index k = lo * groups / params->pieces * GROUP; k < end; k += DEPTH_BLOCK) {
        Index count = MIN(end - k, DEPTH_BLOCK);
        enumerate(offsets, depth_of(params), RIGHT, k, count);
        for (Index piece = 0; piece < params->column_pieces; piece++) {
            Index first = piece_start(params, piece), columns = piece_start(params, piece + 1) - first;
            for (Index panel = 0; panel < panel_count(columns); panel++) {
                Index j = first + panel_start(panel, columns);
                Index width = first + panel_start(panel + 1, columns) - j;
                T *to = (T *)p[0] + j * groups + k / GROUP * padded(width);
                pack(to, (const Source *)p[1] + j * stride, offsets, count, width, stride);
            }
        }
    }
}

// Its arguments are the result, the operands, and scratch memory.
void pg_product(char **p, Index lo, Index hi, const Index *numbers) {
    const Params *params = (const Params *)numbers;
    Nest stack = {params->stack_rank, params->axes};
    Product product = {
        .rows = {params->row_rank, params->axes + stack.rank}, .depth = depth_of(params),
        .column_stride = params->column_stride, .depth_stride = params->depth_stride,
        .is_packed = params->is_packed, .adds = params->split == ALONG_DEPTH, .scratch = (T *)p[3]};
    Index rows = size_of(product.rows), depth = size_of(product.depth), pieces = params->pieces;
    for (Index piece = lo / pieces; piece * pieces < hi; piece++) {
        Index from = lo > piece * pieces ? lo - piece * pieces : 0;
        Index to = MIN(pieces, hi - piece * pieces), column = piece_start(params, piece);
        Span spans[] = {{0, size_of(stack) * rows}, {0, rows}, {0, depth}};
        Span *cut = spans + params->split, all_rows;
        *cut = (Span){from * cut->end / pieces, to * cut->end / pieces};
        all_rows = spans[ALONG_STACK];
        product.columns = piece_start(params, piece + 1) - column;
        product.depth_span = spans[ALONG_DEPTH];
        for (Index matrix = all_rows.first / rows; matrix * rows < all_rows.end; matrix++) {
            Index at[3] = {column, 0, column * params->column_stride};
            if (params->is_packed) at[RIGHT] = column * groups_in(depth) * T_BYTES / sizeof(Source);
            for (Index axis = stack.rank - 1, rest = matrix; axis >= 0; axis--) {
                UNROLL for (int n = OUT; n <= RIGHT; n++)
                    at[n] += rest % stack.axes[axis].length * stack.axes[axis].stride[n];
                rest /= stack.axes[axis].length;
            }
            product.out = (T *)p[0] + at[OUT], product.left = (const Left *)p[1] + at[LEFT];
            product.right = (const Source *)p[2] + at[RIGHT];
            product.row_span = spans[ALONG_ROWS];
            if (all_rows.first > matrix * rows) product.row_span.first = all_rows.first - matrix * rows;
            product.row_span.end = MIN(product.row_span.end, all_rows.end - matrix * rows);
            if (length_of(product.row_span) > 0) (params->by_dots ? multiply_by_dots : multiply)(&product);
        }
    }
}

// Copies a matrix whose rows are adjacent to one whose columns are. With PAIRED, it becomes bfloat16.
#include "vectors.h"

#define OPERANDS 2

typedef struct { Index rows, columns, row, column; } Matrix;
typedef struct { Matrix to, from; } Core;

#ifdef PAIRED
// Two columns share a lane. They fill whole vectors, and there are rows enough for a square.
static void copy_block(void *to, Index to_stride, const T *from, Index from_stride, Index rows, Index columns) {
    for (Index j = 0; j < columns; j += 2 * LANES)
        for (Index next = 0; next < rows; next += LANES) {
            const Index i = MIN(next, rows - LANES);
            const T *column = from + j * from_stride + i;
            Vector square[LANES];
            UNROLL for (int n = 0; n < LANES; n++, column += 2 * from_stride)
                square[n] = load_zipped(column, column + from_stride);
            store_transposed((T *)((Half *)to + i * to_stride + j), to_stride / 2, square);
        }
}
typedef Half Target;
#else
#define copy_block transpose
typedef T Target;
#endif

// The pieces are blocks of rows. A ragged last block goes with the one before.
static void run(const Core *core, T **at, Index piece, Index pieces) {
    Index i = piece * TRANSPOSED_BLOCK, rows = piece + 1 < pieces ? TRANSPOSED_BLOCK : core->to.rows - i;
    for (Index j = 0, columns; j < core->to.columns; j += columns) {
        columns = core->to.columns - j < 2 * TRANSPOSED_BLOCK ? core->to.columns - j : TRANSPOSED_BLOCK;
        for (Index n = 0; piece + 1 < pieces && n < columns; n++)  // for the next piece
            for (Index m = TRANSPOSED_BLOCK; m < 2 * TRANSPOSED_BLOCK; m += CACHE_LINE / T_BYTES)
                __builtin_prefetch(at[1] + (j + n) * core->from.column + i + m, 0, 2);
        copy_block((Target *)at[0] + i * core->to.row + j, core->to.row,
                   at[1] + j * core->from.column + i, core->from.column, rows, columns);
    }
}

#include "stack.h"

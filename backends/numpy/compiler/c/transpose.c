// Copies a matrix whose rows are adjacent to one whose columns are.
#include "vectors.h"

#define OPERANDS 2
#define BLOCK 64  // of rows and of columns, which then stay in the L1 cache

typedef struct { Index rows, columns, row, column; } Matrix;
typedef struct { Matrix to, from; } Core;

// The pieces are blocks of rows. A ragged last block goes with the one before.
static void run(const Core *core, T **at, Index piece, Index pieces) {
    Index i = piece * BLOCK, rows = piece + 1 < pieces ? BLOCK : core->to.rows - i;
    for (Index j = 0, columns; j < core->to.columns; j += columns) {
        columns = core->to.columns - j < 2 * BLOCK ? core->to.columns - j : BLOCK;
        for (Index n = 0; piece + 1 < pieces && n < columns; n++)  // for the next piece
            for (Index m = BLOCK; m < 2 * BLOCK; m += 64 / T_BYTES)
                __builtin_prefetch(at[1] + (j + n) * core->from.column + i + m, 0, 2);
        transpose(at[0] + i * core->to.row + j, core->to.row, at[1] + j * core->from.column + i,
                  core->from.column, rows, columns);
    }
}

#include "stack.h"

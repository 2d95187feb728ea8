// A matrix that fits the cache, times a vector. Its sums stay in registers.
#define NARROW_VECTORS  // lowering/operands.py gives it a vector of rows and columns at least
#include "vectors.h"

#define OPERANDS 3
#define DOTS 8  // rows at a time
#define WIDEST 4  // vectors of results at a time

typedef struct { Index length, stride; } Line;
typedef struct { Line result; Index rows, columns, row, column; Line vector; } Core;

// `count` vectors of results, where the elements of a row are adjacent, and so are the vector's.
INLINE void by_rows(T *result, const T *matrix, const T *vector, const Core *core, const int count) {
    const Index pitch = core->row, whole = core->columns / LANES * LANES;
    Vector sums[DOTS] = {{0}};
    for (Index j = 0; j < whole; j += LANES)
        UNROLL for (int i = 0; i < count * LANES; i++) sums[i] += load(matrix + i * pitch + j) * load(vector + j);
    UNROLL for (int n = 0; n < count; n++) {
        Vector total = sums_of_lanes(sums + n * LANES), column = {0};
        for (Index j = whole; j < core->columns; j++) {
            UNROLL for (int i = 0; i < LANES; i++) column[i] = matrix[(n * LANES + i) * pitch + j];
            total += column * vector[j];
        }
        *(Vector *)(result + n * LANES) = total;
    }
}

// `count` vectors of results, where the elements of a column are adjacent. Even and odd columns
// have sums of their own, so that no addition waits for the one before.
INLINE void by_columns(T *result, const T *matrix, const T *vector, const Core *core, const int count) {
    const Index pitch = core->column, step = core->vector.stride;
    Vector even[WIDEST] = {{0}}, odd[WIDEST] = {{0}};
    Index j = core->columns % 2;
    if (j) UNROLL for (int i = 0; i < count; i++) odd[i] = load(matrix + i * LANES) * vector[0];
    for (; j < core->columns; j += 2)
        UNROLL for (int i = 0; i < count; i++) {
            even[i] += load(matrix + j * pitch + i * LANES) * vector[j * step];
            odd[i] += load(matrix + (j + 1) * pitch + i * LANES) * vector[(j + 1) * step];
        }
    UNROLL for (int i = 0; i < count; i++) *(Vector *)(result + i * LANES) = even[i] + odd[i];
}

// The last rows may be done twice.
static void run(const Core *core, T **at, Index piece, Index pieces) {
    const Index rows = core->rows;
    (void)piece, (void)pieces;
    if (core->column == 1) {
        for (Index next = 0; next < rows; next += DOTS) {
            const Index first = MIN(next, rows - DOTS);
            by_rows(at[0] + first, at[1] + first * core->row, at[2], core, DOTS / LANES);
        }
        return;
    }
    for (Index next = 0; next < rows;) {
        const int count = rows - next >= WIDEST * LANES ? WIDEST : rows - next > LANES && rows >= 2 * LANES ? 2 : 1;
        const Index first = MIN(next, rows - count * LANES);
        if (count == WIDEST) by_columns(at[0] + first, at[1] + first, at[2], core, WIDEST);
        else if (count == 2) by_columns(at[0] + first, at[1] + first, at[2], core, 2);
        else by_columns(at[0] + first, at[1] + first, at[2], core, 1);
        next += count * LANES;
    }
}

#include "stack.h"

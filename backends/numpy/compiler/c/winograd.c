// to = MATRIX @ from @ MATRIX.T for each channel, where MATRIX has TO rows and FROM columns.
#include "vectors.h"

#define OPERANDS 2

typedef struct { Index rows, columns, channels, row, column, channel; } Square;
typedef struct { Square to, from; } Core;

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

// Channels are adjacent, and fill at least one vector.
static void run(const Core *core, T **at, Index piece, Index pieces) {
    (void)piece, (void)pieces;
    const Square to = core->to, from = core->from;
    for (Index next = 0; next < to.channels; next += LANES) {
        Index channel = MIN(next, to.channels - LANES);
        Vector row[FROM], halfway[TO][FROM];
        const T *source = at[1] + channel;
        UNROLL for (int i = 0; i < FROM; i++, source += from.row) {
            __asm__("" : "+r"(source));  // or every element gets a pointer of its own
            UNROLL for (int k = 0; k < FROM; k++) row[k] = load(source + k * from.column);
            UNROLL for (int j = 0; j < TO; j++) halfway[j][i] = combine(j, row);
        }
        T *target = at[0] + channel;
        UNROLL for (int j = 0; j < TO; j++, target += to.column) {
            __asm__("" : "+r"(target));
            UNROLL for (int i = 0; i < TO; i++) *(Vector *)(target + i * to.row) = combine(i, halfway[j]);
        }
    }
}

#include "stack.h"

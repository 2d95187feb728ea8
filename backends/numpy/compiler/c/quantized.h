// What the products with a quantized weight share. lowering/quantized.py writes their parameters.
//
// A weight is a signed integer of BITS bits, times the scale that it shares with its neighbours.
// Of two in a byte, the first has the low bits.

enum { PRODUCT, INPUT, INTEGERS, SCALES, SCRATCH };
typedef struct { Index rows, columns, row, column; } Layout;
typedef struct { Layout of[SCRATCH]; Index is_transposed; } Core;

static void run(const Core *core, char **at, Index first, Index end);

// Unlike the function of stack.h, this does a range of pieces as one.
void pg_each(char **p, Index lo, Index hi, const Index *numbers) {
    const Core *core = (const Core *)numbers;
    run(core, p, lo * QUANTIZED_PIECE, MIN(hi * QUANTIZED_PIECE, core->of[PRODUCT].columns));
}

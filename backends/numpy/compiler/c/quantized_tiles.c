// Many rows times a quantized weight: a block at a time becomes floats, and stays in the L2 cache.
#include "tiles.h"
#include "quantized.h"

INLINE void unpack_group(T *restrict to, const signed char *restrict from, T scale) {
#if BITS == 8
    _Pragma("omp simd") for (int k = 0; k < WEIGHTS_PER_SCALE; k++) to[k] = from[k] * scale;
#else
    typedef __INT32_TYPE__ Ints __attribute__((vector_size(VECTOR_BYTES)));
    typedef __INT32_TYPE__ Eight __attribute__((aligned(1), may_alias));
    UNROLL for (int k = 0; k < WEIGHTS_PER_SCALE; k += LANES) {
        Ints words, shifts;
        UNROLL for (int lane = 0; lane < LANES; lane++) {
            words[lane] = ((const Eight *)from)[(k + lane) / 8];
            shifts[lane] = 28 - (k + lane) % 8 * 4;
        }
        const Ints integers = (Ints)((Words)words << (Words)shifts) >> 28;
        *(Vector *)(to + k) = __builtin_convertvector(integers, Vector) * scale;
    }
#endif
}

static void unpack(T *to, const Core *core, char **at, Span rows, Span columns) {
    for (Index i = rows.first; i < rows.end; i++, to += UNPACKED_PITCH) {
        const signed char *integers = (const signed char *)at[INTEGERS] + i * core->of[INTEGERS].row;
        const T *scales = (const T *)at[SCALES] + i * core->of[SCALES].row;
        for (Index k = columns.first; k < columns.end; k += WEIGHTS_PER_SCALE)
            unpack_group(to + k - columns.first, integers + k * BITS / 8, scales[k / WEIGHTS_PER_SCALE]);
    }
}

static void run(const Core *core, char **at, Index first, Index end) {
    const Layout out = core->of[PRODUCT], x = core->of[INPUT];
    const Index across = core->is_transposed ? UNPACKED_PITCH : 1, down = core->is_transposed ? 1 : UNPACKED_PITCH;
    T *block = (T *)at[SCRATCH];
    for (Index j = first; j < end; j += UNPACKED_BLOCK)
        for (Index k = 0; k < x.columns; k += UNPACKED_BLOCK) {
            Span columns = {j, MIN(end, j + UNPACKED_BLOCK)}, steps = {k, MIN(x.columns, k + UNPACKED_BLOCK)};
            if (core->is_transposed) unpack(block, core, at, columns, steps);
            else unpack(block, core, at, steps, columns);
            Axis rows = {out.rows, {out.row, x.row, 0}}, depth = {length_of(steps), {0, 1, down}};
            multiply(&(Product){
                .out = (T *)at[PRODUCT] + j, .left = (const T *)at[INPUT] + k, .right = block,
                .rows = {1, &rows}, .depth = {1, &depth}, .row_span = {0, rows.length},
                .depth_span = {0, depth.length}, .columns = length_of(columns),
                .column_stride = across, .depth_stride = down, .adds = k > 0,
                .scratch = block + UNPACKED_BLOCK * UNPACKED_PITCH});
        }
}

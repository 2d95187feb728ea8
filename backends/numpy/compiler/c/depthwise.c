// One row of a convolution in which each channel has a filter of its own.
//
// Channels are adjacent, and fill at least one vector. The image is padded already.
#include "vectors.h"

#define PIXELS 7  // at a time, so that no sum waits for its last term. Most images have 7 x 2^n

enum { ROW, WINDOWS, TAPS, OPERANDS };
typedef struct {
    struct { Index pixels, channels, pixel, channel; } row;
    struct { Index pixels, taps[TAP_AXES], channels, pixel, tap[TAP_AXES], channel; } windows;
    struct { Index count, channels, tap, channel; } taps;
} Core;

INLINE void correlate(const Core *core, T *out, const T *image, const T *weights,
                      const Index *pixels) {
    const Index *counts = core->windows.taps, *strides = core->windows.tap;
    const Index across = strides[2], between = core->taps.tap;
    Vector sums[PIXELS] = {{0}};
    for (Index a = 0; a < counts[0]; a++)
        for (Index b = 0; b < counts[1]; b++) {
            const T *corner = image + a * strides[0] + b * strides[1];
            for (Index left = counts[2]; left; left--, corner += across, weights += between) {
                __asm__("" : "+r"(corner));  // or every pixel gets a pointer of its own
                const Vector weight = load(weights);
                UNROLL for (int n = 0; n < PIXELS; n++) sums[n] += weight * load(corner + pixels[n]);
            }
        }
    const Index last = core->row.pixels - 1, stride = core->row.pixel;
    UNROLL for (int n = 0; n < PIXELS; n++) *(Vector *)(out + MIN(n, last) * stride) = sums[n];
}

// Ragged ends overlap what comes before, in the same piece.
static void run(const Core *core, T **at, Index piece, Index pieces) {
    const Index width = core->row.pixels, channels = core->row.channels;
    const Index start = piece * width / pieces, end = (piece + 1) * width / pieces;
    Index pixels[PIXELS];
    UNROLL for (int n = 0; n < PIXELS; n++) pixels[n] = MIN(n, width - 1) * core->windows.pixel;
    for (Index next_pixel = start; next_pixel < end; next_pixel += PIXELS) {
        const Index first = width < PIXELS ? 0 : MIN(next_pixel, end - PIXELS);
        for (Index next = 0; next < channels; next += LANES) {
            const Index channel = MIN(next, channels - LANES);
            correlate(core, at[ROW] + first * core->row.pixel + channel,
                      at[WINDOWS] + first * core->windows.pixel + channel, at[TAPS] + channel, pixels);
        }
    }
}

#include "stack.h"

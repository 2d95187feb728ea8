// A few rows times a transposed quantized weight, which streams past once, by integer dot products.
//
// The inputs that meet one lane of weights, 4 or 8 of them, become 16-bit integers with a scale of
// their own. So each errs by at most 2 ** -16 of the largest among those.
#include "vectors.h"
#include "quantized.h"

#define PARTS (16 / BITS)  // weights in 16 bits
#define PER_LANE (2 * PARTS)
#define STEP (LANES * PER_LANE)
#define STREAMS 4  // rows of the weight that lie far apart, which memory serves faster than one
#define AHEAD 2048  // bytes
#define LARGEST 32767
#define ROUNDER 0x1.8p23f  // adding it leaves the nearest integer in the low bits

typedef __INT32_TYPE__ Ints __attribute__((vector_size(VECTOR_BYTES)));
typedef __INT16_TYPE__ Shorts __attribute__((vector_size(VECTOR_BYTES), aligned(1), may_alias));
typedef Half Unsigned __attribute__((vector_size(VECTOR_BYTES)));
typedef struct { Shorts parts[PARTS]; Ints start; Vector scale; } Inputs;  // for one step

// sums + a.first * b.first + a.second * b.second
INLINE Ints dot(Ints sums, Shorts a, Shorts b) {
#if defined(__AVX512VNNI__) && !defined(PLAIN_DOTS)
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
#elif defined(__AVX2__) && (defined(__AVX512BW__) || !defined(__AVX512F__)) && !defined(PLAIN_DOTS)
    Ints terms;
    __asm__("vpmaddwd %2, %1, %0" : "=v"(terms) : "v"(a), "v"(b));
    sums += terms;
#else
    sums += ((Ints)((Words)a << 16) >> 16) * ((Ints)((Words)b << 16) >> 16);
    sums += ((Ints)a >> 16) * ((Ints)b >> 16);
#endif
    return sums;
}

// The last step overlaps the one before if the depth is ragged, and has zeros where it does.
static void prepare(Inputs *to, const T *x, Index depth) {
    for (Index next = 0; next < depth; next += STEP, to++) {
        const Index start = MIN(next, depth - STEP);
        Vector own[PER_LANE], zipped[PER_LANE], peak = {0};
        UNROLL for (int n = 0; n < PER_LANE; n++)
            own[n] = start + n * LANES < next ? (Vector){0} : *(const Vector *)(x + start + n * LANES);
        // Vector `n` gets the `n`-th input of each lane.
        UNROLL for (int round = 1; round < LANES; round *= 2) {
            UNROLL for (int n = 0; n < PER_LANE / 2; n++) {
                zipped[2 * n] = ZIP(own[n], own[n + PER_LANE / 2], 0);
                zipped[2 * n + 1] = ZIP(own[n], own[n + PER_LANE / 2], LANES / 2);
            }
            UNROLL for (int n = 0; n < PER_LANE; n++) own[n] = zipped[n];
        }
        UNROLL for (int n = 0; n < PER_LANE; n++) {
            Ints size = (Ints)own[n] & 0x7fffffff, is_larger = size > (Ints)peak;  // NaN is largest
            peak = (Vector)((is_larger & size) | (~is_larger & (Ints)peak));
        }
        Ints is_usable = (peak > 0) & (peak <= __FLT_MAX__);
        Words integers[PER_LANE];
        Ints total = {0};
        UNROLL for (int n = 0; n < PER_LANE; n++) {
            Vector scaled = (Vector)(is_usable & (Ints)(own[n] / peak)) * LARGEST;
            Ints nearest = (Ints)(scaled + ROUNDER) - (Ints)((Vector){0} + ROUNDER);
            integers[n] = (Words)nearest & 0xffff, total += nearest;
        }
        UNROLL for (int n = 0; n < PARTS; n++) to->parts[n] = (Shorts)(integers[n] | integers[PARTS + n] << 16);
        to->start = total * -8, to->scale = peak / (BITS == 8 ? LARGEST : 16 * LARGEST);
    }
}

// Each lane gets the scale of its group. A whole vector of them is read.
INLINE Vector spread(const Source *scales) {
    Vector own = load(scales), lanes;
#if defined(__clang__)
    UNROLL for (int lane = 0; lane < LANES; lane++) lanes[lane] = own[lane * PER_LANE / SCALED];
#else
    Ints groups;
    UNROLL for (int lane = 0; lane < LANES; lane++) groups[lane] = lane * PER_LANE / SCALED;
    lanes = __builtin_shuffle(own, groups);
#endif
    return lanes;
}

INLINE Vector step(const Inputs *x, const char *integers, const Source *scales) {
    const Unsigned packed = (Unsigned)*(const Shorts *)integers;
#if BITS == 8
    Ints sums = dot(dot((Ints){0}, (Shorts)(packed << 8) >> 8, x->parts[0]), (Shorts)packed >> 8, x->parts[1]);
#else  // masks are quicker than shifts. These leave each weight plus 8, and every second times 16
    const Unsigned low = packed ^ 0x8888, high = low >> 8;
    Ints sums = dot(dot(x->start, (Shorts)(low & 0xf), x->parts[0]), (Shorts)(high & 0xf), x->parts[2]);
    sums = (Ints)((Words)sums << 4);
    sums = dot(dot(sums, (Shorts)(low & 0xf0), x->parts[1]), (Shorts)(high & 0xf0), x->parts[3]);
#endif
    return __builtin_convertvector(sums, Vector) * (spread(scales) * x->scale);
}

static void run(const Core *core, char **at, Index first, Index end) {
    const Layout out = core->of[PRODUCT], of_scales = core->of[SCALES];
    const Index depth = core->of[INPUT].columns, steps = (depth + STEP - 1) / STEP;
    Inputs *inputs = (Inputs *)at[SCRATCH];
    Source *spare = (Source *)(inputs + out.rows * steps);
    for (Index i = 0; i < out.rows; i++)
        prepare(inputs + i * steps, (const T *)at[INPUT] + i * core->of[INPUT].row, depth);

    const Index share = (end - first + STREAMS - 1) / STREAMS;
    for (Index j = first; j < first + share; j++) {
        const char *integers[STREAMS];
        const Source *scales[STREAMS];
        UNROLL for (int n = 0; n < STREAMS; n++) {
            Index row = MIN(j + n * share, end - 1);
            integers[n] = at[INTEGERS] + row * core->of[INTEGERS].row;
            scales[n] = (const Source *)at[SCALES] + row * of_scales.row;
            fetch_ahead(scales[n], AHEAD / 8);
            if ((of_scales.rows - 1 - row) * of_scales.row < LANES)  // `spread` would read too far
                scales[n] = __builtin_memcpy(spare + n * (of_scales.columns + LANES), scales[n],
                                             of_scales.columns * sizeof(Source));
        }
        for (Index i = 0; i < out.rows; i++) {
            Vector sums[STREAMS] = {{0}};
            const Inputs *x = inputs + i * steps;
            for (Index next = 0; next < depth; next += STEP, x++) {
                const __UINT64_TYPE__ k = MIN(next, depth - STEP);
                UNROLL for (int n = 0; n < STREAMS; n++) {
                    const char *from = integers[n] + k * BITS / 8;
                    fetch_ahead(from, AHEAD);
                    sums[n] += step(x, from, scales[n] + k / SCALED);
                }
            }
            UNROLL for (int n = 0; n < STREAMS; n++)
                if (j + n * share < end) ((T *)at[PRODUCT])[i * out.row + j + n * share] = sum_of_lanes(sums[n]);
        }
    }
}

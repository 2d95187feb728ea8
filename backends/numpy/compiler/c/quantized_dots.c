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
#define LARGEST 32767  // of 16 bits
#define ROUNDER 0x1.8p23f  // adding it leaves the nearest integer in the low bits

typedef __INT32_TYPE__ Ints __attribute__((vector_size(VECTOR_BYTES)));
typedef __INT16_TYPE__ Shorts __attribute__((vector_size(VECTOR_BYTES), aligned(1), may_alias));
typedef Half Unsigned __attribute__((vector_size(VECTOR_BYTES)));
typedef struct { Shorts parts[PARTS]; Ints start; Vector scale; } Inputs;  // for one step

#if defined(__AVX2__) && (defined(__AVX512BW__) || !defined(__AVX512F__)) && !defined(PLAIN_DOTS)
#define X86_DOTS
#endif

// sums + a.first * b.first + a.second * b.second
INLINE Ints dot(Ints sums, Shorts a, Shorts b) {
#if defined(X86_DOTS) && defined(__AVX512VNNI__)
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
#elif defined(X86_DOTS)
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

// Each lane gets the scale of its group, which is a bfloat16.
INLINE Vector spread(const Half *scales) {
    Words lanes;
#ifdef X86_DOTS
    typedef __UINT64_TYPE__ Longs __attribute__((vector_size(VECTOR_BYTES)));
    const Half one = *scales;
    __UINT32_TYPE__ two;
    __UINT64_TYPE__ four;
    Words all, bytes;
    if (STEP == WEIGHTS_PER_SCALE) return (Vector)((Words)((Unsigned){0} + one) & 0xffff0000);
    if (STEP == 2 * WEIGHTS_PER_SCALE) __builtin_memcpy(&two, scales, 4), all = (Words){0} + two;
    else __builtin_memcpy(&four, scales, 8), all = (Words)((Longs){0} + four);
    UNROLL for (int lane = 0; lane < LANES; lane++)  // a byte of 0x80 asks for a zero
        bytes[lane] = 0x01008080 + lane * PER_LANE / WEIGHTS_PER_SCALE * 0x02020000;
    __asm__("vpshufb %2, %1, %0" : "=v"(lanes) : "v"(all), "v"(bytes));
#else
    UNROLL for (int lane = 0; lane < LANES; lane++) lanes[lane] = scales[lane * PER_LANE / WEIGHTS_PER_SCALE];
    lanes <<= 16;
#endif
    return (Vector)lanes;
}

INLINE Vector step(const Inputs *x, const char *integers, const Half *scales) {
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

// The sums of one row of inputs with each stream's row of weights. Sum `n` is in lane `n * SPACING`.
#define SPACING (LANES / STREAMS)
__attribute__((noinline)) static Vector multiply(const Inputs *x, __UINT64_TYPE__ depth,
                                                 const char **rows, const Half **scales) {
    Vector sums[STREAMS] = {{0}};
    for (__UINT64_TYPE__ next = 0; next < depth; next += STEP, x++) {
        __UINT64_TYPE__ byte = MIN(next, depth - STEP) * BITS / 8, group = byte * 8 / BITS / WEIGHTS_PER_SCALE;
        __asm__("" : "+r"(byte), "+r"(group));  // or each address takes a register
        UNROLL for (int n = 0; n < STREAMS; n++) {
            fetch_ahead(rows[n] + byte, AHEAD);
            sums[n] += step(x, rows[n] + byte, scales[n] + group);
        }
    }
    Vector all = fold(fold(sums[0], sums[2]), fold(sums[1], sums[3]));
    UNROLL for (int width = LANES; width > STREAMS; width /= 2) all = fold(all, all);
    return all;
}

static void run(const Core *core, char **at, Index first, Index end) {
    const Layout out = core->of[PRODUCT];
    const Index depth = core->of[INPUT].columns, steps = (depth + STEP - 1) / STEP;
    Inputs *inputs = (Inputs *)at[SCRATCH];
    for (Index i = 0; i < out.rows; i++)
        prepare(inputs + i * steps, (const T *)at[INPUT] + i * core->of[INPUT].row, depth);

    const Index share = (end - first + STREAMS - 1) / STREAMS;
    for (Index j = first; j < first + share; j++) {
        Index columns[STREAMS];  // past the end, the last is computed again
        const char *rows[STREAMS];
        const Half *scales[STREAMS];
        UNROLL for (int n = 0; n < STREAMS; n++) {
            columns[n] = MIN(j + n * share, end - 1);
            rows[n] = at[INTEGERS] + columns[n] * core->of[INTEGERS].row;
            scales[n] = (const Half *)at[SCALES] + columns[n] * core->of[SCALES].row;
            fetch_ahead(scales[n], AHEAD / 8);
        }
        for (Index i = 0; i < out.rows; i++) {
            const Vector sums = multiply(inputs + i * steps, depth, rows, scales);
            UNROLL for (int n = 0; n < STREAMS; n++)
                ((T *)at[PRODUCT])[i * out.row + columns[n]] = sums[n * SPACING];
        }
    }
}

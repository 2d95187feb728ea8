// Products of bfloat16, two to a lane, with float32 sums. A float operand is rounded as it is read.
// Each instruction has a twin in plain C, which PLAIN_DOTS asks for on any processor.
#define GROUP 2
#ifdef LEFT_BFLOAT16
typedef Half Left;
#else
typedef T Left;
#endif

#if defined(__AVX512BF16__) && !defined(PLAIN_DOTS)
#define X86_PAIRS
#elif defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC) && !defined(PLAIN_DOTS)
#define ARM_PAIRS
#endif

typedef __UINT32_TYPE__ Word __attribute__((aligned(2), may_alias));
typedef Half Halves __attribute__((vector_size(VECTOR_BYTES), aligned(2), may_alias));

// sums + a.first * b.first + a.second * b.second
INLINE Vector dot(Vector sums, Vector a, Vector b) {
#if defined(X86_PAIRS)
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
#elif defined(ARM_PAIRS)
    __asm__("bfdot %0.4s, %1.8h, %2.8h" : "+w"(sums) : "w"(a), "w"(b));
#else
    sums += (Vector)((Words)a << 16) * (Vector)((Words)b << 16);
    sums += (Vector)((Words)a & 0xffff0000) * (Vector)((Words)b & 0xffff0000);
#endif
    return sums;
}

// The nearest bfloat16, or the even one of two, in the low half of each lane.
INLINE Words nearest(Vector x) {
    Words bits = (Words)x, is_nan = (Words)(x != x);
    return ((is_nan & (bits | 0x400000)) | (~is_nan & (bits + 0x7fff + (bits >> 16 & 1)))) >> 16;
}

// Those of both vectors, one after the other.
INLINE Halves narrow(Vector low, Vector high) {
#ifdef X86_PAIRS
    Halves halves;
    __asm__("vcvtne2ps2bf16 %1, %2, %0" : "=v"(halves) : "v"(low), "v"(high));
    return halves;
#else
    typedef Half Part __attribute__((vector_size(VECTOR_BYTES / 2)));
    union { Part parts[2]; Halves halves; } both = {
        {__builtin_convertvector(nearest(low), Part), __builtin_convertvector(nearest(high), Part)}};
    return both.halves;
#endif
}

// Each of these comes for floats and for bfloat16, and the macros below choose by the pointer.

INLINE Word bits_of_floats(const T *from) { return nearest((Vector){*from})[0]; }
INLINE Word bits_of_halves(const Half *from) { return *from; }

INLINE Vector pairs_of_floats(const T *from) {
    return (Vector)narrow(*(const Vector *)from, *(const Vector *)(from + LANES));
}
INLINE Vector pairs_of_halves(const Half *from) { return (Vector)*(const Halves *)from; }

INLINE Vector zip_of_floats(const T *first, const T *second) {
    Vector a = *(const Vector *)first, b = *(const Vector *)second;
#if !defined(X86_PAIRS)
    return (Vector)(nearest(a) | nearest(b) << 16);
#elif defined(__clang__)
    return (Vector)__builtin_shufflevector(narrow(a, b), (Halves){0}, PAIRS(0), PAIRS(LANES / 2));
#else
    return (Vector)__builtin_shuffle(narrow(a, b), (Halves){PAIRS(0), PAIRS(LANES / 2)});
#endif
}
INLINE Vector zip_of_halves(const Half *first, const Half *second) {
    return (Vector)(load_halves(first) | load_halves(second) << 16);
}

#define EITHER(from, floats, halves) _Generic(*(from), Half: halves, default: floats)
#define bits_at(from) EITHER(from, bits_of_floats, bits_of_halves)(from)
#define load_groups(from) EITHER(from, pairs_of_floats, pairs_of_halves)(from)
// Pairs of one number from each of two rows.
#define load_zipped(first, second) EITHER(first, zip_of_floats, zip_of_halves)(first, second)

INLINE T pair(Word first, Word second) { return ((Vector)(Words){first | second << 16})[0]; }
#define load_group(from) pair(bits_at(from), bits_at((from) + 1))

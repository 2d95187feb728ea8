// The circular functions and their inverses. A vector cannot branch to a slow path for the rare
// huge angle, so one reduction serves every size (Payne and Hanek, 1983).

// x = quadrant pi / 2 + high + low, with |high| about pi / 4 at most. Two bits of quadrant count.
typedef struct { REAL high, low; WORD quadrant; } FN(angle);

// A row of the table omits those digits of 2 / pi that would only add whole turns to an x of its
// size. Up to 30 leading bits of what is left may cancel in float32, and 61 in float64.
#if WIDTH == 32
PG_INLINE double pg_digits_for(double size, int column) {  // four rows: quicker chosen than fetched
    const double *digits = pg_quarter_turnsf + column;
    double first = digits[0], second = digits[2], third = digits[4], fourth = digits[6];
    double lower = size >= 0x1p50 ? second : first, upper = size >= 0x1p102 ? fourth : third;
    return size >= 0x1p76 ? upper : lower;
}

PG_INLINE pg_anglef pg_reducef(double x) {
    double high = pg_digits_for(fabs(x), 0), low = pg_digits_for(fabs(x), 1);
    double shifted = pg_exact_mad(x, high, 0x1.8p52);
    double rest = pg_exact_mad(x, low, pg_exact_mad(x, high, 0x1.8p52 - shifted));
    return (pg_anglef){rest * 0x1.921fb54442d18p0, 0, pg_bits(shifted)};
}
#else
PG_INLINE pg_angle pg_reduce(double x) {
    uint64_t row = (TO_BITS(fabs(x) > 2 ? fabs(x) : 2) >> 57) - 32;
    double scaled = x * pg_power_of_two(-32 * row);
    pg_pair first = pg_exact_product(scaled, pg_quarter_turns[4 * row]);
    pg_pair second = pg_exact_product(scaled, pg_quarter_turns[4 * row + 1]);
    pg_pair third = pg_exact_product(scaled, pg_quarter_turns[4 * row + 2]);
    double fourth = MAD(scaled, pg_quarter_turns[4 * row + 3], third.low);

    double large = MAD(rint(first.high / 4), -4, first.high);
    pg_pair middle = pg_exact_sum(first.low, second.high);
    pg_pair lesser = pg_exact_sum(second.low, third.high);
    pg_pair small = pg_exact_sum(middle.low, lesser.high);
    double shifted = (large + middle.high) + ROUNDER;
    pg_pair head = pg_ordered_sum(large - (shifted - ROUNDER), middle.high);
    pg_pair rest = pg_ordered_sum(head.high, small.high);
    double low = (head.low + rest.low) + (small.low + (lesser.low + fourth));

    pg_pair angle = pg_exact_product(rest.high, HALF_PI_HIGH);
    low = MAD(low, HALF_PI_HIGH, MAD(rest.high, HALF_PI_LOW, angle.low));
    return (pg_angle){angle.high, low, TO_BITS(shifted)};
}
#endif

// The sine of the angle, after so many more quarter turns.
PG_INLINE REAL FN(turned_sine)(FN(angle) a, WORD quarters) {
    REAL z = a.high * a.high;
    REAL sine = a.high + MAD(a.high * z, FN(sin_fit)(z), MAD(z / 2, -a.low, a.low));
    REAL cosine = 1 + MAD(z, MAD(z, FN(cos_fit)(z), -0.5f), -a.high * a.low);
    WORD quadrant = a.quadrant + quarters, odd = -(quadrant & 1);  // a branch would be a coin toss
    WORD size = (TO_BITS(cosine) & odd) | (TO_BITS(sine) & ~odd);
    return FROM_BITS(size ^ (quadrant >> 1 << (WIDTH - 1)));
}

PG_INLINE REAL FN(cos)(REAL x) { return FN(turned_sine)(FN(reduce)(x), 1); }

PG_INLINE REAL FN(sin)(REAL x) {
    REAL y = FN(turned_sine)(FN(reduce)(x), 0);
    return FABS(x) < NEGLIGIBLE ? x : y;
}

PG_INLINE REAL FN(tan)(REAL x) {
    FN(angle) a = FN(reduce)(x);
    REAL y = FN(turned_sine)(a, 0) / FN(turned_sine)(a, 1);
    return FABS(x) < NEGLIGIBLE ? x : y;
}

// asin(size) up to 1/2. Past that, acos(size), which is 2 asin(sqrt((1 - size) / 2)).
PG_INLINE PAIR FN(small_arc)(REAL size) {
    REAL z = size > 0.5f ? (1 - size) / 2 : size * size, chord = 2 * SQRT(z);
    REAL lead = size > 0.5f ? chord : size;
    return (PAIR){lead, lead * z * FN(asin_fit)(z)};
}

// quarters pi / 2 + sign arc.
PG_INLINE REAL FN(from_axis)(REAL quarters, REAL sign, PAIR arc) {
    REAL high = MAD(sign, arc.high, quarters * HALF_PI_HIGH);
    return high + MAD(sign, arc.low, quarters * HALF_PI_LOW);
}

PG_INLINE REAL FN(asin)(REAL x) {
    REAL size = FABS(x), quarters = size > 0.5f ? 1 : 0;
    return COPYSIGN(FN(from_axis)(quarters, 1 - 2 * quarters, FN(small_arc)(size)), x);
}

PG_INLINE REAL FN(acos)(REAL x) {
    REAL size = FABS(x), sign = COPYSIGN(1, x), quarters = size > 0.5f ? 1 - sign : 1;
    return FN(from_axis)(quarters, size > 0.5f ? sign : -sign, FN(small_arc)(size));
}

PG_INLINE PAIR FN(small_atan)(REAL slope) {  // up to 1
    REAL z = slope * slope;
    return (PAIR){slope, slope * z * FN(atan_fit)(z)};
}

PG_INLINE REAL FN(atan)(REAL x) {
    REAL size = FABS(x), inverse = 1 / size, quarters = size > 1 ? 1 : 0;
    PAIR arc = FN(small_atan)(size > 1 ? inverse : size);
    return COPYSIGN(FN(from_axis)(quarters, 1 - 2 * quarters, arc), x);
}

PG_INLINE REAL FN(atan2)(REAL y, REAL x) {
    REAL rise = FABS(y), run = FABS(x), sign = COPYSIGN(1, x);
    REAL slope = (rise > run ? run : rise) / (rise > run ? rise : run), tie = run == 0 ? 0 : 1;
    PAIR arc = FN(small_atan)(rise == run ? tie : slope);  // 0 / 0 and inf / inf have angles too
    return COPYSIGN(FN(from_axis)(rise > run ? 1 : 1 - sign, rise > run ? -sign : sign, arc), y);
}

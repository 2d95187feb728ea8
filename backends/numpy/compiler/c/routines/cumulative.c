// Running sums or products down the columns. TOTAL may be wider than T, so that a sum does not drift.
PG_INLINE void accumulate(const T *restrict x, T *restrict running, TOTAL *restrict room, int64_t rows,
                          int64_t columns, int multiplies) {
    TOTAL in_register, *totals = columns == 1 ? &in_register : room;
    EACH(k, 0, columns) running[k] = totals[k] = x[k];
    for (int64_t i = 1; i < rows; i++)
        EACH(k, 0, columns) {
            const T term = x[i * columns + k];
            running[i * columns + k] = totals[k] = multiplies ? totals[k] * term : totals[k] + term;
        }
}

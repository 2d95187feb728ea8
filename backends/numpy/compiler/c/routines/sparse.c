// An m by n sparse matrix, or its transpose, times a dense one that has `width` columns. The entries
// of row i, and their columns, lie from starts[i] up to starts[i + 1].
PG_INLINE void sparse_matmul(const T *restrict entries, const T *restrict dense,
                             const POSITION *restrict starts, const POSITION *restrict columns,
                             T *restrict product, int64_t m, int64_t n, int64_t width,
                             int is_transposed) {
    for (int64_t i = 0; is_transposed && i < n * width; i++) product[i] = 0;
    for (int64_t i = 0; i < m; i++) {
        if (width == 1 && !is_transposed) {  // the total stays in a register
            T total = 0;
            for (int64_t e = starts[i]; e < starts[i + 1]; e++) total += entries[e] * dense[columns[e]];
            product[i] = total;
            continue;
        }
        if (!is_transposed) EACH(k, 0, width) product[i * width + k] = 0;
        for (int64_t e = starts[i]; e < starts[i + 1]; e++) {
            const int64_t to = is_transposed ? columns[e] : i, from = is_transposed ? i : columns[e];
#pragma omp simd
            for (int64_t k = 0; k < width; k++)
                product[to * width + k] += entries[e] * dense[from * width + k];
        }
    }
}

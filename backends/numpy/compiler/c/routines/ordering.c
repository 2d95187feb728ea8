// Sorting and searching, by the elements' keys.
#define LONGEST_INSERTED 64  // a longer row repays the counts of a radix sort

PG_INLINE void sort_by_insertion(const T *restrict x, uint64_t *restrict keys, int64_t *restrict order,
                                 int64_t n) {
    for (int64_t i = 0, j; i < n; i++) {
        const uint64_t key = KEY(x[i]);
        for (j = i; j && keys[j - 1] > key; j--) keys[j] = keys[j - 1], order[j] = order[j - 1];
        keys[j] = key, order[j] = i;
    }
}

// The positions of the elements in stable order. `keys` and `order` each have room for 2 n, as a
// radix sort goes back and forth between their halves, one byte of the keys at a time.
PG_INLINE const int64_t *sorted_order(const T *restrict x, uint64_t *keys, int64_t *order, int64_t n) {
    if (n <= LONGEST_INSERTED) return sort_by_insertion(x, keys, order, n), order;
    int64_t starts[sizeof(T)][256] = {0}, from = 0;
    for (int64_t i = 0; i < n; i++) {
        keys[i] = KEY(x[i]), order[i] = i;
        for (unsigned byte = 0; byte < sizeof(T); byte++) starts[byte][keys[i] >> 8 * byte & 255]++;
    }
    for (unsigned byte = 0; byte < sizeof(T); byte++) {
        int64_t *next = starts[byte];
        if (next[keys[from] >> 8 * byte & 255] == n) continue;
        for (int64_t digit = 0, total = n - from, count; digit < 256; digit++, total += count)
            count = next[digit], next[digit] = total;
        for (int64_t i = from; i < from + n; i++) {
            const int64_t to = next[keys[i] >> 8 * byte & 255]++;
            keys[to] = keys[i], order[to] = order[i];
        }
        from = n - from;
    }
    return order + from;
}

PG_INLINE void sort(const T *restrict x, T *restrict sorted, uint64_t *restrict keys,
                    int64_t *restrict room, int64_t n) {
    const int64_t *order = sorted_order(x, keys, room, n);
    for (int64_t i = 0; i < n; i++) sorted[i] = x[order[i]];
}

PG_INLINE void argsort(const T *restrict x, int64_t *restrict positions, uint64_t *restrict keys,
                       int64_t *restrict room, int64_t n) {
    const int64_t *order = sorted_order(x, keys, room, n);
    for (int64_t i = 0; i < n; i++) positions[i] = order[i];
}

// Of equal keys, the earlier is the better.
PG_INLINE int is_worse(uint64_t key, int64_t position, uint64_t other_key, int64_t other_position) {
    return key > other_key || (key == other_key && position > other_position);
}

// Puts an entry in place of the top of a heap that has its worst on top.
PG_INLINE void replace_worst(uint64_t *restrict keys, int64_t *restrict positions, int64_t size,
                             uint64_t key, int64_t position) {
    int64_t hole = 0;
    for (int64_t child; (child = 2 * hole + 1) < size; hole = child) {
        child += child + 1 < size &&
                 is_worse(keys[child + 1], positions[child + 1], keys[child], positions[child]);
        if (is_worse(key, position, keys[child], positions[child])) break;
        keys[hole] = keys[child], positions[hole] = positions[child];
    }
    keys[hole] = key, positions[hole] = position;
}

PG_INLINE void top_k(const T *restrict x, int64_t *restrict positions, uint64_t *restrict keys,
                     int64_t n, int64_t k, int takes_largest) {
    for (int64_t i = 0; i < k; i++) keys[i] = ~0ull, positions[i] = n + k - i;  // worse than any
    for (int64_t i = 0; i < n; i++) {
        const uint64_t key = takes_largest ? ~KEY(x[i]) : KEY(x[i]);
        if (!is_worse(key, i, keys[0], positions[0])) replace_worst(keys, positions, k, key, i);
    }
    for (int64_t size = k - 1; size > 0; size--) {
        const int64_t worst = positions[0];
        replace_worst(keys, positions, size, keys[size], positions[size]);
        positions[size] = worst;
    }
}

PG_INLINE void searchsorted(const T *restrict sorted, const T *restrict values,
                            int64_t *restrict places, int64_t n, int64_t value_count, int is_right) {
    for (int64_t k = 0; k < value_count; k++) {
        const uint64_t key = KEY(values[k]);
        int64_t low = 0;
        for (int64_t count = n; count;) {
            const int64_t half = count / 2;
            const uint64_t middle = KEY(sorted[low + half]);
            const int is_after = is_right ? key >= middle : key > middle;
            low += is_after ? half + 1 : 0, count = is_after ? count - half - 1 : half;
        }
        places[k] = low;
    }
}

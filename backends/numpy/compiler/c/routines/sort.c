// Stable: by insertion if the row is short, and otherwise one byte of the keys at a time.
uint64_t *keys = y1, *order = y1 + N, *other_keys = y1 + 2 * N, *other_order = y1 + 3 * N;
if (N <= 64) {
    for (int64_t i = 0, j; i < N; i++) {
        const uint64_t key = KEY(x0[i]);
        for (j = i; j && keys[j - 1] > key; j--) keys[j] = keys[j - 1], order[j] = order[j - 1];
        keys[j] = key, order[j] = i;
    }
} else {
    int64_t starts[sizeof(T)][256] = {0};
    for (int64_t i = 0; i < N; i++) {
        keys[i] = KEY(x0[i]), order[i] = i;
        for (unsigned byte = 0; byte < sizeof(T); byte++) starts[byte][keys[i] >> 8 * byte & 255]++;
    }
    for (unsigned byte = 0; byte < sizeof(T); byte++) {
        int64_t *next = starts[byte];
        if (next[keys[0] >> 8 * byte & 255] == N) continue;
        for (int64_t digit = 0, total = 0, count; digit < 256; digit++, total += count)
            count = next[digit], next[digit] = total;
        for (int64_t i = 0; i < N; i++) {
            const int64_t to = next[keys[i] >> 8 * byte & 255]++;
            other_keys[to] = keys[i], other_order[to] = order[i];
        }
        uint64_t *old_keys = keys, *old_order = order;
        keys = other_keys, order = other_order, other_keys = old_keys, other_order = old_order;
    }
}
for (int64_t i = 0; i < N; i++)
    if (VALUES) y0[i] = x0[order[i]];
    else y0[i] = order[i];

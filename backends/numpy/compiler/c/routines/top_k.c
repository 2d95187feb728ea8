// A heap of the K best so far, the worst on top. Of equal keys, the earlier is the better.
uint64_t *keys = y1;
#define IS_WORSE(key, index, than) \
    (key > keys[than] || (key == keys[than] && index > y0[than]))
#define SIFT_DOWN(key, index, size) {                                                        \
    int64_t hole = 0;                                                                        \
    for (int64_t child; (child = 2 * hole + 1) < size; hole = child) {                       \
        child += child + 1 < size && IS_WORSE(keys[child + 1], y0[child + 1], child);        \
        if (IS_WORSE(key, index, child)) break;                                              \
        keys[hole] = keys[child], y0[hole] = y0[child];                                      \
    }                                                                                        \
    keys[hole] = key, y0[hole] = index;                                                      \
}
for (int64_t i = 0; i < K; i++) keys[i] = ~0ull, y0[i] = N + K - i;  // worse than any element
for (int64_t i = 0; i < N; i++) {
    const uint64_t key = LARGEST ? ~KEY(x0[i]) : KEY(x0[i]);
    if (!IS_WORSE(key, i, 0)) SIFT_DOWN(key, i, K)
}
for (int64_t size = K - 1; size > 0; size--) {
    const uint64_t key = keys[size];
    const int64_t index = y0[size], worst = y0[0];
    SIFT_DOWN(key, index, size)
    y0[size] = worst;
}
#undef IS_WORSE
#undef SIFT_DOWN

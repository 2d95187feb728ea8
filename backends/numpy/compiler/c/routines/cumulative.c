// Running sums, or products. The totals in y1 may be wider than T, so that a long sum does not drift.
__typeof__(*y1) lone_total, *totals = K == 1 ? &lone_total : y1;
EACH(k, 0, K) y0[k] = totals[k] = x0[k];
for (int64_t i = 1; i < N; i++)
    EACH(k, 0, K) y0[i * K + k] = totals[k] = MULTIPLIES ? totals[k] * x0[i * K + k] : totals[k] + x0[i * K + k];

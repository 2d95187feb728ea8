// What a running program shares with whoever called it.
#include "shared.h"

typedef struct Control {
    long long error;  // 0, INTERRUPTED, or the lowest code among the checks that have failed
    long long fuel;   // cycles of looping until the next poll
    int (*is_interrupted)(struct Control *);
    long long *nanoseconds;  // null, or a total for each step
} Control;
enum { INTERRUPTED = -1, FUEL = 2000000 };

static inline void pg_fail(Control *control, long long code) {
    long long seen = __atomic_load_n(&control->error, __ATOMIC_RELAXED);
    while ((!seen || code < seen) &&
           !__atomic_compare_exchange_n(&control->error, &seen, code, 1, __ATOMIC_RELAXED,
                                        __ATOMIC_RELAXED)) {}
}

// A loop calls this when its fuel has run out.
static inline int pg_must_stop(Control *control) {
    if (control->is_interrupted && control->is_interrupted(control)) control->error = INTERRUPTED;
    return control->error != 0;
}

// The runtime's binding to Python. Asking ctypes for the address of each array would take longer
// than a small training step, so this reads them from a tuple by itself.
#include "runtime.c"
#include <stddef.h>
#include <stdlib.h>

#include "sizes.c"

enum { FEW_SLOTS = 256, POLL_NANOSECONDS = 100000000 };

typedef struct {
    void *(*release_lock)(void);
    void (*take_lock)(void *thread);
    int (*check_signals)(void);
    void *(*no_memory)(void);
    const void *ndarray_type;
    int64_t object_header, tuple_header;
} Python;
Python pg_python;  // libraries.py fills it in

// What follows the object header in an ndarray. This is part of NumPy's stable ABI.
typedef struct { char *data; int ndim; void *shape, *strides, *base, *dtype; int flags; } Array;
typedef struct { int64_t CALL_FIELDS; } Call;
typedef struct { Control control; void *thread; int64_t last_poll; } Caller;

// Taking Python's lock may mean a wait, so it is done only now and then.
static int is_interrupted(Control *control) {
    Caller *caller = (Caller *)control;
    int64_t now = nanoseconds();
    if (!caller->last_poll) caller->last_poll = now;
    if (now - caller->last_poll < POLL_NANOSECONDS) return 0;
    pg_python.take_lock(caller->thread);
    int has_raised = pg_python.check_signals() < 0;
    caller->thread = pg_python.release_lock();
    caller->last_poll = now;
    return has_raised;
}

static int read_arrays(const Call *call, const char *tuple, char **slots) {
    char *const *objects = (char *const *)(tuple + pg_python.tuple_header);
    for (int64_t i = 0; i <= ((const Program *)call->program)->arena_slot; i++) {
        const char *body = objects[i] + pg_python.object_header;
        const Array *array = (const Array *)body;
        if (((void *const *)body)[-1] != pg_python.ndarray_type || ~array->flags & call->flags)
            return 0;
        slots[i] = array->data;
    }
    return 1;
}

// `tuple` holds the inputs, outputs, constants and arena. It is called with Python's lock held, and
// leaves an exception set if it returns INTERRUPTED.
int pg_call(const Call *call, const char *tuple) {
    const Program *program = (const Program *)call->program;
    int64_t count = program->slot_count, status = BAD_LAYOUT;
    char *few[FEW_SLOTS], **slots = count <= FEW_SLOTS ? few : malloc(count * sizeof *slots);
    if (!slots) return pg_python.no_memory(), INTERRUPTED;
    if (read_arrays(call, tuple, slots)) {
        Caller caller = {{.is_interrupted = is_interrupted, .nanoseconds = (long long *)call->nanoseconds}};
        if (!call->is_brief) caller.thread = pg_python.release_lock();
        status = pg_run(program, slots, &caller.control);
        if (!call->is_brief) pg_python.take_lock(caller.thread);
    }
    if (slots != few) free(slots);
    return status;
}

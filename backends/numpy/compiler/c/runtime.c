// Runs a program on one pool of threads. tables.py writes the structs.
#include <stdint.h>
#include <time.h>
#include "control.h"

typedef void Kernel(char **pointers, int64_t lo, int64_t hi, const int64_t *params);
typedef struct { int64_t first, end; } Range;
typedef struct { int64_t slot, offset, per_thread, per_unit; } Argument;
typedef struct { Kernel *kernel; int64_t per_unit; Range arguments; int64_t params; } Step;
typedef struct { int64_t setup, first, end, units, chunk, threads; } Stage;
typedef struct { Range stages; int64_t threads, shared; } Phase;
typedef struct { int64_t slot, stack, stride; } Window;
typedef struct { int64_t first, second; } Swap;
// `flag`, `position` and a window's `stack` are indices of arguments. What is absent is negative.
typedef struct { Range body, windows, swaps; int64_t length, reverse, flag, position, cycles; } Repeat;
typedef struct { Range arms[2]; int64_t flag; } Branch;
typedef struct { int64_t kind, index; } Node;
typedef struct {
    const Node *nodes;
    const Phase *phases;
    const Repeat *repeats;
    const Branch *branches;
    const Stage *stages;
    const Step *steps;
    const Argument *arguments;
    const int64_t *params;
    const Window *windows;
    const Swap *swaps;
    const int64_t *homes;  // where in the arena each slot after the control's starts out
    Range whole;
    int64_t arena_slot, slot_count, threads;
} Program;

typedef struct {
    const Program *program;
    char **slots;
    Control *control;
    int has_pool;
    const Phase *phase;
} Job;

static int64_t nanoseconds(void) {
#ifdef PG_NO_CLOCK  // exported code is never profiled, and its system may have none
    return 0;
#else
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ll + now.tv_nsec;
#endif
}

static void run_step(const Job *job, const Step *step, int64_t thread, int64_t lo, int64_t hi) {
    const Argument *arguments = job->program->arguments + step->arguments.first;
    int64_t count = step->arguments.end - step->arguments.first;
    char *pointers[count];
    for (int64_t i = 0; i < count; i++) {
        const Argument *a = arguments + i;
        pointers[i] = (char *)((uintptr_t)job->slots[a->slot] + a->offset +
                               thread * a->per_thread - lo * a->per_unit);
    }
    long long *totals = job->control->nanoseconds, began = totals ? nanoseconds() : 0;
    step->kernel(pointers, lo * step->per_unit, hi * step->per_unit,
                 job->program->params + step->params);
    if (totals)
        __atomic_add_fetch(totals + (step - job->program->steps), nanoseconds() - began,
                           __ATOMIC_RELAXED);
}

// Long shares start on a line of the cache, whatever a unit is, so that no two threads write to one.
enum { LONG_SHARE = 16 * CACHE_LINE };  // units
static int64_t share_start(const Stage *stage, int64_t thread) {
    int64_t start = stage->units * thread / stage->threads;
    int is_long = stage->units > LONG_SHARE * stage->threads;
    return thread < stage->threads && is_long ? start & -CACHE_LINE : start;
}

// The share depends on `thread` alone, so results are the same whoever runs it.
static void run_share(const Job *job, int64_t thread) {
    const Step *steps = job->program->steps;
    for (int64_t s = job->phase->stages.first; s < job->phase->stages.end; s++) {
        const Stage *stage = job->program->stages + s;
        if (thread >= stage->threads) continue;
        for (int64_t k = stage->setup; k < stage->first; k++) run_step(job, steps + k, thread, 0, 1);
        int64_t end = share_start(stage, thread + 1);
        for (int64_t lo = share_start(stage, thread); lo < end; lo += stage->chunk) {
            int64_t hi = end - lo < stage->chunk ? end : lo + stage->chunk;
            for (int64_t k = stage->first; k < stage->end; k++)
                run_step(job, steps + k, thread, lo, hi);
        }
    }
}

#include "pool.h"

static void run_block(Job *job, Range block);

static char *address(const Job *job, int64_t argument) {
    const Argument *a = job->program->arguments + argument;
    return job->slots[a->slot] + a->offset;
}

static void run_repeat(Job *job, const Repeat *loop) {
    const Program *program = job->program;
    Control *control = job->control;
    for (int64_t step = 0; step != loop->length && !control->error; step++) {
        int64_t row = loop->reverse ? loop->length - 1 - step : step;
        if (loop->flag >= 0 && !*address(job, loop->flag)) return;
        if (loop->position >= 0) {
            row = *(int64_t *)address(job, loop->position);
            if (row < 0 || row >= loop->length) return;
        }
        for (int64_t i = loop->windows.first; i < loop->windows.end; i++) {
            const Window *window = program->windows + i;
            job->slots[window->slot] = address(job, window->stack) + row * window->stride;
        }
        run_block(job, loop->body);
        for (int64_t i = loop->swaps.first; i < loop->swaps.end; i++) {
            char **first = job->slots + program->swaps[i].first, *kept = *first;
            *first = job->slots[program->swaps[i].second];
            job->slots[program->swaps[i].second] = kept;
        }
        if ((control->fuel -= loop->cycles) < 0) control->fuel = FUEL, pg_must_stop(control);
    }
}

static void run_block(Job *job, Range block) {
    const Program *program = job->program;
    for (int64_t i = block.first; i < block.end && !job->control->error; i++) {
        Node node = program->nodes[i];
        if (node.kind == NODE_REPEAT) {
            run_repeat(job, program->repeats + node.index);
        } else if (node.kind == NODE_BRANCH) {
            const Branch *branch = program->branches + node.index;
            run_block(job, branch->arms[*address(job, branch->flag) != 0]);
        } else {
            job->phase = program->phases + node.index;
            if (job->has_pool && job->phase->shared) run_together(job, job->phase->threads);
            else for (int64_t thread = 0; thread < job->phase->threads; thread++) run_share(job, thread);
        }
    }
}

// The one entry point. `slots` has room for `slot_count` pointers, and holds those to the inputs,
// the outputs, the constants and the arena. Returns `control->error`.
int64_t pg_run(const Program *program, char **slots, Control *control) {
    char **arena = slots + program->arena_slot;
    *arena += -(uintptr_t)*arena & (CACHE_LINE - 1);
    arena[1] = (char *)control;
    for (int64_t i = 0; i < program->slot_count - program->arena_slot - 2; i++)
        arena[2 + i] = *arena + program->homes[i];
    control->error = 0, control->fuel = FUEL;
    // A second caller runs every share itself.
    Job job = {program, slots, control, program->threads > 1 && take_pool(), 0};
    run_block(&job, program->whole);
    if (job.has_pool) leave_pool();
    return control->error;
}

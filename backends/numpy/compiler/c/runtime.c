// Runs a schedule on one pool of threads. executable.py writes the tables.
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>

#define MAX_THREADS 256
#define SPINS_BEFORE_YIELD 256
#define SPINS_BEFORE_SLEEP 2048  // about a millisecond, which outlasts Python's work between steps

typedef void Kernel(char **pointers, int64_t lo, int64_t hi, const int64_t *params);
typedef struct { int64_t array, offset, per_thread, per_unit; } Argument;
typedef struct { Kernel *kernel; int64_t per_unit, first_argument, argument_count, params; } Step;
typedef struct { int64_t setup, first, end, units, chunk, threads; } Stage;
typedef struct { int64_t first, end, shared; } Phase;
typedef struct {
    const Phase *phases;
    const Stage *stages;
    const Step *steps;
    const Argument *arguments;
    const int64_t *params;
    int64_t phase_count, threads, array_count;
    const void *ndarray_type;
    int64_t object_header, tuple_header, required_flags;
} Program;

// What follows the object header in an ndarray. This is part of NumPy's stable ABI.
typedef struct { char *data; int ndim; void *shape, *strides, *base, *dtype; int flags; } Array;

typedef struct { const Program *program; const Phase *phase; char **arrays; } Job;

static void run_step(const Job *job, const Step *step, int64_t thread, int64_t lo, int64_t hi) {
    const Argument *arguments = job->program->arguments + step->first_argument;
    char *pointers[step->argument_count];
    for (int64_t i = 0; i < step->argument_count; i++) {
        const Argument *a = arguments + i;
        pointers[i] = (char *)((uintptr_t)job->arrays[a->array] + a->offset +
                               thread * a->per_thread - lo * a->per_unit);
    }
    step->kernel(pointers, lo * step->per_unit, hi * step->per_unit,
                 job->program->params + step->params);
}

static int64_t share_start(const Stage *stage, int64_t thread) {
    int64_t start = stage->units * thread / stage->threads;
    return thread < stage->threads && stage->units > 1024 * stage->threads ? start & -64 : start;
}

// The share depends on `thread` alone, so results are the same whoever runs it.
static void run_share(const Job *job, int64_t thread) {
    const Step *steps = job->program->steps;
    for (int64_t s = job->phase->first; s < job->phase->end; s++) {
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

static struct {
    _Atomic int in_use, sleepers, unfinished;
    int workers;
    Job job;  // read only by a thread that has claimed a share of it
    pthread_mutex_t mutex;
    pthread_cond_t wake;
    struct { _Alignas(64) _Atomic int offered; } shares[MAX_THREADS];
} pool;

static int claim(int64_t thread) {
    _Atomic int *offered = &pool.shares[thread].offered;
    return atomic_load(offered) && atomic_exchange(offered, 0);
}

static void relax(int spins) {
    if (spins >= SPINS_BEFORE_YIELD) sched_yield();
#if defined(__x86_64__)
    else __builtin_ia32_pause();
#endif
}

static void *work(void *argument) {
    int64_t thread = (intptr_t)argument;
    for (int spins = 0;; spins++) {
        if (claim(thread)) {
            run_share(&pool.job, thread);
            pool.unfinished--;
            spins = 0;
        } else if (spins < SPINS_BEFORE_SLEEP) {
            relax(spins);
        } else {
            pthread_mutex_lock(&pool.mutex);
            pool.sleepers++;
            if (!pool.shares[thread].offered) pthread_cond_wait(&pool.wake, &pool.mutex);
            pool.sleepers--;
            pthread_mutex_unlock(&pool.mutex);
            spins = 0;
        }
    }
}

static void reset_pool(void) {
    __builtin_memset(&pool, 0, sizeof pool);
    pthread_mutex_init(&pool.mutex, 0);
    pthread_cond_init(&pool.wake, 0);
}

__attribute__((constructor)) static void initialize(void) {
    reset_pool();
    pthread_atfork(0, 0, reset_pool);  // a child has none of the workers
}

static void start_workers(int64_t count) {
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);  // signals are Python's
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 8 << 20);
    for (pthread_t id; pool.workers < count; pool.workers++)
        if (pthread_create(&id, &attributes, work, (void *)(intptr_t)(pool.workers + 1))) break;
    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &previous, 0);
}

static void run_together(const Job *job, int64_t threads) {
    if (pool.workers < threads - 1) start_workers(threads - 1);
    pool.job = *job;
    pool.unfinished = threads - 1;
    for (int64_t thread = 1; thread < threads; thread++) pool.shares[thread].offered = 1;
    if (pool.sleepers) {
        pthread_mutex_lock(&pool.mutex);
        pthread_cond_broadcast(&pool.wake);
        pthread_mutex_unlock(&pool.mutex);
    }
    run_share(job, 0);
    // Do not wait for a worker that is asleep or has lost its core: take its share.
    for (int64_t thread = 1; thread < threads; thread++)
        if (claim(thread)) run_share(job, thread), pool.unfinished--;
    for (int spins = 0; pool.unfinished; spins += spins < SPINS_BEFORE_YIELD) relax(spins);
}

// `tuple` holds the inputs, outputs, constants and arena. Asking ctypes for each address would
// take longer than a small training step.
// Returns 1, having done nothing, if one is laid out wrongly.
int pg_run(const Program *program, const char *tuple) {
    char *const *objects = (char *const *)(tuple + program->tuple_header);
    char *arrays[program->array_count];
    for (int64_t i = 0; i < program->array_count; i++) {
        const char *body = objects[i] + program->object_header;
        if (((void *const *)body)[-1] != program->ndarray_type) return 1;
        const Array *array = (const Array *)body;
        if (~array->flags & program->required_flags) return 1;
        arrays[i] = array->data;
    }
    char **arena = arrays + program->array_count - 1;
    *arena += -(uintptr_t)*arena & 63;

    // A second caller runs every share itself.
    int has_pool = program->threads > 1 && !atomic_exchange(&pool.in_use, 1);
    for (int64_t i = 0; i < program->phase_count; i++) {
        Job job = {program, program->phases + i, arrays};
        if (has_pool && job.phase->shared) run_together(&job, program->threads);
        else for (int64_t thread = 0; thread < program->threads; thread++) run_share(&job, thread);
    }
    if (has_pool) pool.in_use = 0;
    return 0;
}

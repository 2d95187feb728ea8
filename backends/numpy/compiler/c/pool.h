// The threads that share a job's phases. Whoever includes it defines `Job` and `run_share`.
#ifdef PG_NO_THREADS

static int take_pool(void) { return 0; }
static void leave_pool(void) {}
static void run_together(const Job *job, int64_t threads) { (void)job, (void)threads; }

#else
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>

#define SPINS_BEFORE_YIELD 256  // the others are usually this close behind
#define SPINS_BEFORE_SLEEP 2048  // about a millisecond, which outlasts Python's work between steps
#define STACK_BYTES (8 << 20)  // as a main thread has, which LAPACK counts on

static struct {
    _Atomic int in_use, sleepers, unfinished;
    int workers;
    Job job;  // read only by a thread that has claimed a share of it
    pthread_mutex_t mutex;
    pthread_cond_t wake;
    struct { _Alignas(CACHE_LINE) _Atomic int offered; } shares[MAX_THREADS];
} pool;

static int claim(int64_t thread) {
    _Atomic int *offered = &pool.shares[thread].offered;
    return atomic_load(offered) && atomic_exchange(offered, 0);
}

static void relax(int spins) {
    if (spins >= SPINS_BEFORE_YIELD) sched_yield();
#if defined(__x86_64__)
    else __builtin_ia32_pause();
#elif defined(__aarch64__)
    else __asm__ volatile("yield");
#endif
}

__attribute__((noreturn)) static void *work(void *argument) {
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

static void create_workers(int64_t count) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    for (pthread_t id; pool.workers < count; pool.workers++)
        if (pthread_create(&id, &attributes, work, (void *)(intptr_t)(pool.workers + 1))) break;
    pthread_attr_destroy(&attributes);
}

#ifdef _WIN32  // MinGW has POSIX's threads, but neither fork nor masks of signals
__attribute__((constructor)) static void initialize(void) { reset_pool(); }
static void start_workers(int64_t count) { create_workers(count); }
#else
__attribute__((constructor)) static void initialize(void) {
    reset_pool();
    pthread_atfork(0, 0, reset_pool);  // a child has none of the workers
}

static void start_workers(int64_t count) {
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);  // signals are Python's
    create_workers(count);
    pthread_sigmask(SIG_SETMASK, &previous, 0);
}
#endif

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

static int take_pool(void) { return !atomic_exchange(&pool.in_use, 1); }
static void leave_pool(void) { pool.in_use = 0; }
#endif

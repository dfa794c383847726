// What the tests of POSIX semaphores share.
#pragma once
#include <semaphore.h>
#include <sys/random.h>

// As OK and FAILS, for `sem_open`, which fails with a null pointer.
#define OPENS(call) TEST_JUDGE(test_report, call, got_ != SEM_FAILED, #call)
#define REFUSED(call, error) TEST_JUDGE(test_report, call, got_ == SEM_FAILED && errno == (error), #call ": " #error)

static inline int value_of(sem_t *semaphore) {
    int value;
    MUST(sem_getvalue(semaphore, &value));
    return value;
}

static inline sem_t *new_private(unsigned value) {
    sem_t *semaphore = malloc(sizeof *semaphore);
    MUST(sem_init(semaphore, 0, value));
    return semaphore;
}

static inline sem_t *new_shared(unsigned value) {
    sem_t *semaphore = shared_page();
    MUST(sem_init(semaphore, 1, value));
    return semaphore;
}

// A name that nothing on the machine uses.
static inline char *fresh_name(void) {
    unsigned long number;
    REQUIRE(getrandom(&number, sizeof number, 0) == sizeof number);
    char *name;
    MUST(asprintf(&name, "/cloister-test-%016lx", number));
    return name;
}

// A named semaphore whose name has gone already, as Python makes them.
static inline sem_t *new_unlinked(unsigned value) {
    char *name = fresh_name();
    sem_t *semaphore = sem_open(name, O_CREAT | O_EXCL, 0600, value);
    REQUIRE(semaphore != SEM_FAILED);
    MUST(sem_unlink(name));
    free(name);
    return semaphore;
}

static inline struct timespec from_now(clockid_t clock, long milliseconds) {
    struct timespec time;
    MUST(clock_gettime(clock, &time));
    long nanoseconds = time.tv_nsec + milliseconds % 1000 * 1000000;
    return (struct timespec){time.tv_sec + milliseconds / 1000 + nanoseconds / 1000000000, nanoseconds % 1000000000};
}

static inline bool has_passed(clockid_t clock, struct timespec deadline) {
    struct timespec now = from_now(clock, 0);
    return now.tv_sec > deadline.tv_sec || (now.tv_sec == deadline.tv_sec && now.tv_nsec >= deadline.tv_nsec);
}

// The three calls that can block, with time to spare.
static inline int wait_by_date(sem_t *semaphore) {
    struct timespec deadline = from_now(CLOCK_REALTIME, 600000);
    return sem_timedwait(semaphore, &deadline);
}

static inline int wait_by_clock(sem_t *semaphore) {
    struct timespec deadline = from_now(CLOCK_MONOTONIC, 600000);
    return sem_clockwait(semaphore, CLOCK_MONOTONIC, &deadline);
}

static int (*const WAITS[])(sem_t *) UNUSED = {sem_wait, wait_by_date, wait_by_clock};

// Waits until a thread sleeps in a semaphore. It may also sleep on its way there, but only for a moment.
static inline void await_sleep(pid_t process, pid_t thread) {
    for (int look = 0; look < 5; look++) {
        await_state(process, thread, 'S');
        nap();
    }
}

// A thread that makes one call.
struct waiter {
    int (*wait)(sem_t *);
    sem_t *semaphore;
    pthread_t thread;
    _Atomic pid_t id;
    _Atomic bool has_returned, has_cleaned_up;
    int error;
};

static inline void note_cleanup(void *waiter) { ((struct waiter *)waiter)->has_cleaned_up = true; }

static inline void *run_waiter(void *argument) {
    struct waiter *waiter = argument;
    pthread_cleanup_push(note_cleanup, waiter);
    waiter->id = gettid();
    waiter->error = waiter->wait(waiter->semaphore) ? errno : 0;
    waiter->has_returned = true;
    pthread_cleanup_pop(false);
    return NULL;
}

// Returns once the thread has blocked.
static inline struct waiter *start_waiter(int (*wait)(sem_t *), sem_t *semaphore) {
    struct waiter *waiter = (struct waiter *)map_pages(1, PROT_READ | PROT_WRITE);
    waiter->wait = wait;
    waiter->semaphore = semaphore;
    waiter->thread = thread_start(run_waiter, waiter);
    while (!waiter->id) nap();
    await_sleep(getpid(), waiter->id);
    return waiter;
}

// The call's error, or 0.
static inline int outcome(struct waiter *waiter) {
    thread_join(waiter->thread);
    return waiter->error;
}

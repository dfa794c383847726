// Handing on priority-inheriting futexes, waiting on several futexes, and barriers.
#include "test.h"

#include <linux/futex.h>
#include <linux/membarrier.h>
#include <stdatomic.h>

static _Atomic uint32_t condition, lock;
static _Atomic pid_t started;

static long futex(void *word, int operation, uint32_t value, uintptr_t fourth, void *other, uint32_t last) {
    return syscall(SYS_futex, word, operation, value, fourth, other, last);
}

#define LOCK(word) futex(word, FUTEX_LOCK_PI, 0, 0, NULL, 0)
#define UNLOCK(word) futex(word, FUTEX_UNLOCK_PI, 0, 0, NULL, 0)
#define AWAIT(expected, time) futex(&condition, FUTEX_WAIT_REQUEUE_PI, expected, (uintptr_t)(time), &lock, 0)
#define MOVE(more) futex(&condition, FUTEX_CMP_REQUEUE_PI, 1, more, &lock, 0)
#define OWNER(word) (pid_t)((word) & FUTEX_TID_MASK)

// Starts a thread that sets `started`, and waits until it has blocked.
static pthread_t start_blocked(void *(*run)(void *), void *argument) {
    started = 0;
    pthread_t thread = thread_start(run, argument);
    while (!started) nap();
    await_state(getpid(), started, 'S');
    return thread;
}

static char order[8];

static void *wait_for_lock(void *name) {
    started = gettid();
    if (AWAIT(0, NULL) == -1) return (void *)(long)errno;
    REQUIRE(OWNER(lock) == gettid());
    strcat(order, name);
    MUST(UNLOCK(&lock));
    return NULL;
}

CASE(requeueing_arguments) {
    FAILS(AWAIT(1, NULL), EAGAIN);
    FAILS(AWAIT(0, &(struct timespec){0}), ETIMEDOUT);
    FAILS(futex(&lock, FUTEX_WAIT_REQUEUE_PI, 0, 0, &lock, 0), EINVAL);
    FAILS(futex(&lock, FUTEX_CMP_REQUEUE_PI, 1, 0, &lock, 0), EINVAL);
    FAILS(futex(&condition, FUTEX_CMP_REQUEUE_PI, 2, 0, &lock, 0), EINVAL);
    FAILS(futex(&condition, FUTEX_CMP_REQUEUE_PI, 1, 0, &lock, 1), EAGAIN);
    EXPECT(MOVE(1), 0);
    pthread_t thread = start_blocked(wait_for_lock, "a");
    FAILS(futex(&condition, FUTEX_WAKE, 1, 0, NULL, 0), EINVAL);
    FAILS(futex(&condition, FUTEX_CMP_REQUEUE_PI, 1, 0, &(uint32_t){0}, 0), EINVAL);
    EXPECT(MOVE(0), 1);
    EXPECT(thread_join(thread), 0);
    EXPECT(lock, 0);
}

CASE(waiters_get_the_lock_in_turn) {
    for (int held = 0; held < 2; held++) {
        pthread_t threads[3];
        for (int i = 0; i < 3; i++) threads[i] = start_blocked(wait_for_lock, (char *[]){"a", "b", "c"}[i]);
        if (held) {
            MUST(LOCK(&lock));
            EXPECT(MOVE(1), 2);
            EXPECT(MOVE(INT_MAX), 1);
            EXPECT(lock, FUTEX_WAITERS | gettid());
            OK(UNLOCK(&lock));
        } else {
            EXPECT(MOVE(INT_MAX), 3);
        }
        for (int i = 0; i < 3; i++) EXPECT(thread_join(threads[i]), 0);
    }
    EXPECT_STR(order, "abcabc");
}

static _Atomic int handled;
static void count(UNUSED int number, UNUSED siginfo_t *info, UNUSED void *context) { handled++; }

CASE(a_signal_restarts_the_wait_only_before_the_move) {
    on_signal(SIGUSR1, count, 0);
    pthread_t thread = start_blocked(wait_for_lock, "a");
    MUST(LOCK(&lock));
    pthread_kill(thread, SIGUSR1);
    while (!handled) nap();
    await_state(getpid(), started, 'S');
    EXPECT(MOVE(0), 1);
    pthread_kill(thread, SIGUSR1);
    EXPECT(thread_join(thread), EAGAIN);
}

static void *wait_for_shared(void *word) {
    started = gettid();
    MUST(futex(&condition, FUTEX_WAIT_REQUEUE_PI, 0, 0, word, 0));
    return (void *)(long)OWNER(*(uint32_t *)word);
}

CASE(the_lock_may_be_shared_when_the_condition_is_not) {
    _Atomic uint32_t *shared = shared_page();
    pthread_t thread = start_blocked(wait_for_shared, shared);
    EXPECT(futex(&condition, FUTEX_CMP_REQUEUE_PI, 1, 0, shared, 0), 1);
    EXPECT(thread_join(thread), started);
}

static struct baton leave;

static void *hold_and_exit(void *word) {
    MUST(LOCK(word));
    started = gettid();
    baton_take(leave);
    return NULL;
}

static void *inherit_and_exit(void *word) {
    started = gettid();
    MUST(LOCK(word));
    return (void *)(long)(*(uint32_t *)word == (FUTEX_OWNER_DIED | FUTEX_WAITERS | gettid()));
}

CASE(an_owner_that_exits_hands_the_lock_on) {
    leave = baton_new();
    pthread_t owner = start_blocked(hold_and_exit, &lock);
    pthread_t first = start_blocked(inherit_and_exit, &lock), second = start_blocked(inherit_and_exit, &lock);
    baton_pass(leave);
    thread_join(owner);
    CHECK(thread_join(first));
    CHECK(thread_join(second));
    FAILS(LOCK(&lock), ESRCH);
}

CASE(so_does_a_process_that_is_killed) {
    _Atomic uint32_t *word = shared_page();
    pid_t child = SPAWN(MUST(LOCK(word)); pause_forever());
    while (!*word) nap();
    pthread_t heir = start_blocked(inherit_and_exit, word);
    MUST(kill(child, SIGKILL));
    CHECK(thread_join(heir));
    *word = child;
    FAILS(LOCK(word), ESRCH);
    KILLED(child, SIGKILL);
}

static struct futex_waitv list[3];

static long wait_on(int count, struct timespec *time, int clock) {
    return syscall(SYS_futex_waitv, list, count, 0, time, clock);
}

static void *wait_on_all(UNUSED void *nothing) {
    started = gettid();
    return (void *)wait_on(3, NULL, 0);
}

CASE(waiting_on_several) {
    uint32_t *words[] = {&(uint32_t){0}, shared_page(), &(uint32_t){0}};
    int private[] = {FUTEX_PRIVATE_FLAG, 0, 0};
    for (int i = 0; i < 3; i++) list[i] = (struct futex_waitv){.uaddr = (uintptr_t)words[i], .flags = FUTEX_32 | private[i]};
    for (int i = 0; i < 3; i++) {
        pthread_t thread = start_blocked(wait_on_all, NULL);
        EXPECT(futex(words[i], FUTEX_WAKE | private[i], 1, 0, NULL, 0), 1);
        EXPECT(thread_join(thread), i);
    }
    FAILS(wait_on(3, &(struct timespec){0}, CLOCK_MONOTONIC), ETIMEDOUT);
    FAILS(wait_on(3, &(struct timespec){0}, CLOCK_BOOTTIME), EINVAL);
    FAILS(wait_on(0, NULL, 0), EINVAL);
    FAILS(wait_on(129, NULL, 0), EINVAL);
    list[2].val = 1;
    FAILS(wait_on(3, NULL, 0), EAGAIN);
    for (int i = 0; i < 3; i++) EXPECT(futex(words[i], FUTEX_WAKE | private[i], 1, 0, NULL, 0), 0);
    list[2].uaddr = (uintptr_t)BAD;
    FAILS(wait_on(3, NULL, 0), EFAULT);
    list[0].flags = 0;
    FAILS(wait_on(1, NULL, 0), EINVAL);
}

static long membarrier(int command) { return syscall(SYS_membarrier, command, 0, 0); }

static _Atomic long ticks;
static _Atomic bool stop;

static void *spin(UNUSED void *nothing) {
    while (!stop) ticks++;
    return NULL;
}

CASE(a_barrier_returns_while_other_threads_spin_or_sleep) {
    int wanted = MEMBARRIER_CMD_PRIVATE_EXPEDITED | MEMBARRIER_CMD_GLOBAL_EXPEDITED;
    EXPECT(membarrier(MEMBARRIER_CMD_QUERY) & wanted, wanted);
    FAILS(membarrier(3), EINVAL);
    FAILS(syscall(SYS_membarrier, MEMBARRIER_CMD_QUERY, 1, 0), EINVAL);
    FAILS(membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED), EPERM);
    OK(membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED));
    EXITS(SPAWN(OK(membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED))), 0);
    pthread_t sleeper = start_blocked(wait_for_lock, "a"), spinner = thread_start(spin, NULL);
    while (!ticks) nap();
    for (int round = 0; round < 100; round++) MUST(membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED));
    stop = true;
    thread_join(spinner);
    EXPECT(MOVE(0), 1);
    EXPECT(thread_join(sleeper), 0);
}

// Futex operations.
// also: tmp
#include "test.h"
#include <linux/futex.h>

static int word, other;
static const struct timespec brief = {.tv_nsec = 20000000};

static long futex(int *address, int operation, int value, const void *timeout, int *second, int third) {
    return syscall(SYS_futex, address, operation, value, timeout, second, third);
}

static long wait_on(int *address, int operation, int value, const struct timespec *timeout) {
    return futex(address, operation, value, timeout, NULL, FUTEX_BITSET_MATCH_ANY);
}

static long wake(int *address, int count) { return futex(address, FUTEX_WAKE_PRIVATE, count, NULL, NULL, 0); }

struct waiter {
    int *address;
    int bits;
};

static void *waiter_main(void *argument) {
    struct waiter *waiter = argument;
    REQUIRE(futex(waiter->address, FUTEX_WAIT_BITSET_PRIVATE, 0, NULL, NULL, waiter->bits) == 0);
    return NULL;
}

// Requeueing a futex onto itself counts its waiters and wakes none.
static long waiters(int *address, int flags) {
    return MUST(futex(address, FUTEX_CMP_REQUEUE | flags, 0, (void *)INT_MAX, address, *address));
}

// Starts a thread, and returns once it waits on `address`.
static pthread_t start_waiter(int *address, int bits) {
    struct waiter *waiter = malloc(sizeof *waiter);
    *waiter = (struct waiter){.address = address, .bits = bits};
    long before = waiters(address, FUTEX_PRIVATE_FLAG);
    pthread_t thread = thread_start(waiter_main, waiter);
    while (waiters(address, FUTEX_PRIVATE_FLAG) == before) nap();
    return thread;
}

CASE(errors) {
    FAILS(wait_on(&word, FUTEX_WAIT, 1, NULL), EAGAIN);
    FAILS(wait_on(BAD, FUTEX_WAIT_PRIVATE, 0, NULL), EFAULT);
    FAILS(wait_on((int *)((char *)&word + 1), FUTEX_WAIT, 0, NULL), EINVAL);
    FAILS(wait_on(&word, FUTEX_WAIT, 1, BAD), EFAULT);
    FAILS(wait_on(&word, FUTEX_WAIT, 1, &(struct timespec){0, 1000000000}), EINVAL);
    FAILS(wait_on(&word, FUTEX_WAIT, 1, &(struct timespec){-1, 0}), EINVAL);
    FAILS(futex(&word, FUTEX_WAIT_BITSET, 0, NULL, NULL, 0), EINVAL);
    FAILS(futex(&word, FUTEX_WAKE_BITSET, 1, NULL, NULL, 0), EINVAL);
    FAILS(futex(&word, 99, 0, NULL, NULL, 0), ENOSYS);
    FAILS(futex(&word, FUTEX_WAKE | FUTEX_CLOCK_REALTIME, 1, NULL, NULL, 0), ENOSYS);
    FAILS(futex(BAD, FUTEX_WAKE, 1, NULL, NULL, 0), EFAULT);
    EXPECT(wake(BAD, 1), 0);
    FAILS(futex(&word, FUTEX_CMP_REQUEUE, 1, NULL, &other, 1), EAGAIN);
    FAILS(futex(&word, FUTEX_CMP_REQUEUE, -1, NULL, &other, 0), EINVAL);
    FAILS(futex(&word, FUTEX_WAKE_OP_PRIVATE, 1, NULL, BAD, 0), EFAULT);
    FAILS(futex(&word, FUTEX_WAKE_OP_PRIVATE, 1, NULL, &other, FUTEX_OP(7, 0, 0, 0)), ENOSYS);
}

static long now(clockid_t clock) {
    struct timespec time;
    MUST(clock_gettime(clock, &time));
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

static bool times_out_at_a_deadline(clockid_t clock, int flags) {
    long deadline = now(clock) + brief.tv_nsec;
    struct timespec time = {deadline / 1000000000, deadline % 1000000000};
    return wait_on(&word, FUTEX_WAIT_BITSET | flags, 0, &time) == -1 && errno == ETIMEDOUT && now(clock) >= deadline;
}

CASE(timeouts) {
    long start = now(CLOCK_MONOTONIC);
    FAILS(wait_on(&word, FUTEX_WAIT, 0, &brief), ETIMEDOUT);
    CHECK(now(CLOCK_MONOTONIC) - start >= brief.tv_nsec);
    FAILS(wait_on(&word, FUTEX_WAIT, 0, &(struct timespec){0}), ETIMEDOUT);
    CHECK(times_out_at_a_deadline(CLOCK_MONOTONIC, 0));
    CHECK(times_out_at_a_deadline(CLOCK_REALTIME, FUTEX_CLOCK_REALTIME));
    EXPECT(futex(&word, FUTEX_WAKE, 1, NULL, NULL, 0), 0);
}

CASE(waking_in_order) {
    pthread_t threads[4];
    for (int i = 0; i < 4; i++) threads[i] = start_waiter(&word, -1);
    EXPECT(wake(&other, 1), 0);
    EXPECT(wake(&word, 1), 1);
    thread_join(threads[0]);
    // Linux wakes one even when asked for none.
    EXPECT(wake(&word, 0), 1);
    thread_join(threads[1]);
    EXPECT(wake(&word, INT_MAX), 2);
}

CASE(bitsets) {
    pthread_t low = start_waiter(&word, 1), high = start_waiter(&word, 6);
    EXPECT(futex(&word, FUTEX_WAKE_BITSET_PRIVATE, INT_MAX, NULL, NULL, 8), 0);
    EXPECT(futex(&word, FUTEX_WAKE_BITSET_PRIVATE, INT_MAX, NULL, NULL, 4), 1);
    thread_join(high);
    EXPECT(wake(&word, INT_MAX), 1);
    thread_join(low);
}

CASE(requeue) {
    for (int i = 0; i < 5; i++) start_waiter(&word, -1);
    EXPECT(futex(&word, FUTEX_CMP_REQUEUE_PRIVATE, 1, (void *)2, &other, 0), 3);
    EXPECT(futex(&word, FUTEX_REQUEUE_PRIVATE, 0, (void *)1, &other, 99), 1);
    EXPECT(wake(&other, INT_MAX), 3);
    EXPECT(wake(&word, INT_MAX), 1);
}

static long wake_op(int operation) { return futex(&word, FUTEX_WAKE_OP_PRIVATE, 1, (void *)1, &other, operation); }

CASE(wake_op) {
    start_waiter(&word, -1);
    start_waiter(&other, -1);
    CHECK(wake_op(FUTEX_OP(FUTEX_OP_SET, 5, FUTEX_OP_CMP_NE, 0)) == 1 && other == 5);
    CHECK(wake_op(FUTEX_OP(FUTEX_OP_ADD, -7, FUTEX_OP_CMP_LT, 5)) == 0 && other == -2);
    CHECK(wake_op(FUTEX_OP(FUTEX_OP_ANDN, 6, FUTEX_OP_CMP_LE, -2)) == 1 && other == -8);
    CHECK(wake_op(FUTEX_OP(FUTEX_OP_XOR, -1, FUTEX_OP_CMP_EQ, 0)) == 0 && other == 7);
    CHECK(wake_op(FUTEX_OP((FUTEX_OP_OR | FUTEX_OP_OPARG_SHIFT), 4, FUTEX_OP_CMP_EQ, 0)) == 0 && other == 23);
}

static pid_t start_waiting_process(int *address) {
    pid_t child = SPAWN(REQUIRE(wait_on(address, FUTEX_WAIT, 0, &(struct timespec){LONG_MAX, 0}) == 0));
    while (waiters(address, 0) == 0) nap();
    return child;
}

CASE(between_processes) {
    int *shared = shared_page();
    pid_t child = start_waiting_process(shared);
    EXPECT(wake(shared, 1), 0);
    EXPECT(futex(shared, FUTEX_WAKE, 1, NULL, NULL, 0), 1);
    EXITS(child, 0);
    child = start_waiting_process(shared);
    MUST(kill(child, SIGKILL));
    KILLED(child, SIGKILL);
    EXPECT(futex(shared, FUTEX_WAKE, 1, NULL, NULL, 0), 0);
}

CASE(private_memory_is_not_shared_by_a_fork) {
    pid_t child = SPAWN(wait_on(&word, FUTEX_WAIT, 0, NULL));
    await_state(child, child, 'S');
    EXPECT(futex(&word, FUTEX_WAKE, 1, NULL, NULL, 0), 0);
    MUST(kill(child, SIGKILL));
    KILLED(child, SIGKILL);
}

CASE(one_file_at_two_addresses) {
    int fd = MUST(open("file", O_RDWR | O_CREAT, 0600));
    MUST(ftruncate(fd, 2 * PAGE));
    char *whole = MUST(mmap(NULL, 2 * PAGE, PROT_READ, MAP_SHARED, fd, 0));
    int *second_page = MUST(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, MUST(open("file", O_RDONLY)), PAGE));
    pid_t child = start_waiting_process(second_page);
    EXPECT(futex((int *)whole, FUTEX_WAKE, 1, NULL, NULL, 0), 0);
    EXPECT(futex((int *)(whole + PAGE), FUTEX_WAKE, 1, NULL, NULL, 0), 1);
    EXITS(child, 0);
}

CASE(a_shared_futex_needs_a_page_that_can_be_read) {
    int fd = MUST(open("empty", O_CREAT | O_RDWR, 0600));
    int *past_the_end = MUST(mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0));
    int *words[] = {BAD, (int *)map_pages(1, PROT_NONE), past_the_end};
    for (size_t index = 0; index < COUNT(words); index++) {
        FAILS(futex(words[index], FUTEX_WAKE, 1, NULL, NULL, 0), EFAULT);
        FAILS(futex(&word, FUTEX_CMP_REQUEUE, 1, (void *)1, words[index], word), EFAULT);
        EXPECT(wake(words[index], 1), 0);
    }
}

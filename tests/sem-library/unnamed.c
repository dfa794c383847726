// Unnamed semaphores: values, limits and time-outs.
#include "test.h"

#include <dlfcn.h>

#include "posix.h"

CASE(counting) {
    sem_t semaphore;
    OK(sem_init(&semaphore, 0, 2));
    OK(sem_wait(&semaphore));
    OK(sem_trywait(&semaphore));
    FAILS(sem_trywait(&semaphore), EAGAIN);
    EXPECT(value_of(&semaphore), 0);
    OK(sem_post(&semaphore));
    EXPECT(value_of(&semaphore), 1);
    OK(sem_destroy(&semaphore));
    OK(sem_init(&semaphore, 7, 5));
    EXPECT(value_of(&semaphore), 5);
    OK(sem_init(&semaphore, 0, 9));
    EXPECT(value_of(&semaphore), 9);
}

CASE(the_largest_value) {
    sem_t *semaphore = new_private(SEM_VALUE_MAX - 1);
    OK(sem_post(semaphore));
    FAILS(sem_post(semaphore), EOVERFLOW);
    FAILS(sem_init(semaphore, 0, SEM_VALUE_MAX + 1u), EINVAL);
    EXPECT(value_of(semaphore), SEM_VALUE_MAX);
}

CASE(success_leaves_errno_alone) {
    sem_t semaphore;
    errno = EDOM;
    CHECK(!sem_init(&semaphore, 1, 1) && !sem_wait(&semaphore) && !sem_post(&semaphore) && errno == EDOM);
    CHECK(!wait_by_clock(&semaphore) && !sem_destroy(&semaphore) && errno == EDOM);
}

CASE(zeroed_memory_is_a_semaphore_at_zero) {
    static sem_t semaphore, unused;
    FAILS(sem_trywait(&semaphore), EAGAIN);
    OK(sem_post(&semaphore));
    OK(sem_wait(&semaphore));
    OK(sem_destroy(&unused));
}

CASE(an_idle_semaphore_can_be_moved) {
    sem_t *old = new_private(3), new = *old;
    OK(sem_init(old, 0, 8));
    OK(sem_wait(&new));
    EXPECT(value_of(&new), 2);
    EXPECT(value_of(old), 8);
}

CASE(deadlines) {
    sem_t *semaphore = new_private(0);
    struct timespec deadline = from_now(CLOCK_REALTIME, 20);
    FAILS(sem_timedwait(semaphore, &deadline), ETIMEDOUT);
    CHECK(has_passed(CLOCK_REALTIME, deadline));
    deadline = from_now(CLOCK_REALTIME, 20);
    FAILS(sem_clockwait(semaphore, CLOCK_REALTIME, &deadline), ETIMEDOUT);
    CHECK(has_passed(CLOCK_REALTIME, deadline));
    deadline = from_now(CLOCK_MONOTONIC, 20);
    FAILS(sem_clockwait(semaphore, CLOCK_MONOTONIC, &deadline), ETIMEDOUT);
    CHECK(has_passed(CLOCK_MONOTONIC, deadline));
    FAILS(sem_timedwait(semaphore, &(struct timespec){0}), ETIMEDOUT);
    FAILS(sem_timedwait(semaphore, &(struct timespec){.tv_sec = -5}), ETIMEDOUT);
    MUST(sem_post(semaphore));
    OK(sem_timedwait(semaphore, &(struct timespec){.tv_sec = -5}));
}

CASE(a_bad_deadline_is_refused_even_if_there_is_no_need_to_wait) {
    sem_t *semaphore = new_private(1);
    FAILS(sem_timedwait(semaphore, &(struct timespec){.tv_nsec = -1}), EINVAL);
    FAILS(sem_timedwait(semaphore, &(struct timespec){.tv_nsec = 1000000000}), EINVAL);
    FAILS(sem_clockwait(semaphore, CLOCK_MONOTONIC, &(struct timespec){.tv_nsec = 1000000000}), EINVAL);
    FAILS(sem_clockwait(semaphore, CLOCK_BOOTTIME, &(struct timespec){0}), EINVAL);
    FAILS(sem_clockwait(semaphore, CLOCK_PROCESS_CPUTIME_ID, &(struct timespec){0}), EINVAL);
    EXPECT(value_of(semaphore), 1);
}

static int wait_for_ever(sem_t *semaphore) { return sem_timedwait(semaphore, &(struct timespec){LONG_MAX, 999999999}); }

CASE(a_post_frees_one_waiter) {
    sem_t *semaphore = new_private(0);
    struct waiter *waiters[4];
    for (int i = 0; i < 4; i++) waiters[i] = start_waiter(i < 3 ? WAITS[i] : wait_for_ever, semaphore);
    EXPECT(value_of(semaphore), 0);
    for (int posts = 1; posts <= 4; posts++) {
        MUST(sem_post(semaphore));
        int freed = 0;
        while (freed < posts) {
            nap();
            freed = 0;
            for (int i = 0; i < 4; i++) freed += waiters[i]->has_returned;
        }
        EXPECT(freed, posts);
    }
    for (int i = 0; i < 4; i++) EXPECT(outcome(waiters[i]), 0);
    EXPECT(value_of(semaphore), 0);
}

static long counter;

static void *count(void *lock) {
    for (int round = 0; round < 200; round++) {
        // Time-outs race with posts, and neither may lose the lock.
        for (struct timespec soon; soon = from_now(CLOCK_MONOTONIC, 1), sem_clockwait(lock, CLOCK_MONOTONIC, &soon);)
            REQUIRE(errno == ETIMEDOUT);
        long seen = counter;
        if (round % 20 == 0) nap();
        counter = seen + 1;
        MUST(sem_post(lock));
    }
    return NULL;
}

CASE(mutual_exclusion) {
    sem_t *lock = new_private(1);
    pthread_t threads[4];
    for (int i = 0; i < 4; i++) threads[i] = thread_start(count, lock);
    for (int i = 0; i < 4; i++) thread_join(threads[i]);
    EXPECT(counter, 800);
    EXPECT(value_of(lock), 1);
}

static void *post(void *semaphore) { return (void *)(long)MUST(sem_post(semaphore)); }

CASE(a_waiter_may_unmap_the_semaphore_before_the_post_returns) {
    for (int round = 0; round < 100; round++) {
        sem_t *semaphore = (sem_t *)map_pages(1, PROT_READ | PROT_WRITE);
        MUST(sem_init(semaphore, 0, 0));
        pthread_t poster = thread_start(post, semaphore);
        MUST(sem_wait(semaphore));
        MUST(sem_destroy(semaphore));
        MUST(munmap(semaphore, PAGE));
        thread_join(poster);
    }
    say("no poster crashed");
}

CASE(thousands) {
    static sem_t semaphores[2000];
    for (size_t i = 0; i < COUNT(semaphores); i++) MUST(sem_init(&semaphores[i], 0, i));
    size_t right = 0;
    for (size_t i = 0; i < COUNT(semaphores); i++) right += value_of(&semaphores[i]) == (int)i;
    EXPECT(right, COUNT(semaphores));
}

CASE(a_program_that_destroys_none_never_runs_out) {
    sem_t semaphore;
    for (int round = 0; round < 70000; round++) MUST(sem_init(&semaphore, 0, round));
    EXPECT(value_of(&semaphore), 69999);
}

int old_post(sem_t *), old_clockwait(sem_t *, clockid_t, const struct timespec *);
__asm__(".symver old_post, sem_post@GLIBC_2.2.5");
__asm__(".symver old_clockwait, sem_clockwait@GLIBC_2.30");

CASE(every_version_of_a_symbol_is_the_same_function) {
    sem_t *semaphore = new_private(0);
    OK(old_post(semaphore));
    EXPECT(value_of(semaphore), 1);
    OK(old_clockwait(semaphore, CLOCK_MONOTONIC, &(struct timespec){0}));
    EXPECT(value_of(semaphore), 0);
    static const char *const NAMES[] = {"sem_init", "sem_destroy", "sem_open", "sem_close", "sem_unlink", "sem_post",
                                        "sem_wait", "sem_trywait", "sem_timedwait", "sem_clockwait", "sem_getvalue"};
    for (size_t i = 0; i < COUNT(NAMES); i++) {
        void *function = dlsym(RTLD_DEFAULT, NAMES[i]);
        const char *first = strcmp(NAMES[i], "sem_clockwait") ? "GLIBC_2.2.5" : "GLIBC_2.30";
        CHECK(dlvsym(RTLD_DEFAULT, NAMES[i], first) == function);
        CHECK(dlvsym(RTLD_DEFAULT, NAMES[i], "GLIBC_2.34") == function);
    }
}

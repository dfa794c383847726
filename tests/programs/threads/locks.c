// The C library's locks under contention, and when their owner dies.
#include "test.h"
#include <linux/futex.h>
#include <semaphore.h>

#define ROUNDS 2000

static struct {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    sem_t semaphore;
    long count;
} *state;

static void set_up(int sharing, int robustness) {
    state = shared_page();
    pthread_mutexattr_t mutex;
    pthread_mutexattr_init(&mutex);
    pthread_mutexattr_setpshared(&mutex, sharing);
    pthread_mutexattr_setrobust(&mutex, robustness);
    REQUIRE(pthread_mutex_init(&state->mutex, &mutex) == 0);
    pthread_condattr_t condition;
    pthread_condattr_init(&condition);
    pthread_condattr_setpshared(&condition, sharing);
    REQUIRE(pthread_cond_init(&state->changed, &condition) == 0);
    MUST(sem_init(&state->semaphore, sharing, 0));
}

// Three players take turns, so that one lost wakeup stops them all.
static void *take_turns(void *player) {
    for (int round = 0; round < ROUNDS; round++) {
        pthread_mutex_lock(&state->mutex);
        while (state->count % 3 != (long)player) pthread_cond_wait(&state->changed, &state->mutex);
        state->count++;
        pthread_cond_broadcast(&state->changed);
        pthread_mutex_unlock(&state->mutex);
    }
    return NULL;
}

CASE(threads_take_turns) {
    set_up(PTHREAD_PROCESS_PRIVATE, PTHREAD_MUTEX_STALLED);
    pthread_t threads[3];
    for (long i = 0; i < 3; i++) threads[i] = thread_start(take_turns, (void *)i);
    for (long i = 0; i < 3; i++) thread_join(threads[i]);
    EXPECT(state->count, 3 * ROUNDS);
}

CASE(processes_take_turns) {
    set_up(PTHREAD_PROCESS_SHARED, PTHREAD_MUTEX_STALLED);
    pid_t children[3];
    for (long i = 0; i < 3; i++) children[i] = SPAWN(take_turns((void *)i));
    for (long i = 0; i < 3; i++) EXITS(children[i], 0);
    EXPECT(state->count, 3 * ROUNDS);
}

static void *lock(UNUSED void *unused) {
    REQUIRE(pthread_mutex_lock(&state->mutex) == 0);
    MUST(sem_post(&state->semaphore));
    return NULL;
}

static void recover(void) {
    MUST(sem_wait(&state->semaphore));
    EXPECT(pthread_mutex_lock(&state->mutex), EOWNERDEAD);
    REQUIRE(pthread_mutex_consistent(&state->mutex) == 0 && pthread_mutex_unlock(&state->mutex) == 0);
}

CASE(the_owner_of_a_robust_mutex_ends) {
    set_up(PTHREAD_PROCESS_SHARED, PTHREAD_MUTEX_ROBUST);
    thread_join(thread_start(lock, NULL));
    recover();
    pid_t us = getpid(), child = SPAWN(lock(NULL); await_state(us, us, 'S'); raise(SIGKILL));
    recover();
    KILLED(child, SIGKILL);
    child = SPAWN(lock(NULL); MUST(execl(utility("/bin/sleep"), "sleep", "1000", NULL)));
    recover();
    MUST(kill(child, SIGKILL));
    KILLED(child, SIGKILL);
}

CASE(robust_lists) {
    static struct robust_list_head head, *found;
    size_t length;
    FAILS(syscall(SYS_set_robust_list, &head, sizeof head - 1), EINVAL);
    OK(syscall(SYS_set_robust_list, &head, sizeof head));
    CHECK(syscall(SYS_get_robust_list, 0, &found, &length) == 0 && found == &head && length == sizeof head);
    FAILS(syscall(SYS_get_robust_list, 0, BAD, &length), EFAULT);
    FAILS(syscall(SYS_get_robust_list, 0x7ffffff0, &found, &length), ESRCH);
}

CASE(a_broken_robust_list_does_not_hold_up_exit) {
    static struct robust_list circle = {&circle};
    static struct robust_list_head head = {.list = {&circle}};
    EXITS(SPAWN(MUST(syscall(SYS_set_robust_list, &head, sizeof head))), 0);
    EXITS(SPAWN(MUST(syscall(SYS_set_robust_list, BAD, sizeof head))), 0);
    head.futex_offset = LONG_MAX;
    EXITS(SPAWN(MUST(syscall(SYS_set_robust_list, &head, sizeof head))), 0);
}

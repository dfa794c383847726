// Signals and cancellation.
#include "test.h"

#include <setjmp.h>
#include <sys/time.h>

#include "posix.h"

static _Atomic int handled;
static sem_t *target;

static void note(UNUSED int number, UNUSED siginfo_t *info, UNUSED void *context) { handled++; }

static void post(UNUSED int number, UNUSED siginfo_t *info, UNUSED void *context) {
    MUST(sem_post(target));
    handled++;
}

// Signals a waiter until its call returns. A signal that comes before it sleeps ends nothing.
static int interrupt(struct waiter *waiter) {
    while (!waiter->has_returned) {
        pthread_kill(waiter->thread, SIGUSR1);
        nap();
    }
    return outcome(waiter);
}

CASE(a_handler_ends_every_wait) {
    on_signal(SIGUSR1, note, 0);
    sem_t *semaphore = new_private(0);
    for (int i = 0; i < 3; i++) EXPECT(interrupt(start_waiter(WAITS[i], semaphore)), EINTR);
    OK(sem_post(semaphore));
    EXPECT(value_of(semaphore), 1);
}

CASE(an_alarm_ends_a_wait_after_a_whole_second) {
    on_signal(SIGALRM, note, 0);
    sem_t *semaphore = new_private(0);
    // The second signal only rescues a wait that has missed the first.
    MUST(setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_sec = 1, .it_interval.tv_sec = 20}, NULL));
    FAILS(sem_wait(semaphore), EINTR);
    EXPECT(+handled, 1);
}

CASE(only_a_wait_with_no_deadline_is_restarted) {
    on_signal(SIGUSR1, note, SA_RESTART);
    sem_t *semaphore = new_private(0);
    struct waiter *waiter = start_waiter(sem_wait, semaphore);
    for (int signals = 1; signals <= 3; signals++) {
        pthread_kill(waiter->thread, SIGUSR1);
        while (handled < signals) nap();
        await_sleep(getpid(), waiter->id);
    }
    OK(sem_post(semaphore));
    EXPECT(outcome(waiter), 0);
    for (int i = 1; i < 3; i++) EXPECT(interrupt(start_waiter(WAITS[i], semaphore)), EINTR);
}

CASE(a_stop_and_an_ignored_signal_end_no_wait) {
    for (int i = 0; i < 3; i++) {
        sem_t *semaphore = new_shared(0);
        pid_t child = SPAWN(OK(WAITS[i](semaphore)));
        await_sleep(child, child);
        MUST(kill(child, SIGWINCH));
        MUST(kill(child, SIGSTOP));
        await_state(child, child, 'T');
        MUST(kill(child, SIGCONT));
        await_sleep(child, child);
        MUST(sem_post(semaphore));
        EXITS(child, 0);
    }
}

CASE(a_handler_frees_the_wait_that_it_interrupts) {
    on_signal(SIGUSR1, post, SA_RESTART);
    struct waiter *waiter = start_waiter(sem_wait, target = new_private(0));
    pthread_kill(waiter->thread, SIGUSR1);
    EXPECT(outcome(waiter), 0);
    EXPECT(value_of(target), 0);
}

CASE(a_handler_posts_in_the_middle_of_other_calls) {
    target = new_private(0);
    on_signal(SIGALRM, post, SA_RESTART);
    struct timeval often = {.tv_usec = 500};
    MUST(setitimer(ITIMER_REAL, &(struct itimerval){often, often}, NULL));
    while (handled < 200) {
        MUST(sem_post(target));
        MUST(sem_wait(target));
    }
    BLOCK(SIGALRM);
    CHECK(value_of(target) == handled);
}

CASE(a_handler_on_a_small_stack_makes_a_childs_first_call) {
    target = new_shared(0);
    char *stack = map_pages(7, PROT_READ | PROT_WRITE);
    MUST(mprotect(stack, PAGE, PROT_NONE));
    MUST(sigaltstack(&(stack_t){.ss_sp = stack + PAGE, .ss_size = 6 * PAGE}, NULL));
    on_signal(SIGUSR1, post, SA_ONSTACK);
    EXITS(SPAWN(raise(SIGUSR1)), 0);
    EXPECT(value_of(target), 1);
}

static sigjmp_buf escape;

static void jump(UNUSED int number, UNUSED siginfo_t *info, UNUSED void *context) { siglongjmp(escape, 1); }

static int wait_until_thrown_out(sem_t *semaphore) { return sigsetjmp(escape, true) ? 0 : sem_wait(semaphore) - 1; }

CASE(a_waiter_that_jumps_away_takes_nobodys_turn) {
    on_signal(SIGUSR1, jump, 0);
    sem_t *semaphore = new_private(0);
    struct waiter *jumper = start_waiter(wait_until_thrown_out, semaphore), *next = start_waiter(sem_wait, semaphore);
    pthread_kill(jumper->thread, SIGUSR1);
    EXPECT(outcome(jumper), 0);
    OK(sem_post(semaphore));
    EXPECT(outcome(next), 0);
}

CASE(a_sleeping_waiter_can_be_cancelled) {
    sem_t *semaphore = new_private(0);
    for (int i = 0; i < 3; i++) {
        struct waiter *cancelled = start_waiter(WAITS[i], semaphore), *next = start_waiter(sem_wait, semaphore);
        pthread_cancel(cancelled->thread);
        CHECK(thread_join(cancelled->thread) == PTHREAD_CANCELED && cancelled->has_cleaned_up);
        OK(sem_post(semaphore));
        EXPECT(outcome(next), 0);
    }
    EXPECT(value_of(semaphore), 0);
}

static void *wait_once_cancelled(void *wait) {
    pthread_cancel(pthread_self());
    (*(int (**)(sem_t *))wait)(target);
    return NULL;
}

CASE(a_pending_cancellation_comes_before_a_free_semaphore) {
    target = new_private(2);
    for (int i = 0; i < 2; i++) CHECK(thread_join(thread_start(wait_once_cancelled, (void *)&WAITS[i])) == PTHREAD_CANCELED);
    EXPECT(value_of(target), 2);
    target = new_private(0);
    CHECK(thread_join(thread_start(wait_once_cancelled, (void *)&WAITS[2])) == PTHREAD_CANCELED);
}

static void *make_other_calls_once_cancelled(void *name) {
    pthread_cancel(pthread_self());
    sem_t unnamed, *named = sem_open(name, O_CREAT, 0600, 1);
    int value;
    bool failed = sem_trywait(named) || sem_post(named) || sem_getvalue(named, &value) || sem_close(named);
    return (void *)(long)(failed || sem_unlink(name) || sem_init(&unnamed, 1, 0) || sem_destroy(&unnamed));
}

CASE(no_other_call_is_a_cancellation_point) {
    EXPECT(thread_join(thread_start(make_other_calls_once_cancelled, fresh_name())), NULL);
}

static int wait_uncancellably(sem_t *semaphore) {
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
    int result = sem_wait(semaphore), type;
    pthread_setcanceltype(PTHREAD_CANCEL_DEFERRED, &type);
    REQUIRE(type == PTHREAD_CANCEL_DEFERRED);
    return result;
}

CASE(a_thread_that_refuses_cancellation_goes_on_waiting) {
    sem_t *semaphore = new_private(0);
    struct waiter *waiter = start_waiter(wait_uncancellably, semaphore);
    pthread_cancel(waiter->thread);
    await_sleep(getpid(), waiter->id);
    OK(sem_post(semaphore));
    CHECK(outcome(waiter) == 0 && waiter->has_returned);
}

static void *wait_and_note(void *waiter) {
    handled += sem_wait(((struct waiter *)waiter)->semaphore) == 0;
    return NULL;
}

CASE(a_post_that_races_with_cancellation_is_taken_or_left) {
    struct waiter waiter = {.semaphore = new_private(0)};
    for (int round = 0; round < 100; round++) {
        pthread_t thread = thread_start(wait_and_note, &waiter);
        if (round % 2) nap();
        MUST(sem_post(waiter.semaphore));
        pthread_cancel(thread);
        thread_join(thread);
        handled += sem_trywait(waiter.semaphore) == 0;
    }
    EXPECT(+handled, 100);
}

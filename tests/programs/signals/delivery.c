// Which thread gets a signal, and what happens to the call that it was in.
#include "test.h"
#include <linux/futex.h>
#include <poll.h>

static volatile pid_t handled_by, worker;
static struct baton handled, data;
static int word;

static void record(UNUSED int number, UNUSED siginfo_t *info, UNUSED void *context) { handled_by = gettid(); }

static void *spin_until_handled(UNUSED void *unused) {
    UNBLOCK(SIGUSR1);
    worker = gettid();
    while (!handled_by) {}
    return NULL;
}

static void *pause_once(UNUSED void *unused) {
    UNBLOCK(SIGUSR1);
    worker = gettid();
    REQUIRE(pause() == -1 && errno == EINTR);
    return NULL;
}

static pthread_t start_worker(void *(*run)(void *)) {
    handled_by = worker = 0;
    pthread_t thread = thread_start(run, NULL);
    while (!worker) nap();
    return thread;
}

CASE(to_a_spinning_thread) {
    on_signal(SIGUSR1, record, 0);
    pthread_t thread = start_worker(spin_until_handled);
    MUST(tgkill(getpid(), worker, SIGUSR1));
    thread_join(thread);
    EXPECT(handled_by, worker);
}

CASE(to_a_spinning_process) {
    on_signal(SIGUSR1, record, 0);
    volatile bool *spinning = shared_page();
    for (int i = 0; i < 2; i++) {
        *spinning = false;
        pid_t child = SPAWN(while (!handled_by) *spinning = true);
        while (!*spinning) nap();
        MUST(kill(child, i ? SIGKILL : SIGUSR1));
        EXPECT(test_reap(child), i ? SIGKILL : 0);
    }
}

CASE(to_the_thread_that_does_not_block_it) {
    on_signal(SIGUSR1, record, 0);
    BLOCK(SIGUSR1);
    pthread_t thread = start_worker(pause_once);
    await_state(getpid(), worker, 'S');
    MUST(raise(SIGUSR1) | kill(getpid(), SIGUSR1));
    thread_join(thread);
    CHECK(handled_by == worker && is_pending(SIGUSR1));
    // With no such thread, it waits for one.
    MUST(kill(getpid(), SIGUSR1));
    thread_join(start_worker(spin_until_handled));
    EXPECT(handled_by, worker);
}

static void *raise_while_blocked(UNUSED void *unused) { return (void *)(long)raise(SIGUSR1); }

CASE(a_threads_pending_signals_end_with_it) {
    BLOCK(SIGUSR1);
    thread_join(thread_start(raise_while_blocked, NULL));
    CHECK(!is_pending(SIGUSR1));
}

static void acknowledge(UNUSED int number, UNUSED siginfo_t *info, UNUSED void *context) { baton_pass(handled); }

// Starts a child that signals us once we block, and then passes `data` and exits once we block again.
static pid_t interrupt_soon(int flags) {
    handled = baton_new();
    data = baton_new();
    on_signal(SIGUSR1, acknowledge, flags);
    pid_t us = getpid();
    return SPAWN({
        await_state(us, us, 'S');
        MUST(kill(us, SIGUSR1));
        baton_take(handled);
        await_state(us, us, 'S');
        baton_pass(data);
    });
}

#define INTERRUPTED(flags, ...) \
    ({ \
        pid_t child = interrupt_soon(flags); \
        __VA_ARGS__; \
        waitpid(child, NULL, 0); \
    })

CASE(without_restart) {
    INTERRUPTED(0, FAILS(read(data.ends[0], &word, 1), EINTR));
    INTERRUPTED(0, FAILS(waitpid(child, NULL, 0), EINTR));
    INTERRUPTED(0, FAILS(syscall(SYS_futex, &word, FUTEX_WAIT, 0, NULL), EINTR));
}

static void change_word(UNUSED int number, UNUSED siginfo_t *info, UNUSED void *context) {
    word = 1;
    baton_pass(handled);
}

CASE(with_restart) {
    INTERRUPTED(SA_RESTART, EXPECT(read(data.ends[0], &word, 1), 1));
    INTERRUPTED(SA_RESTART, EXPECT(waitpid(child, NULL, 0), child));
    INTERRUPTED(0, on_signal(SIGUSR1, change_word, SA_RESTART);
                FAILS(syscall(SYS_futex, &word, FUTEX_WAIT, 0, NULL), EAGAIN));
}

CASE(calls_that_never_restart) {
    struct timespec long_time = {.tv_sec = 1000}, left = {0};
    INTERRUPTED(SA_RESTART, FAILS(pause(), EINTR));
    INTERRUPTED(SA_RESTART, FAILS(poll(NULL, 0, -1), EINTR));
    INTERRUPTED(SA_RESTART, FAILS(sigwaitinfo(SIGNALS(SIGUSR2), NULL), EINTR));
    INTERRUPTED(SA_RESTART, FAILS(syscall(SYS_futex, &word, FUTEX_WAIT, 0, &long_time), EINTR));
    INTERRUPTED(SA_RESTART, FAILS(nanosleep(&long_time, &left), EINTR));
    CHECK(left.tv_sec > 0 && left.tv_sec <= 1000);
}

CASE(a_partial_write_returns_its_count) {
    static char bytes[4 << 20];
    struct baton pipe = baton_new();
    INTERRUPTED(SA_RESTART, EXPECT(write(pipe.ends[1], bytes, sizeof bytes), fcntl(pipe.ends[1], F_GETPIPE_SZ)));
}

// Each side waits for the other's signal, so one lost signal stops both.
CASE(none_is_lost) {
    on_signal(SIGUSR1, record, 0);
    BLOCK(SIGUSR1);
    pid_t child = SPAWN(for (int i = 0; i < 2000; i++) sigsuspend(&(sigset_t){0}), kill(getppid(), SIGUSR1));
    for (int i = 0; i < 2000; i++) kill(child, SIGUSR1), sigsuspend(&(sigset_t){0});
    EXITS(child, 0);
}

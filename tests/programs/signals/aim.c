// Which thread and which processes a signal reaches, and when it takes effect.
#include "test.h"
#include <sys/prctl.h>
#include <sys/time.h>
#include <time.h>

static void *kill_and_exit(UNUSED void *unused) {
    kill(getpid(), SIGTERM);
    _exit(7);
}

CASE(a_fatal_signal_settles_the_status_as_it_is_sent) {
    for (int round = 0; round < 5; round++) {
        KILLED(SPAWN(thread_start(kill_and_exit, NULL); pause_forever()), SIGTERM);
        pid_t child = SPAWN(pause_forever());
        await_state(child, child, 'S');
        MUST(kill(child, SIGTERM) | kill(child, SIGKILL));
        KILLED(child, SIGTERM);
    }
}

static void *fork_and_await(UNUSED void *unused) {
    // While it runs, the leader could take the signal and ignore it.
    await_state(getpid(), getpid(), 'S');
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGCHLD);
    pthread_sigmask(SIG_BLOCK, &set, NULL);
    pid_t forker = gettid(), child = SPAWN(await_state(getppid(), forker, 'S'));
    EXPECT(sigwaitinfo(&set, NULL), SIGCHLD);
    EXITS(child, 0);
    return NULL;
}

CASE(sigchld_is_aimed_at_the_thread_that_forked) { thread_join(thread_start(fork_and_await, NULL)); }

static _Atomic int samples, samples_on_leader;

static void count_sample(UNUSED int number, UNUSED siginfo_t *info, UNUSED void *context) {
    samples_on_leader += gettid() == getpid();
    samples++;
}

static void *spin_under_profiler(UNUSED void *unused) {
    await_state(getpid(), getpid(), 'S');
    // One at a time, since a sample that came during the handler would rightly go to the leader.
    for (int sent = 0; sent < 10; sent++) {
        MUST(setitimer(ITIMER_PROF, &(struct itimerval){.it_value.tv_usec = 2000}, NULL));
        while (samples == sent) {}
    }
    return NULL;
}

CASE(a_profiler_interrupts_the_thread_that_runs) {
    on_signal(SIGPROF, count_sample, SA_RESTART);
    thread_join(thread_start(spin_under_profiler, NULL));
    EXPECT(samples_on_leader, 0);
}

CASE(a_signal_to_a_group_misses_no_child_being_forked) {
    MUST(prctl(PR_SET_CHILD_SUBREAPER, 1));
    for (int round = 0; round < 10; round++) {
        _Atomic int *count = shared_page();
        pid_t leader = SPAWN(setpgid(0, 0); for (int i = 0; i < 7; i++, ++*count) fork(); pause_forever());
        while (*count < 30) sched_yield();
        MUST(kill(-leader, SIGKILL));
        // A survivor would keep this waiting.
        while (wait(NULL) > 0) {}
    }
    FAILS(wait(NULL), ECHILD);
}

ROLE(has_nothing_pending) { CHECK(!is_pending(SIGUSR1)); }

CASE(exec_drops_the_signals_of_timers) {
    BLOCK(SIGUSR1);
    timer_t timer;
    MUST(timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1}, &timer));
    MUST(timer_settime(timer, 0, &(struct itimerspec){.it_value = {0, 1}}, NULL));
    while (!is_pending(SIGUSR1)) sched_yield();
    EXEC_ROLE(has_nothing_pending);
}

// musl has no `backtrace`, and arm64's vDSO has no tables for it.
#if defined __GLIBC__ && defined __x86_64__
#include <execinfo.h>

static void *outermost;
static volatile int traces, whole_traces;

static void trace_back(UNUSED int number, UNUSED siginfo_t *info, UNUSED void *context) {
    void *frames[64] = {0};
    whole_traces += frames[backtrace(frames, 64) - 1] == outermost;
    traces++;
}

CASE(a_handler_can_unwind_through_the_clock) {
    void *frames[64] = {0};
    outermost = frames[backtrace(frames, 64) - 1];
    on_signal(SIGALRM, trace_back, 0);
    MUST(setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL));
    for (struct timespec now; traces < 30;) clock_gettime(CLOCK_MONOTONIC, &now);
    BLOCK(SIGALRM);
    CHECK(whole_traces == traces);
}
#endif

CASE(a_timer_on_a_threads_own_time_fires) {
    BLOCK(SIGUSR1);
    timer_t timer;
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1};
    MUST(timer_create(CLOCK_THREAD_CPUTIME_ID, &event, &timer));
    MUST(timer_settime(timer, 0, &(struct itimerspec){.it_value = {0, 20000000}}, NULL));
    while (!is_pending(SIGUSR1)) {}
    struct timespec used;
    CHECK(clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used) == 0 && (used.tv_sec > 0 || used.tv_nsec >= 20000000));
}

CASE(a_timers_overruns_count_even_if_its_signal_is_ignored) {
    sigset_t before;
    MUST(sigprocmask(SIG_BLOCK, NULL, &before));
    BLOCK(SIGCONT);
    struct timespec now;
    MUST(clock_gettime(CLOCK_MONOTONIC, &now));
    // Just after a boot, the monotonic clock has too little past.
    clockid_t clock = now.tv_sec > 11 ? CLOCK_MONOTONIC : CLOCK_REALTIME;
    MUST(clock_gettime(clock, &now));
    timer_t timer;
    MUST(timer_create(clock, &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGCONT}, &timer));
    // It was first due five and a half periods ago.
    struct itimerspec setting = {.it_interval = {2, 0}, .it_value = {now.tv_sec - 11, now.tv_nsec}};
    MUST(timer_settime(timer, TIMER_ABSTIME, &setting, NULL));
    while (!is_pending(SIGCONT)) sched_yield();
    MUST(sigprocmask(SIG_SETMASK, &before, NULL));
    CHECK(timer_getoverrun(timer) >= 5);
}

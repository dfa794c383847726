// Sending signals: what is queued, in which order it arrives, and what it says about its sender.
// also: user
#include "test.h"

#define NO_PROCESS 0x7ffffff0

static siginfo_t received[1000];
static volatile int count;

static void record(UNUSED int number, siginfo_t *info, UNUSED void *context) { received[count++] = *info; }

static int queue(int number, int value) { return sigqueue(getpid(), number, (union sigval){.sival_int = value}); }

static int take(sigset_t *set) { return sigtimedwait(set, received, &(struct timespec){0}); }

CASE(errors) {
    FAILS(kill(getpid(), 65), EINVAL);
    FAILS(kill(getpid(), -1), EINVAL);
    FAILS(kill(NO_PROCESS, 65), ESRCH);
    FAILS(kill(INT_MIN, 0), ESRCH);
    FAILS(tgkill(0, gettid(), 0), EINVAL);
    FAILS(tgkill(getpid(), -1, 0), EINVAL);
    FAILS(tgkill(getppid(), gettid(), 0), ESRCH);
    FAILS(syscall(SYS_tkill, 0, 0), EINVAL);
    FAILS(syscall(SYS_tkill, NO_PROCESS, 0), ESRCH);
    FAILS(syscall(SYS_rt_sigqueueinfo, getpid(), 0, BAD), EFAULT);
    // Only a signal to oneself may claim to come from kill or from the kernel.
    FAILS(syscall(SYS_rt_sigqueueinfo, getppid(), 0, &(siginfo_t){.si_code = SI_USER}), EPERM);
    FAILS(syscall(SYS_rt_sigqueueinfo, getppid(), 0, &(siginfo_t){.si_code = SI_TKILL}), EPERM);
    OK(syscall(SYS_rt_sigqueueinfo, getpid(), 0, &(siginfo_t){.si_code = SI_USER}));
}

CASE(senders) {
    on_signal(SIGUSR1, record, 0);
    pid_t child = SPAWN(MUST(kill(getppid(), SIGUSR1)));
    EXITS(child, 0);
    CHECK(received[0].si_signo == SIGUSR1 && received[0].si_errno == 0 && received[0].si_code == SI_USER);
    CHECK(received[0].si_pid == child && received[0].si_uid == getuid());
    MUST(syscall(SYS_tkill, gettid(), SIGUSR1));
    CHECK(received[1].si_code == SI_TKILL && received[1].si_pid == getpid());
    MUST(sigqueue(getpid(), SIGUSR1, (union sigval){.sival_ptr = &child}));
    CHECK(received[2].si_code == SI_QUEUE && received[2].si_pid == getpid() && received[2].si_ptr == &child);
    siginfo_t seven = {.si_code = SI_QUEUE, .si_int = 7};
    OK(syscall(SYS_rt_tgsigqueueinfo, getpid(), gettid(), SIGUSR1, &seven));
    CHECK(received[3].si_code == SI_QUEUE && received[3].si_int == 7);
}

CASE(a_standard_signal_is_pending_once_for_each_target) {
    on_signal(SIGUSR1, record, 0);
    BLOCK(SIGUSR1);
    for (int i = 1; i <= 3; i++) MUST(queue(SIGUSR1, i) | raise(SIGUSR1));
    UNBLOCK(SIGUSR1);
    CHECK(count == 2 && received[0].si_code == SI_TKILL && received[1].si_int == 1);
}

CASE(real_time_signals_queue_in_order) {
    on_signal(SIGRTMAX, record, 0);
    BLOCK(SIGRTMAX);
    for (int i = 0; i < 1000; i++) MUST(queue(SIGRTMAX, i));
    UNBLOCK(SIGRTMAX);
    EXPECT(count, 1000);
    for (int i = 0; i < 1000; i++) REQUIRE(received[i].si_int == i);
}

CASE(the_order_among_signals) {
    sigset_t *all = SIGNALS(SIGHUP, SIGSEGV, SIGTERM, SIGRTMIN, SIGRTMAX);
    MUST(sigprocmask(SIG_BLOCK, all, NULL));
    MUST(queue(SIGRTMAX, 0) | queue(SIGRTMIN, 0) | queue(SIGHUP, 0) | queue(SIGSEGV, 0) | raise(SIGTERM));
    // The thread's own come first, then those that faults raise, then the lowest.
    EXPECT(take(all), SIGTERM);
    EXPECT(take(all), SIGSEGV);
    EXPECT(take(all), SIGHUP);
    EXPECT(take(all), SIGRTMIN);
    EXPECT(take(all), SIGRTMAX);
    FAILS(take(all), EAGAIN);
}

CASE(handlers_stack_up_so_the_last_runs_first) {
    on_signal(SIGUSR1, record, 0);
    on_signal(SIGUSR2, record, 0);
    BLOCK(SIGUSR1, SIGUSR2);
    MUST(raise(SIGUSR1) | raise(SIGUSR2));
    UNBLOCK(SIGUSR1, SIGUSR2);
    CHECK(count == 2 && received[0].si_signo == SIGUSR2 && received[1].si_signo == SIGUSR1);
}

CASE(sigtimedwait) {
    BLOCK(SIGUSR1);
    FAILS(sigtimedwait(SIGNALS(SIGUSR1), NULL, &(struct timespec){.tv_nsec = 1000000}), EAGAIN);
    FAILS(sigtimedwait(SIGNALS(SIGUSR1), NULL, &(struct timespec){.tv_nsec = -1}), EINVAL);
    FAILS(syscall(SYS_rt_sigtimedwait, BAD, NULL, NULL, 8), EFAULT);
    FAILS(syscall(SYS_rt_sigtimedwait, BAD, NULL, NULL, 4), EINVAL);
    raise(SIGUSR1);
    FAILS(syscall(SYS_rt_sigtimedwait, SIGNALS(SIGUSR1), BAD, NULL, 8), EFAULT);
    CHECK(!is_pending(SIGUSR1));
    pid_t us = getpid(), child = SPAWN(await_state(us, us, 'S'); MUST(kill(us, SIGUSR1)));
    CHECK(sigwaitinfo(SIGNALS(SIGUSR1), received) == SIGUSR1 && received[0].si_pid == child);
    CHECK(is_blocked(SIGUSR1));
}

CASE(sigsuspend) {
    on_signal(SIGUSR1, record, SA_RESTART);
    BLOCK(SIGUSR1, SIGWINCH);
    raise(SIGUSR1);
    FAILS(sigsuspend(SIGNALS(SIGUSR2)), EINTR);
    CHECK(count == 1 && is_blocked(SIGUSR1) && !is_blocked(SIGUSR2));
    // A signal that runs no handler does not end the wait.
    raise(SIGWINCH);
    pid_t us = getpid();
    SPAWN(await_state(us, us, 'S'); MUST(kill(us, SIGUSR1)));
    FAILS(sigsuspend(SIGNALS(SIGUSR2)), EINTR);
    CHECK(count == 2 && is_blocked(SIGWINCH));
    FAILS(syscall(SYS_rt_sigsuspend, BAD, 8), EFAULT);
    FAILS(syscall(SYS_rt_sigsuspend, BAD, 4), EINVAL);
}

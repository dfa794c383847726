// sigaction, its flags, default actions and masks.
// also: static
#include "test.h"

static volatile int calls, depth, deepest;
static volatile bool blocked_itself, blocked_other;

static void record(int number, UNUSED siginfo_t *info, UNUSED void *context) {
    calls++;
    blocked_itself = is_blocked(number);
    blocked_other = is_blocked(SIGUSR2);
    BLOCK(SIGTERM);
}

static void raise_again(int number, UNUSED siginfo_t *info, UNUSED void *context) {
    if (++depth > deepest) deepest = depth;
    if (++calls < 50) raise(number);
    depth--;
}

// The kernel's layout, which differs from the C library's.
struct raw_action {
    void *handler;
    unsigned long flags;
    void *restorer;
    uint64_t mask;
};

static long raw_sigaction(int number, struct raw_action *new, struct raw_action *old) {
    return syscall(SYS_rt_sigaction, number, new, old, 8);
}

CASE(sigaction_errors) {
    struct raw_action ignore = {.handler = SIG_IGN}, old;
    FAILS(raw_sigaction(0, NULL, &old), EINVAL);
    FAILS(raw_sigaction(65, NULL, &old), EINVAL);
    FAILS(raw_sigaction(SIGKILL, &ignore, NULL), EINVAL);
    FAILS(raw_sigaction(SIGSTOP, &ignore, NULL), EINVAL);
    OK(raw_sigaction(SIGKILL, NULL, &old));
    OK(raw_sigaction(64, &ignore, NULL));
    FAILS(syscall(SYS_rt_sigaction, SIGUSR1, BAD, NULL, 16), EINVAL);
    FAILS(raw_sigaction(0, BAD, NULL), EFAULT);
    FAILS(raw_sigaction(SIGUSR1, &ignore, BAD), EFAULT);
    EXPECT(signal(SIGUSR1, SIG_DFL), SIG_IGN);
}

CASE(an_action_reads_back_without_what_has_no_meaning) {
    struct raw_action action = {(void *)0x1234, SA_RESTART | 0x400, (void *)0x5678, -1};
    OK(raw_sigaction(SIGUSR1, &action, NULL));
    OK(raw_sigaction(SIGUSR1, &action, &action));
    CHECK(action.handler == (void *)0x1234 && action.restorer == (void *)0x5678);
    EXPECT(action.flags, SA_RESTART);
    EXPECT(~action.mask, 1 << (SIGKILL - 1) | 1 << (SIGSTOP - 1));
}

CASE(default_actions) {
    for (int number = 1; number <= 64; number++) {
        if (number >= SIGSTOP && number <= SIGTTOU) continue;
        bool harmless = number == SIGCHLD || number == SIGCONT || number == SIGURG || number == SIGWINCH;
        pid_t child = SPAWN(raw_sigaction(number, &(struct raw_action){0}, NULL); kill(getpid(), number));
        EXPECT(test_reap(child), harmless ? 0 : number);
    }
}

CASE(the_mask_during_and_after_a_handler) {
    struct sigaction action = {.sa_sigaction = record, .sa_flags = SA_SIGINFO, .sa_mask = *SIGNALS(SIGUSR2)};
    MUST(sigaction(SIGUSR1, &action, NULL));
    raise(SIGUSR1);
    CHECK(calls == 1 && blocked_itself && blocked_other);
    CHECK(!is_blocked(SIGUSR1) && !is_blocked(SIGUSR2) && !is_blocked(SIGTERM));
}

CASE(nodefer) {
    on_signal(SIGUSR1, raise_again, 0);
    raise(SIGUSR1);
    CHECK(calls == 50 && deepest == 1);
    calls = 0;
    on_signal(SIGUSR1, raise_again, SA_NODEFER);
    raise(SIGUSR1);
    CHECK(calls == 50 && deepest == 50);
}

CASE(resethand) {
    on_signal(SIGUSR1, record, SA_RESETHAND);
    KILLED(SPAWN(raise(SIGUSR1); CHECK(calls == 1 && blocked_itself); raise(SIGUSR1)), SIGUSR1);
}

CASE(ignoring_discards_what_is_pending) {
    BLOCK(SIGUSR1, SIGWINCH);
    raise(SIGUSR1);
    kill(getpid(), SIGUSR1);
    raise(SIGWINCH);
    CHECK(is_pending(SIGUSR1) && is_pending(SIGWINCH));
    signal(SIGUSR1, SIG_IGN);
    signal(SIGWINCH, SIG_DFL);
    CHECK(!is_pending(SIGUSR1) && !is_pending(SIGWINCH));
    // A blocked signal is kept even while it is ignored, since the action may change.
    raise(SIGUSR1);
    on_signal(SIGUSR1, record, 0);
    UNBLOCK(SIGUSR1);
    EXPECT(calls, 1);
}

CASE(masks) {
    uint64_t all = -1, old;
    OK(syscall(SYS_rt_sigprocmask, SIG_SETMASK, &all, NULL, 8));
    OK(syscall(SYS_rt_sigprocmask, 99, NULL, &old, 8));
    EXPECT(~old, 1 << (SIGKILL - 1) | 1 << (SIGSTOP - 1));
    FAILS(syscall(SYS_rt_sigprocmask, 99, &all, NULL, 8), EINVAL);
    FAILS(syscall(SYS_rt_sigprocmask, SIG_BLOCK, &all, NULL, 4), EINVAL);
    FAILS(syscall(SYS_rt_sigprocmask, 99, BAD, NULL, 8), EFAULT);
    FAILS(syscall(SYS_rt_sigprocmask, SIG_UNBLOCK, &all, BAD, 8), EFAULT);
    CHECK(!is_blocked(SIGUSR1));
    FAILS(syscall(SYS_rt_sigpending, &old, 9), EINVAL);
    FAILS(syscall(SYS_rt_sigpending, BAD, 8), EFAULT);
}

// A platform may use these signals itself, and the program must not notice.
CASE(every_signal_can_be_caught_and_blocked) {
    for (int number = 1; number <= 64; number++) {
        if (number == SIGKILL || number == SIGSTOP || (number > SIGSYS && number < SIGRTMIN)) continue;
        calls = 0;
        on_signal(number, record, 0);
        BLOCK(number);
        MUST(kill(getpid(), number));
        REQUIRE(calls == 0 && is_pending(number));
        UNBLOCK(number);
        EXPECT(calls, 1);
    }
}

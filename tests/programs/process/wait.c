// wait4, waitid and SIGCHLD.
#include "test.h"

static int status;
static siginfo_t info;

static bool reports(pid_t child, int code, int value) {
    return info.si_signo == SIGCHLD && info.si_pid == child && info.si_uid == getuid() && info.si_code == code &&
           info.si_status == value;
}

CASE(errors) {
    FAILS(wait(NULL), ECHILD);
    FAILS(waitpid(-1, NULL, WNOHANG), ECHILD);
    FAILS(waitpid(getpid(), NULL, 0), ECHILD);
    FAILS(waitpid(INT_MIN, NULL, 0), ESRCH);
    FAILS(waitpid(-1, NULL, WNOWAIT), EINVAL);
    FAILS(waitpid(-1, NULL, WEXITED), EINVAL);
    FAILS(waitid(P_ALL, 0, &info, WEXITED), ECHILD);
    FAILS(waitid(P_ALL, 0, &info, WNOHANG), EINVAL);
    FAILS(waitid(P_PID, 0, &info, WEXITED), EINVAL);
    FAILS(waitid(P_PGID, -1, &info, WEXITED), EINVAL);
    FAILS(waitid(99, 0, &info, WEXITED), EINVAL);
}

CASE(a_bad_pointer_still_reaps) {
    FAILS(waitpid(SPAWN(), BAD, 0), EFAULT);
    FAILS(wait4(SPAWN(), NULL, 0, BAD), EFAULT);
    FAILS(waitid(P_PID, SPAWN(), BAD, WEXITED), EFAULT);
    FAILS(wait(NULL), ECHILD);
}

CASE(statuses) {
    EXITS(SPAWN(_exit(0x1234)), 0x34);
    EXITS(SPAWN(syscall(SYS_exit, 255)), 255);
    KILLED(SPAWN(abort()), SIGABRT);
    pid_t child = SPAWN(raise(SIGTERM));
    OK(waitid(P_ALL, 0, &info, WEXITED));
    CHECK(reports(child, CLD_KILLED, SIGTERM));
}

CASE(without_hanging_or_reaping) {
    struct baton go = baton_new();
    pid_t child = SPAWN(baton_take(go); _exit(3));
    status = -1;
    CHECK(waitpid(child, &status, WNOHANG) == 0 && status == -1);
    memset(&info, 0xff, sizeof info);
    CHECK(waitid(P_PID, child, &info, WEXITED | WNOHANG) == 0 && info.si_pid == 0 && info.si_signo == 0);
    baton_pass(go);
    CHECK(waitid(P_PID, child, &info, WEXITED | WNOWAIT) == 0 && reports(child, CLD_EXITED, 3));
    OK(kill(child, SIGKILL));
    EXPECT(getpgid(child), getpgrp());
    CHECK(waitpid(child, &status, WNOHANG) == child && status == W_EXITCODE(3, 0));
    FAILS(kill(child, 0), ESRCH);
}

CASE(by_group) {
    pid_t apart = SPAWN(MUST(setpgid(0, 0)));
    MUST(waitid(P_PID, apart, &info, WEXITED | WNOWAIT));
    pid_t with_us = SPAWN();
    EXPECT(waitpid(0, NULL, 0), with_us);
    FAILS(waitpid(0, NULL, 0), ECHILD);
    FAILS(waitid(P_PGID, 0, &info, WEXITED), ECHILD);
    CHECK(waitid(P_PGID, apart, &info, WEXITED | WNOWAIT) == 0 && info.si_pid == apart);
    EXPECT(waitpid(-apart, NULL, 0), apart);
}

CASE(stops_and_continues_are_reported_once) {
    pid_t child = SPAWN(raise(SIGSTOP); pause_forever());
    CHECK(waitid(P_PID, child, &info, WSTOPPED | WNOWAIT) == 0 && reports(child, CLD_STOPPED, SIGSTOP));
    EXPECT(waitpid(child, &status, WNOHANG), 0);
    CHECK(waitpid(child, &status, WUNTRACED) == child && status == W_STOPCODE(SIGSTOP));
    EXPECT(waitpid(child, &status, WUNTRACED | WCONTINUED | WNOHANG), 0);
    MUST(kill(child, SIGCONT));
    CHECK(waitid(P_PID, child, &info, WCONTINUED | WNOWAIT) == 0 && reports(child, CLD_CONTINUED, SIGCONT));
    CHECK(waitpid(child, &status, WCONTINUED) == child && WIFCONTINUED(status));
    EXPECT(waitpid(child, &status, WUNTRACED | WCONTINUED | WNOHANG), 0);
    MUST(kill(child, SIGKILL));
    KILLED(child, SIGKILL);
}

static long microseconds(struct rusage usage) {
    return (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * 1000000 + usage.ru_utime.tv_usec + usage.ru_stime.tv_usec;
}

static void burn_50_ms(void) {
    while (clock() < CLOCKS_PER_SEC / 20) {}
}

CASE(usage_includes_reaped_descendants) {
    struct rusage usage;
    CHECK(getrusage(RUSAGE_CHILDREN, &usage) == 0 && microseconds(usage) == 0);
    OK(wait4(SPAWN(test_reap(SPAWN(burn_50_ms()))), NULL, 0, &usage));
    CHECK(microseconds(usage) >= 30000);
    CHECK(getrusage(RUSAGE_CHILDREN, &usage) == 0 && microseconds(usage) >= 30000);
    burn_50_ms();
    CHECK(getrusage(RUSAGE_SELF, &usage) == 0 && microseconds(usage) >= 30000);
    OK(getrusage(RUSAGE_THREAD, &usage));
    FAILS(getrusage(5, &usage), EINVAL);
    FAILS(getrusage(RUSAGE_SELF, BAD), EFAULT);
}

CASE(a_waiting_parent_is_not_charged_for_its_childs_system_calls) {
    struct rusage child, before, after;
    struct baton go = baton_new();
    pid_t busy = SPAWN(baton_take(go); while (clock() < CLOCKS_PER_SEC / 5) {});
    MUST(getrusage(RUSAGE_SELF, &before));
    baton_pass(go);
    MUST(wait4(busy, NULL, 0, &child));
    MUST(getrusage(RUSAGE_SELF, &after));
    CHECK(microseconds(after) - microseconds(before) < microseconds(child) / 4);
}

CASE(sigchld_says_what_happened) {
    BLOCK(SIGCHLD);
    pid_t child = SPAWN(raise(SIGSTOP); pause_forever());
    CHECK(sigwaitinfo(SIGNALS(SIGCHLD), &info) == SIGCHLD && reports(child, CLD_STOPPED, SIGSTOP));
    MUST(kill(child, SIGCONT));
    CHECK(sigwaitinfo(SIGNALS(SIGCHLD), &info) == SIGCHLD && reports(child, CLD_CONTINUED, SIGCONT));
    MUST(kill(child, SIGTERM));
    CHECK(sigwaitinfo(SIGNALS(SIGCHLD), &info) == SIGCHLD && reports(child, CLD_KILLED, SIGTERM));
    EXPECT(waitpid(child, NULL, WNOHANG), child);
}

static void nothing(UNUSED int number, UNUSED siginfo_t *unused, UNUSED void *context) {}

CASE(no_sigchld_for_stops) {
    on_signal(SIGCHLD, nothing, SA_NOCLDSTOP);
    BLOCK(SIGCHLD);
    pid_t child = SPAWN(raise(SIGSTOP); _exit(4));
    EXPECT(waitpid(child, NULL, WUNTRACED), child);
    MUST(kill(child, SIGCONT));
    CHECK(sigwaitinfo(SIGNALS(SIGCHLD), &info) == SIGCHLD && reports(child, CLD_EXITED, 4));
}

CASE(ignoring_sigchld_leaves_no_zombies) {
    signal(SIGCHLD, SIG_IGN);
    BLOCK(SIGCHLD);
    volatile int *ended = shared_page();
    SPAWN(nap(); *ended = 1);
    FAILS(wait(NULL), ECHILD);
    CHECK(*ended && !is_pending(SIGCHLD));
}

CASE(nocldwait_leaves_no_zombies_but_signals) {
    on_signal(SIGCHLD, nothing, SA_NOCLDWAIT);
    BLOCK(SIGCHLD);
    FAILS(waitpid(SPAWN(), NULL, 0), ECHILD);
    CHECK(is_pending(SIGCHLD));
}

static void *wait_from_a_thread(void *child) {
    FAILS(waitpid(*(pid_t *)child, NULL, __WNOTHREAD), ECHILD);
    EXITS(*(pid_t *)child, 3);
    *(pid_t *)child = SPAWN(nap(); _exit(4));
    return NULL;
}

CASE(threads_share_children) {
    pid_t child = SPAWN(_exit(3));
    thread_join(thread_start(wait_from_a_thread, &child));
    EXITS(child, 4);
}

CASE(many_children) {
    struct baton go = baton_new();
    for (int i = 1; i <= 100; i++) SPAWN(baton_take(go); _exit(i));
    for (int i = 1; i <= 100; i++) baton_pass(go);
    int sum = 0;
    while (wait(&status) > 0) sum += WEXITSTATUS(status);
    EXPECT(sum, 5050);
}

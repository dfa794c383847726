// What becomes of a process when its parent ends.
#include "test.h"
#include <linux/capability.h>
#include <sched.h>
#include <sys/prctl.h>

static void await_new_parent(pid_t old) {
    while (getppid() == old) nap();
}

CASE(an_orphan_keeps_running) {
    struct baton go = baton_new(), done = baton_new();
    EXITS(SPAWN(pid_t parent = getpid(); SPAWN(baton_take(go); CHECK(getppid() != parent); baton_pass(done))), 0);
    FAILS(wait(NULL), ECHILD);
    baton_pass(go);
    baton_take(done);
}

CASE(a_subreaper_adopts) {
    int flag = -1, status;
    CHECK(prctl(PR_GET_CHILD_SUBREAPER, &flag) == 0 && flag == 0);
    OK(prctl(PR_SET_CHILD_SUBREAPER, 1));
    CHECK(prctl(PR_GET_CHILD_SUBREAPER, &flag) == 0 && flag == 1);
    FAILS(prctl(PR_GET_CHILD_SUBREAPER, BAD), EFAULT);
    EXITS(SPAWN(CHECK(prctl(PR_GET_CHILD_SUBREAPER, &flag) == 0 && flag == 0)), 0);
    pid_t us = getpid();
    EXITS(SPAWN(pid_t parent = getpid(); SPAWN(await_new_parent(parent); _exit(getppid() == us ? 7 : 1))), 0);
    CHECK(wait(&status) > 0 && status == W_EXITCODE(7, 0));
}

CASE(a_subreaper_adopts_zombies) {
    MUST(prctl(PR_SET_CHILD_SUBREAPER, 1));
    siginfo_t info;
    pid_t parent = SPAWN(pid_t orphan = SPAWN(_exit(7)); MUST(waitid(P_PID, orphan, &info, WEXITED | WNOWAIT)));
    EXITS(parent, 0);
    CHECK(waitid(P_ALL, 0, &info, WEXITED | WNOHANG) == 0 && info.si_status == 7);
}

CASE(the_nearest_subreaper_adopts) {
    MUST(prctl(PR_SET_CHILD_SUBREAPER, 1));
    pid_t child = SPAWN({
        MUST(prctl(PR_SET_CHILD_SUBREAPER, 1));
        REQUIRE(test_reap(SPAWN(SPAWN(_exit(7)))) == 0);
        int status;
        CHECK(wait(&status) > 0 && status == W_EXITCODE(7, 0));
    });
    EXITS(child, 0);
    FAILS(wait(NULL), ECHILD);
}

static void *start_a_child_that_dies_with_us(void *child) {
    struct baton armed = baton_new();
    *(pid_t *)child = SPAWN(MUST(prctl(PR_SET_PDEATHSIG, SIGUSR1)); baton_pass(armed); pause_forever());
    baton_take(armed);
    return NULL;
}

CASE(parent_death_signal) {
    MUST(prctl(PR_SET_CHILD_SUBREAPER, 1));
    pid_t *child = shared_page();
    EXITS(SPAWN(start_a_child_that_dies_with_us(child)), 0);
    KILLED(*child, SIGUSR1);
    // The parent is the thread that forked, and not its process.
    thread_join(thread_start(start_a_child_that_dies_with_us, child));
    KILLED(*child, SIGUSR1);
    FAILS(prctl(PR_SET_PDEATHSIG, 65), EINVAL);
    FAILS(prctl(PR_GET_PDEATHSIG, BAD), EFAULT);
}

CASE(a_newly_orphaned_group_with_a_stopped_member_is_hung_up) {
    MUST(prctl(PR_SET_CHILD_SUBREAPER, 1));
    pid_t *member = shared_page();
    pid_t leader = SPAWN({
        MUST(setsid());
        *(volatile pid_t *)member = SPAWN(MUST(setpgid(0, 0)); raise(SIGSTOP); pause_forever());
        MUST(waitpid(*member, NULL, WUNTRACED));
    });
    EXITS(leader, 0);
    KILLED(*member, SIGHUP);
}

CASE(the_terminal_cannot_stop_an_orphaned_group) {
    int status;
    pid_t child = SPAWN(MUST(setsid()); raise(SIGTSTP); raise(SIGTTIN); raise(SIGTTOU); raise(SIGSTOP));
    CHECK(waitpid(child, &status, WUNTRACED) == child && status == W_STOPCODE(SIGSTOP));
    MUST(kill(child, SIGCONT));
    EXITS(child, 0);
}

CASE(init_can_be_asked_about) {
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3, .pid = 1};
    struct __user_cap_data_struct sets[2];
    struct stat folder;
    OK(syscall(SYS_capget, &header, sets));
    OK(getsid(1));
    OK(getpgid(1));
    OK(sched_getscheduler(1));
    OK(stat("/proc/1", &folder));
    CHECK(kill(1, 0) == 0 || errno == EPERM);
}

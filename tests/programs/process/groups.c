// Process groups and sessions.
// also: user
#include "test.h"

// Above Linux's largest process id.
#define NO_PROCESS 0x7ffffff0

CASE(errors) {
    FAILS(getpgid(NO_PROCESS), ESRCH);
    FAILS(getsid(NO_PROCESS), ESRCH);
    FAILS(setpgid(NO_PROCESS, 0), ESRCH);
    FAILS(setpgid(getppid(), 0), ESRCH);
    FAILS(setpgid(0, -1), EINVAL);
    FAILS(setpgid(0, NO_PROCESS), EPERM);
    FAILS(kill(-NO_PROCESS, 0), ESRCH);
}

CASE(a_new_group) {
    pid_t session = getsid(0);
    OK(setpgid(0, 0));
    CHECK(getpgrp() == getpid() && getpgid(0) == getpid() && getsid(0) == session);
    FAILS(setsid(), EPERM);
}

CASE(a_new_session) {
    pid_t outsider = SPAWN(pause_forever());
    MUST(setpgid(outsider, 0));
    EXPECT(setsid(), getpid());
    CHECK(getsid(0) == getpid() && getpgrp() == getpid());
    FAILS(setsid(), EPERM);
    FAILS(setpgid(0, 0), EPERM);
    FAILS(setpgid(outsider, 0), EPERM);
    EXITS(SPAWN(FAILS(setpgid(0, outsider), EPERM)), 0);
    FAILS(open("/dev/tty", O_RDWR), ENXIO);
    MUST(kill(outsider, SIGKILL));
    KILLED(outsider, SIGKILL);
}

CASE(no_session_while_a_group_has_our_id) {
    MUST(setsid());
    pid_t child = SPAWN({
        MUST(setpgid(0, 0));
        pid_t member = SPAWN(pause_forever());
        OK(setpgid(0, getppid()));
        FAILS(setsid(), EPERM);
        MUST(kill(member, SIGKILL));
        KILLED(member, SIGKILL);
        OK(setsid());
    });
    EXITS(child, 0);
}

CASE(a_child_cannot_be_moved_after_exec) {
    int ends[2];
    MUST(pipe2(ends, O_CLOEXEC));
    pid_t child = SPAWN(MUST(execl(utility("/bin/sleep"), "sleep", "1000", NULL)));
    close(ends[1]);
    EXPECT(read(ends[0], &(char){0}, 1), 0);
    FAILS(setpgid(child, child), EACCES);
    MUST(kill(child, SIGKILL));
    KILLED(child, SIGKILL);
}

CASE(a_group_outlives_its_leader) {
    pid_t leader = SPAWN(pause_forever()), first = SPAWN(pause_forever()), second = SPAWN(pause_forever());
    OK(setpgid(leader, 0));
    OK(setpgid(first, leader));
    MUST(kill(leader, SIGKILL));
    KILLED(leader, SIGKILL);
    OK(setpgid(second, leader));
    EXPECT(getpgid(second), leader);
    OK(kill(-leader, SIGTERM));
    KILLED(first, SIGTERM);
    KILLED(second, SIGTERM);
}

CASE(signalling_our_own_group) {
    MUST(setpgid(0, 0));
    pid_t inside = SPAWN(pause_forever()), outside = SPAWN(pause_forever());
    MUST(setpgid(outside, 0));
    BLOCK(SIGUSR1);
    OK(kill(0, SIGUSR1));
    CHECK(is_pending(SIGUSR1));
    KILLED(inside, SIGUSR1);
    MUST(kill(outside, SIGTERM));
    KILLED(outside, SIGTERM);
}

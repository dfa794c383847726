// Taking signals through a descriptor.
#include "test.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/signalfd.h>

static struct signalfd_siginfo take(int fd) {
    struct signalfd_siginfo info;
    REQUIRE(read(fd, &info, sizeof info) == sizeof info);
    return info;
}

static int ready(int fd, int timeout) { return poll(&(struct pollfd){fd, POLLIN, 0}, 1, timeout); }

CASE(arguments) {
    FAILS(signalfd(-1, SIGNALS(SIGUSR1), 1), EINVAL);
    FAILS(signalfd(99, SIGNALS(SIGUSR1), 0), EBADF);
    FAILS(signalfd(STDOUT_FILENO, SIGNALS(SIGUSR1), 0), EINVAL);
#ifdef SYS_signalfd
    FAILS(syscall(SYS_signalfd, -1, SIGNALS(SIGUSR1), 4), EINVAL);
    EXPECT(fcntl(MUST(syscall(SYS_signalfd, -1, SIGNALS(SIGUSR1), 8)), F_GETFD), 0);
#endif
    int fd = OK(signalfd(-1, SIGNALS(SIGUSR1), SFD_NONBLOCK | SFD_CLOEXEC));
    char bytes[128] = "";
    EXPECT(fcntl(fd, F_GETFD), FD_CLOEXEC);
    FAILS(read(fd, bytes, 127), EINVAL);
    FAILS(read(fd, bytes, 128), EAGAIN);
    FAILS(write(fd, bytes, 128), EINVAL);
}

CASE(a_read_takes_as_many_as_fit) {
    BLOCK(SIGUSR1, SIGUSR2, SIGRTMIN);
    int fd = MUST(signalfd(-1, SIGNALS(SIGUSR1, SIGRTMIN), 0));
    for (int i = 1; i <= 3; i++) MUST(sigqueue(getpid(), SIGRTMIN, (union sigval){.sival_ptr = (void *)(i | 1L << 40)}));
    MUST(kill(getpid(), SIGUSR1));
    MUST(raise(SIGUSR2));
    struct signalfd_siginfo info[3];
    EXPECT(read(fd, info, sizeof info - 1), 256);
    CHECK(info[0].ssi_signo == SIGUSR1 && info[0].ssi_code == SI_USER && (pid_t)info[0].ssi_pid == getpid());
    CHECK(info[1].ssi_code == SI_QUEUE && info[1].ssi_int == 1 && info[1].ssi_ptr == (1 | 1L << 40));
    EXPECT(read(fd, info, sizeof info), 256);
    EXPECT(info[1].ssi_int, 3);
    EXPECT(ready(fd, 0), 0);
    EXPECT(signalfd(fd, SIGNALS(SIGUSR2), 0), fd);
    EXPECT(ready(fd, 0), 1);
    EXPECT(take(fd).ssi_code, SI_TKILL);
    CHECK(!is_pending(SIGUSR2));
}

CASE(each_source_fills_its_own_fields) {
    BLOCK(SIGCHLD, SIGALRM, SIGRTMIN);
    int fd = MUST(signalfd(-1, SIGNALS(SIGCHLD, SIGALRM, SIGRTMIN), 0));
    pid_t child = SPAWN(_exit(7));
    struct signalfd_siginfo info = take(fd);
    CHECK(info.ssi_code == CLD_EXITED && (pid_t)info.ssi_pid == child && info.ssi_status == 7 && info.ssi_int == 0);
    EXITS(child, 7);

    timer_t timer;
    MUST(timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_signo = SIGALRM, .sigev_value.sival_int = 9}, &timer));
    MUST(timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 1000}, NULL));
    info = take(fd);
    CHECK(info.ssi_code == SI_TIMER && info.ssi_int == 9 && info.ssi_overrun == 0 && info.ssi_pid == 0);

    struct baton baton = baton_new();
    MUST(fcntl(baton.ends[0], F_SETOWN, getpid()));
    MUST(fcntl(baton.ends[0], F_SETSIG, SIGRTMIN));
    MUST(fcntl(baton.ends[0], F_SETFL, O_ASYNC));
    baton_pass(baton);
    info = take(fd);
    CHECK(info.ssi_code == POLL_IN && info.ssi_fd == baton.ends[0] && (info.ssi_band & POLLIN) && info.ssi_pid == 0);
}

static void *look(void *fd) { return (void *)(long)ready((long)fd, 0); }

CASE(readiness_is_the_callers) {
    BLOCK(SIGUSR1);
    long fd = MUST(signalfd(-1, SIGNALS(SIGUSR1), 0));
    MUST(raise(SIGUSR1));
    EXPECT(ready(fd, 0), 1);
    EXPECT(thread_join(thread_start(look, (void *)fd)), 0);
    pid_t child = SPAWN(EXPECT(ready(fd, -1), 1); EXPECT(take(fd).ssi_pid, getppid()));
    await_state(child, child, 'S');
    MUST(kill(child, SIGUSR1));
    EXITS(child, 0);
    EXPECT(take(fd).ssi_pid, getpid());
}

CASE(epoll) {
    BLOCK(SIGUSR1, SIGUSR2);
    int fd = MUST(signalfd(-1, SIGNALS(SIGUSR1), 0)), set = MUST(epoll_create1(0));
    struct epoll_event event = {.events = EPOLLIN};
    OK(epoll_ctl(set, EPOLL_CTL_ADD, fd, &event));
    MUST(raise(SIGUSR2));
    EXPECT(epoll_wait(set, &event, 1, 0), 0);
    pid_t parent = getpid(), child = SPAWN(await_state(parent, parent, 'S'); MUST(kill(parent, SIGUSR1)));
    EXPECT(epoll_wait(set, &event, 1, -1), 1);
    EXITS(child, 0);
    EXPECT(take(fd).ssi_signo, SIGUSR1);
    EXPECT(epoll_wait(set, &event, 1, 0), 0);
    MUST(signalfd(fd, SIGNALS(SIGUSR2), 0));
    EXPECT(epoll_wait(set, &event, 1, 0), 1);
}

CASE(it_cannot_catch_sigkill) {
    int fd = MUST(signalfd(-1, SIGNALS(SIGKILL), 0));
    pid_t child = SPAWN(take(fd));
    await_state(child, child, 'S');
    MUST(kill(child, SIGKILL));
    KILLED(child, SIGKILL);
}

CASE(there_is_no_call_to_restart) { FAILS(syscall(SYS_restart_syscall), EINTR); }

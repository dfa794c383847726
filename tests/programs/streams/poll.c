// poll and select.
#include "streams.h"

#include <sys/select.h>

CASE(poll_reports_each_entry) {
    struct pipe p = pipe_new(0);
    struct pollfd list[] = {{p.in, POLLIN, 9}, {p.out, POLLOUT | POLLWRNORM, 9}, {-1, POLLIN, 9}, {99, 0, 9}};
    EXPECT(poll(list, 4, -1), 2);
    for (int index = 0; index < 4; index++) say("%#x", list[index].revents);
    EXPECT(poll(list, 1, 5), 0);
    EXPECT(poll(NULL, 0, 1), 0);
#ifdef SYS_poll
    FAILS(syscall(SYS_poll, BAD, 1, 0), EFAULT);
    FAILS(syscall(SYS_poll, list, INT_MAX, 0), EINVAL);
#else
    FAILS(syscall(SYS_ppoll, BAD, 1, NULL, NULL, 0), EFAULT);
    FAILS(syscall(SYS_ppoll, list, INT_MAX, NULL, NULL, 0), EINVAL);
#endif
    FAILS(ppoll(list, 1, &(struct timespec){0, 1000000000}, NULL), EINVAL);
}

CASE(poll_wakes_for_data_and_for_a_hang_up) {
    struct pipe quiet = pipe_new(0), p = pipe_new(0);
    struct pollfd list[] = {{quiet.in, POLLIN, 0}, {STDOUT_FILENO, 0, 0}, {p.in, POLLIN, 0}};
    pid_t child = ONCE_BLOCKED(put(p.out, "x"); pause());
    close(p.out);
    EXPECT(poll(list, 3, -1), 1);
    EXPECT(list[2].revents, POLLIN);
    list[2].events = 0;
    kill(child, SIGKILL);
    EXPECT(poll(list, 3, -1), 1);
    EXPECT(list[2].revents, POLLHUP);
}

CASE(a_handler_interrupts_even_with_sa_restart) {
    catch(SIGUSR1, SA_RESTART);
    pid_t child = ONCE_BLOCKED(kill(getppid(), SIGUSR1));
    FAILS(poll(NULL, 0, -1), EINTR);
    EXITS(child, 0);
}

CASE(the_mask_holds_only_during_the_wait) {
    sigset_t blocked, none, after;
    sigemptyset(&none);
    sigfillset(&blocked);
    catch(SIGUSR1, 0);
    sigprocmask(SIG_BLOCK, &blocked, NULL);
    raise(SIGUSR1);
    struct pollfd writable = {pipe_new(0).out, POLLOUT, 0};
    EXPECT(ppoll(&writable, 1, NULL, &none), 1);
    EXPECT(caught, 0);
    FAILS(ppoll(NULL, 0, NULL, &none), EINTR);
    raise(SIGUSR1);
    FAILS(pselect(0, NULL, NULL, NULL, &(struct timespec){0}, &none), EINTR);
    EXPECT(caught, 2);
    sigprocmask(SIG_BLOCK, NULL, &after);
    CHECK(sigismember(&after, SIGUSR1));
}

CASE(select_sorts_events_into_sets) {
    struct pipe p = pipe_new(0), closed = pipe_new(0);
    close(closed.out);
    MUST(dup2(p.out, 100));
    fd_set in, out, urgent;
    FD_ZERO(&in);
    FD_SET(p.in, &in);
    FD_SET(closed.in, &in);
    FD_SET(100, &in);
    out = urgent = in;
    EXPECT(select(101, &in, &out, &urgent, NULL), 2);
    CHECK(FD_ISSET(closed.in, &in) && FD_ISSET(100, &out) && !FD_ISSET(p.in, &in) && !FD_ISSET(100, &urgent));
    FD_SET(50, &in);
    FAILS(select(101, &in, NULL, NULL, NULL), EBADF);
    FAILS(select(-1, NULL, NULL, NULL, NULL), EINVAL);
    FAILS(select(1, BAD, NULL, NULL, NULL), EFAULT);
}

#ifdef SYS_select
CASE(select_counts_its_timeout_down) {
    struct timeval time = {0, 2000};
    EXPECT(syscall(SYS_select, 0, NULL, NULL, NULL, &time), 0);
    CHECK(time.tv_sec == 0 && time.tv_usec == 0);
    fd_set out;
    FD_ZERO(&out);
    FD_SET(pipe_new(0).out, &out);
    time = (struct timeval){1, 999000000};
    EXPECT(syscall(SYS_select, 64, NULL, &out, NULL, &time), 1);
    CHECK(time.tv_sec > 800 && time.tv_usec < 1000000);
    FAILS(syscall(SYS_select, 0, NULL, NULL, NULL, &(struct timeval){0, -1}), EINVAL);
}
#else
CASE(pselect_counts_its_timeout_down) {
    struct timespec time = {0, 2000000};
    EXPECT(syscall(SYS_pselect6, 0, NULL, NULL, NULL, &time, NULL), 0);
    CHECK(time.tv_sec == 0 && time.tv_nsec == 0);
    FAILS(syscall(SYS_pselect6, 0, NULL, NULL, NULL, &(struct timespec){0, -1}, NULL), EINVAL);
}
#endif

// epoll.
#include "streams.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

static int control(int set, int operation, int fd, uint32_t events) {
    return epoll_ctl(set, operation, fd, &(struct epoll_event){events, {.fd = fd}});
}

static int set_of(int fd, uint32_t events) {
    int set = MUST(epoll_create1(0));
    MUST(control(set, EPOLL_CTL_ADD, fd, events));
    return set;
}

static struct epoll_event reports[8];

// The events of the one member that is ready, or 0.
static uint32_t next(int set, int timeout) { return MUST(epoll_wait(set, reports, 1, timeout)) ? reports->events : 0; }

CASE(bad_requests_are_refused) {
    struct pipe p = pipe_new(0);
    int set = set_of(p.in, EPOLLIN);
    FAILS(epoll_create(0), EINVAL);
    FAILS(epoll_create1(1), EINVAL);
    FAILS(control(set, EPOLL_CTL_ADD, p.in, EPOLLIN), EEXIST);
    FAILS(control(set, EPOLL_CTL_MOD, p.out, EPOLLIN), ENOENT);
    FAILS(control(set, EPOLL_CTL_DEL, p.out, 0), ENOENT);
    FAILS(control(set, 9, p.in, 0), EINVAL);
    FAILS(control(set, EPOLL_CTL_ADD, set, EPOLLIN), EINVAL);
    FAILS(control(p.in, EPOLL_CTL_ADD, p.out, EPOLLIN), EINVAL);
    FAILS(control(set, EPOLL_CTL_ADD, MUST(open("file", O_CREAT, 0600)), EPOLLIN), EPERM);
    FAILS(control(set, EPOLL_CTL_ADD, MUST(open("/dev/null", O_RDONLY)), EPOLLIN), EPERM);
    FAILS(control(set, EPOLL_CTL_ADD, p.out, EPOLLEXCLUSIVE | EPOLLONESHOT), EINVAL);
    OK(control(set, EPOLL_CTL_ADD, p.out, EPOLLEXCLUSIVE | EPOLLOUT));
    FAILS(control(set, EPOLL_CTL_MOD, p.out, EPOLLOUT), EINVAL);
#ifdef SYS_epoll_wait
    FAILS(syscall(SYS_epoll_wait, set, reports, 0, 0), EINVAL);
#else
    FAILS(epoll_wait(set, reports, 0, 0), EINVAL);
#endif
    FAILS(epoll_wait(p.in, reports, 1, 0), EINVAL);
    FAILS(epoll_wait(set, BAD, 1, 0), EFAULT);
    EXPECT(next(set, 0), EPOLLOUT);
}

CASE(levels_repeat_and_edges_do_not) {
    struct pipe p = pipe_new(0);
    int level = set_of(p.in, EPOLLIN), edge = set_of(p.in, EPOLLIN | EPOLLET), once = set_of(p.in, EPOLLIN | EPOLLONESHOT);
    for (int round = 0; round < 2; round++) {
        put(p.out, "x");
        for (int look = 0; look < 2; look++) say("%d %d %d", next(level, 0), next(edge, 0), next(once, 0));
    }
    OK(control(once, EPOLL_CTL_MOD, p.in, EPOLLIN | EPOLLONESHOT));
    OK(control(edge, EPOLL_CTL_MOD, p.in, EPOLLIN | EPOLLET));
    EXPECT(next(once, 0), EPOLLIN);
    EXPECT(next(edge, 0), EPOLLIN);
    get(p.in);
    EXPECT(next(level, 1), 0);
    close(p.out);
    EXPECT(next(level, 0), EPOLLHUP);
    EXPECT(next(edge, 0), EPOLLHUP);
    EXPECT(next(once, 0), 0);
}

// The harness gives a program a stream of the host's as its output.
CASE(the_standard_output_is_a_member_like_any_other) {
    int set = MUST(epoll_create1(0)), copy = MUST(dup(STDOUT_FILENO));
    if (control(set, EPOLL_CTL_ADD, STDOUT_FILENO, EPOLLOUT) == -1) return say("it is a file: %s", errno_name(errno));
    OK(control(set, EPOLL_CTL_ADD, copy, EPOLLOUT | EPOLLONESHOT));
    int outer = set_of(set, EPOLLIN);
    EXPECT(next(outer, -1), EPOLLIN);
    EXPECT(epoll_wait(set, reports, 8, -1), 2);
    EXPECT(epoll_wait(set, reports, 8, -1), 1);
    OK(control(set, EPOLL_CTL_DEL, STDOUT_FILENO, 0));
    EXPECT(ready(set), 0);
    EXPECT(next(outer, 0), 0);
    int edge = set_of(copy, EPOLLOUT | EPOLLET);
    EXPECT(next(edge, -1), EPOLLOUT);
}

CASE(ready_members_take_turns) {
    int set = MUST(epoll_create1(0)), first = MUST(eventfd(1, 0));
    MUST(control(set, EPOLL_CTL_ADD, first, EPOLLIN));
    for (int more = 0; more < 2; more++) MUST(control(set, EPOLL_CTL_ADD, MUST(eventfd(1, 0)), EPOLLIN));
    for (int turn = 0; turn < 4; turn++) {
        REQUIRE(epoll_wait(set, reports, 2, 0) == 2);
        say("%d %d", reports[0].data.fd - first, reports[1].data.fd - first);
    }
}

CASE(a_member_stays_until_its_file_is_last_closed) {
    int fd = MUST(eventfd(1, 0)), copy = MUST(dup(fd)), set = set_of(fd, EPOLLIN);
    close(fd);
    EXPECT(next(set, 0), EPOLLIN);
    EXPECT(reports->data.fd, fd);
    FAILS(control(set, EPOLL_CTL_DEL, copy, 0), ENOENT);
    close(copy);
    EXPECT(next(set, 0), 0);
    EXPECT(eventfd(1, 0), fd);
    OK(control(set, EPOLL_CTL_ADD, fd, EPOLLIN));
}

CASE(sets_nest_without_loops) {
    struct pipe p = pipe_new(0);
    int sets[5] = {set_of(p.in, EPOLLIN)};
    for (int depth = 1; depth < 5; depth++) sets[depth] = set_of(sets[depth - 1], EPOLLIN);
    FAILS(control(sets[0], EPOLL_CTL_ADD, sets[2], EPOLLIN), ELOOP);
    FAILS(control(MUST(epoll_create1(0)), EPOLL_CTL_ADD, sets[4], EPOLLIN), ELOOP);
    pid_t child = ONCE_BLOCKED(put(p.out, "x"));
    EXPECT(next(sets[4], -1), EPOLLIN);
    EXITS(child, 0);
    EXPECT(ready(sets[4]), POLLIN);
    get(p.in);
    EXPECT(ready(sets[4]), 0);
    close(sets[1]);
    OK(control(sets[0], EPOLL_CTL_ADD, sets[2], EPOLLIN));
}

CASE(a_waiter_sees_a_member_added_by_another) {
    int set = MUST(epoll_create1(0));
    pid_t child = ONCE_BLOCKED(MUST(control(set, EPOLL_CTL_ADD, MUST(eventfd(1, 0)), EPOLLIN)); pause());
    EXPECT(next(set, -1), EPOLLIN);
    kill(child, SIGKILL);
}

CASE(a_mask_lets_a_signal_end_the_wait) {
    int set = MUST(epoll_create1(0));
    sigset_t all, none;
    sigfillset(&all);
    sigemptyset(&none);
    catch(SIGUSR1, SA_RESTART);
    sigprocmask(SIG_BLOCK, &all, NULL);
    raise(SIGUSR1);
    EXPECT(epoll_pwait2(set, reports, 1, &(struct timespec){0, 1000}, NULL), 0);
    FAILS(epoll_pwait(set, reports, 1, -1, &none), EINTR);
    EXPECT(caught, 1);
}

static int shared_set, counter;

static void *relay(void *unused UNUSED) {
    struct epoll_event report;
    for (eventfd_t value; MUST(epoll_wait(shared_set, &report, 1, -1)) && report.events == EPOLLIN;) {
        if (eventfd_read(report.data.fd, &value) == 0) MUST(eventfd_write(counter, value));
    }
    return NULL;
}

CASE(no_wake_up_is_lost_among_threads) {
    int source = MUST(eventfd(0, EFD_NONBLOCK));
    struct pipe stop = pipe_new(0);
    counter = MUST(eventfd(0, 0));
    shared_set = set_of(source, EPOLLIN | EPOLLET);
    MUST(control(shared_set, EPOLL_CTL_ADD, stop.in, 0));
    pthread_t threads[3];
    for (int index = 0; index < 3; index++) pthread_create(&threads[index], NULL, relay, NULL);
    eventfd_t value;
    for (int round = 0; round < 3000; round++) REQUIRE(!eventfd_write(source, 1) && !eventfd_read(counter, &value));
    close(stop.out);
    for (int index = 0; index < 3; index++) EXPECT(pthread_join(threads[index], NULL), 0);
}

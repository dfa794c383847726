// Many processes blocked on one file. A kernel may wake only one at a time, but must leave none behind.
#include "streams.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>

enum { WAITERS = 30 };

static pid_t waiters[WAITERS];

#define START_WAITERS(...) \
    for (int i = 0; i < WAITERS; i++) { \
        waiters[i] = SPAWN(__VA_ARGS__); \
        await_state(waiters[i], waiters[i], 'S'); \
    }

static void reap(int count) {
    for (int status; count > 0; count--) REQUIRE(wait(&status) > 0 && status == 0);
}

static void take_byte(int fd) {
    char byte;
    REQUIRE(read(fd, &byte, 1) == 1);
}

CASE(one_write_serves_every_reader) {
    struct pipe p = pipe_new(0);
    START_WAITERS(take_byte(p.in));
    EXPECT(write(p.out, (char[WAITERS]){0}, WAITERS), WAITERS);
    reap(WAITERS);
}

CASE(one_read_serves_every_writer) {
    static char page[PAGE];
    struct pipe p = pipe_new(0);
    MUST(fcntl(p.out, F_SETPIPE_SZ, PAGE));
    EXPECT(write(p.out, page, PAGE), PAGE);
    START_WAITERS(put(p.out, "x"));
    EXPECT(read(p.in, page, PAGE), PAGE);
    for (int i = 0; i < WAITERS; i++) take_byte(p.in);
    reap(WAITERS);
}

CASE(the_end_reaches_every_reader) {
    struct pipe p = pipe_new(0);
    char byte;
    START_WAITERS(close(p.out); REQUIRE(read(p.in, &byte, 1) == 0));
    close(p.out);
    reap(WAITERS);
}

CASE(a_stopped_reader_holds_up_no_other) {
    struct pipe p = pipe_new(0);
    START_WAITERS(take_byte(p.in));
    MUST(kill(waiters[0], SIGSTOP));
    EXPECT(write(p.out, (char[WAITERS]){0}, WAITERS), WAITERS);
    reap(WAITERS - 1);
    MUST(kill(waiters[0], SIGCONT));
    reap(1);
}

// If each byte woke every reader, they would sleep about WAITERS * WAITERS / 2 times.
CASE(a_byte_does_not_wake_every_reader) {
    struct pipe p = pipe_new(0);
    long *sleeps = shared_page();
    struct rusage before, after;
    START_WAITERS(MUST(getrusage(RUSAGE_THREAD, &before)); take_byte(p.in); MUST(getrusage(RUSAGE_THREAD, &after));
                  *sleeps += after.ru_nvcsw - before.ru_nvcsw);
    for (int i = 0; i < WAITERS; i++) {
        put(p.out, "x");
        reap(1);
        nap();
    }
    CHECK(*sleeps < WAITERS * WAITERS / 4);
}

CASE(every_connection_finds_an_acceptor) {
    struct sockaddr_un name = {AF_UNIX, "socket"};
    int listener = MUST(socket(AF_UNIX, SOCK_STREAM, 0));
    MUST(bind(listener, (void *)&name, sizeof name));
    MUST(listen(listener, WAITERS));
    START_WAITERS(MUST(accept(listener, NULL, NULL)));
    for (int i = 0; i < WAITERS; i++) MUST(connect(MUST(socket(AF_UNIX, SOCK_STREAM, 0)), (void *)&name, sizeof name));
    reap(WAITERS);
}

CASE(a_level_reaches_every_epoll_waiter) {
    int set = MUST(epoll_create1(0)), counter = MUST(eventfd(0, 0));
    struct epoll_event event = {.events = EPOLLIN};
    MUST(epoll_ctl(set, EPOLL_CTL_ADD, counter, &event));
    START_WAITERS(REQUIRE(epoll_wait(set, &event, 1, -1) == 1));
    OK(eventfd_write(counter, 1));
    reap(WAITERS);
}

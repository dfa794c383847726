// What the tests of streams share.
#pragma once
#include "test.h"

#include <poll.h>
#include <sys/ioctl.h>

struct pipe {
    int in, out;
};

static inline struct pipe pipe_new(int flags) {
    int ends[2];
    MUST(pipe2(ends, flags));
    return (struct pipe){ends[0], ends[1]};
}

// What poll reports now, of input and output.
static inline int ready(int fd) {
    struct pollfd entry = {fd, POLLIN | POLLOUT, 0};
    MUST(poll(&entry, 1, 0));
    return entry.revents;
}

static inline int unread(int fd) {
    int count;
    MUST(ioctl(fd, FIONREAD, &count));
    return count;
}

static inline void put(int fd, const char *text) { REQUIRE(write(fd, text, strlen(text)) == (ssize_t)strlen(text)); }

// One read, as a string.
static inline char *get(int fd) {
    static char text[8192];
    text[MUST(read(fd, text, sizeof text - 1))] = 0;
    return text;
}

static volatile sig_atomic_t caught;
static inline void count_signal(int signal UNUSED) { caught++; }
static inline void catch(int signal, int flags) {
    MUST(sigaction(signal, &(struct sigaction){.sa_handler = count_signal, .sa_flags = flags}, NULL));
}

// Runs statements in a child once this process has blocked.
#define ONCE_BLOCKED(...) SPAWN(await_state(getppid(), getppid(), 'S'); __VA_ARGS__)

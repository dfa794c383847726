// What the tests of sockets share.
#pragma once
#include "test.h"

#include <poll.h>
#include <stddef.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/un.h>

#define WRITABLE (POLLOUT | POLLWRNORM | POLLWRBAND)
#define READABLE (POLLIN | POLLRDNORM)
#define ENDED (READABLE | POLLRDHUP)

// Runs a statement for each type of Unix socket, or for each that has connections.
#define FOR_TYPES(type, ...) \
    for (int *next_ = (int[]){__VA_ARGS__, 0}, type; (type = *next_++) && (say("type %d", type), 1);)
#define EACH_TYPE(type) FOR_TYPES(type, SOCK_STREAM, SOCK_SEQPACKET, SOCK_DGRAM)
#define EACH_CONNECTED_TYPE(type) FOR_TYPES(type, SOCK_STREAM, SOCK_SEQPACKET)
#define EACH_PACKET_TYPE(type) FOR_TYPES(type, SOCK_SEQPACKET, SOCK_DGRAM)

static char buffer[1 << 20] UNUSED;

struct pair {
    int a, b;
};

static inline struct pair pair_new(int type) {
    int ends[2];
    MUST(socketpair(AF_UNIX, type, 0, ends));
    return (struct pair){ends[0], ends[1]};
}

static inline int unix_new(int type) { return MUST(socket(AF_UNIX, type, 0)); }

struct address {
    struct sockaddr_un un;
    // Linux adds a NUL to a path that fills the structure.
    char spare[18];
    socklen_t length;
};

// An address as the two arguments of a call that takes one, or of one that gives one.
#define TO(address) (struct sockaddr *)&(address).un, (address).length
#define INTO(address) (struct sockaddr *)&(address).un, ((address).length = 128, &(address).length)

static inline struct address path_name(const char *path) {
    struct address address = {.un.sun_family = AF_UNIX, .length = sizeof address.un};
    memcpy(address.un.sun_path, path, strlen(path));
    return address;
}

// An abstract name that nobody else on the machine has.
static inline struct address abstract_name(void) {
    static int count;
    struct address address = {.un.sun_family = AF_UNIX};
    address.length = 3 + sprintf(address.un.sun_path + 1, "cloister-test-%010d-%04d", getpid(), count++);
    return address;
}

static inline bool same_address(struct address a, struct address b) {
    return a.length == b.length && !memcmp(&a, &b, a.length);
}

static inline struct address name_of(int fd) {
    struct address address = {0};
    MUST(getsockname(fd, INTO(address)));
    return address;
}

static inline struct address peer_of(int fd) {
    struct address address = {0};
    MUST(getpeername(fd, INTO(address)));
    return address;
}

static inline int bind_to(int fd, struct address address) { return bind(fd, TO(address)); }
static inline int connect_to(int fd, struct address address) { return connect(fd, TO(address)); }

static inline int bound(int type, struct address address) {
    int fd = unix_new(type);
    MUST(bind_to(fd, address));
    return fd;
}

static inline int listening(int type, struct address address, int backlog) {
    int fd = bound(type, address);
    MUST(listen(fd, backlog));
    return fd;
}

static inline int connected(int type, struct address address) {
    int fd = unix_new(type);
    MUST(connect_to(fd, address));
    return fd;
}

static inline int events(int fd) {
    struct pollfd entry = {.fd = fd, .events = ENDED | WRITABLE | POLLPRI};
    MUST(poll(&entry, 1, 0));
    return entry.revents;
}

static inline int option(int fd, int name) {
    int value;
    MUST(getsockopt(fd, SOL_SOCKET, name, &value, &(socklen_t){sizeof value}));
    return value;
}

static inline int set_option(int fd, int name, int value) {
    return setsockopt(fd, SOL_SOCKET, name, &value, sizeof value);
}

static inline int set_timeout(int fd, int name, long seconds, long microseconds) {
    return setsockopt(fd, SOL_SOCKET, name, &(struct timeval){seconds, microseconds}, sizeof(struct timeval));
}

static inline int count_of(int fd, int request) {
    int count;
    MUST(ioctl(fd, request, &count));
    return count;
}

static inline void put(int fd, const char *text) { REQUIRE(send(fd, text, strlen(text), 0) == (long)strlen(text)); }

// Receives up to `length` bytes as a string.
static inline char *get(int fd, size_t length, int flags) {
    buffer[MUST(recv(fd, buffer, length, flags))] = 0;
    return buffer;
}

// Sends until the socket would block, and returns the count.
static inline long fill(int fd, size_t piece) {
    long total = 0, count;
    while ((count = send(fd, buffer, piece, MSG_DONTWAIT)) > 0) total += count;
    REQUIRE(errno == EAGAIN);
    return total;
}

static inline long drain(int fd) {
    long total = 0, count;
    while ((count = recv(fd, buffer, sizeof buffer, MSG_DONTWAIT)) > 0) total += count;
    return total;
}

// Sends a string with one control message.
static inline long send_control(int fd, const char *text, int type, const void *data, size_t length) {
    struct cmsghdr control[128] = {{.cmsg_len = CMSG_LEN(length), .cmsg_level = SOL_SOCKET, .cmsg_type = type}};
    memcpy(control + 1, data, length);
    struct iovec vector = {(void *)text, strlen(text)};
    struct msghdr header = {.msg_iov = &vector, .msg_iovlen = 1, .msg_control = control};
    header.msg_controllen = CMSG_SPACE(length);
    return sendmsg(fd, &header, 0);
}

#define SEND_FILES(fd, text, ...) send_control(fd, text, SCM_RIGHTS, (int[]){__VA_ARGS__}, sizeof((int[]){__VA_ARGS__}))

struct received {
    long length;
    char text[64];
    int flags;
    size_t control_length;
    int file_count, files[256];
    bool has_sender;
    struct ucred sender;
};

// Receives up to `length` bytes, with `room` bytes for control messages.
static inline struct received receive(int fd, size_t length, size_t room, int flags) {
    struct received got = {0};
    struct cmsghdr control[128] = {0};
    struct iovec vector = {got.text, length};
    struct msghdr header = {.msg_iov = &vector, .msg_iovlen = 1, .msg_control = control, .msg_controllen = room};
    got.length = MUST(recvmsg(fd, &header, flags));
    got.flags = header.msg_flags;
    got.control_length = header.msg_controllen;
    for (struct cmsghdr *next = CMSG_FIRSTHDR(&header); next; next = CMSG_NXTHDR(&header, next)) {
        size_t size = next->cmsg_len - CMSG_LEN(0);
        if (next->cmsg_type == SCM_RIGHTS) got.file_count = size / sizeof(int);
        if (next->cmsg_type == SCM_CREDENTIALS) got.has_sender = true;
        memcpy(next->cmsg_type == SCM_RIGHTS ? (void *)got.files : &got.sender, CMSG_DATA(next), size);
    }
    return got;
}

// Gives another process a good chance to block. A test must pass whether or not it has.
static inline void let_it_block(void) {
    for (int round = 0; round < 20; round++) nap();
}

// Addresses and sockets on loopback. The tests only ever talk to sockets that they made.
#pragma once
#include "test.h"

#include <arpa/inet.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

union address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

static inline union address address(const char *text, int port) {
    union address result = {.v6.sin6_port = htons(port)};
    result.any.sa_family = strchr(text, ':') ? AF_INET6 : AF_INET;
    void *bytes = result.any.sa_family == AF_INET ? (void *)&result.v4.sin_addr : &result.v6.sin6_addr;
    REQUIRE(inet_pton(result.any.sa_family, text, bytes) == 1);
    return result;
}

static inline socklen_t size_of(union address of) { return of.any.sa_family == AF_INET ? sizeof of.v4 : sizeof of.v6; }

static inline const char *host_of(union address of) {
    static char text[INET6_ADDRSTRLEN];
    void *bytes = of.any.sa_family == AF_INET ? (void *)&of.v4.sin_addr : &of.v6.sin6_addr;
    return inet_ntop(of.any.sa_family, bytes, text, sizeof text);
}

static inline union address name_of(int fd) {
    union address result;
    MUST(getsockname(fd, &result.any, &(socklen_t){sizeof result}));
    return result;
}

static inline int port_of(int fd) { return ntohs(name_of(fd).v4.sin_port); }

static inline int peer_of(int fd, union address *peer) {
    return getpeername(fd, &peer->any, &(socklen_t){sizeof *peer});
}

static inline int bind_to(int fd, const char *host, int port) {
    union address to = address(host, port);
    return bind(fd, &to.any, size_of(to));
}

static inline int connect_to(int fd, const char *host, int port) {
    union address to = address(host, port);
    return connect(fd, &to.any, size_of(to));
}

static inline int disconnect(int fd) {
    return connect(fd, &(struct sockaddr){.sa_family = AF_UNSPEC}, sizeof(struct sockaddr));
}

static inline ssize_t send_to(int fd, const char *text, const char *host, int port) {
    union address to = address(host, port);
    return sendto(fd, text, strlen(text), 0, &to.any, size_of(to));
}

static inline int set_option(int fd, int level, int name, int value) {
    return setsockopt(fd, level, name, &value, sizeof value);
}

static inline int option(int fd, int level, int name) {
    int value;
    return getsockopt(fd, level, name, &value, &(socklen_t){sizeof value}) ?: value;
}

static inline int count_of(int fd, unsigned long request) {
    int value;
    return ioctl(fd, request, &value) ?: value;
}

// A socket of the family that `host` is written in.
static inline int socket_for(const char *host, int type) {
    return MUST(socket(strchr(host, ':') ? AF_INET6 : AF_INET, type, 0));
}

static inline int bound(const char *host, int type) {
    int fd = socket_for(host, type);
    MUST(bind_to(fd, host, 0));
    return fd;
}

static inline int listener(const char *host) {
    int fd = bound(host, SOCK_STREAM);
    MUST(listen(fd, 16));
    return fd;
}

// Gives a port at which nothing takes datagrams from others, and keeps it so.
static inline int closed_udp_port(const char *host) {
    int fd = bound(host, SOCK_DGRAM);
    MUST(connect_to(fd, host, port_of(fd)));
    return port_of(fd);
}

struct pair {
    int client, server;
};

static inline struct pair connection(void) {
    int door = listener("127.0.0.1"), client = socket_for("127.0.0.1", SOCK_STREAM);
    MUST(connect_to(client, "127.0.0.1", port_of(door)));
    struct pair pair = {client, MUST(accept(door, NULL, NULL))};
    close(door);
    return pair;
}

// What a socket is ready for now.
static inline int events(int fd) {
    struct pollfd entry = {.fd = fd, .events = POLLIN | POLLOUT | POLLPRI | POLLRDHUP};
    MUST(poll(&entry, 1, 0));
    return entry.revents;
}

// Waits for `wanted` or an error, and then gives all that it is ready for.
static inline int await(int fd, short wanted) {
    MUST(poll(&(struct pollfd){.fd = fd, .events = wanted}, 1, -1));
    return events(fd);
}

// Receives once. The next call overwrites the text.
static inline const char *received(int fd, int flags) {
    static char text[256];
    ssize_t count = recv(fd, text, sizeof text - 1, flags);
    if (count < 0) return errno_name(errno);
    text[count] = 0;
    return text;
}

static inline void put(int fd, const char *text) { REQUIRE(write(fd, text, strlen(text)) == (ssize_t)strlen(text)); }

// Listening, connecting, shutting down and closing.
#include "sockets.h"

CASE(accepting) {
    EACH_CONNECTED_TYPE(type) {
        struct address name = abstract_name(), own = abstract_name(), peer;
        int server = bound(type | SOCK_NONBLOCK, name), client = bound(type, own);
        FAILS(connect_to(client, name), ECONNREFUSED);
        EXPECT(option(server, SO_ACCEPTCONN), 0);
        OK(listen(server, -1));
        EXPECT(option(server, SO_ACCEPTCONN), 1);
        EXPECT(events(server), 0);
        FAILS(accept(server, NULL, NULL), EAGAIN);
        FAILS(accept4(server, NULL, NULL, 1), EINVAL);
        FAILS(connect_to(server, name), EINVAL);
        FAILS(ioctl(server, FIONREAD, buffer), EINVAL);
        OK(connect_to(client, name));
        FAILS(connect_to(client, name), EISCONN);
        FAILS(listen(client, 1), EINVAL);
        EXPECT(events(client), WRITABLE);
        EXPECT(events(server), READABLE);
        put(client, "early");
        int accepted = OK(accept(server, INTO(peer)));
        CHECK(same_address(peer, own));
        EXPECT(fcntl(accepted, F_GETFL), O_RDWR);
        EXPECT_STR(get(accepted, 9, 0), "early");
        connected(type, name);
        accepted = OK(accept4(server, INTO(peer), SOCK_NONBLOCK | SOCK_CLOEXEC));
        EXPECT(peer.length, 2);
        CHECK(fcntl(accepted, F_GETFL) == (O_RDWR | O_NONBLOCK) && fcntl(accepted, F_GETFD) == FD_CLOEXEC);
        client = connected(type, name);
        FAILS(accept(server, (void *)&peer, BAD), EFAULT);
        EXPECT(read(client, buffer, 1), 0);
    }
}

CASE(the_backlog) {
    struct address name = abstract_name();
    int server = listening(SOCK_STREAM, name, 1), client = unix_new(SOCK_STREAM | SOCK_NONBLOCK);
    connected(SOCK_STREAM | SOCK_NONBLOCK, name);
    connected(SOCK_STREAM | SOCK_NONBLOCK, name);
    FAILS(connect_to(client, name), EAGAIN);
    OK(listen(server, 2));
    OK(connect_to(client, name));
    client = unix_new(SOCK_STREAM);
    MUST(set_timeout(client, SO_SNDTIMEO, 0, 10000));
    FAILS(connect_to(client, name), EAGAIN);
    pid_t child = SPAWN(connected(SOCK_STREAM, name));
    let_it_block();
    MUST(accept(server, NULL, NULL));
    EXITS(child, 0);
    child = SPAWN(close(server); FAILS(connect_to(unix_new(SOCK_STREAM), name), ECONNREFUSED));
    let_it_block();
    close(server);
    EXITS(child, 0);
}

CASE(a_connection_waits_for_a_free_descriptor) {
    struct address name = abstract_name();
    int server = listening(SOCK_STREAM, name, 1), client = connected(SOCK_STREAM, name), spare = MUST(dup(client));
    MUST(setrlimit(RLIMIT_NOFILE, &(struct rlimit){spare + 1, spare + 1}));
    FAILS(accept(server, NULL, NULL), EMFILE);
    FAILS(socket(AF_UNIX, SOCK_STREAM, 0), EMFILE);
    close(spare);
    FAILS(socketpair(AF_UNIX, SOCK_STREAM, 0, (int[2]){0}), EMFILE);
    EXPECT(accept(server, NULL, NULL), spare);
}

CASE(closing_a_listener_resets_what_it_has_not_accepted) {
    struct address name = abstract_name();
    int server = listening(SOCK_STREAM, name, 1), client = connected(SOCK_STREAM, name);
    close(server);
    EXPECT(events(client), ENDED | WRITABLE | POLLHUP | POLLERR);
    FAILS(read(client, buffer, 1), ECONNRESET);
    EXPECT(read(client, buffer, 1), 0);
}

CASE(a_caller_may_leave_before_it_is_accepted) {
    struct address name = abstract_name();
    int server = listening(SOCK_STREAM, name, 1), client = connected(SOCK_STREAM, name);
    put(client, "note");
    close(client);
    int accepted = OK(accept(server, NULL, NULL));
    EXPECT_STR(get(accepted, 9, 0), "note");
    EXPECT(read(accepted, buffer, 1), 0);
}

CASE(shutting_a_listener_down) {
    struct address name = abstract_name();
    int server = listening(SOCK_STREAM, name, 1);
    pid_t child = SPAWN(FAILS(accept(server, NULL, NULL), EINVAL));
    let_it_block();
    MUST(shutdown(server, SHUT_RDWR));
    EXITS(child, 0);
    EXPECT(events(server), ENDED | POLLHUP);
    FAILS(connect_to(unix_new(SOCK_STREAM), name), ECONNREFUSED);
}

CASE(shutting_one_direction) {
    EACH_CONNECTED_TYPE(type) {
        for (int by_reader = 0; by_reader < 2; by_reader++) {
            struct pair pair = pair_new(type);
            put(pair.a, "last");
            OK(by_reader ? shutdown(pair.b, SHUT_RD) : shutdown(pair.a, SHUT_WR));
            EXPECT(events(pair.a), WRITABLE);
            EXPECT(events(pair.b), WRITABLE | ENDED);
            FAILS(send(pair.a, "x", 1, MSG_NOSIGNAL), EPIPE);
            EXPECT_STR(get(pair.b, 9, 0), "last");
            EXPECT(recv(pair.b, buffer, 1, MSG_DONTWAIT), 0);
            put(pair.b, "back");
            EXPECT_STR(get(pair.a, 9, 0), "back");
            OK(shutdown(pair.b, SHUT_WR));
            EXPECT(events(pair.a), WRITABLE | ENDED | POLLHUP);
        }
    }
}

CASE(closing) {
    EACH_CONNECTED_TYPE(type) {
        struct pair pair = pair_new(type);
        put(pair.a, "last");
        close(pair.a);
        EXPECT(events(pair.b), WRITABLE | ENDED | POLLHUP);
        EXPECT(peer_of(pair.b).length, 2);
        FAILS(send(pair.b, "x", 1, MSG_NOSIGNAL), EPIPE);
        FAILS(send(pair.b, "", 0, MSG_NOSIGNAL), EPIPE);
        EXPECT_STR(get(pair.b, 9, 0), "last");
        EXPECT(read(pair.b, buffer, 1), 0);
    }
}

static int reset_socket(int type) {
    struct pair pair = pair_new(type);
    put(pair.b, "unread");
    put(pair.a, "last");
    close(pair.a);
    return pair.b;
}

CASE(closing_with_unread_data_resets) {
    int fd = reset_socket(SOCK_STREAM);
    EXPECT(events(fd), WRITABLE | ENDED | POLLHUP | POLLERR);
    FAILS(send(fd, "x", 1, MSG_NOSIGNAL), EPIPE);
    EXPECT_STR(get(fd, 9, 0), "last");
    FAILS(read(fd, buffer, 1), ECONNRESET);
    EXPECT(read(fd, buffer, 1), 0);
    fd = reset_socket(SOCK_SEQPACKET);
    FAILS(read(fd, buffer, 1), ECONNRESET);
    EXPECT_STR(get(fd, 9, 0), "last");
    fd = reset_socket(SOCK_SEQPACKET);
    FAILS(send(fd, "x", 1, MSG_NOSIGNAL), ECONNRESET);
    fd = reset_socket(SOCK_STREAM);
    EXPECT(option(fd, SO_ERROR), ECONNRESET);
    EXPECT(events(fd), WRITABLE | ENDED | POLLHUP);
}

CASE(only_a_stream_raises_sigpipe) {
    EACH_TYPE(type) {
        struct pair pair = pair_new(type);
        MUST(shutdown(pair.a, SHUT_WR));
        int status = type == SOCK_STREAM ? SIGPIPE : 0;
        EXPECT(test_reap(SPAWN(FAILS(send(pair.a, "x", 1, 0), EPIPE))), status);
        EXPECT(test_reap(SPAWN(FAILS(write(pair.a, "x", 1), EPIPE))), status);
    }
}

CASE(closing_wakes_readers_and_writers) {
    struct pair pair = pair_new(SOCK_STREAM);
    pid_t child = SPAWN(close(pair.a); EXPECT(read(pair.b, buffer, 1), 0));
    let_it_block();
    close(pair.a);
    EXITS(child, 0);
    pair = pair_new(SOCK_STREAM);
    fill(pair.b, 4096);
    child = SPAWN(close(pair.a);
                  CHECK(send(pair.b, "x", 1, MSG_NOSIGNAL) == -1 && (errno == EPIPE || errno == ECONNRESET)));
    let_it_block();
    close(pair.a);
    EXITS(child, 0);
}

CASE(many_connections) {
    struct rlimit limit;
    MUST(getrlimit(RLIMIT_NOFILE, &limit));
    limit.rlim_cur = limit.rlim_max;
    MUST(setrlimit(RLIMIT_NOFILE, &limit));
    int count = limit.rlim_max > 10100 ? 5000 : 400, set = MUST(epoll_create1(0));
    struct address name = abstract_name();
    int server = listening(SOCK_STREAM, name, 1);
    for (int index = 0; index < count; index++) {
        int client = connected(SOCK_STREAM, name), fd = MUST(accept(server, NULL, NULL));
        MUST(epoll_ctl(set, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {.fd = fd}}));
        REQUIRE(write(client, &fd, sizeof fd) == sizeof fd);
    }
    struct epoll_event event;
    for (int fd; epoll_wait(set, &event, 1, 0) == 1; count--)
        REQUIRE(read(event.data.fd, &fd, sizeof fd) == sizeof fd && fd == event.data.fd);
    EXPECT(count, 0);
}

// Unix datagrams and sequenced packets.
#include "sockets.h"

#include <sys/time.h>

CASE(messages_keep_their_boundaries) {
    EACH_PACKET_TYPE(type) {
        struct pair pair = pair_new(type);
        put(pair.a, "first");
        EXPECT(write(pair.a, "", 0), 0);
        put(pair.a, "third");
        put(pair.a, "fourth");
        put(pair.a, "fifth");
        EXPECT(count_of(pair.b, FIONREAD), type == SOCK_DGRAM ? 5 : 21);
        EXPECT(recv(pair.b, NULL, 0, MSG_PEEK | MSG_TRUNC), 5);
        EXPECT_STR(get(pair.b, 99, MSG_WAITALL), "first");
        EXPECT(read(pair.b, buffer, 99), 0);
        struct received got = receive(pair.b, 2, 0, 0);
        CHECK(got.length == 2 && got.flags == MSG_TRUNC && !strcmp(got.text, "th"));
        EXPECT(recv(pair.b, buffer, 1, MSG_TRUNC), 6);
        FAILS(recv(pair.b, BAD, 9, MSG_PEEK), EFAULT);
        FAILS(recv(pair.b, BAD, 9, 0), EFAULT);
        EXPECT(events(pair.b), WRITABLE);
    }
}

CASE(a_message_must_fit_the_send_buffer) {
    EACH_PACKET_TYPE(type) {
        struct pair pair = pair_new(type | SOCK_NONBLOCK);
        MUST(set_option(pair.a, SO_SNDBUF, 10000));
        FAILS(send(pair.a, buffer, 20000 - 31, 0), EMSGSIZE);
        EXPECT(send(pair.a, buffer, 20000 - 32, 0), 20000 - 32);
        FAILS(send(pair.a, buffer, 1, 0), EAGAIN);
        EXPECT(events(pair.a), 0);
        EXPECT(drain(pair.b), 20000 - 32);
        EXPECT(events(pair.a), WRITABLE);
    }
}

CASE(peeking_at_an_offset) {
    struct pair pair = pair_new(SOCK_DGRAM);
    put(pair.a, "abc");
    put(pair.a, "def");
    MUST(set_option(pair.b, SO_PEEK_OFF, 0));
    EXPECT_STR(get(pair.b, 2, MSG_PEEK), "ab");
    EXPECT_STR(get(pair.b, 9, MSG_PEEK), "c");
    EXPECT_STR(get(pair.b, 1, MSG_PEEK), "d");
    EXPECT_STR(get(pair.b, 1, 0), "a");
    EXPECT_STR(get(pair.b, 9, MSG_PEEK), "ef");
}

CASE(addressed_datagrams) {
    struct address name = path_name("name"), own = abstract_name(), from;
    int server = bound(SOCK_DGRAM, name), client = bound(SOCK_DGRAM, own);
    EXPECT(sendto(client, "x", 1, 0, TO(name)), 1);
    EXPECT(sendto(unix_new(SOCK_DGRAM), "y", 1, 0, TO(name)), 1);
    CHECK(recvfrom(server, buffer, 9, 0, INTO(from)) == 1 && same_address(from, own));
    CHECK(recvfrom(server, buffer, 9, 0, INTO(from)) == 1 && from.length == 0);
    struct msghdr header = {.msg_name = &own, .msg_namelen = own.length};
    EXPECT(sendmsg(server, &header, 0), 0);
    header = (struct msghdr){.msg_name = &from, .msg_namelen = 999};
    CHECK(recvmsg(client, &header, 0) == 0 && header.msg_namelen == 7 && !strcmp(from.un.sun_path, "name"));
    close(server);
    FAILS(sendto(client, "x", 1, 0, TO(name)), ECONNREFUSED);
    // A sequenced packet goes to the peer, whatever its address.
    EXPECT(sendto(pair_new(SOCK_SEQPACKET).a, "x", 1, 0, TO(name)), 1);
}

CASE(a_connected_socket_hears_only_its_peer) {
    struct address name = abstract_name(), own = abstract_name(), none = {.length = 2}, peer;
    int server = bound(SOCK_DGRAM, name), client = bound(SOCK_DGRAM, own), stranger = unix_new(SOCK_DGRAM);
    OK(connect_to(client, name));
    CHECK(same_address(peer_of(client), name));
    FAILS(getpeername(server, INTO(peer)), ENOTCONN);
    FAILS(sendto(stranger, "x", 1, 0, TO(own)), EPERM);
    FAILS(connect_to(stranger, own), EPERM);
    OK(connect_to(server, own));
    put(server, "lost");
    OK(connect_to(client, none));
    FAILS(send(client, "x", 1, 0), ENOTCONN);
    FAILS(recv(client, buffer, 1, MSG_DONTWAIT), EAGAIN);
    EXPECT(events(server), WRITABLE | POLLERR);
    FAILS(send(server, "x", 1, 0), ECONNRESET);
    EXPECT(sendto(stranger, "x", 1, 0, TO(own)), 1);
}

CASE(a_datagram_socket_learns_of_a_close_by_sending) {
    struct pair pair = pair_new(SOCK_DGRAM);
    put(pair.a, "last");
    close(pair.a);
    EXPECT(events(pair.b), WRITABLE | READABLE);
    EXPECT_STR(get(pair.b, 9, 0), "last");
    FAILS(recv(pair.b, buffer, 1, MSG_DONTWAIT), EAGAIN);
    FAILS(send(pair.b, "x", 1, 0), ECONNREFUSED);
    FAILS(send(pair.b, "x", 1, 0), ENOTCONN);
}

CASE(shutting_a_datagram_socket_down) {
    struct pair pair = pair_new(SOCK_DGRAM);
    OK(shutdown(pair.b, SHUT_WR));
    EXPECT(events(pair.a), WRITABLE);
    OK(shutdown(pair.b, SHUT_RD));
    FAILS(send(pair.a, "x", 1, 0), EPIPE);
    FAILS(recv(pair.b, buffer, 1, MSG_DONTWAIT), EAGAIN);
    EXPECT(recv(pair.b, buffer, 1, 0), 0);
}

CASE(a_full_receiver_holds_every_sender_up) {
    struct address name = abstract_name();
    int server = bound(SOCK_DGRAM, name), client = -1;
    // Each sender stays far from its own limit.
    for (int count = 0;; count++) {
        if (count % 20 == 0) client = connected(SOCK_DGRAM, name);
        if (send(client, "x", 1, MSG_DONTWAIT) == -1) break;
    }
    EXPECT(errno, EAGAIN);
    EXPECT(events(client), 0);
    int set = MUST(epoll_create1(0));
    struct epoll_event event = {.events = EPOLLOUT};
    MUST(epoll_ctl(set, EPOLL_CTL_ADD, client, &event));
    EXPECT(epoll_wait(set, &event, 1, 0), 0);
    get(server, 1, 0);
    EXPECT(epoll_wait(set, &event, 1, 0), 1);
    put(client, "x");
    pid_t child = SPAWN(REQUIRE(sendto(unix_new(SOCK_DGRAM), "y", 1, 0, TO(name)) == 1));
    let_it_block();
    get(server, 1, 0);
    EXITS(child, 0);
    child = SPAWN(close(server); FAILS(send(client, "x", 1, 0), ECONNREFUSED));
    let_it_block();
    close(server);
    EXITS(child, 0);
}

CASE(timestamps) {
    struct pair pair = pair_new(SOCK_DGRAM);
    MUST(set_option(pair.b, SO_TIMESTAMP, 1));
    struct timeval before, after;
    gettimeofday(&before, NULL);
    put(pair.a, "");
    gettimeofday(&after, NULL);
    nap();
    struct {
        struct cmsghdr header;
        struct timeval time;
    } control;
    OK(recvmsg(pair.b, &((struct msghdr){.msg_control = &control, .msg_controllen = sizeof control}), 0));
    CHECK(control.header.cmsg_type == SCM_TIMESTAMP && control.header.cmsg_len == sizeof control);
    // cppcheck-suppress syntaxError ; it does not know this macro, which takes an operator
    CHECK(!timercmp(&control.time, &before, <) && !timercmp(&control.time, &after, >));
}

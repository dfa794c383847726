// UDP.
// also: net
#include "network.h"

CASE(a_reply_finds_the_sender) {
    const char *hosts[] = {"127.0.0.1", "::1", "::ffff:127.0.0.1"};
    for (size_t index = 0; index < COUNT(hosts); index++) {
        int server = bound(hosts[index], SOCK_DGRAM), client = bound(hosts[index], SOCK_DGRAM);
        EXPECT(send_to(client, "ping", hosts[index], port_of(server)), 4);
        union address from;
        EXPECT(recvfrom(server, (char[8]){0}, 8, 0, &from.any, &(socklen_t){sizeof from}), 4);
        EXPECT_STR(host_of(from), hosts[index]);
        EXPECT(sendto(server, "pong", 4, 0, &from.any, size_of(from)), 4);
        EXPECT_STR(received(client, 0), "pong");
    }
}

static struct pair datagram_pair(const char *host) {
    struct pair pair = {socket_for(host, SOCK_DGRAM), bound(host, SOCK_DGRAM)};
    MUST(connect_to(pair.client, host, port_of(pair.server)));
    return pair;
}

CASE(boundaries_are_kept) {
    struct pair pair = datagram_pair("127.0.0.1");
    EXPECT(events(pair.server), POLLOUT);
    put(pair.client, "first");
    EXPECT(send(pair.client, "", 0, 0), 0);
    EXPECT(send(pair.client, "thi", 3, MSG_MORE), 3);
    put(pair.client, "rd");
    EXPECT(await(pair.server, POLLIN), POLLIN | POLLOUT);
    EXPECT(count_of(pair.server, FIONREAD), 5);
    char start[2];
    EXPECT(recv(pair.server, start, 2, MSG_PEEK | MSG_TRUNC), 5);
    struct msghdr message = {.msg_iov = &(struct iovec){start, 2}, .msg_iovlen = 1};
    EXPECT(recvmsg(pair.server, &message, 0), 2);
    EXPECT(message.msg_flags, MSG_TRUNC);
    EXPECT_STR(received(pair.server, 0), "");
    EXPECT_STR(received(pair.server, 0), "third");
}

CASE(limits) {
    static char block[65536];
    struct pair four = datagram_pair("127.0.0.1"), six = datagram_pair("::1");
    FAILS(write(four.client, block, 65508), EMSGSIZE);
    EXPECT(write(four.client, block, 65507), 65507);
    EXPECT(read(four.server, block, sizeof block), 65507);
    FAILS(write(six.client, block, 65528), EMSGSIZE);
    EXPECT(write(six.client, block, 65527), 65527);
    FAILS(write(four.server, "x", 1), EDESTADDRREQ);
    FAILS(send_to(four.server, "x", "127.0.0.1", 0), EINVAL);
    FAILS(send(four.client, "x", 1, MSG_OOB), EOPNOTSUPP);
    FAILS(listen(four.server, 1), EOPNOTSUPP);
}

CASE(a_full_receiver_drops_datagrams) {
    struct pair pair = datagram_pair("127.0.0.1");
    MUST(set_option(pair.server, SOL_SOCKET, SO_RCVBUF, 4096));
    for (int count = 0; count < 1000; count++) put(pair.client, "x");
    int kept = 0;
    for (await(pair.server, POLLIN); events(pair.server) & POLLIN; kept++) received(pair.server, 0);
    CHECK(kept > 0 && kept < 100);
}

CASE(a_connected_socket_hears_only_its_peer) {
    struct pair pair = datagram_pair("127.0.0.1");
    EXPECT_STR(host_of(name_of(pair.client)), "127.0.0.1");
    MUST(send_to(bound("127.0.0.1", SOCK_DGRAM), "stranger", "127.0.0.1", port_of(pair.client)));
    MUST(send_to(pair.server, "peer", "127.0.0.1", port_of(pair.client)));
    EXPECT_STR(received(pair.client, 0), "peer");
    OK(disconnect(pair.client));
    EXPECT_STR(host_of(name_of(pair.client)), "0.0.0.0");
    EXPECT(port_of(pair.client), 0);
    FAILS(peer_of(pair.client, &(union address){0}), ENOTCONN);
}

CASE(only_a_connected_socket_hears_of_a_closed_port) {
    int port = closed_udp_port("127.0.0.1"), fd = bound("127.0.0.1", SOCK_DGRAM);
    EXPECT(send_to(fd, "x", "127.0.0.1", port), 1);
    EXPECT(events(fd), POLLOUT);
    OK(connect_to(fd, "127.0.0.1", port));
    put(fd, "x");
    EXPECT_STR(received(fd, 0), "ECONNREFUSED");
    put(fd, "x");
    EXPECT(await(fd, 0), POLLOUT | POLLERR);
    FAILS(write(fd, "x", 1), ECONNREFUSED);
    put(fd, "x");
    await(fd, 0);
    EXPECT(option(fd, SOL_SOCKET, SO_ERROR), ECONNREFUSED);
    EXPECT(events(fd), POLLOUT);
}

CASE(shutting_down_ends_a_receive) {
    int fd = bound("127.0.0.1", SOCK_DGRAM);
    pid_t child = SPAWN(REQUIRE(read(fd, (char[1]){0}, 1) == 0));
    await_state(child, child, 'S');
    FAILS(shutdown(fd, SHUT_RD), ENOTCONN);
    EXITS(child, 0);
    EXPECT_STR(received(fd, MSG_DONTWAIT), "EAGAIN");
}

static void show_controls(int fd) {
    char control[256] __attribute__((aligned(8)));
    struct msghdr message = {.msg_control = control, .msg_controllen = sizeof control};
    OK(recvmsg(fd, &message, 0));
    for (struct cmsghdr *part = CMSG_FIRSTHDR(&message); part; part = CMSG_NXTHDR(&message, part)) {
        char text[128] = "";
        for (size_t at = 0; at < part->cmsg_len - CMSG_LEN(0); at++) sprintf(text + 2 * at, "%02x", CMSG_DATA(part)[at]);
        say("level %d type %d: %s", part->cmsg_level, part->cmsg_type, text);
    }
}

CASE(headers_arrive_as_control_messages) {
    struct pair four = datagram_pair("127.0.0.9"), six = datagram_pair("::1"), mapped = datagram_pair("::ffff:127.0.0.9");
    int names[] = {IP_PKTINFO, IP_RECVTTL, IP_RECVTOS, IPV6_RECVPKTINFO, IPV6_RECVHOPLIMIT, IPV6_RECVTCLASS};
    for (int index = 0; index < 3; index++) {
        MUST(set_option(four.server, IPPROTO_IP, names[index], 1));
        MUST(set_option(six.server, IPPROTO_IPV6, names[index + 3], 1));
        MUST(set_option(mapped.server, IPPROTO_IPV6, names[index + 3], 1));
    }
    MUST(set_option(four.client, IPPROTO_IP, IP_TTL, 7));
    MUST(set_option(four.client, IPPROTO_IP, IP_TOS, 0x10));
    MUST(set_option(six.client, IPPROTO_IPV6, IPV6_UNICAST_HOPS, 8));
    struct pair pairs[] = {four, six, mapped};
    for (size_t index = 0; index < COUNT(pairs); index++) {
        put(pairs[index].client, "x");
        show_controls(pairs[index].server);
    }
}

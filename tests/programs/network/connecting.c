// How TCP connections start.
// also: net
#include "network.h"

CASE(both_ends_agree_on_the_addresses) {
    const char *hosts[] = {"127.0.0.1", "127.0.0.5", "::1"};
    for (size_t index = 0; index < COUNT(hosts); index++) {
        int door = listener(hosts[index]), client = socket_for(hosts[index], SOCK_STREAM);
        OK(connect_to(client, hosts[index], port_of(door)));
        union address peer;
        int server = OK(accept(door, &peer.any, &(socklen_t){sizeof peer}));
        say("from %s", host_of(peer));
        EXPECT(ntohs(peer.v4.sin_port), port_of(client));
        EXPECT(port_of(server), port_of(door));
        OK(peer_of(client, &peer));
        EXPECT_STR(host_of(peer), hosts[index]);
        FAILS(connect_to(client, hosts[index], port_of(door)), EISCONN);
        FAILS(listen(client, 1), EINVAL);
    }
}

CASE(an_idle_socket) {
    int fd = socket_for("0.0.0.0", SOCK_STREAM);
    EXPECT(events(fd), POLLOUT | POLLHUP);
    EXPECT_STR(received(fd, 0), "ENOTCONN");
    FAILS(send(fd, "x", 1, MSG_NOSIGNAL), EPIPE);
    FAILS(accept(fd, NULL, NULL), EINVAL);
    FAILS(peer_of(fd, &(union address){0}), ENOTCONN);
    FAILS(shutdown(fd, SHUT_RDWR), ENOTCONN);
}

CASE(a_listener) {
    int door = listener("127.0.0.1");
    EXPECT(option(door, SOL_SOCKET, SO_ACCEPTCONN), 1);
    EXPECT(events(door), 0);
    EXPECT_STR(received(door, 0), "ENOTCONN");
    FAILS(count_of(door, FIONREAD), EINVAL);
    FAILS(connect_to(door, "127.0.0.1", port_of(door)), EISCONN);
    MUST(connect_to(socket_for("0.0.0.0", SOCK_STREAM), "127.0.0.1", port_of(door)));
    EXPECT(await(door, POLLIN), POLLIN);
}

CASE(a_refused_socket_can_try_again) {
    int door = bound("127.0.0.1", SOCK_STREAM), client = socket_for("0.0.0.0", SOCK_STREAM);
    FAILS(connect_to(client, "127.0.0.1", port_of(door)), ECONNREFUSED);
    FAILS(connect_to(client, "127.0.0.1", port_of(door)), ECONNREFUSED);
    MUST(listen(door, 1));
    OK(connect_to(client, "127.0.0.1", port_of(door)));
    EXPECT(events(client), POLLOUT);
}

CASE(connecting_without_waiting) {
    int port = port_of(listener("127.0.0.1")), client = socket_for("0.0.0.0", SOCK_STREAM | SOCK_NONBLOCK);
    FAILS(connect_to(client, "127.0.0.1", port), EINPROGRESS);
    EXPECT(await(client, POLLOUT), POLLOUT);
    EXPECT(option(client, SOL_SOCKET, SO_ERROR), 0);
    OK(connect_to(client, "127.0.0.1", port));
    FAILS(connect_to(client, "127.0.0.1", port), EISCONN);
}

CASE(being_refused_without_waiting) {
    int port = port_of(bound("127.0.0.1", SOCK_STREAM)), client = socket_for("0.0.0.0", SOCK_STREAM | SOCK_NONBLOCK);
    FAILS(connect_to(client, "127.0.0.1", port), EINPROGRESS);
    EXPECT(await(client, POLLOUT), POLLIN | POLLOUT | POLLERR | POLLHUP | POLLRDHUP);
    EXPECT(option(client, SOL_SOCKET, SO_ERROR), ECONNREFUSED);
    EXPECT(option(client, SOL_SOCKET, SO_ERROR), 0);
    FAILS(connect_to(client, "127.0.0.1", port), ECONNABORTED);
}

CASE(a_full_backlog_keeps_clients_waiting) {
    int door = bound("127.0.0.1", SOCK_STREAM), port = port_of(door);
    MUST(listen(door, 1));
    for (int count = 0; count < 2; count++) OK(connect_to(socket_for("0.0.0.0", SOCK_STREAM), "127.0.0.1", port));
    int late = socket_for("0.0.0.0", SOCK_STREAM | SOCK_NONBLOCK);
    FAILS(connect_to(late, "127.0.0.1", port), EINPROGRESS);
    FAILS(connect_to(late, "127.0.0.1", port), EALREADY);
    EXPECT(events(late), 0);
    FAILS(write(late, "x", 1), EAGAIN);
    MUST(accept(door, NULL, NULL));
    EXPECT(await(late, POLLOUT), POLLOUT);
}

CASE(the_longest_backlog_is_the_one_that_proc_gives) {
    int door = bound("127.0.0.1", SOCK_STREAM);
    MUST(listen(door, 1 << 30));
    struct tcp_info info;
    MUST(getsockopt(door, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}));
    // A listener reports its limit in this field.
    CHECK(info.tcpi_sacked == strtoul(read_file("/proc/sys/net/core/somaxconn"), NULL, 10));
}

CASE(closing_a_listener_resets_its_backlog) {
    int door = listener("127.0.0.1"), client = socket_for("0.0.0.0", SOCK_STREAM);
    MUST(connect_to(client, "127.0.0.1", port_of(door)));
    await(door, POLLIN);
    close(door);
    EXPECT_STR(received(client, 0), "ECONNRESET");
}

CASE(shutting_a_listener_down_ends_an_accept) {
    int door = listener("127.0.0.1");
    pid_t child = SPAWN(REQUIRE(accept(door, NULL, NULL) == -1 && errno == EINVAL));
    await_state(child, child, 'S');
    MUST(shutdown(door, SHUT_RDWR));
    EXITS(child, 0);
    EXPECT(option(door, SOL_SOCKET, SO_ACCEPTCONN), 0);
}

static int next_events(int set) {
    struct epoll_event event;
    REQUIRE(epoll_wait(set, &event, 1, -1) == 1);
    return event.events;
}

// With --net the first attempt goes to the host and the second does not.
CASE(a_socket_can_join_an_epoll_set_before_it_connects) {
    int door = bound("127.0.0.1", SOCK_STREAM), client = socket_for("0.0.0.0", SOCK_STREAM | SOCK_NONBLOCK);
    int set = MUST(epoll_create1(0));
    MUST(epoll_ctl(set, EPOLL_CTL_ADD, client, &(struct epoll_event){.events = EPOLLIN | EPOLLOUT | EPOLLET}));
    EXPECT(next_events(set), EPOLLOUT | EPOLLHUP);
    FAILS(connect_to(client, "127.0.0.1", port_of(door)), EINPROGRESS);
    EXPECT(next_events(set), EPOLLIN | EPOLLOUT | EPOLLERR | EPOLLHUP);
    FAILS(connect_to(client, "127.0.0.1", port_of(door)), ECONNREFUSED);
    MUST(listen(door, 1));
    FAILS(connect_to(client, "127.0.0.1", port_of(door)), EINPROGRESS);
    int server = MUST(accept(door, NULL, NULL));
    EXPECT(next_events(set), EPOLLOUT);
    put(server, "x");
    EXPECT(next_events(set), EPOLLIN | EPOLLOUT);
}

CASE(accepted_sockets_inherit_options) {
    int door = listener("127.0.0.1");
    MUST(set_option(door, IPPROTO_TCP, TCP_NODELAY, 7));
    MUST(set_option(door, SOL_SOCKET, SO_KEEPALIVE, 1));
    MUST(connect_to(socket_for("0.0.0.0", SOCK_STREAM), "127.0.0.1", port_of(door)));
    int server = MUST(accept(door, NULL, NULL));
    EXPECT(option(server, IPPROTO_TCP, TCP_NODELAY), 1);
    EXPECT(option(server, SOL_SOCKET, SO_KEEPALIVE), 1);
    struct tcp_info info;
    OK(getsockopt(server, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}));
    EXPECT(info.tcpi_state, TCP_ESTABLISHED);
}

CASE(options_are_checked) {
    int tcp = listener("127.0.0.1"), udp = bound("::1", SOCK_DGRAM);
    OK(set_option(tcp, IPPROTO_TCP, TCP_KEEPIDLE, 30));
    EXPECT(option(tcp, IPPROTO_TCP, TCP_KEEPIDLE), 30);
    FAILS(set_option(tcp, IPPROTO_TCP, TCP_KEEPIDLE, 0), EINVAL);
    FAILS(set_option(tcp, IPPROTO_TCP, TCP_KEEPCNT, 128), EINVAL);
    FAILS(setsockopt(tcp, IPPROTO_TCP, TCP_NODELAY, "x", 1), EINVAL);
    FAILS(set_option(tcp, IPPROTO_TCP, 999, 1), ENOPROTOOPT);
    FAILS(set_option(tcp, IPPROTO_IP, IP_TTL, 256), EINVAL);
    OK(setsockopt(tcp, IPPROTO_IP, IP_TTL, "\x09", 1));
    EXPECT(option(tcp, IPPROTO_IP, IP_TTL), 9);
    FAILS(set_option(tcp, IPPROTO_IPV6, IPV6_V6ONLY, 1), ENOPROTOOPT);
    FAILS(option(tcp, IPPROTO_IPV6, IPV6_V6ONLY), EOPNOTSUPP);
    FAILS(set_option(udp, IPPROTO_TCP, TCP_NODELAY, 1), ENOPROTOOPT);
    FAILS(set_option(udp, IPPROTO_IPV6, IPV6_UNICAST_HOPS, -2), EINVAL);
}

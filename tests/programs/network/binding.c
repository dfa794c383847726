// Making sockets, and who may have which address.
// also: net user
#include "network.h"

CASE(types_and_protocols) {
    FAILS(socket(AF_INET, SOCK_STREAM, IPPROTO_UDP), EPROTONOSUPPORT);
    FAILS(socket(AF_INET6, SOCK_DGRAM, IPPROTO_TCP), EPROTONOSUPPORT);
    FAILS(socket(AF_INET, SOCK_RDM, 0), ESOCKTNOSUPPORT);
    FAILS(socket(AF_INET, SOCK_STREAM, -1), EINVAL);
    FAILS(socketpair(AF_INET, SOCK_STREAM, 0, (int[2]){0}), EOPNOTSUPP);
    EXPECT(option(socket_for("::", SOCK_DGRAM), SOL_SOCKET, SO_PROTOCOL), IPPROTO_UDP);
}

CASE(bad_addresses) {
    int v4 = socket_for("127.0.0.1", SOCK_STREAM), v6 = socket_for("::1", SOCK_STREAM);
    union address four = address("127.0.0.1", 0), six = address("::1", 0);
    FAILS(bind(v4, &four.any, sizeof four.v4 - 1), EINVAL);
    FAILS(bind(v4, &six.any, sizeof six.v6), EAFNOSUPPORT);
    FAILS(bind(v6, &four.any, sizeof four.v4), EINVAL);
    FAILS(bind(v6, &four.any, sizeof four), EAFNOSUPPORT);
    OK(bind(v6, &six.any, 24));
    FAILS(bind_to(v6, "::1", 0), EINVAL);
}

CASE(an_unbound_socket_has_the_wildcard_name) {
    EXPECT_STR(host_of(name_of(socket_for("::", SOCK_STREAM))), "::");
    EXPECT_STR(host_of(name_of(socket_for("0.0.0.0", SOCK_DGRAM))), "0.0.0.0");
    EXPECT(port_of(socket_for("::", SOCK_DGRAM)), 0);
}

CASE(a_port_is_held_for_one_address_until_the_close) {
    int first = bound("127.0.0.77", SOCK_STREAM), port = port_of(first), second = socket_for("0.0.0.0", SOCK_STREAM);
    FAILS(bind_to(second, "127.0.0.77", port), EADDRINUSE);
    FAILS(bind_to(second, "0.0.0.0", port), EADDRINUSE);
    FAILS(bind_to(socket_for("::", SOCK_STREAM), "::ffff:127.0.0.77", port), EADDRINUSE);
    FAILS(bind_to(socket_for("::", SOCK_STREAM), "::", port), EADDRINUSE);
    OK(bind_to(socket_for("0.0.0.0", SOCK_STREAM), "127.0.0.78", port));
    close(first);
    OK(bind_to(second, "127.0.0.77", port));
}

static int sharing(int type, int option, int port) {
    int fd = socket_for("127.0.0.77", type);
    MUST(set_option(fd, SOL_SOCKET, option, 1));
    return bind_to(fd, "127.0.0.77", port) ?: fd;
}

CASE(reuseaddr_shares_a_port_until_one_listens) {
    int first = MUST(sharing(SOCK_STREAM, SO_REUSEADDR, 0)), port = port_of(first);
    FAILS(bind_to(socket_for("0.0.0.0", SOCK_STREAM), "127.0.0.77", port), EADDRINUSE);
    int second = OK(sharing(SOCK_STREAM, SO_REUSEADDR, port));
    OK(listen(first, 1));
    FAILS(listen(second, 1), EADDRINUSE);
    FAILS(sharing(SOCK_STREAM, SO_REUSEADDR, port), EADDRINUSE);
}

CASE(a_server_restarts_beside_its_old_connections_only_with_reuseaddr) {
    int door = MUST(sharing(SOCK_STREAM, SO_REUSEADDR, 0)), port = port_of(door);
    MUST(listen(door, 1));
    MUST(connect_to(socket_for("0.0.0.0", SOCK_STREAM), "127.0.0.77", port));
    MUST(accept(door, NULL, NULL));
    close(door);
    FAILS(bind_to(socket_for("0.0.0.0", SOCK_STREAM), "127.0.0.77", port), EADDRINUSE);
    OK(listen(OK(sharing(SOCK_STREAM, SO_REUSEADDR, port)), 1));
}

CASE(reuseport_spreads_connections) {
    int first = MUST(sharing(SOCK_STREAM | SOCK_NONBLOCK, SO_REUSEPORT, 0)), port = port_of(first);
    int second = OK(sharing(SOCK_STREAM | SOCK_NONBLOCK, SO_REUSEPORT, port));
    OK(listen(first, 100));
    OK(listen(second, 100));
    for (int count = 0; count < 64; count++) MUST(connect_to(socket_for("0.0.0.0", SOCK_STREAM), "127.0.0.77", port));
    OK(accept(first, NULL, NULL));
    OK(accept(second, NULL, NULL));
}

CASE(the_last_udp_socket_to_share_a_port_gets_its_datagrams) {
    int first = MUST(sharing(SOCK_DGRAM, SO_REUSEADDR, 0)), second = OK(sharing(SOCK_DGRAM, SO_REUSEADDR, port_of(first)));
    MUST(send_to(bound("127.0.0.1", SOCK_DGRAM), "one", "127.0.0.77", port_of(first)));
    EXPECT_STR(received(second, 0), "one");
    EXPECT_STR(received(first, MSG_DONTWAIT), "EAGAIN");
}

CASE(ipv6_sockets_speak_ipv4_in_mapped_form) {
    int door = listener("::ffff:127.0.0.1"), client = socket_for("0.0.0.0", SOCK_STREAM);
    OK(connect_to(client, "127.0.0.1", port_of(door)));
    union address peer;
    int server = OK(accept(door, &peer.any, &(socklen_t){sizeof peer}));
    EXPECT_STR(host_of(peer), "::ffff:127.0.0.1");
    EXPECT_STR(host_of(name_of(server)), "::ffff:127.0.0.1");
    int mapped = socket_for("::", SOCK_STREAM);
    OK(connect_to(mapped, "::ffff:127.0.0.1", port_of(listener("127.0.0.1"))));
    EXPECT_STR(host_of(name_of(mapped)), "::ffff:127.0.0.1");
}

CASE(v6only_keeps_ipv4_out) {
    int fd = socket_for("::", SOCK_STREAM);
    OK(set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 1));
    FAILS(bind_to(fd, "::ffff:127.0.0.1", 0), EINVAL);
    FAILS(connect_to(fd, "::ffff:127.0.0.1", port_of(listener("127.0.0.1"))), ENETUNREACH);
    FAILS(set_option(bound("::1", SOCK_STREAM), IPPROTO_IPV6, IPV6_V6ONLY, 1), EINVAL);
}

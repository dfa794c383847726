// Who is at the other end of a Unix socket, and who sent a message.
// also: user
#include "sockets.h"

#include <grp.h>

static struct ucred peer_credentials(int fd) {
    struct ucred who;
    MUST(getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &who, &(socklen_t){sizeof who}));
    return who;
}

static bool is(struct ucred who, pid_t process, uid_t user, gid_t group) {
    return who.pid == process && who.uid == user && who.gid == group;
}

static long claim(int fd, pid_t process, uid_t user, gid_t group) {
    return send_control(fd, "x", SCM_CREDENTIALS, &(struct ucred){process, user, group}, sizeof(struct ucred));
}

CASE(the_peer_is_who_listened_or_connected) {
    CHECK(is(peer_credentials(unix_new(SOCK_STREAM)), 0, -1, -1));
    CHECK(is(peer_credentials(pair_new(SOCK_DGRAM).a), getpid(), geteuid(), getegid()));
    struct address name = abstract_name();
    int server = bound(SOCK_STREAM, name), client = unix_new(SOCK_STREAM);
    pid_t listener = SPAWN(MUST(listen(server, 1)));
    EXITS(listener, 0);
    pid_t caller = SPAWN(MUST(connect_to(client, name)));
    EXITS(caller, 0);
    CHECK(is(peer_credentials(client), listener, geteuid(), getegid()));
    CHECK(is(peer_credentials(MUST(accept(server, NULL, NULL))), caller, geteuid(), getegid()));
}

CASE(the_peers_groups) {
    gid_t groups[4];
    socklen_t length = 4;
    FAILS(getsockopt(unix_new(SOCK_STREAM), SOL_SOCKET, SO_PEERGROUPS, groups, &length), ENODATA);
    if (geteuid() != 0) return;
    MUST(setgroups(2, (gid_t[]){30, 20}));
    MUST(setresgid(1, 2, 2));
    MUST(setresuid(3, 4, 4));
    struct pair pair = pair_new(SOCK_STREAM);
    FAILS(getsockopt(pair.a, SOL_SOCKET, SO_PEERGROUPS, groups, &length), ERANGE);
    EXPECT(length, 8);
    OK(getsockopt(pair.a, SOL_SOCKET, SO_PEERGROUPS, groups, &length));
    CHECK(length == 8 && groups[0] == 20 && groups[1] == 30);
    // The peer is known by its effective ids, and a sender by its real ones.
    CHECK(is(peer_credentials(pair.a), getpid(), 4, 2));
    MUST(set_option(pair.b, SO_PASSCRED, 1));
    put(pair.a, "x");
    CHECK(is(receive(pair.b, 1, 64, 0).sender, getpid(), 3, 1));
}

CASE(credentials_come_to_those_who_ask) {
    EACH_TYPE(type) {
        struct pair pair = pair_new(type);
        MUST(claim(pair.a, getpid(), getuid(), getgid()));
        CHECK(!receive(pair.b, 1, 64, 0).has_sender);
        put(pair.a, "x");
        MUST(set_option(pair.b, SO_PASSCRED, 1));
        CHECK(is(receive(pair.b, 1, 64, 0).sender, 0, 65534, 65534));
        MUST(SEND_FILES(pair.a, "x", 0));
        struct received got = receive(pair.b, 1, 64, 0);
        CHECK(is(got.sender, getpid(), getuid(), getgid()) && got.file_count == 1 && got.control_length == 56);
        put(pair.a, "x");
        got = receive(pair.b, 1, 20, 0);
        CHECK(got.flags == MSG_CTRUNC && got.control_length == 20 && got.sender.pid == getpid());
        put(pair.a, "x");
        EXPECT(receive(pair.b, 1, 0, 0).flags, MSG_CTRUNC);
    }
}

CASE(a_connection_inherits_the_wish_for_credentials) {
    struct address name = abstract_name();
    int server = listening(SOCK_STREAM, name, 1);
    MUST(set_option(server, SO_PASSCRED, 1));
    put(connected(SOCK_STREAM, name), "x");
    CHECK(is(receive(MUST(accept(server, NULL, NULL)), 1, 64, 0).sender, getpid(), getuid(), getgid()));
}

CASE(a_read_has_one_sender) {
    struct pair pair = pair_new(SOCK_STREAM);
    MUST(set_option(pair.b, SO_PASSCRED, 1));
    put(pair.a, "ab");
    put(pair.a, "cd");
    pid_t child = SPAWN(let_it_block(); put(pair.a, "ef"));
    EXPECT_STR(receive(pair.b, 9, 64, MSG_WAITALL).text, "abcd");
    EXITS(child, 0);
    put(pair.a, "gh");
    struct received got = receive(pair.b, 9, 64, 0);
    CHECK(!strcmp(got.text, "ef") && got.sender.pid == child);
}

CASE(claims_are_checked) {
    struct pair pair = pair_new(SOCK_DGRAM);
    MUST(set_option(pair.b, SO_PASSCRED, 1));
    FAILS(send_control(pair.a, "x", SCM_CREDENTIALS, buffer, 8), EINVAL);
    FAILS(claim(pair.a, getpid(), -1, getgid()), EINVAL);
    if (geteuid() == 0) {
        OK(claim(pair.a, getpid(), 5, 6));
        CHECK(is(receive(pair.b, 1, 64, 0).sender, getpid(), 5, 6));
    } else {
        FAILS(claim(pair.a, getppid(), getuid(), getgid()), EPERM);
        FAILS(claim(pair.a, getpid(), 0, getgid()), EPERM);
        FAILS(claim(pair.a, getpid(), getuid(), getgid() + 1), EPERM);
    }
}

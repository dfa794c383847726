// Passing descriptors with SCM_RIGHTS.
// also: user
#include "sockets.h"

#define ROOM 2048

// Waits until every copy of a pipe's writing end has closed. Linux looks for cycles when a Unix socket closes.
static bool comes_to_its_end(struct baton pipe) {
    for (int round = 0; round < 30000 && !(events(pipe.ends[0]) & POLLHUP); round++) close(unix_new(SOCK_DGRAM)), nap();
    return events(pipe.ends[0]) & POLLHUP;
}

// Sends the only copy of a new pipe's writing end.
static struct baton send_witness(int fd) {
    struct baton pipe = baton_new();
    MUST(SEND_FILES(fd, "w", pipe.ends[1]));
    close(pipe.ends[1]);
    return pipe;
}

CASE(the_receiver_shares_the_open_file) {
    write_file("file", "0123456789", 0600);
    EACH_TYPE(type) {
        struct pair pair = pair_new(type);
        int file = MUST(open("file", O_RDONLY | O_CLOEXEC)), place = MUST(open(".", O_PATH));
        EXITS(SPAWN(EXPECT(SEND_FILES(pair.a, "x", file, place, file), 1)), 0);
        struct received got = receive(pair.b, 9, ROOM, 0);
        CHECK(got.file_count == 3 && got.flags == 0 && got.control_length == CMSG_SPACE(12));
        EXPECT(got.files[0], place + 1);
        EXPECT(fcntl(got.files[0], F_GETFD), 0);
        CHECK(fcntl(got.files[1], F_GETFL) & O_PATH);
        CHECK(lseek(got.files[2], 4, SEEK_SET) == 4 && lseek(file, 0, SEEK_CUR) == 4);
        MUST(SEND_FILES(pair.a, "x", file));
        got = receive(pair.b, 9, ROOM, MSG_CMSG_CLOEXEC);
        CHECK(got.flags == MSG_CMSG_CLOEXEC && fcntl(got.files[0], F_GETFD) == FD_CLOEXEC);
    }
}

CASE(bad_control_messages) {
    struct pair pair = pair_new(SOCK_DGRAM);
    int many[254] = {0};
    FAILS(SEND_FILES(pair.a, "x", 0, 99), EBADF);
    FAILS(SEND_FILES(pair.a, "x", -1), EBADF);
    FAILS(send_control(pair.a, "x", SCM_RIGHTS, many, sizeof many), EINVAL);
    FAILS(send_control(pair.a, "x", 99, many, 4), EINVAL);
    struct cmsghdr control[2] = {{.cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}};
    struct msghdr header = {.msg_control = control, .msg_controllen = sizeof control};
    for (int index = 0; index < 3; index++) {
        control->cmsg_len = (size_t[]){15, 33, -1}[index];
        FAILS(sendmsg(pair.a, &header, 0), EINVAL);
    }
    EXPECT(events(pair.b), WRITABLE);
    *control = (struct cmsghdr){.cmsg_len = 32, .cmsg_level = 99};
    OK(sendmsg(pair.a, &header, 0));
    EXPECT(receive(pair.b, 9, ROOM, 0).control_length, 0);
    OK(send_control(pair.a, "x", SCM_RIGHTS, many, 253 * sizeof(int)));
    EXPECT(receive(pair.b, 9, ROOM, 0).file_count, 253);
}

CASE(what_does_not_fit_is_closed) {
    struct pair pair = pair_new(SOCK_STREAM);
    for (int index = 0; index < 5; index++) {
        size_t room = (size_t[]){0, 16, 19, 20, 27}[index];
        MUST(SEND_FILES(pair.a, "x", 0, 1, 2));
        struct received got = receive(pair.b, 9, room, 0);
        CHECK(got.flags == MSG_CTRUNC);
        say("room for %zu: %d files in %zu bytes", room, got.file_count, got.control_length);
    }
    struct baton pipe = send_witness(pair.a);
    EXPECT(events(pipe.ends[0]), 0);
    EXPECT(read(pair.b, buffer, 9), 1);
    EXPECT(events(pipe.ends[0]), POLLHUP);
    pipe = send_witness(pair.a);
    close(pair.b);
    EXPECT(events(pipe.ends[0]), POLLHUP);

    pair = pair_new(SOCK_STREAM);
    MUST(SEND_FILES(pair.a, "x", 0, 1, 2));
    MUST(setrlimit(RLIMIT_NOFILE, &(struct rlimit){pair.b + 2, pair.b + 2}));
    struct received got = receive(pair.b, 9, ROOM, 0);
    CHECK(got.flags == MSG_CTRUNC && got.file_count == 1);
}

CASE(files_end_a_read_of_a_stream) {
    struct pair pair = pair_new(SOCK_STREAM);
    EXPECT(SEND_FILES(pair.a, "", 0), 0);
    put(pair.a, "ab");
    MUST(SEND_FILES(pair.a, "cd", 0));
    MUST(SEND_FILES(pair.a, "ef", 0, 1));
    put(pair.a, "gh");
    struct received got = receive(pair.b, 9, ROOM, MSG_WAITALL);
    CHECK(!strcmp(got.text, "abcd") && got.file_count == 1);
    got = receive(pair.b, 9, ROOM, MSG_PEEK);
    CHECK(!strcmp(got.text, "ef") && got.file_count == 2);
    got = receive(pair.b, 1, ROOM, 0);
    CHECK(!strcmp(got.text, "e") && got.file_count == 2);
    got = receive(pair.b, 9, ROOM, 0);
    CHECK(!strcmp(got.text, "fgh") && got.file_count == 0);
}

CASE(splicing_a_message_that_holds_the_pipe) {
    struct pair pair = pair_new(SOCK_STREAM);
    struct baton pipe = baton_new();
    MUST(SEND_FILES(pair.a, "x", pipe.ends[0]));
    close(pipe.ends[0]);
    EXPECT(splice(pair.b, NULL, pipe.ends[1], NULL, 9, 0), 1);
    EXPECT(poll(&(struct pollfd){.fd = pipe.ends[1]}, 1, -1), 1);
}

CASE(a_socket_in_its_own_inbox_is_collected) {
    struct pair pair = pair_new(SOCK_DGRAM);
    struct baton pipe = send_witness(pair.a);
    MUST(SEND_FILES(pair.a, "x", pair.b));
    close(pair.b);
    CHECK(comes_to_its_end(pipe));
}

CASE(a_cycle_lives_while_something_leads_to_it) {
    struct pair first = pair_new(SOCK_STREAM), second = pair_new(SOCK_STREAM), root = pair_new(SOCK_STREAM);
    MUST(SEND_FILES(first.a, "x", second.b));
    MUST(SEND_FILES(second.a, "x", first.b));
    MUST(SEND_FILES(root.a, "x", first.b));
    struct baton pipe = send_witness(second.a);
    close(first.b);
    close(second.b);
    close(unix_new(SOCK_DGRAM));
    let_it_block();
    int one = receive(root.b, 1, ROOM, 0).files[0];
    struct received got = receive(one, 1, ROOM, MSG_PEEK);
    EXPECT(got.file_count, 1);
    close(one);
    close(unix_new(SOCK_DGRAM));
    let_it_block();
    EXPECT(events(pipe.ends[0]), 0);
    close(got.files[0]);
    CHECK(comes_to_its_end(pipe));
}

CASE(a_cycle_through_a_connection_that_was_never_accepted) {
    struct address name = abstract_name();
    int server = listening(SOCK_STREAM, name, 1), client = connected(SOCK_STREAM, name);
    MUST(SEND_FILES(client, "x", server));
    struct baton pipe = send_witness(client);
    close(unix_new(SOCK_DGRAM));
    EXPECT(events(pipe.ends[0]), 0);
    close(server);
    CHECK(comes_to_its_end(pipe));
}

CASE(a_long_chain_closes) {
    struct rlimit limit;
    MUST(getrlimit(RLIMIT_NOFILE, &limit));
    limit.rlim_cur = limit.rlim_max;
    MUST(setrlimit(RLIMIT_NOFILE, &limit));
    struct pair link = pair_new(SOCK_DGRAM);
    struct baton pipe = send_witness(link.a);
    for (int left = limit.rlim_max > 16000 ? 4000 : 500; left > 0; left--) {
        struct pair next = pair_new(SOCK_DGRAM);
        MUST(SEND_FILES(next.a, "x", link.b));
        close(link.a);
        close(link.b);
        link = next;
    }
    EXPECT(events(pipe.ends[0]), 0);
    close(link.b);
    CHECK(comes_to_its_end(pipe));
}

CASE(an_ordinary_user_has_only_so_many_in_flight) {
    if (geteuid() == 0) return;
    struct pair pair = pair_new(SOCK_DGRAM);
    MUST(setrlimit(RLIMIT_NOFILE, &(struct rlimit){20, 20}));
    int sent = 0;
    while (sent < 30 && SEND_FILES(pair.a, "x", 0) == 1) sent++;
    CHECK(sent <= 21 && errno == ETOOMANYREFS);
}

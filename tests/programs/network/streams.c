// What passes over a TCP connection, and how it ends.
#include "network.h"

#include <sys/sendfile.h>

#define BROKEN (POLLIN | POLLOUT | POLLHUP | POLLRDHUP)

CASE(peeking_counting_and_discarding) {
    struct pair pair = connection();
    EXPECT_STR(received(pair.server, MSG_DONTWAIT), "EAGAIN");
    put(pair.client, "abcdef");
    EXPECT(await(pair.server, POLLIN), POLLIN | POLLOUT);
    EXPECT(count_of(pair.server, FIONREAD), 6);
    EXPECT_STR(received(pair.server, MSG_PEEK), "abcdef");
    FAILS(read(pair.server, BAD, 1), EFAULT);
    EXPECT(recv(pair.server, NULL, 2, MSG_TRUNC), 2);
    EXPECT_STR(received(pair.server, 0), "cdef");
    FAILS(write(pair.client, BAD, 1), EFAULT);
}

CASE(much_data_arrives_in_order) {
    enum { TOTAL = 12 << 20 };
    struct pair pair = connection();
    unsigned char *bytes = malloc(TOTAL), *copy = malloc(TOTAL);
    for (long index = 0; index < TOTAL; index++) bytes[index] = index % 251;
    pid_t child = SPAWN(for (long done = 0, size = 1; done < TOTAL; size = size * 7 % 300007) {
        done += MUST(write(pair.client, bytes + done, size < TOTAL - done ? size : TOTAL - done));
    });
    EXPECT(recv(pair.server, copy, TOTAL, MSG_WAITALL), TOTAL);
    CHECK(!memcmp(bytes, copy, TOTAL));
    EXITS(child, 0);
}

CASE(a_full_connection_is_writable_again_once_read) {
    static char block[65536];
    struct pair pair = connection();
    long sent = 0, count;
    while ((count = send(pair.client, block, sizeof block, MSG_DONTWAIT)) > 0) sent += count;
    EXPECT(errno, EAGAIN);
    while (sent > 0) sent -= MUST(read(pair.server, block, sizeof block));
    EXPECT(await(pair.client, POLLOUT), POLLOUT);
}

CASE(each_direction_ends_alone) {
    struct pair pair = connection();
    put(pair.client, "last");
    OK(shutdown(pair.client, SHUT_WR));
    FAILS(send(pair.client, "x", 1, MSG_NOSIGNAL), EPIPE);
    KILLED(SPAWN(put(pair.client, "x")), SIGPIPE);
    EXPECT(await(pair.server, POLLRDHUP), POLLIN | POLLOUT | POLLRDHUP);
    EXPECT_STR(received(pair.server, 0), "last");
    EXPECT_STR(received(pair.server, 0), "");
    put(pair.server, "answer");
    EXPECT_STR(received(pair.client, 0), "answer");
    OK(shutdown(pair.server, SHUT_WR));
    EXPECT(await(pair.client, POLLRDHUP), BROKEN);
    FAILS(shutdown(pair.client, SHUT_RD), ENOTCONN);
    FAILS(peer_of(pair.client, &(union address){0}), ENOTCONN);
}

CASE(data_still_comes_after_reading_is_shut) {
    struct pair pair = connection();
    OK(shutdown(pair.server, SHUT_RD));
    EXPECT_STR(received(pair.server, 0), "");
    put(pair.client, "more");
    while (count_of(pair.server, FIONREAD) == 0) nap();
    EXPECT_STR(received(pair.server, 0), "more");
}

CASE(the_first_write_to_a_closed_peer_succeeds) {
    struct pair pair = connection();
    close(pair.server);
    EXPECT(await(pair.client, POLLIN), POLLIN | POLLOUT | POLLRDHUP);
    EXPECT(write(pair.client, "x", 1), 1);
    EXPECT(await(pair.client, 0), BROKEN | POLLERR);
    EXPECT_STR(received(pair.client, 0), "");
    FAILS(send(pair.client, "x", 1, MSG_NOSIGNAL), EPIPE);
    EXPECT(events(pair.client), BROKEN);
}

CASE(closing_with_unread_data_resets) {
    struct pair pair = connection();
    put(pair.server, "before");
    put(pair.client, "unread");
    await(pair.server, POLLIN);
    close(pair.server);
    EXPECT(await(pair.client, 0), BROKEN | POLLERR);
    EXPECT_STR(received(pair.client, 0), "before");
    EXPECT_STR(received(pair.client, 0), "ECONNRESET");
    EXPECT_STR(received(pair.client, 0), "");
}

CASE(closing_with_no_linger_resets) {
    struct pair pair = connection();
    MUST(setsockopt(pair.server, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger)));
    close(pair.server);
    await(pair.client, 0);
    FAILS(send(pair.client, "x", 1, MSG_NOSIGNAL), ECONNRESET);
    FAILS(send(pair.client, "x", 1, MSG_NOSIGNAL), EPIPE);
}

CASE(a_reset_outlasts_a_receive_that_had_something) {
    struct pair pair = connection();
    put(pair.server, "part");
    OK(disconnect(pair.server));
    EXPECT_STR(received(pair.client, MSG_WAITALL), "part");
    EXPECT_STR(received(pair.client, 0), "ECONNRESET");
}

CASE(the_urgent_byte_is_kept_apart) {
    struct pair pair = connection();
    EXPECT_STR(received(pair.server, MSG_OOB), "EINVAL");
    EXPECT(send(pair.client, "ab!", 3, MSG_OOB), 3);
    put(pair.client, "cd");
    MUST(shutdown(pair.client, SHUT_WR));
    EXPECT(await(pair.server, POLLRDHUP), POLLIN | POLLPRI | POLLOUT | POLLRDHUP);
    EXPECT(count_of(pair.server, FIONREAD), 2);
    EXPECT(sockatmark(pair.server), 0);
    EXPECT_STR(received(pair.server, 0), "ab");
    EXPECT(sockatmark(pair.server), 1);
    EXPECT_STR(received(pair.server, MSG_OOB), "!");
    EXPECT_STR(received(pair.server, MSG_OOB), "EINVAL");
    EXPECT_STR(received(pair.server, 0), "cd");
}

CASE(the_urgent_byte_can_stay_in_line) {
    struct pair pair = connection();
    MUST(set_option(pair.server, SOL_SOCKET, SO_OOBINLINE, 1));
    MUST(send(pair.client, "ab!", 3, MSG_OOB));
    await(pair.server, POLLPRI);
    EXPECT_STR(received(pair.server, MSG_OOB), "EINVAL");
    EXPECT_STR(received(pair.server, 0), "ab");
    EXPECT_STR(received(pair.server, 0), "!");
}

CASE(files_and_pipes_feed_a_connection) {
    struct pair pair = connection();
    write_file("file", "from a file", 0600);
    EXPECT(sendfile(pair.client, MUST(open("file", O_RDONLY)), NULL, 100), 11);
    struct baton pipe = baton_new();
    EXPECT(splice(pair.server, NULL, pipe.ends[1], NULL, 100, 0), 11);
    EXPECT(splice(pipe.ends[0], NULL, pair.server, NULL, 100, 0), 11);
    EXPECT_STR(received(pair.client, 0), "from a file");
}

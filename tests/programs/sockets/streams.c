// Bytes on a Unix stream: reading, peeking, flow control, waiting, and copies from files and pipes.
#include "sockets.h"

#include <sys/sendfile.h>
#include <sys/time.h>
#include <sys/uio.h>

CASE(writes_have_no_boundaries) {
    struct pair pair = pair_new(SOCK_STREAM);
    EXPECT(send(pair.a, "", 0, 0), 0);
    EXPECT(events(pair.b), WRITABLE);
    FAILS(recv(pair.b, buffer, 0, MSG_DONTWAIT), EAGAIN);
    put(pair.a, "abc");
    EXPECT(writev(pair.a, ((struct iovec[]){{"de", 2}, {NULL, 0}, {"fgh", 3}}), 3), 5);
    EXPECT(count_of(pair.b, FIONREAD), 8);
    CHECK(count_of(pair.a, TIOCOUTQ) >= 8);
    EXPECT(recv(pair.b, buffer, 0, 0), 0);
    FAILS(recv(pair.b, BAD, 1, 0), EFAULT);
    EXPECT_STR(get(pair.b, 5, MSG_PEEK), "abcde");
    EXPECT_STR(get(pair.b, 2, MSG_TRUNC), "ab");
    EXPECT(count_of(pair.b, FIONREAD), 6);
    EXPECT_STR(get(pair.b, 99, MSG_WAITALL | MSG_DONTWAIT), "cdefgh");
    EXPECT(count_of(pair.a, TIOCOUTQ), 0);
    FAILS(send(pair.a, BAD, 1, 0), EFAULT);
    EXPECT(events(pair.b), WRITABLE);
}

CASE(addresses) {
    struct pair pair = pair_new(SOCK_STREAM);
    struct address name = abstract_name(), from;
    FAILS(sendto(pair.a, "x", 1, 0, TO(name)), EISCONN);
    FAILS(sendto(unix_new(SOCK_STREAM), "x", 1, 0, TO(name)), EOPNOTSUPP);
    put(pair.a, "xy");
    CHECK(recvfrom(pair.b, buffer, 1, 0, INTO(from)) == 1 && from.length == 0);
    OK(bind_to(pair.a, name));
    CHECK(recvfrom(pair.b, buffer, 1, 0, INTO(from)) == 1 && same_address(from, name));
}

CASE(peeking_at_an_offset) {
    struct pair pair = pair_new(SOCK_STREAM);
    EXPECT(option(pair.b, SO_PEEK_OFF), -1);
    put(pair.a, "abc");
    put(pair.a, "defg");
    OK(set_option(pair.b, SO_PEEK_OFF, 1));
    EXPECT_STR(get(pair.b, 3, MSG_PEEK), "bcd");
    EXPECT_STR(get(pair.b, 2, 0), "ab");
    EXPECT(option(pair.b, SO_PEEK_OFF), 2);
    EXPECT_STR(get(pair.b, 9, MSG_PEEK), "efg");
    FAILS(recv(pair.b, buffer, 1, MSG_PEEK | MSG_DONTWAIT), EAGAIN);
    OK(set_option(pair.b, SO_PEEK_OFF, -1));
    EXPECT_STR(get(pair.b, 9, MSG_PEEK), "cdefg");
}

CASE(the_send_buffer_sets_how_much_is_held) {
    struct pair pair = pair_new(SOCK_STREAM);
    MUST(set_option(pair.a, SO_SNDBUF, 32768));
    long sent = OK(send(pair.a, buffer, sizeof buffer, MSG_DONTWAIT));
    CHECK(sent >= 32768 && sent <= 3 * 32768);
    FAILS(send(pair.a, "x", 1, MSG_DONTWAIT), EAGAIN);
    EXPECT(events(pair.a), 0);
    EXPECT(drain(pair.b), sent);
    EXPECT(events(pair.a), WRITABLE);
    // It stops being writable well before it is full.
    EXPECT(send(pair.a, buffer, 20000, MSG_DONTWAIT), 20000);
    EXPECT(events(pair.a), 0);
    OK(set_option(pair.a, SO_SNDBUF, 100000));
    EXPECT(events(pair.a), WRITABLE);
    CHECK(fill(pair.a, 1) < 1000);
}

CASE(edges) {
    struct pair pair = pair_new(SOCK_STREAM);
    int set = MUST(epoll_create1(0));
    struct epoll_event event = {.events = EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET};
    fill(pair.a, 4096);
    MUST(epoll_ctl(set, EPOLL_CTL_ADD, pair.a, &event));
    EXPECT(epoll_wait(set, &event, 1, 0), 0);
    drain(pair.b);
    CHECK(epoll_wait(set, &event, 1, 0) == 1 && event.events == EPOLLOUT);
    for (int round = 0; round < 2; round++) {
        EXPECT(epoll_wait(set, &event, 1, 0), 0);
        put(pair.b, "x");
        CHECK(epoll_wait(set, &event, 1, 0) == 1 && event.events == (EPOLLIN | EPOLLOUT));
    }
    close(pair.b);
    CHECK(epoll_wait(set, &event, 1, 0) == 1 && event.events == (EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLHUP));
}

CASE(blocking_calls_move_everything) {
    static unsigned sent[1 << 20], got[1 << 20];
    for (size_t index = 0; index < COUNT(sent); index++) sent[index] = index;
    struct pair pair = pair_new(SOCK_STREAM);
    pid_t child = SPAWN(REQUIRE(write(pair.a, sent, sizeof sent) == sizeof sent);
                        REQUIRE(send(pair.a, sent, 999999, 0) == 999999));
    close(pair.a);
    EXPECT(recv(pair.b, got, sizeof got, MSG_WAITALL), sizeof got);
    CHECK(!memcmp(sent, got, sizeof got));
    EXPECT(recv(pair.b, got, sizeof got, MSG_WAITALL), 999999);
    EXITS(child, 0);
}

CASE(the_low_water_mark) {
    struct pair pair = pair_new(SOCK_STREAM);
    MUST(set_option(pair.b, SO_RCVLOWAT, 4));
    pid_t child = SPAWN(put(pair.a, "ab"); let_it_block(); put(pair.a, "cde"));
    EXPECT(read(pair.b, buffer, 99), 5);
    EXITS(child, 0);
}

static double now(void) {
    struct timespec time;
    MUST(clock_gettime(CLOCK_MONOTONIC, &time));
    return time.tv_sec + time.tv_nsec / 1e9;
}

CASE(timeouts) {
    struct pair pair = pair_new(SOCK_STREAM);
    MUST(set_timeout(pair.a, SO_RCVTIMEO, 0, 40000));
    MUST(set_timeout(pair.a, SO_SNDTIMEO, 0, 10000));
    double start = now();
    FAILS(recv(pair.a, buffer, 1, 0), EAGAIN);
    FAILS(read(pair.a, buffer, 1), EAGAIN);
    CHECK(now() - start >= 0.06);
    put(pair.b, "part");
    EXPECT_STR(get(pair.a, 9, MSG_WAITALL), "part");
    MUST(set_option(pair.a, SO_SNDBUF, 32768));
    long sent = write(pair.a, buffer, sizeof buffer);
    CHECK(sent > 0 && sent < (long)sizeof buffer);
    FAILS(send(pair.a, buffer, 1, 0), EAGAIN);
    int server = listening(SOCK_STREAM, abstract_name(), 1);
    MUST(set_timeout(server, SO_RCVTIMEO, 0, 10000));
    FAILS(accept(server, NULL, NULL), EAGAIN);
}

static int feeder, ticks;

static void feed_on_the_third_tick(int number UNUSED, siginfo_t *info UNUSED, void *context UNUSED) {
    if (++ticks == 3) put(feeder, "x");
}

CASE(a_timeout_keeps_a_call_from_restarting) {
    struct pair pair = pair_new(SOCK_STREAM);
    feeder = pair.b;
    on_signal(SIGALRM, feed_on_the_third_tick, SA_RESTART);
    MUST(setitimer(ITIMER_REAL, &(struct itimerval){{0, 5000}, {0, 5000}}, NULL));
    EXPECT(recv(pair.a, buffer, 1, 0), 1);
    MUST(set_timeout(pair.a, SO_RCVTIMEO, 1000, 0));
    FAILS(recv(pair.a, buffer, 1, 0), EINTR);
    FAILS(read(pair.a, buffer, 1), EINTR);
    MUST(set_option(pair.a, SO_SNDBUF, 32768));
    long sent = write(pair.a, buffer, sizeof buffer);
    CHECK(sent > 0 && sent < (long)sizeof buffer);
    on_signal(SIGALRM, feed_on_the_third_tick, 0);
    FAILS(send(pair.a, buffer, 1, 0), EINTR);
}

CASE(sendfile_and_splice) {
    struct pair pair = pair_new(SOCK_STREAM);
    write_file("file", "0123456789", 0600);
    int file = MUST(open("file", O_RDWR)), ends[2];
    MUST(pipe(ends));
    EXPECT(sendfile(pair.a, file, &(off_t){4}, 99), 6);
    EXPECT(splice(pair.b, NULL, ends[1], NULL, 4, 0), 4);
    EXPECT(splice(ends[0], NULL, pair.b, NULL, 99, 0), 4);
    EXPECT_STR(get(pair.a, 99, 0), "4567");
    EXPECT_STR(get(pair.b, 99, 0), "89");
    pid_t child = SPAWN(let_it_block(); put(pair.a, "late"));
    EXPECT(splice(pair.b, NULL, ends[1], NULL, 99, 0), 4);
    EXITS(child, 0);

    MUST(ftruncate(file, sizeof buffer));
    child = SPAWN(for (long left = sizeof buffer; left > 0;) left -= MUST(sendfile(pair.a, file, NULL, left)));
    EXPECT(recv(pair.b, buffer, sizeof buffer, MSG_WAITALL), sizeof buffer);
    EXPECT_STR(buffer, "0123456789");
    EXITS(child, 0);
}

static struct pair shared;

static void *write_ones(void *unused) {
    static char ones[3000] = {[0 ... 2999] = 1};
    for (int round = 0; round < 1000; round++) REQUIRE(write(shared.a, ones, sizeof ones) == sizeof ones);
    return unused;
}

static void *add_up(void *unused UNUSED) {
    char bytes[1777] = {0};
    long sum = 0;
    for (long count; (count = MUST(read(shared.b, bytes, sizeof bytes)));)
        while (count--) sum += bytes[count];
    return (void *)sum;
}

CASE(threads_share_both_ends) {
    shared = pair_new(SOCK_STREAM);
    MUST(set_option(shared.a, SO_SNDBUF, 8192));
    pthread_t threads[6];
    for (int index = 0; index < 6; index++) threads[index] = thread_start(index < 3 ? write_ones : add_up, NULL);
    long sum = 0;
    for (int index = 0; index < 6; index++) {
        if (index == 3) MUST(shutdown(shared.a, SHUT_WR));
        sum += (long)thread_join(threads[index]);
    }
    EXPECT(sum, 3 * 1000 * 3000);
}

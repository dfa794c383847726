// Pipes and FIFOs.
// also: tmp user
#include "streams.h"

#include <sys/uio.h>

static char big[1 << 20];

CASE(ends_report_their_state) {
    struct pipe p = pipe_new(O_NONBLOCK);
    EXPECT(fcntl(p.in, F_GETFL), O_RDONLY | O_NONBLOCK);
    EXPECT(fcntl(p.out, F_GETFL), O_WRONLY | O_NONBLOCK);
    EXPECT(ready(p.in), 0);
    EXPECT(ready(p.out), POLLOUT);
    FAILS(read(p.in, big, 1), EAGAIN);
    EXPECT(read(p.in, big, 0), 0);
    FAILS(read(p.out, big, 1), EBADF);
    FAILS(write(p.in, "", 1), EBADF);
    FAILS(lseek(p.in, 0, SEEK_CUR), ESPIPE);
    FAILS(pread(p.in, big, 1, 0), ESPIPE);
    FAILS(fsync(p.out), EINVAL);
    put(p.out, "abc");
    EXPECT(unread(p.in), 3);
    close(p.out);
    EXPECT(ready(p.in), POLLIN | POLLHUP);
    EXPECT_STR(get(p.in), "abc");
    EXPECT(ready(p.in), POLLHUP);
    EXPECT(read(p.in, big, 1), 0);
    struct stat status;
    OK(fstat(p.in, &status));
    EXPECT(status.st_mode, S_IFIFO | 0600);
}

CASE(a_failed_pipe_call_leaves_no_descriptor) {
    int ends[2], next = MUST(dup(1));
    close(next);
    FAILS(pipe2(ends, O_APPEND), EINVAL);
    FAILS(pipe(BAD), EFAULT);
    MUST(setrlimit(RLIMIT_NOFILE, &(struct rlimit){next + 1, next + 1}));
    FAILS(pipe(ends), EMFILE);
    EXPECT(dup(1), next);
}

CASE(capacity_is_counted_in_pages) {
    for (const int *size = (const int[]){1, 100, 2049, 4096, 4097, 10000, 100000, 0}; *size; size++) {
        struct pipe p = pipe_new(O_NONBLOCK);
        while (write(p.out, big, *size) > 0) {}
        say("writes of %d: %d bytes, events %d", *size, unread(p.in), ready(p.out));
    }
}

CASE(capacity_can_change) {
    struct pipe p = pipe_new(O_NONBLOCK);
    EXPECT(fcntl(p.in, F_GETPIPE_SZ), 65536);
    EXPECT(fcntl(p.in, F_SETPIPE_SZ, 0), 4096);
    EXPECT(fcntl(p.in, F_SETPIPE_SZ, 9000), 16384);
    EXPECT(write(p.out, big, sizeof big), 16384);
    FAILS(fcntl(p.in, F_SETPIPE_SZ, 4096), EBUSY);
    FAILS(fcntl(MUST(open("/dev/null", O_RDONLY)), F_GETPIPE_SZ), EBADF);
}

CASE(a_blocking_write_goes_on_to_the_end) {
    struct pipe p = pipe_new(0);
    for (size_t at = 0; at < sizeof big; at++) big[at] = at % 251;
    pid_t child = SPAWN(REQUIRE(write(p.out, big, sizeof big) == sizeof big));
    close(p.out);
    size_t total = 0;
    char piece[5000] = {0};
    for (ssize_t count; (count = MUST(read(p.in, piece, sizeof piece))); total += count)
        REQUIRE(!memcmp(piece, big + total, count));
    EXPECT(total, sizeof big);
    EXITS(child, 0);
}

CASE(small_writes_are_not_mixed) {
    struct pipe p = pipe_new(0);
    enum { SIZE = 3000, ROUNDS = 300 };
    pid_t writers[3];
    for (int index = 0; index < 3; index++) {
        memset(big, 'a' + index, SIZE);
        writers[index] = SPAWN(for (int round = 0; round < ROUNDS; round++) MUST(write(p.out, big, SIZE)));
    }
    for (int record = 0; record < 3 * ROUNDS; record++) {
        for (int done = 0; done < SIZE;) done += MUST(read(p.in, big + done, SIZE - done));
        REQUIRE(!memcmp(big, big + 1, SIZE - 1));
    }
    for (int index = 0; index < 3; index++) EXITS(writers[index], 0);
}

CASE(writing_with_no_reader_raises_sigpipe) {
    struct pipe p = pipe_new(0);
    close(p.in);
    EXPECT(ready(p.out), POLLOUT | POLLERR);
    KILLED(SPAWN(MUST(write(p.out, "", 1))), SIGPIPE);
    catch(SIGPIPE, 0);
    EXPECT(write(p.out, "", 0), 0);
    FAILS(write(p.out, "", 1), EPIPE);
    EXPECT(caught, 1);
}

CASE(an_interrupted_write_returns_its_count) {
    struct pipe p = pipe_new(0);
    catch(SIGUSR1, SA_RESTART);
    pid_t child = SPAWN(while (unread(p.in) < 65536) nap(); kill(getppid(), SIGUSR1));
    EXPECT(write(p.out, big, sizeof big), 65536);
    EXITS(child, 0);
}

CASE(faults_lose_nothing) {
    struct pipe p = pipe_new(0);
    char *page = MUST(mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    MUST(mprotect(page + PAGE, PAGE, PROT_NONE));
    FAILS(write(p.out, BAD, 1), EFAULT);
    FAILS(write(p.out, page + PAGE - 2, 4), EFAULT);
    EXPECT(write(p.out, page, 2 * PAGE), PAGE);
    FAILS(read(p.in, BAD, 1), EFAULT);
    FAILS(read(p.in, page + PAGE - 2, 4), EFAULT);
    EXPECT(unread(p.in), PAGE);
}

CASE(faults_among_whole_pages_lose_nothing) {
    struct pipe p = pipe_new(O_NONBLOCK);
    char *short_buffer = map_pages(3, PROT_READ | PROT_WRITE);
    MUST(munmap(short_buffer + 2 * PAGE, PAGE));
    for (int page = 0; page < 8; page++) memset(big + page * PAGE, 'a' + page, PAGE);
    EXPECT(write(p.out, big, 8 * PAGE), 8 * PAGE);
    FAILS(read(p.in, BAD, 4 * PAGE), EFAULT);
    EXPECT(read(p.in, short_buffer, 4 * PAGE), 2 * PAGE);
    EXPECT(write(p.out, short_buffer, 4 * PAGE), 2 * PAGE);
    FAILS(write(p.out, BAD, 4 * PAGE), EFAULT);
    EXPECT(read(p.in, big, sizeof big), 8 * PAGE);
    for (int page = 0; page < 8; page++) CHECK(big[page * PAGE] == "cdefghab"[page]);
}

CASE(a_stream_of_mixed_sizes_arrives_in_order) {
    static const int sizes[] = {65536, 1, 4096, 10000, 8192, 100, 200000, 16384, 4097};
    const int count = sizeof sizes / sizeof *sizes;
    struct pipe p = pipe_new(0);
    for (size_t i = 0; i < sizeof big; i++) big[i] = i % 251;
    size_t total = 0;
    for (int i = 0; i < 20 * count; i++) total += sizes[i % count];
    pid_t child = SPAWN({
        size_t sent = 0;
        for (int i = 0; sent < total; i++) sent += MUST(write(p.out, big + sent % 251, sizes[i % count]));
    });
    close(p.out);
    static char got[200000];
    size_t at = 0;
    for (ssize_t i = 0, length; (length = MUST(read(p.in, got, sizes[i * 2 % count]))) > 0; i++, at += length)
        REQUIRE(memcmp(got, big + at % 251, length) == 0);
    CHECK(at == total);
    EXITS(child, 0);
}

CASE(vectors_are_one_transfer) {
    struct pipe p = pipe_new(0);
    EXPECT(writev(p.out, (struct iovec[]){{"ab", 2}, {NULL, 0}, {"cde", 3}}, 3), 5);
    char first[2] = "", second[9] = "";
    EXPECT(readv(p.in, (struct iovec[]){{first, 1}, {second, 8}}, 2), 5);
    EXPECT_STR(second, "bcde");
    EXPECT(readv(p.in, NULL, 0), 0);
    FAILS(readv(p.in, BAD, 1), EFAULT);
    FAILS(syscall(SYS_readv, p.in, big, 1025), EINVAL);
    FAILS(writev(p.out, (struct iovec[]){{big, -1}}, 1), EINVAL);
}

CASE(packets_keep_their_boundaries) {
    struct pipe p = pipe_new(O_DIRECT);
    put(p.out, "one");
    put(p.out, "two");
    put(p.out, "three");
    EXPECT_STR(get(p.in), "one");
    EXPECT(read(p.in, big, 1), 1);
    EXPECT_STR(get(p.in), "three");
}

CASE(a_pipe_signals_its_owner) {
    struct pipe p = pipe_new(0);
    catch(SIGIO, 0);
    OK(fcntl(p.in, F_SETOWN, getpid()));
    EXPECT(fcntl(p.in, F_GETOWN), getpid());
    OK(fcntl(p.in, F_SETFL, O_ASYNC));
    put(p.out, "x");
    EXPECT(caught, 1);
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGRTMIN);
    sigprocmask(SIG_BLOCK, &set, NULL);
    OK(fcntl(p.in, F_SETSIG, SIGRTMIN));
    put(p.out, "x");
    siginfo_t info;
    EXPECT(sigwaitinfo(&set, &info), SIGRTMIN);
    CHECK(info.si_code == POLL_IN && info.si_fd == p.in && info.si_band == (POLLIN | POLLRDNORM));
}

CASE(opening_a_fifo_waits_for_a_partner) {
    MUST(mkfifo("fifo", 0600));
    FAILS(open("fifo", O_WRONLY | O_NONBLOCK), ENXIO);
    pid_t child = SPAWN(put(MUST(open("fifo", O_WRONLY)), "hello"));
    int fd = OK(open("fifo", O_RDONLY));
    EXPECT_STR(get(fd), "hello");
    EXITS(child, 0);
    EXPECT(ready(fd), POLLHUP);
    // A reader that has seen no writer sees no hang-up.
    EXPECT(ready(MUST(open("fifo", O_RDONLY | O_NONBLOCK))), 0);
}

CASE(a_fifo_hangs_up_as_soon_as_its_writer_closes) {
    MUST(mkfifo("fifo", 0600));
    int fd = MUST(open("fifo", O_RDONLY | O_NONBLOCK)), late = 0;
    for (int i = 0; i < 300; i++) {
        close(MUST(open("fifo", O_WRONLY)));
        late += ready(fd) != POLLHUP;
    }
    EXPECT(late, 0);
}

CASE(a_fifo_forgets_its_bytes_at_the_last_close) {
    MUST(mkfifo("fifo", 0600));
    int fd = MUST(open("fifo", O_RDWR));
    put(fd, "gone");
    EXPECT(ready(fd), POLLIN | POLLOUT);
    close(fd);
    EXPECT(unread(MUST(open("fifo", O_RDWR))), 0);
}

CASE(a_pipe_opens_again_through_dev_fd) {
    struct pipe p = pipe_new(0);
    char path[32];
    sprintf(path, "/dev/fd/%d", p.in);
    put(MUST(open(path, O_WRONLY)), "back");
    EXPECT_STR(get(p.in), "back");
}

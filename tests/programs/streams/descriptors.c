// Descriptors, offsets and the plain devices.
// also: tmp
#include "streams.h"

#include <sys/eventfd.h>
#include <sys/sysmacros.h>
#include <sys/uio.h>

static int file_with(const char *text, int flags) {
    write_file("file", text, 0600);
    return MUST(open("file", flags));
}

CASE(copies_share_offset_and_status_but_not_close_on_exec) {
    int fd = file_with("abcdef", O_RDWR | O_CLOEXEC), copy = OK(dup(fd));
    EXPECT(lseek(fd, 4, SEEK_SET), 4);
    EXPECT(unread(copy), 2);
    EXPECT_STR(get(copy), "ef");
    EXPECT(fcntl(fd, F_GETFD), FD_CLOEXEC);
    EXPECT(fcntl(copy, F_GETFD), 0);
    OK(fcntl(fd, F_SETFL, O_APPEND | O_RDONLY | O_TRUNC));
    OK(ioctl(fd, FIONBIO, &(int){1}));
    EXPECT(fcntl(copy, F_GETFL) & (O_ACCMODE | O_APPEND | O_NONBLOCK | O_TRUNC), O_RDWR | O_APPEND | O_NONBLOCK);
    OK(ioctl(copy, FIOCLEX));
    EXPECT(fcntl(copy, F_GETFD), FD_CLOEXEC);
    FAILS(ioctl(fd, TCGETS, (char[64]){0}), ENOTTY);
    FAILS(fcntl(fd, 12345), EINVAL);
}

CASE(numbers_are_the_lowest_free_within_the_limit) {
    MUST(setrlimit(RLIMIT_NOFILE, &(struct rlimit){200, 200}));
    EXPECT(fcntl(1, F_DUPFD, 63), 63);
    EXPECT(fcntl(1, F_DUPFD_CLOEXEC, 63), 64);
    EXPECT(dup2(64, 64), 64);
    EXPECT(fcntl(64, F_GETFD), FD_CLOEXEC);
    EXPECT(dup3(1, 199, O_CLOEXEC), 199);
    FAILS(fcntl(1, F_DUPFD, 199), EMFILE);
    FAILS(fcntl(1, F_DUPFD, 200), EINVAL);
    FAILS(fcntl(1, F_DUPFD, -1), EINVAL);
    FAILS(dup2(1, 200), EBADF);
    FAILS(dup2(1, -1), EBADF);
    FAILS(dup2(100, 100), EBADF);
    FAILS(dup3(1, 1, 0), EINVAL);
    FAILS(dup3(1, 9, O_NONBLOCK), EINVAL);
    FAILS(close(-1), EBADF);
}

CASE(a_range_is_closed_or_marked) {
    for (int fd = 20; fd < 24; fd++) MUST(dup2(1, fd));
    FAILS(close_range(21, 20, 0), EINVAL);
    FAILS(close_range(20, 21, 1), EINVAL);
    OK(close_range(20, 20, CLOSE_RANGE_CLOEXEC));
    OK(close_range(22, ~0U, CLOSE_RANGE_UNSHARE));
    EXPECT(fcntl(20, F_GETFD), FD_CLOEXEC);
    EXPECT(fcntl(21, F_GETFD), 0);
    FAILS(fcntl(22, F_GETFD), EBADF);
    FAILS(fcntl(23, F_GETFD), EBADF);
}

CASE(positional_transfers_leave_the_offset) {
    int fd = file_with("abcdef", O_RDWR);
    char text[8] = "";
    EXPECT(pwrite(fd, "X", 1, 2), 1);
    EXPECT(pwritev(fd, (struct iovec[]){{"Y", 1}, {"Z", 1}}, 2, 4), 2);
    EXPECT(pwritev2(fd, &(struct iovec){"!", 1}, 1, 0, RWF_APPEND | RWF_DSYNC), 1);
    EXPECT(preadv(fd, &(struct iovec){text, 7}, 1, 1), 6);
    EXPECT_STR(text, "bXdYZ!");
    EXPECT(lseek(fd, 0, SEEK_CUR), 0);
    EXPECT(preadv2(fd, &(struct iovec){text, 2}, 1, -1, 0), 2);
    EXPECT(lseek(fd, 0, SEEK_CUR), 2);
    FAILS(pread(fd, text, 1, -1), EINVAL);
    FAILS(pread(fd, text, 2, INT64_MAX), EINVAL);
    FAILS(preadv2(fd, &(struct iovec){text, 2}, 1, 0, 1 << 20), EOPNOTSUPP);
    FAILS(lseek(fd, 0, 5), EINVAL);
}

CASE(hints_and_syncs_check_their_arguments) {
    int fd = file_with("abc", O_RDWR), stream = pipe_new(0).in;
    OK(fsync(fd));
    OK(fdatasync(fd));
    OK(sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER));
    FAILS(sync_file_range(fd, -1, 0, 0), EINVAL);
    FAILS(sync_file_range(stream, 0, 0, 0), ESPIPE);
    EXPECT(posix_fadvise(fd, 0, 0, POSIX_FADV_SEQUENTIAL), 0);
    EXPECT(posix_fadvise(stream, 0, 0, POSIX_FADV_SEQUENTIAL), ESPIPE);
    OK(readahead(fd, 0, 10));
    FAILS(readahead(stream, 0, 10), EINVAL);
}

CASE(the_plain_devices) {
    static char bytes[300000], other[sizeof bytes];
    int null = MUST(open("/dev/null", O_RDWR)), zero = MUST(open("/dev/zero", O_RDWR));
    EXPECT(read(null, bytes, 1), 0);
    EXPECT(write(null, BAD, 5), 5);
    EXPECT(lseek(null, 9, SEEK_SET), 0);
    EXPECT(ready(null), POLLIN | POLLOUT);
    FAILS(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, null, 0), ENODEV);
    FAILS(write(MUST(open("/dev/full", O_WRONLY)), "", 1), ENOSPC);
    EXPECT(read(MUST(open("/dev/urandom", O_RDONLY)), bytes, sizeof bytes), sizeof bytes);
    CHECK(memcmp(bytes + sizeof bytes - 32, other, 32));
    EXPECT(read(zero, bytes, sizeof bytes), sizeof bytes);
    CHECK(!memcmp(bytes, other, sizeof bytes));
    FAILS(read(zero, BAD, 1), EFAULT);
    char *shared = OK(mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, zero, 0));
    EXITS(SPAWN(*shared = 7), 0);
    EXPECT(*shared, 7);
    struct stat status;
    OK(fstat(zero, &status));
    CHECK(status.st_mode == (S_IFCHR | 0666) && status.st_rdev == makedev(1, 5));
}

CASE(an_event_counter_adds_up) {
    int fd = OK(eventfd(2, EFD_NONBLOCK));
    eventfd_t value;
    OK(eventfd_write(fd, 3));
    FAILS(read(fd, &value, 7), EINVAL);
    CHECK(eventfd_read(fd, &value) == 0 && value == 5);
    FAILS(eventfd_read(fd, &value), EAGAIN);
    EXPECT(ready(fd), POLLOUT);
    FAILS(eventfd_write(fd, UINT64_MAX), EINVAL);
    OK(eventfd_write(fd, UINT64_MAX - 1));
    EXPECT(ready(fd), POLLIN);
    FAILS(eventfd_write(fd, 1), EAGAIN);
    FAILS(eventfd(0, 2), EINVAL);
    fd = OK(eventfd(0, EFD_SEMAPHORE));
    pid_t child = SPAWN(nap(); MUST(eventfd_write(fd, 2)));
    CHECK(eventfd_read(fd, &value) == 0 && value == 1);
    EXPECT(ready(fd), POLLIN | POLLOUT);
    EXITS(child, 0);
}

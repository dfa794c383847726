// The contents and length of regular files.
// also: tmp layer
#include "files.h"

#include <sys/ioctl.h>

enum { MIB = 1 << 20 };

static char byte_at(int fd, off_t offset) {
    char byte;
    REQUIRE(pread(fd, &byte, 1, offset) == 1);
    return byte;
}

CASE(large_transfers) {
    static char out[3 * MIB + 5], in[sizeof out + 9];
    for (size_t index = 0; index < sizeof out; index++) out[index] = index % 251;
    int fd = new_file("file"), left;
    EXPECT(pwrite(fd, out, sizeof out, 7), sizeof out);
    EXPECT(pread(fd, in, sizeof in, 7), sizeof out);
    CHECK(!memcmp(in, out, sizeof out));
    OK(ioctl(fd, FIONREAD, &left));
    EXPECT(left, sizeof out + 7);
    EXPECT(pread(fd, in, 1, 4 * MIB), 0);
}

CASE(bad_buffers) {
    int fd = new_file("file");
    FAILS(pwrite(fd, BAD, 10, 100), EFAULT);
    EXPECT(pwrite(fd, "", 0, 200), 0);
    EXPECT(fstat_of(fd).st_size, 0);
    EXPECT(read(fd, BAD, 10), 0);
    EXPECT(write(fd, "abc", 3), 3);
    FAILS(pread(fd, BAD, 10, 0), EFAULT);
}

CASE(appending) {
    int plain = new_file("file"), log = MUST(open("file", O_WRONLY | O_APPEND));
    MUST(write(plain, "abc", 3));
    EXPECT(write(log, "de", 2), 2);
    EXPECT(lseek(log, 0, SEEK_CUR), 5);
    EXPECT(pwrite(log, "f", 1, 0), 1);
    EXPECT_STR(read_file("file"), "abcdef");
    EXPECT(lseek(plain, -1, SEEK_END), 5);
    FAILS(lseek(plain, -7, SEEK_END), EINVAL);
}

CASE(truncating) {
    int fd = new_file("file");
    MUST(write(fd, "abcdef", 6));
    OK(ftruncate(fd, 2));
    OK(truncate("file", MIB));
    CHECK(byte_at(fd, 1) == 'b' && byte_at(fd, 2) == 0 && byte_at(fd, MIB - 1) == 0);
    EXPECT(lseek(fd, 0, SEEK_CUR), 6);
    FAILS(ftruncate(fd, -1), EINVAL);
    FAILS(ftruncate(MUST(open("file", O_RDONLY)), 0), EINVAL);
    FAILS(truncate(".", 0), EISDIR);
    FAILS(truncate("/dev/null", 0), EINVAL);
    OK(fsync(fd));
    OK(fdatasync(MUST(open(".", O_RDONLY))));
}

CASE(holes) {
    int fd = new_file("file");
    off_t far = 1L << 36;
    MUST(pwrite(fd, repeated('a', PAGE), PAGE, 0));
    MUST(pwrite(fd, "b", 1, far));
    CHECK(fstat_of(fd).st_blocks < 1000);
    EXPECT(lseek(fd, 5, SEEK_DATA), 5);
    EXPECT(lseek(fd, 5, SEEK_HOLE), PAGE);
    EXPECT(lseek(fd, PAGE, SEEK_DATA), far);
    EXPECT(lseek(fd, far, SEEK_HOLE), far + 1);
    FAILS(lseek(fd, far + 1, SEEK_DATA), ENXIO);
    FAILS(lseek(fd, -1, SEEK_HOLE), ENXIO);
}

CASE(allocating) {
    int fd = new_file("file");
    OK(fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, MIB));
    CHECK(fstat_of(fd).st_size == 0 && fstat_of(fd).st_blocks >= MIB / 512);
    MUST(write(fd, repeated('a', PAGE + 10), PAGE + 10));
    OK(fallocate(fd, 0, 1, 3 * PAGE));
    EXPECT(fstat_of(fd).st_size, 3 * PAGE + 1);
    OK(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 1, PAGE));
    CHECK(byte_at(fd, 0) == 'a' && byte_at(fd, 1) == 0 && byte_at(fd, PAGE) == 0 && byte_at(fd, PAGE + 1) == 'a');
    FAILS(fallocate(fd, FALLOC_FL_PUNCH_HOLE, 0, 1), EOPNOTSUPP);
    FAILS(fallocate(fd, 0, 0, 0), EINVAL);
    FAILS(fallocate(fd, 0, LONG_MAX, LONG_MAX), EFBIG);
    FAILS(fallocate(MUST(open("file", O_RDONLY)), 0, 0, 1), EBADF);
    FAILS(fallocate(baton_new().ends[1], 0, 0, 1), ESPIPE);
}

CASE(a_mapping_and_transfers_agree) {
    int fd = new_file("file");
    MUST(pwrite(fd, "before", 6, PAGE));
    char *view = MUST(mmap(NULL, 4 * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0));
    EXPECT_STR(view + PAGE, "before");
    view[0] = 'x';
    EXPECT(byte_at(fd, 0), 'x');
    MUST(pwrite(fd, "after", 5, 3 * PAGE));
    EXPECT_STR(view + 3 * PAGE, "after");
    MUST(ftruncate(fd, PAGE + 2));
    MUST(ftruncate(fd, 2 * PAGE));
    EXPECT_STR(view + PAGE, "be");
    EXPECT(pread(fd, view + 1, 2, PAGE), 2);
    EXPECT_STR(view, "xbe");
}

CASE(the_limit_on_size) {
    int fd = new_file("file"), log = MUST(open("file", O_WRONLY | O_APPEND));
    MUST(setrlimit(RLIMIT_FSIZE, &(struct rlimit){MIB, MIB}));
    KILLED(SPAWN(MUST(ftruncate(fd, MIB + 1))), SIGXFSZ);
    signal(SIGXFSZ, SIG_IGN);
    EXPECT(pwrite(fd, "abcd", 4, MIB - 2), 2);
    FAILS(pwrite(fd, "a", 1, MIB), EFBIG);
    FAILS(write(log, "a", 1), EFBIG);
    FAILS(fallocate(fd, 0, MIB, 1), EFBIG);
    OK(ftruncate(fd, MIB));
}

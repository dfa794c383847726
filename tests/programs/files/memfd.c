// Files with no name, and their seals.
#include "files.h"

static int sealed(int seals) {
    int fd = MUST(memfd_create("sealed", MFD_ALLOW_SEALING));
    MUST(write(fd, "abcd", 4));
    MUST(fcntl(fd, F_ADD_SEALS, seals));
    return fd;
}

CASE(creating) {
    int fd = OK(memfd_create(repeated('a', 249), MFD_CLOEXEC));
    CHECK(S_ISREG(fstat_of(fd).st_mode) && fstat_of(fd).st_nlink == 0);
    say("flags %o", fcntl(fd, F_GETFL));
    EXPECT(fcntl(fd, F_GET_SEALS), F_SEAL_SEAL);
    FAILS(fcntl(fd, F_ADD_SEALS, F_SEAL_GROW), EPERM);
    FAILS(memfd_create(repeated('a', 250), 0), EINVAL);
    FAILS(memfd_create("a", 0x100), EINVAL);
    FAILS(memfd_create(BAD, 0), EFAULT);
    FAILS(fcntl(baton_new().ends[0], F_GET_SEALS), EINVAL);
}

CASE(seals_on_the_length) {
    int fd = sealed(F_SEAL_SHRINK);
    FAILS(ftruncate(fd, 3), EPERM);
    OK(ftruncate(fd, 5));
    OK(fcntl(fd, F_ADD_SEALS, F_SEAL_GROW));
    FAILS(ftruncate(fd, 6), EPERM);
    FAILS(pwrite(fd, "a", 1, 5), EPERM);
    FAILS(fallocate(fd, 0, 0, 6), EPERM);
    EXPECT(pwrite(fd, "a", 1, 4), 1);
    FAILS(fcntl(fd, F_ADD_SEALS, 0x1000), EINVAL);
}

CASE(seals_on_the_contents) {
    int fd = sealed(0);
    char *view = MUST(mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0));
    FAILS(fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE), EBUSY);
    OK(fcntl(fd, F_ADD_SEALS, F_SEAL_FUTURE_WRITE));
    view[0] = 'x';
    FAILS(pwrite(fd, "a", 1, 0), EPERM);
    FAILS(mmap(NULL, PAGE, PROT_WRITE, MAP_SHARED, fd, 0), EPERM);
    MUST(munmap(view, PAGE));
    OK(fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE));
    FAILS(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, 1), EPERM);
    EXPECT_STR(MUST(mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE, fd, 0)), "xbcd");
}

ROLE(exit) { _exit(7); }

CASE(running_one) {
    int from = MUST(open(test_program, O_RDONLY)), fd = MUST(memfd_create("program", 0));
    char buffer[4096];
    for (ssize_t count; (count = MUST(read(from, buffer, sizeof buffer)));) MUST(write(fd, buffer, count));
    EXITS(SPAWN(MUST(fexecve(fd, ROLE_ARGV(exit), environ))), 7);
}

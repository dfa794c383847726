// The forms of the file calls that the C library does not use by itself.
// also: tmp user
#include "test.h"
#include <sys/eventfd.h>
#include <sys/stat.h>

#define SYS_fchmodat2_ 452

static mode_t mode_of(const char *path) {
    struct stat status;
    MUST(lstat(path, &status));
    return status.st_mode;
}

CASE(the_forms_with_no_folder) {
#ifdef SYS_open
    int fd = OK(syscall(SYS_open, "file", O_CREAT | O_WRONLY, 0666));
    EXPECT(mode_of("file"), S_IFREG | 0644);
    OK(syscall(SYS_mknod, "fifo", S_IFIFO | 0600, 0));
    EXPECT(mode_of("fifo"), S_IFIFO | 0600);
    MUST(symlink("missing", "link"));
    OK(syscall(SYS_lchown, "link", getuid(), -1));
#else
    int fd = MUST(creat("file", 0666));
    MUST(symlink("missing", "link"));
#endif
    FAILS(chown("link", getuid(), -1), ENOENT);
    OK(syncfs(fd));
    FAILS(syncfs(-1), EBADF);
    EXPECT(syscall(SYS_sync), 0);
}

#ifdef SYS_pipe
CASE(the_forms_with_no_flags) {
    int ends[2];
    OK(syscall(SYS_pipe, ends));
    EXPECT(fcntl(ends[0], F_GETFD), 0);
    FAILS(syscall(SYS_pipe, BAD), EFAULT);
    eventfd_t count = 0;
    OK(eventfd_read(MUST(syscall(SYS_eventfd, 7)), &count));
    EXPECT(count, 7);
}
#endif

CASE(the_forms_that_start_at_a_folder) {
    MUST(mkdir("top", 0755));
    int top = MUST(open("top", O_PATH));
    OK(mkdirat(top, "inner", 0777));
    EXPECT(mode_of("top/inner"), S_IFDIR | 0755);
    OK(symlinkat("inner", top, "link"));
    OK(syscall(SYS_faccessat, top, "link", X_OK));
    FAILS(syscall(SYS_faccessat, top, "top", F_OK), ENOENT);
    OK(syscall(SYS_fchmodat, top, "link", 0711));
    EXPECT(mode_of("top/inner"), S_IFDIR | 0711);
    OK(fchownat(top, "link", -1, getgid(), AT_SYMLINK_NOFOLLOW));
    FAILS(fchownat(top, "link", -1, -1, AT_REMOVEDIR), EINVAL);
    // Linux has had this one since 6.6.
    long result = syscall(SYS_fchmodat2_, top, "inner", 0700, AT_SYMLINK_NOFOLLOW);
    CHECK(result == 0 ? mode_of("top/inner") == (S_IFDIR | 0700) : errno == ENOSYS);
}

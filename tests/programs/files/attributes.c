// What stat reports, times, and extended attributes.
// also: tmp user
#include "files.h"

#include <sys/statfs.h>
#include <sys/sysmacros.h>
#include <sys/time.h>
#include <sys/xattr.h>
#include <utime.h>

CASE(the_calls_agree) {
    int fd = new_file("file");
    MUST(write(fd, "abc", 3));
    struct stat named, open = fstat_of(fd);
#ifdef SYS_stat
    OK(syscall(SYS_stat, "file", &named));
    CHECK(!memcmp(&named, &open, sizeof open));
    OK(syscall(SYS_lstat, "file", &named));
#else
    OK(syscall(SYS_newfstatat, AT_FDCWD, "file", &named, 0));
    CHECK(!memcmp(&named, &open, sizeof open));
#endif
    OK(syscall(SYS_fstat, fd, &named));
    CHECK(named.st_uid == geteuid() && named.st_gid == getegid());
    struct statx x;
    OK(statx(fd, "", AT_EMPTY_PATH, STATX_BASIC_STATS, &x));
    EXPECT(x.stx_mask & STATX_BASIC_STATS, STATX_BASIC_STATS);
    CHECK(x.stx_ino == open.st_ino && x.stx_size == 3 && x.stx_mode == open.st_mode && x.stx_nlink == 1);
    CHECK(makedev(x.stx_dev_major, x.stx_dev_minor) == open.st_dev);
    CHECK(x.stx_mtime.tv_sec == open.st_mtim.tv_sec && x.stx_mtime.tv_nsec == open.st_mtim.tv_nsec);
    CHECK(stat_of("/dev/null").st_rdev == makedev(1, 3));
    FAILS(syscall(SYS_fstat, AT_FDCWD, &named), EBADF);
    FAILS(fstat(fd, BAD), EFAULT);
    FAILS(fstatat(AT_FDCWD, "file", &named, 1), EINVAL);
    FAILS(statx(AT_FDCWD, "file", 0, STATX__RESERVED, &x), EINVAL);
    struct statfs by_path, by_descriptor;
    OK(statfs("file", &by_path));
    OK(fstatfs(fd, &by_descriptor));
    CHECK(by_path.f_type == by_descriptor.f_type && by_path.f_namelen == 255 && by_path.f_blocks > 0);
}

CASE(setting_times) {
    int fd = new_file("file");
    MUST(symlink("file", "link"));
    OK(utimensat(AT_FDCWD, "link", (struct timespec[]){{10, 1}, {20, 2}}, 0));
    OK(futimens(fd, (struct timespec[]){{0, UTIME_OMIT}, {-30, 3}}));
    struct stat status = stat_of("file");
    CHECK(status.st_atime == 10 && status.st_atim.tv_nsec == 1 && status.st_mtime == -30 && status.st_mtim.tv_nsec == 3);
    OK(utimensat(AT_FDCWD, "link", (struct timespec[]){{40, 0}, {50, 0}}, AT_SYMLINK_NOFOLLOW));
    CHECK(stat_of("link").st_mtime == 50 && stat_of("file").st_mtime == -30);
#ifdef SYS_utimes
    OK(syscall(SYS_utimes, "file", (struct timeval[]){{1, 2}, {3, 4}}));
    EXPECT(stat_of("file").st_mtim.tv_nsec, 4000);
    OK(syscall(SYS_utime, "file", &(struct utimbuf){5, 6}));
    EXPECT(stat_of("file").st_mtime, 6);
    OK(syscall(SYS_futimesat, fd, NULL, NULL));
    CHECK(stat_of("file").st_mtime > 1000);
#endif
    FAILS(futimens(fd, (struct timespec[]){{0, 1000000000}, {0, 0}}), EINVAL);
#ifdef SYS_utimes
    FAILS(syscall(SYS_utimes, "file", (struct timeval[]){{0, 1000000}, {0, 0}}), EINVAL);
#endif
    OK(utimensat(AT_FDCWD, "missing", (struct timespec[]){{0, UTIME_OMIT}, {0, UTIME_OMIT}}, 0));
}

#define MODIFIES(path, action) CHECK((MUST(utime(path, &(struct utimbuf){1, 1})), MUST(action), stat_of(path).st_mtime > 1))

CASE(changes_set_the_time) {
    int fd = new_file("file");
    MODIFIES("file", write(fd, "a", 1));
    MODIFIES("file", ftruncate(fd, 0));
    MODIFIES("file", creat("file", 0644));
    MODIFIES(".", mkdir("folder", 0755));
    MODIFIES("folder", rename("file", "folder/file"));
    MODIFIES(".", link("folder/file", "file"));
    MODIFIES(".", unlink("file"));
}

CASE(extended_attributes) {
    int fd = new_file("file");
    char text[32] = "";
    MUST(symlink("file", "link"));
    // Before Linux 6.6, tmpfs has none for users.
    if (getxattr("file", "user.a", NULL, 0) == -1 && errno == EOPNOTSUPP) return say("skipped: the file system has none");
    FAILS(getxattr("file", "user.a", text, sizeof text), ENODATA);
    FAILS(setxattr("file", "user.a", "x", 1, XATTR_REPLACE), ENODATA);
    OK(setxattr("link", "user.a", "value", 5, XATTR_CREATE));
    FAILS(fsetxattr(fd, "user.a", "x", 1, XATTR_CREATE), EEXIST);
    EXPECT(fgetxattr(fd, "user.a", NULL, 0), 5);
    FAILS(getxattr("file", "user.a", text, 2), ERANGE);
    EXPECT(lgetxattr("file", "user.a", text, sizeof text), 5);
    EXPECT_STR(text, "value");
    EXPECT(listxattr("link", text, sizeof text), 7);
    EXPECT_STR(text, "user.a");
    FAILS(flistxattr(fd, text, 3), ERANGE);
    EXPECT(llistxattr("link", text, sizeof text), 0);
    FAILS(lsetxattr("link", "user.a", "x", 1, 0), EPERM);
    FAILS(lgetxattr("link", "user.a", text, sizeof text), ENODATA);
    FAILS(setxattr("file", "unknown.a", "x", 1, 0), EOPNOTSUPP);
    FAILS(setxattr("file", "user.", "x", 1, 0), EINVAL);
    FAILS(setxattr("file", "", "x", 1, 0), ERANGE);
    FAILS(setxattr("file", "user.a", BAD, 65537, 0), E2BIG);
    OK(fremovexattr(fd, "user.a"));
    FAILS(removexattr("file", "user.a"), ENODATA);
    FAILS(lremovexattr("link", "user.a"), EPERM);
    OK(setxattr(".", "user.empty", NULL, 0, 0));
    EXPECT(getxattr(".", "user.empty", text, sizeof text), 0);
}

// Path resolution, and a process's working folder.
// also: tmp user
#include "files.h"

#include <linux/openat2.h>

static struct stat status;

CASE(bad_paths) {
    touch("file");
    FAILS(stat("", &status), ENOENT);
    FAILS(stat(BAD, &status), EFAULT);
    FAILS(stat("missing/x", &status), ENOENT);
    FAILS(stat("missing/..", &status), ENOENT);
    FAILS(stat("file/", &status), ENOTDIR);
    FAILS(stat("file/.", &status), ENOTDIR);
    FAILS(stat("file/..", &status), ENOTDIR);
    FAILS(stat(repeated('a', 255), &status), ENOENT);
    FAILS(stat(repeated('a', 256), &status), ENAMETOOLONG);
    FAILS(mkdir(repeated('a', 256), 0755), ENAMETOOLONG);
    FAILS(creat(repeated('a', 256), 0644), ENAMETOOLONG);
    OK(stat(repeated('/', PATH_MAX - 1), &status));
    FAILS(stat(repeated('/', PATH_MAX), &status), ENAMETOOLONG);
    OK(creat("a b\r\n\xc3\xa9\xff", 0644));
    OK(stat(".//./a b\r\n\xc3\xa9\xff", &status));
}

CASE(starting_folders) {
    int file = new_file("file");
    FAILS(fstatat(file, "x", &status, 0), ENOTDIR);
    FAILS(fstatat(99, "x", &status, 0), EBADF);
    OK(fstatat(99, "/", &status, 0));
    FAILS(fstatat(file, "", &status, 0), ENOENT);
    OK(fstatat(AT_FDCWD, "", &status, AT_EMPTY_PATH));
    CHECK(status.st_ino == stat_of(".").st_ino);
    CHECK(stat_of("/../..").st_ino == stat_of("/").st_ino);
}

CASE(symbolic_links) {
    folder("a");
    folder("a/b");
    touch("a/file");
    MUST(symlink("a/b", "link"));
    MUST(symlink("a/file", "to_file"));
    MUST(symlink("a/file/", "slashed"));
    MUST(symlink("loop", "loop"));
    OK(stat("link/../file", &status));
    CHECK(S_ISLNK(stat_of("link").st_mode) && S_ISDIR(stat_of("link/").st_mode));
    EXPECT(stat_of("link").st_size, 3);
    FAILS(lstat("to_file/", &status), ENOTDIR);
    FAILS(open("to_file/", O_RDONLY), ENOTDIR);
    FAILS(stat("slashed", &status), ENOTDIR);
    FAILS(stat("loop", &status), ELOOP);
    FAILS(symlink("", "empty"), ENOENT);
    char target[8] = "";
    EXPECT(readlink("to_file", target, 3), 3);
    EXPECT_STR(target, "a/f");
    FAILS(readlink("a", target, sizeof target), EINVAL);
    FAILS(readlink("link", target, 0), EINVAL);
    FAILS(readlink("link", BAD, 8), EFAULT);
    FAILS(readlink("", target, sizeof target), ENOENT);
    MUST(unlink("link"));
    MUST(symlink("a", "link"));
    OK(stat("link/file", &status));
}

CASE(forty_links_and_no_more) {
    folder("0");
    for (int index = 1; index <= 41; index++) {
        char target[16], name[16];
        sprintf(target, "%d/.", index - 1);
        sprintf(name, "%d", index);
        MUST(symlink(target, name));
    }
    OK(stat("40", &status));
    OK(open("40", O_RDONLY));
    FAILS(stat("41", &status), ELOOP);
    FAILS(stat("20/../21", &status), ELOOP);
}

CASE(the_working_folder_follows_renames) {
    folder("a");
    folder("a/b");
    folder("c");
    int top = MUST(open(".", O_PATH));
    MUST(chdir("a/b"));
    OK(renameat(top, "a/b", top, "c/moved"));
    EXPECT_STR(folder_name(), "moved");
    OK(fstatat(top, "c", &status, 0));
    CHECK(status.st_ino == stat_of("..").st_ino);
    char path[PATH_MAX];
    FAILS(syscall(SYS_getcwd, path, 2), ERANGE);
    OK(unlinkat(top, "c/moved", AT_REMOVEDIR));
    FAILS(syscall(SYS_getcwd, path, sizeof path), ENOENT);
    EXPECT(stat_of(".").st_nlink, 0);
    FAILS(creat("file", 0644), ENOENT);
    FAILS(mkdir("folder", 0755), ENOENT);
    OK(chdir(".."));
    EXPECT_STR(folder_name(), "c");
    FAILS(fchdir(new_file("file")), ENOTDIR);
    FAILS(chdir("file"), ENOTDIR);
}

CASE(a_deep_tree) {
    enum { DEPTH = 5000 };
    for (int level = 0; level < DEPTH; level++) {
        folder("d");
        MUST(chdir("d"));
    }
    char path[PATH_MAX];
    FAILS(syscall(SYS_getcwd, path, sizeof path), ENAMETOOLONG);
    for (int level = 0; level < DEPTH; level++) {
        MUST(chdir(".."));
        MUST(rmdir("d"));
    }
    EXPECT_STR(folder_name(), "a_deep_tree");
}

static long confined(int from, const char *path, uint64_t resolve) {
    struct open_how how = {.flags = O_RDONLY, .resolve = resolve};
    long fd;
    // Linux gives up if anyone on the machine renames something meanwhile.
    do fd = syscall(SYS_openat2, from, path, &how, sizeof how);
    while (fd == -1 && errno == EAGAIN);
    return fd;
}

CASE(limits_on_resolution) {
    folder("top");
    folder("top/inner");
    touch("top/file");
    MUST(symlink("/file", "top/absolute"));
    int top = MUST(open("top", O_PATH));
    OK(confined(top, "inner/../file", RESOLVE_BENEATH));
    FAILS(confined(top, "../top/file", RESOLVE_BENEATH), EXDEV);
    FAILS(confined(top, "absolute", RESOLVE_BENEATH), EXDEV);
    FAILS(confined(top, "/", RESOLVE_BENEATH), EXDEV);
    OK(confined(top, "absolute", RESOLVE_IN_ROOT));
    OK(confined(top, "/../../file", RESOLVE_IN_ROOT));
    FAILS(confined(top, "absolute", RESOLVE_NO_SYMLINKS), ELOOP);
    FAILS(confined(top, "/dev/null", RESOLVE_NO_XDEV), EXDEV);
    FAILS(confined(top, "file", RESOLVE_BENEATH | RESOLVE_IN_ROOT), EINVAL);
    FAILS(confined(top, "file", 1 << 20), EINVAL);
    struct open_how how = {.mode = 0644};
    FAILS(syscall(SYS_openat2, top, "file", &how, sizeof how), EINVAL);
    FAILS(syscall(SYS_openat2, top, "file", &how, 8), EINVAL);
}

CASE(a_new_root) {
    folder("root");
    touch("root/file");
    if (geteuid() != 0) {
        FAILS(chroot("root"), EPERM);
        return;
    }
    char path[PATH_MAX];
    OK(chroot("root"));
    OK(syscall(SYS_getcwd, path, sizeof path));
    CHECK(!strncmp(path, "(unreachable)/", 14));
    OK(chdir("/.."));
    EXPECT_STR(getcwd(path, sizeof path), "/");
    OK(stat("../file", &status));
}

// The same path each time, since a kernel may remember where it led.
CASE(a_path_follows_each_change_on_its_way) {
    const char *path = "link/b/file";
    folder("a"), folder("a/b"), touch("a/b/file"), folder("other"), folder("other/b");
    MUST(symlink("a", "link"));
    OK(stat(path, &status));
    OK(rename("a/b", "a/c"));
    FAILS(stat(path, &status), ENOENT);
    EXITS(SPAWN(MUST(rename("a/c", "a/b"))), 0);
    OK(stat(path, &status));
    EXITS(SPAWN(MUST(unlink("link")), MUST(symlink("other", "link"))), 0);
    FAILS(stat(path, &status), ENOENT);
    OK(rmdir("other/b"));
    folder("other/b"), touch("other/b/file");
    OK(stat(path, &status));
    OK(chdir("a"));
    FAILS(stat(path, &status), ENOENT);
}

CASE(a_path_is_checked_again_when_permissions_or_the_user_change) {
    folder("a"), folder("a/b"), touch("a/b/file");
    if (geteuid() == 0) {
        REQUIRE(chmod(".", 0755) == 0 && chmod("a", 0700) == 0 && stat("a/b/file", &status) == 0);
        REQUIRE(seteuid(65534) == 0 && stat("a/b/file", &status) == -1 && errno == EACCES);
        REQUIRE(seteuid(0) == 0 && chown("a", 65534, 65534) == 0 && seteuid(65534) == 0);
    }
    OK(stat("a/b/file", &status));
    EXITS(SPAWN(MUST(chmod("a", 0600))), 0);
    FAILS(stat("a/b/file", &status), EACCES);
    OK(chmod("a", 0700));
    OK(stat("a/b/file", &status));
}

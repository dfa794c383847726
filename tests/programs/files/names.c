// Making, linking, removing and renaming.
// also: tmp user layer
#include "files.h"

CASE(making) {
    OK(mkdir("folder/", 07777));
    EXPECT(stat_of("folder").st_mode, S_IFDIR | 01755);
    MUST(symlink("nowhere", "dangling"));
    FAILS(mkdir("folder", 0755), EEXIST);
    FAILS(mkdir("dangling/", 0755), EEXIST);
    FAILS(mkdir("folder/..", 0755), EEXIST);
    FAILS(mkdir("/", 0755), EEXIST);
    FAILS(symlink("x", "new/"), ENOENT);
    FAILS(mknod("new", S_IFDIR | 0755, 0), EPERM);
    FAILS(mknod("new", S_IFLNK | 0755, 0), EINVAL);
    OK(mknod("plain", 0666, 0));
    EXPECT(stat_of("plain").st_mode, S_IFREG | 0644);
    EXPECT(umask(0777 | 07000), 022);
    EXPECT(umask(0), 0777);
    OK(mkfifo("fifo", 0666));
    EXPECT(stat_of("fifo").st_mode, S_IFIFO | 0666);
}

CASE(hard_links) {
    write_file("file", "abc", 0644);
    folder("folder");
    MUST(symlink("file", "link"));
    OK(link("file", "folder/second"));
    CHECK(stat_of("file").st_ino == stat_of("folder/second").st_ino);
    OK(linkat(AT_FDCWD, "link", AT_FDCWD, "third", AT_SYMLINK_FOLLOW));
    EXPECT(stat_of("file").st_nlink, 3);
    OK(link("link", "other_link"));
    CHECK(S_ISLNK(stat_of("other_link").st_mode));
    FAILS(link("file", "link"), EEXIST);
    FAILS(link("folder", "new"), EPERM);
    FAILS(link("missing", "new"), ENOENT);
    FAILS(link("/dev/null", "new"), EXDEV);
    OK(rename("file", "third"));
    EXPECT(stat_of("file").st_nlink, 3);
    OK(unlink("file"));
    EXPECT_STR(read_file("third"), "abc");
    EXPECT(stat_of("third").st_nlink, 2);
}

CASE(removing) {
    folder("folder");
    touch("folder/file");
    MUST(symlink("folder", "link"));
    FAILS(unlink("folder"), EISDIR);
    FAILS(unlink("."), EISDIR);
    FAILS(unlink("folder/file/"), ENOTDIR);
    FAILS(unlink("link/"), ENOTDIR);
    FAILS(unlink("missing"), ENOENT);
    FAILS(rmdir("folder"), ENOTEMPTY);
    FAILS(rmdir("folder/."), EINVAL);
    FAILS(rmdir("folder/.."), ENOTEMPTY);
    FAILS(rmdir("folder/file"), ENOTDIR);
    FAILS(rmdir("link/"), ENOTDIR);
    FAILS(rmdir("/"), EBUSY);
    FAILS(unlinkat(AT_FDCWD, "link", 1), EINVAL);
    OK(unlink("link/file"));
    OK(rmdir("folder/"));
    folder("folder");
    OK(creat("link/file", 0644));
}

CASE(renaming) {
    folder("a");
    folder("a/b");
    folder("empty");
    write_file("a/b/file", "old", 0644);
    write_file("file", "new", 0644);
    FAILS(rename("missing", "x"), ENOENT);
    FAILS(rename("a", "a/b/c"), EINVAL);
    FAILS(rename("a/b", "a"), ENOTEMPTY);
    FAILS(rename("empty", "a"), ENOTEMPTY);
    FAILS(rename("file", "empty"), EISDIR);
    FAILS(rename("empty", "file"), ENOTDIR);
    FAILS(rename("file/", "x"), ENOTDIR);
    FAILS(rename("file", "x/"), ENOTDIR);
    FAILS(rename("a/.", "x"), EBUSY);
    FAILS(rename("file", "/dev/x"), EXDEV);
    OK(rename("a", "a"));
    OK(rename("file", "a/b/file"));
    OK(rename("a/b/", "empty/"));
    EXPECT_STR(read_file("empty/file"), "new");
    FAILS(access("a/b/file", F_OK), ENOENT);
    CHECK(stat_of("empty/..").st_ino == stat_of(".").st_ino);
}

static int rename_with(const char *from, const char *to, int flags) { return renameat2(AT_FDCWD, from, AT_FDCWD, to, flags); }

CASE(renaming_with_flags) {
    folder("a");
    folder("a/folder");
    write_file("a/folder/inner", "inner", 0644);
    write_file("file", "file", 0644);
    FAILS(rename_with("file", "a", RENAME_NOREPLACE), EEXIST);
    FAILS(rename_with("file", "missing", RENAME_EXCHANGE), ENOENT);
    FAILS(rename_with("a/folder", "a", RENAME_EXCHANGE), EINVAL);
    FAILS(rename_with("file", "a", RENAME_EXCHANGE | RENAME_NOREPLACE), EINVAL);
    OK(rename_with("file", "a/folder", RENAME_EXCHANGE));
    EXPECT_STR(read_file("file/inner"), "inner");
    EXPECT_STR(read_file("a/folder"), "file");
    OK(rename_with("file", "a", RENAME_EXCHANGE));
    EXPECT_STR(read_file("a/inner"), "inner");
    OK(rename_with("a", "b", RENAME_NOREPLACE));
}

CASE(a_replaced_name_is_never_missing) {
    touch("file");
    pid_t writer = SPAWN(for (int round = 0; round < 2000; round++) {
        touch("next");
        MUST(rename("next", "file"));
    });
    int status = -1;
    while (MUST(waitpid(writer, &status, WNOHANG)) == 0) {
        stat_of("file");
        MUST(close(MUST(open("file", O_RDONLY))));
        MUST(chmod("file", 0644));
    }
    EXPECT(status, 0);
}

static void shuffle(const char *from, const char *to) {
    for (int round = 0; round < 2000; round++)
        if (rename(from, to) == 0) MUST(rename(to, from));
}

CASE(crossing_renames_make_no_loop) {
    folder("a");
    folder("b");
    pid_t other = SPAWN(shuffle("a", "b/a"));
    shuffle("b", "a/b");
    EXITS(other, 0);
    OK(rmdir("a"));
    OK(rmdir("b"));
}

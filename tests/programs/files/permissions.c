// Unix permissions. Started as root, the cases become other users, whom the host knows nothing about.
// also: tmp user
#include "files.h"

#include <grp.h>
#include <sys/xattr.h>

enum { ALICE = 1001, BOB = 1002, STAFF = 2000 };

static void become(uid_t user) {
    if (geteuid() != 0) return;
    MUST(chmod(".", 0777));
    MUST(setgroups(0, NULL));
    MUST(setresgid(user, user, user));
    MUST(setresuid(user, user, user));
}

CASE(the_owner_is_bound_by_the_mode) {
    become(ALICE);
    write_file("file", "abc", 0400);
    CHECK(stat_of("file").st_uid == geteuid() && stat_of("file").st_gid == getegid());
    FAILS(open("file", O_WRONLY), EACCES);
    FAILS(open("file", O_RDONLY | O_TRUNC), EACCES);
    FAILS(truncate("file", 0), EACCES);
    FAILS(access("file", W_OK), EACCES);
    FAILS(access("file", 8), EINVAL);
    FAILS(setxattr("file", "user.a", "", 0, 0), EACCES);
    FAILS(setxattr("file", "trusted.a", "", 0, 0), EPERM);
    EXPECT_STR(read_file("file"), "abc");
    OK(chmod("file", 0077));
    FAILS(open("file", O_RDONLY), EACCES);
    FAILS(chown("file", 0, -1), EPERM);
    FAILS(chown("file", -1, STAFF), EPERM);
    OK(chown("file", geteuid(), getegid()));
    FAILS(mknod("device", S_IFCHR | 0666, 0x103), EPERM);
    FAILS(mknod("device", S_IFBLK | 0666, 0), EPERM);
    OK(mknod("whiteout", S_IFCHR | 0666, 0));
    CHECK(S_ISCHR(stat_of("whiteout").st_mode) && stat_of("whiteout").st_rdev == 0);
    OK(ftruncate(MUST(open("closed", O_CREAT | O_WRONLY, 0)), 5));
}

CASE(a_change_under_one_name_binds_the_other) {
    become(ALICE);
    new_file("file");
    MUST(link("file", "alias"));
    MUST(chmod("alias", 0));
    FAILS(open("file", O_RDONLY), EACCES);
}

CASE(folders) {
    become(ALICE);
    folder("folder");
    touch("folder/file");
    MUST(chmod("folder", 0500));
    FAILS(creat("folder/new", 0644), EACCES);
    FAILS(mkdir("folder/file", 0755), EEXIST);
    FAILS(unlink("folder/file"), EACCES);
    FAILS(unlink("folder/missing"), ENOENT);
    FAILS(rename("folder/file", "file"), EACCES);
    OK(creat("folder/file", 0644));
    folder("other");
    FAILS(rename("folder", "other/folder"), EACCES);
    MUST(chmod("folder", 0600));
    FAILS(access("folder/file", F_OK), EACCES);
    FAILS(access("folder/.", F_OK), EACCES);
    FAILS(chdir("folder"), EACCES);
    OK(open("folder", O_RDONLY));
    MUST(chmod("folder", 0100));
    FAILS(open("folder", O_RDONLY), EACCES);
    OK(open("folder/file", O_RDONLY));
    MUST(chmod("folder", 0700));
}

CASE(writing_takes_privileges_away) {
    become(ALICE);
    int fd = new_file("file");
    MUST(fchmod(fd, 06755));
    MUST(write(fd, "a", 1));
    EXPECT(fstat_of(fd).st_mode & 07777, 0755);
    MUST(fchmod(fd, 06745));
    MUST(fchown(fd, -1, -1));
    EXPECT(fstat_of(fd).st_mode & 07777, 02745);
}

CASE(the_files_of_others) {
    if (geteuid() != 0) return;
    folder("sticky");
    MUST(chmod("sticky", 01777));
    touch("sticky/file");
    touch("open");
    MUST(chmod("open", 0666));
    MUST(chown("sticky/file", BOB, BOB));
    become(ALICE);
    FAILS(unlink("sticky/file"), EPERM);
    FAILS(rename("sticky/file", "file"), EPERM);
    FAILS(rename("open", "sticky/file"), EPERM);
    FAILS(chmod("open", 0777), EPERM);
    FAILS(open("open", O_RDONLY | O_NOATIME), EPERM);
    FAILS(fcntl(MUST(open("open", O_RDONLY)), F_SETFL, O_NOATIME), EPERM);
    OK(fcntl(new_file("own"), F_SETFL, O_NOATIME));
    OK(utimensat(AT_FDCWD, "open", NULL, 0));
    FAILS(utimensat(AT_FDCWD, "open", (struct timespec[2]){}, 0), EPERM);
    FAILS(utimensat(AT_FDCWD, "sticky/file", NULL, 0), EACCES);
    touch("sticky/mine");
    OK(unlink("sticky/mine"));
}

CASE(a_folder_hands_down_its_group) {
    if (geteuid() != 0) return;
    folder("shared");
    MUST(chown("shared", -1, STAFF));
    MUST(chmod("shared", 02777));
    become(ALICE);
    folder("shared/folder");
    write_file("shared/file", "", 02755);
    MUST(symlink("file", "shared/link"));
    CHECK(stat_of("shared/folder").st_gid == STAFF && stat_of("shared/folder").st_mode == (S_IFDIR | 02755));
    CHECK(stat_of("shared/file").st_gid == STAFF && stat_of("shared/file").st_mode == (S_IFREG | 0755));
    CHECK(stat_of("shared/link").st_uid == ALICE);
    OK(chmod("shared/file", 02700));
    EXPECT(stat_of("shared/file").st_mode, S_IFREG | 0700);
}

CASE(root_and_the_real_user) {
    if (geteuid() != 0) return;
    write_file("file", "", 0);
    OK(access("file", R_OK | W_OK));
    FAILS(access("file", X_OK), EACCES);
    MUST(setresuid(ALICE, 0, 0));
    FAILS(access("file", R_OK), EACCES);
    OK(syscall(SYS_faccessat2, AT_FDCWD, "file", R_OK, AT_EACCESS));
}

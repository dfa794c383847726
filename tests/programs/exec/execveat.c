// Executing a file that is named by a descriptor.
// also: tmp
#include "test.h"

ROLE(seven) { _exit(7); }

static int exec_at(int fd, const char *path, int flags) { return execveat(fd, path, ROLE_ARGV(seven), environ, flags); }

CASE(relative_to_a_folder) {
    MUST(mkdir("folder", 0755));
    MUST(symlink(test_program, "folder/link"));
    int folder = MUST(open("folder", O_PATH));
    EXITS(SPAWN(MUST(exec_at(folder, "link", 0))), 7);
    EXITS(SPAWN(MUST(exec_at(AT_FDCWD, "folder/link", 0))), 7);
    EXITS(SPAWN(MUST(exec_at(-1, test_program, 0))), 7);
    FAILS(exec_at(folder, "link", AT_SYMLINK_NOFOLLOW), ELOOP);
    FAILS(exec_at(folder, "link", 1), EINVAL);
    FAILS(exec_at(folder, "", AT_EMPTY_PATH), EACCES);
    FAILS(exec_at(folder, BAD, 0), EFAULT);
    FAILS(exec_at(99, "link", 0), EBADF);
}

CASE(the_descriptor_itself) {
    int readable = MUST(open(test_program, O_RDONLY | O_CLOEXEC)), path = MUST(open(test_program, O_PATH));
    EXITS(SPAWN(MUST(exec_at(readable, "", AT_EMPTY_PATH))), 7);
    EXITS(SPAWN(MUST(exec_at(path, "", AT_EMPTY_PATH))), 7);
    FAILS(exec_at(readable, "", 0), ENOENT);
    FAILS(exec_at(readable, "name", 0), ENOTDIR);
    FAILS(exec_at(99, "", AT_EMPTY_PATH), EBADF);
}

static void copy_this_program(const char *path) {
    int from = MUST(open(test_program, O_RDONLY)), to = MUST(open(path, O_WRONLY | O_CREAT, 0755));
    char piece[PAGE];
    for (ssize_t size; (size = MUST(read(from, piece, sizeof piece)));) REQUIRE(write(to, piece, size) == size);
}

CASE(a_deleted_file) {
    EXITS(SPAWN(copy_this_program("copy")), 0);
    int fd = MUST(open("copy", O_RDONLY));
    MUST(unlink("copy"));
    EXITS(SPAWN(MUST(exec_at(fd, "", AT_EMPTY_PATH))), 7);
}

CASE(a_script_is_reached_through_dev_fd) {
    NEEDS_A_SHELL();
    write_file("script", "#!/bin/sh\ntest \"$0\" = /dev/fd/20 && exit 7\n", 0755);
    MUST(dup2(MUST(open("script", O_RDONLY)), 20));
    EXITS(SPAWN(MUST(exec_at(20, "", AT_EMPTY_PATH))), 7);
    MUST(fcntl(20, F_SETFD, FD_CLOEXEC));
    FAILS(exec_at(20, "", AT_EMPTY_PATH), ENOENT);
}

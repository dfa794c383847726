// The flags of open.
// also: tmp user layer
#include "files.h"

CASE(creating) {
    int fd = OK(open("file", O_CREAT | O_EXCL | O_WRONLY | O_APPEND | O_CLOEXEC, 0477));
    EXPECT(fstat_of(fd).st_mode, S_IFREG | 0455);
    say("flags %o", fcntl(fd, F_GETFL));
    EXPECT(fcntl(fd, F_GETFD), FD_CLOEXEC);
    EXPECT(write(fd, "abc", 3), 3);
    FAILS(open("file", O_CREAT | O_EXCL, 0600), EEXIST);
    FAILS(open("new/", O_CREAT, 0600), EISDIR);
    FAILS(open(".", O_CREAT, 0600), EISDIR);
    FAILS(open(".", O_CREAT | O_EXCL, 0600), EEXIST);
    FAILS(open("missing/new", O_CREAT, 0600), ENOENT);
    MUST(symlink("target", "dangling"));
    FAILS(open("dangling", O_CREAT | O_EXCL, 0600), EEXIST);
    FAILS(open("dangling", O_CREAT | O_NOFOLLOW, 0600), ELOOP);
    OK(open("dangling", O_CREAT, 0600));
    CHECK(S_ISREG(stat_of("target").st_mode));
}

CASE(kinds_of_file) {
    folder("folder");
    touch("file");
    MUST(symlink("folder", "link"));
    MUST(mknod("socket", S_IFSOCK | 0644, 0));
    FAILS(open("folder", O_WRONLY), EISDIR);
    FAILS(open("folder", O_RDONLY | O_TRUNC), EISDIR);
    FAILS(open("file", O_DIRECTORY), ENOTDIR);
    FAILS(open("link", O_NOFOLLOW), ELOOP);
    FAILS(open("link", O_NOFOLLOW | O_DIRECTORY), ENOTDIR);
    FAILS(open("socket", O_RDONLY), ENXIO);
    char byte;
    FAILS(read(MUST(open("link/", O_NOFOLLOW)), &byte, 1), EISDIR);
}

CASE(truncating) {
    write_file("file", "abc", 0644);
    OK(open("file", O_WRONLY | O_TRUNC));
    EXPECT(stat_of("file").st_size, 0);
    write_file("file", "abc", 0644);
    OK(open("file", O_RDONLY | O_TRUNC));
    EXPECT(stat_of("file").st_size, 0);
}

CASE(a_full_table_changes_nothing) {
    write_file("file", "abc", 0644);
    MUST(setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, 3}));
    FAILS(creat("file", 0644), EMFILE);
    FAILS(creat("new", 0644), EMFILE);
    EXPECT(stat_of("file").st_size, 3);
    FAILS(access("new", F_OK), ENOENT);
}

CASE(only_a_place) {
    write_file("file", "abc", 0);
    MUST(symlink("file", "link"));
    int file = OK(open("file", O_PATH | O_RDWR | O_TRUNC)), link = OK(open("link", O_PATH | O_NOFOLLOW));
    char text[8];
    EXPECT(fcntl(file, F_GETFL), O_PATH);
    FAILS(read(file, text, 1), EBADF);
    FAILS(fchmod(file, 0644), EBADF);
    FAILS(open("file", O_PATH | O_DIRECTORY), ENOTDIR);
    MUST(unlink("file"));
    MUST(unlink("link"));
    EXPECT(fstat_of(file).st_size, 3);
    EXPECT(readlinkat(link, "", text, sizeof text), 4);
}

CASE(with_no_name) {
    FAILS(open(".", O_TMPFILE | O_RDONLY, 0600), EINVAL);
    int fd = OK(open(".", O_TMPFILE | O_RDWR, 0666));
    EXPECT(write(fd, "abc", 3), 3);
    EXPECT(fstat_of(fd).st_nlink, 0);
    EXPECT(fstat_of(fd).st_mode, S_IFREG | 0644);
    // Before Linux 6.10, only root can link a descriptor.
    if (geteuid() != 0) return;
    OK(linkat(fd, "", AT_FDCWD, "named", AT_EMPTY_PATH));
    EXPECT_STR(read_file("named"), "abc");
    FAILS(linkat(MUST(open(".", O_TMPFILE | O_RDWR | O_EXCL, 0600)), "", AT_FDCWD, "never", AT_EMPTY_PATH), ENOENT);
}

CASE(an_open_file_outlives_its_name) {
    int first = new_file("file"), second = MUST(open("file", O_RDONLY));
    MUST(rename("file", "moved"));
    EXPECT(write(first, "abc", 3), 3);
    MUST(unlink("moved"));
    touch("moved");
    MUST(close(first));
    OK(fchmod(second, 0600));
    struct stat status = fstat_of(second);
    CHECK(status.st_size == 3 && status.st_nlink == 0 && status.st_mode == (S_IFREG | 0600));
    EXPECT(stat_of("moved").st_mode, S_IFREG | 0644);
}

CASE(the_ends_of_a_fifo_wait_for_each_other) {
    MUST(mkfifo("fifo", 0644));
    FAILS(open("fifo", O_WRONLY | O_NONBLOCK), ENXIO);
    for (int round = 0; round < 20; round++) {
        struct baton opened = baton_new();
        pid_t writer = SPAWN({
            if (round % 2) nap();
            int fd = MUST(open("fifo", O_WRONLY));
            baton_take(opened);
            MUST(write(fd, "x", 1));
        });
        if (round % 2 == 0) nap();
        int fd = MUST(open("fifo", O_RDONLY));
        baton_pass(opened);
        char byte;
        REQUIRE(read(fd, &byte, 1) == 1 && read(fd, &byte, 1) == 0 && test_reap(writer) == 0);
        close(fd);
    }
    int both = OK(open("fifo", O_RDWR));
    OK(open("fifo", O_RDONLY));
    MUST(unlink("fifo"));
    CHECK(S_ISFIFO(fstat_of(both).st_mode));
}

ROLE(wait) {
    char byte;
    MUST(write(1, "", 1));
    MUST(read(0, &byte, 1));
}

CASE(a_program_is_run_or_written) {
    int from = MUST(open(test_program, O_RDONLY)), to = MUST(creat("copy", 0755));
    char buffer[4096];
    for (ssize_t count; (count = MUST(read(from, buffer, sizeof buffer)));) MUST(write(to, buffer, count));
    FAILS(execv("copy", ROLE_ARGV(wait)), ETXTBSY);
    MUST(close(to));
    struct baton started = baton_new(), finish = baton_new();
    pid_t child = SPAWN(dup2(finish.ends[0], 0); dup2(started.ends[1], 1); MUST(execv("copy", ROLE_ARGV(wait))));
    baton_take(started);
    FAILS(open("copy", O_WRONLY), ETXTBSY);
    FAILS(truncate("copy", 0), ETXTBSY);
    baton_pass(finish);
    EXITS(child, 0);
    OK(open("copy", O_WRONLY));
}

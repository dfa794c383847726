// Resource limits, and what happens at them.
// also: tmp user
#include "test.h"

static int set_limit(int resource, rlim_t soft, rlim_t hard) {
    return setrlimit(resource, &(struct rlimit){soft, hard});
}

CASE(errors) {
    struct rlimit limit;
    FAILS(getrlimit(RLIM_NLIMITS, &limit), EINVAL);
    FAILS(syscall(SYS_getrlimit, RLIMIT_NOFILE, BAD), EFAULT);
    FAILS(syscall(SYS_setrlimit, RLIMIT_NOFILE, BAD), EFAULT);
    FAILS(prlimit(0, RLIM_NLIMITS, BAD, NULL), EFAULT);
    FAILS(prlimit(0x7ffffff0, RLIMIT_NOFILE, NULL, &limit), ESRCH);
    FAILS(set_limit(RLIMIT_NOFILE, 11, 10), EINVAL);
    FAILS(set_limit(RLIMIT_NOFILE, 10, RLIM_INFINITY), EPERM);
}

CASE(only_root_raises_a_hard_limit) {
    if (geteuid() == 0) MUST(setuid(60001));
    OK(set_limit(RLIMIT_NOFILE, 50, 100));
    OK(set_limit(RLIMIT_NOFILE, 100, 100));
    FAILS(set_limit(RLIMIT_NOFILE, 100, 101), EPERM);
}

CASE(another_process) {
    MUST(set_limit(RLIMIT_NOFILE, 50, 100));
    struct baton changed = baton_new();
    struct rlimit limit;
    pid_t child = SPAWN(baton_take(changed); CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur == 20));
    OK(prlimit(child, RLIMIT_NOFILE, &(struct rlimit){20, 30}, &limit));
    CHECK(limit.rlim_cur == 50 && limit.rlim_max == 100);
    baton_pass(changed);
    EXITS(child, 0);
    CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur == 50);
}

CASE(descriptors) {
    MUST(set_limit(RLIMIT_NOFILE, 20, 20));
    FAILS(dup2(STDOUT_FILENO, 20), EBADF);
    FAILS(fcntl(STDOUT_FILENO, F_DUPFD, 20), EINVAL);
    while (MUST(dup(STDOUT_FILENO)) < 19) {}
    FAILS(dup(STDOUT_FILENO), EMFILE);
    FAILS(open("/dev/null", O_RDONLY), EMFILE);
    close(10);
    FAILS(pipe((int[2]){0}), EMFILE);
    EXPECT(dup(STDOUT_FILENO), 10);
}

CASE(file_size) {
    static char data[1 << 20];
    int fd = MUST(open("file", O_WRONLY | O_CREAT, 0600));
    MUST(set_limit(RLIMIT_FSIZE, 100000, 100000));
    EXPECT(write(fd, data, sizeof data), 100000);
    KILLED(SPAWN(write(fd, data, 1)), SIGXFSZ);
    signal(SIGXFSZ, SIG_IGN);
    FAILS(write(fd, data, 1), EFBIG);
    FAILS(ftruncate(fd, 100001), EFBIG);
}

CASE(address_space) {
    MUST(set_limit(RLIMIT_AS, 256 << 20, 256 << 20));
    FAILS(mmap(NULL, 256 << 20, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), ENOMEM);
    char *pages = OK(mmap(NULL, 128 << 20, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    FAILS(mremap(pages, 128 << 20, 256 << 20, MREMAP_MAYMOVE), ENOMEM);
    FAILS(sbrk(128 << 20), ENOMEM);
    MUST(munmap(pages, 128 << 20));
    OK(sbrk(128 << 20));
}

CASE(processes) {
    if (geteuid() == 0) MUST(setuid(60001));
    MUST(set_limit(RLIMIT_NPROC, 1, 1));
    FAILS(fork(), EAGAIN);
}

CASE(only_the_users_own_processes_count) {
    if (geteuid() != 0) return;
    // A user whom no other test is at the same time.
    MUST(setuid(100000 + getpid()));
    MUST(set_limit(RLIMIT_NPROC, 2, 2));
    EXITS(SPAWN(FAILS(fork(), EAGAIN)), 0);
}

CASE(queued_signals) {
    MUST(set_limit(RLIMIT_SIGPENDING, 0, 0));
    BLOCK(SIGRTMIN, SIGUSR1);
    FAILS(sigqueue(getpid(), SIGRTMIN, (union sigval){0}), EAGAIN);
    CHECK(kill(getpid(), SIGUSR1) == 0 && is_pending(SIGUSR1));
}

// Record locks and flock.
// also: tmp layer
#include "files.h"

#include <sys/file.h>

static int lock(int fd, int command, short type, off_t start, off_t length) {
    return fcntl(fd, command, &(struct flock){.l_type = type, .l_start = start, .l_len = length});
}

// Prints the locks that an open file with none would meet, from the start of the file.
static void show_locks(int fd) {
    for (off_t at = 0; at < 100; at++) {
        struct flock found = {.l_type = F_WRLCK, .l_start = at, .l_len = 1};
        MUST(fcntl(fd, F_OFD_GETLK, &found));
        if (found.l_type != F_UNLCK && found.l_start == at)
            say("type %d at %ld for %ld, ours %d", found.l_type, found.l_start, found.l_len, found.l_pid == getpid());
    }
}

CASE(ranges_split_and_join) {
    int fd = new_file("file");
    OK(lock(fd, F_SETLK, F_WRLCK, 10, 30));
    OK(lock(fd, F_SETLK, F_RDLCK, 20, 5));
    OK(lock(fd, F_SETLK, F_UNLCK, 35, -5));
    OK(lock(fd, F_SETLK, F_WRLCK, 40, 0));
    show_locks(fd);
    OK(lock(fd, F_SETLK, F_WRLCK, 20, 15));
    show_locks(fd);
}

CASE(bad_requests) {
    int fd = new_file("file");
    FAILS(lock(fd, F_SETLK, 9, 0, 0), EINVAL);
    FAILS(lock(fd, F_SETLK, F_RDLCK, -1, 0), EINVAL);
    FAILS(lock(fd, F_SETLK, F_RDLCK, 1, -2), EINVAL);
    FAILS(lock(fd, F_SETLK, F_RDLCK, LONG_MAX, 2), EOVERFLOW);
    OK(lock(fd, F_SETLK, F_RDLCK, LONG_MAX, 1));
    FAILS(lock(fd, F_GETLK, F_UNLCK, 0, 0), EINVAL);
    FAILS(lock(MUST(open("file", O_RDONLY)), F_SETLK, F_WRLCK, 0, 0), EBADF);
    FAILS(fcntl(fd, F_OFD_SETLK, &(struct flock){.l_pid = 1}), EINVAL);
    FAILS(fcntl(fd, F_SETLK, BAD), EFAULT);
    FAILS(flock(fd, 0), EINVAL);
}

CASE(a_process_loses_its_locks_at_any_close) {
    int fd = new_file("file");
    MUST(link("file", "alias"));
    MUST(lock(fd, F_SETLK, F_WRLCK, 0, 0));
    EXITS(SPAWN(FAILS(lock(MUST(open("alias", O_RDWR)), F_SETLK, F_RDLCK, 5, 1), EAGAIN)), 0);
    MUST(close(MUST(open("alias", O_RDONLY))));
    EXITS(SPAWN(OK(lock(fd, F_SETLK, F_WRLCK, 5, 1))), 0);
    OK(lock(fd, F_SETLK, F_WRLCK, 0, 0));
}

CASE(an_open_file_keeps_its_locks_until_the_last_close) {
    int first = new_file("file"), copy = dup(first), second = MUST(open("file", O_RDWR));
    OK(lock(first, F_OFD_SETLK, F_WRLCK, 0, 0));
    OK(flock(first, LOCK_EX));
    MUST(close(first));
    FAILS(lock(second, F_OFD_SETLK, F_RDLCK, 0, 1), EAGAIN);
    FAILS(flock(second, LOCK_SH | LOCK_NB), EWOULDBLOCK);
    OK(flock(copy, LOCK_SH));
    OK(flock(second, LOCK_SH | LOCK_NB));
    MUST(close(copy));
    OK(lock(second, F_OFD_SETLK, F_WRLCK, 0, 1));
    OK(flock(second, LOCK_EX | LOCK_NB));
}

static void count_up(bool whole) {
    int fd = MUST(open("file", O_RDWR)), count = 0;
    for (int round = 0; round < 500; round++) {
        MUST(whole ? flock(fd, LOCK_EX) : lock(fd, F_SETLKW, F_WRLCK, 0, 0));
        MUST(pread(fd, &count, sizeof count, 0));
        sched_yield();
        count++;
        MUST(pwrite(fd, &count, sizeof count, 0));
        MUST(whole ? flock(fd, LOCK_UN) : lock(fd, F_SETLK, F_UNLCK, 0, 0));
    }
}

CASE(waiters_take_turns) {
    int fd = new_file("file"), count;
    for (int whole = 0; whole < 2; whole++) {
        pid_t children[3];
        for (int i = 0; i < 3; i++) children[i] = SPAWN(count_up(whole));
        for (size_t index = 0; index < COUNT(children); index++) EXITS(children[index], 0);
    }
    MUST(read(fd, &count, sizeof count));
    EXPECT(count, 3000);
}

static int take_both(int fd, int first, struct baton mine, struct baton theirs) {
    MUST(lock(fd, F_SETLK, F_WRLCK, first, 1));
    baton_pass(mine);
    baton_take(theirs);
    return lock(fd, F_SETLKW, F_WRLCK, 1 - first, 1) == -1 ? errno : 0;
}

CASE(one_side_of_a_deadlock_is_refused) {
    int fd = new_file("file");
    struct baton a = baton_new(), b = baton_new();
    pid_t first = SPAWN(_exit(take_both(fd, 0, a, b))), second = SPAWN(_exit(take_both(fd, 1, b, a)));
    EXPECT(test_reap(first) + test_reap(second), W_EXITCODE(EDEADLK, 0));
}

static void do_nothing(int signal UNUSED) {}

CASE(a_signal_ends_a_wait) {
    MUST(flock(new_file("file"), LOCK_EX));
    MUST(sigaction(SIGALRM, &(struct sigaction){.sa_handler = do_nothing}, NULL));
    ualarm(5000, 5000);
    int result = flock(MUST(open("file", O_RDONLY)), LOCK_EX), error = errno;
    ualarm(0, 0);
    CHECK(result == -1 && error == EINTR);
}

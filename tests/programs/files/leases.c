// Leases, and the opens that break them.
// also: tmp user
#include "files.h"

#include <poll.h>

// Makes a file, and opens it with a lease.
static int leased(int kind) {
    BLOCK(SIGIO, SIGRTMIN);
    write_file("file", "text", 0755);
    int fd = MUST(open("file", O_RDONLY));
    MUST(fcntl(fd, F_SETLEASE, kind));
    return fd;
}

static void await_break(void) { MUST(sigwaitinfo(SIGNALS(SIGIO), NULL)); }

CASE(only_a_regular_file_can_be_leased) {
    int fd = leased(F_RDLCK);
    FAILS(fcntl(fd, F_SETLEASE, 77), EINVAL);
    FAILS(fcntl(MUST(open(".", O_RDONLY)), F_SETLEASE, F_RDLCK), EINVAL);
    FAILS(fcntl(baton_new().ends[0], F_SETLEASE, F_RDLCK), EINVAL);
    EXPECT(fcntl(baton_new().ends[0], F_GETLEASE), F_UNLCK);
    FAILS(fcntl(MUST(open("file", O_PATH)), F_SETLEASE, F_RDLCK), EBADF);
}

CASE(only_its_owner_can_lease_a_file) {
    int fd = MUST(open(access("/etc/passwd", F_OK) ? test_program : "/etc/passwd", O_RDONLY));
    if (geteuid() == 0) MUST(setuid(65534));
    FAILS(fcntl(fd, F_SETLEASE, F_RDLCK), EACCES);
}

CASE(a_read_lease_needs_no_writer_and_a_write_lease_no_other_open) {
    int writer = new_file("file");
    FAILS(fcntl(writer, F_SETLEASE, F_RDLCK), EAGAIN);
    OK(fcntl(writer, F_SETLEASE, F_WRLCK));
    EXPECT(fcntl(writer, F_GETLEASE), F_WRLCK);
    OK(fcntl(writer, F_SETLEASE, F_UNLCK));
    FAILS(fcntl(writer, F_SETLEASE, F_UNLCK), EAGAIN);
    MUST(link("file", "alias"));
    int one = MUST(open("file", O_RDONLY)), other = MUST(open("alias", O_RDONLY));
    FAILS(fcntl(one, F_SETLEASE, F_RDLCK), EAGAIN);
    close(writer);
    OK(fcntl(one, F_SETLEASE, F_RDLCK));
    EXPECT(fcntl(other, F_GETLEASE), F_UNLCK);
    OK(fcntl(other, F_SETLEASE, F_RDLCK));
    FAILS(fcntl(one, F_SETLEASE, F_WRLCK), EAGAIN);
    close(other);
    OK(fcntl(MUST(dup(one)), F_SETLEASE, F_WRLCK));
    EXPECT(fcntl(one, F_GETLEASE), F_WRLCK);
}

CASE(a_lease_makes_its_taker_the_owner_until_it_ends) {
    int fd = leased(F_RDLCK);
    EXPECT(fcntl(fd, F_GETOWN), getpid());
    CHECK(fcntl(fd, F_GETFL) & O_ASYNC);
    MUST(fcntl(fd, F_SETSIG, SIGRTMIN));
    FAILS(open("file", O_WRONLY | O_NONBLOCK), EAGAIN);
    FAILS(open("file", O_WRONLY | O_NONBLOCK), EAGAIN);
    siginfo_t info;
    EXPECT(sigwaitinfo(SIGNALS(SIGRTMIN), &info), SIGRTMIN);
    CHECK(info.si_code == POLL_MSG && info.si_fd == fd && info.si_band == (POLLIN | POLLRDNORM | POLLMSG));
    CHECK(!is_pending(SIGRTMIN));
    OK(fcntl(fd, F_SETLEASE, F_UNLCK));
    CHECK(fcntl(fd, F_GETOWN) == 0 && fcntl(fd, F_GETSIG) == 0 && !(fcntl(fd, F_GETFL) & O_ASYNC));
}

CASE(a_reader_waits_only_for_a_write_lease_to_weaken) {
    int fd = leased(F_WRLCK);
    OK(close(MUST(open("file", O_PATH))));
    CHECK(!is_pending(SIGIO));
    pid_t reader = SPAWN(MUST(open("file", O_RDONLY)));
    await_break();
    await_state(reader, reader, 'S');
    EXPECT(fcntl(fd, F_GETLEASE), F_RDLCK);
    OK(fcntl(fd, F_SETLEASE, F_RDLCK));
    EXITS(reader, 0);
    OK(open("file", O_RDONLY | O_NONBLOCK));
    CHECK(!is_pending(SIGIO));
}

CASE(truncation_waits_for_the_lease_to_end) {
    int fd = leased(F_WRLCK);
    for (int by_open = 0; by_open < 2; by_open++) {
        pid_t writer = SPAWN(close(fd); MUST(by_open ? open("file", O_WRONLY | O_TRUNC) : truncate("file", 2)));
        await_break();
        await_state(writer, writer, 'S');
        EXPECT(fcntl(fd, F_GETLEASE), F_UNLCK);
        FAILS(fcntl(fd, F_SETLEASE, F_RDLCK), EAGAIN);
        CHECK(stat_of("file").st_size == (by_open ? 2 : 4));
        OK(by_open ? close(fd) : fcntl(fd, F_SETLEASE, F_UNLCK));
        EXITS(writer, 0);
        if (!by_open) MUST(fcntl(fd, F_SETLEASE, F_RDLCK));
    }
    EXPECT(stat_of("file").st_size, 0);
}

CASE(running_a_file_breaks_a_write_lease) {
    int fd = leased(F_WRLCK);
    pid_t runner = SPAWN(FAILS(execv("file", (char *[]){"file", NULL}), ENOEXEC));
    await_break();
    MUST(fcntl(fd, F_SETLEASE, F_UNLCK));
    EXITS(runner, 0);
}

static void ignore(int signal UNUSED, siginfo_t *info UNUSED, void *context UNUSED) {}

CASE(a_signal_ends_the_wait_but_not_the_break) {
    int fd = leased(F_RDLCK);
    on_signal(SIGIO, ignore, 0);
    UNBLOCK(SIGIO);
    FAILS(open("file", O_RDWR), EINTR);
    EXPECT(fcntl(fd, F_GETLEASE), F_UNLCK);
    FAILS(fcntl(MUST(open("file", O_RDONLY)), F_SETLEASE, F_RDLCK), EAGAIN);
}

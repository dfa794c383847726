// F_NOTIFY: signals for changes in a folder.
// also: tmp
#include "files.h"

#include <poll.h>

static int watch(const char *path, unsigned flags) {
    BLOCK(SIGRTMIN);
    int fd = MUST(open(path, O_RDONLY));
    MUST(fcntl(fd, F_SETSIG, SIGRTMIN));
    MUST(fcntl(fd, F_NOTIFY, flags));
    return fd;
}

// Takes the pending signals, which must all name `fd`, and counts them.
static int signals(int fd) {
    int count = 0;
    for (siginfo_t info; sigtimedwait(SIGNALS(SIGRTMIN), &info, &(struct timespec){0}) > 0; count++)
        REQUIRE(info.si_fd == fd && info.si_code == POLL_MSG && info.si_band == (POLLIN | POLLRDNORM | POLLMSG));
    return count;
}

#define STEP(action) (action, say("  %s: %d", #action, signals(fd)))

CASE(each_flag_has_its_events) {
    folder("in");
    for (unsigned flag = DN_ACCESS; flag <= DN_ATTRIB; flag *= 2) {
        say("flag %#x", flag);
        int fd = watch("in", flag | DN_MULTISHOT), file;
        char byte;
        STEP(file = new_file("in/one"));
        STEP(MUST(write(file, "a", 1)));
        STEP(MUST(pread(file, &byte, 1, 0)));
        STEP(MUST(fchmod(file, 0600)));
        STEP(MUST(chmod("in", 0700)));
        STEP(MUST(rename("in/one", "in/two")));
        STEP(MUST(rename("in/two", "out")));
        STEP(MUST(link("out", "in/three")));
        STEP(MUST(unlink("in/three")));
        STEP(folder("in/deep"));
        STEP(MUST(rename("out", "in/deep/four")));
        STEP(MUST(unlink("in/deep/four")));
        STEP(MUST(rmdir("in/deep")));
        close(file);
        close(fd);
    }
}

CASE(a_request_is_for_one_signal_unless_it_says_otherwise) {
    int fd = watch(".", DN_CREATE);
    touch("one");
    touch("two");
    EXPECT(signals(fd), 1);
    MUST(fcntl(fd, F_NOTIFY, DN_CREATE | DN_MULTISHOT));
    MUST(fcntl(fd, F_NOTIFY, DN_DELETE));
    MUST(unlink("one"));
    touch("one");
    EXPECT(signals(fd), 2);
    OK(fcntl(fd, F_NOTIFY, DN_MULTISHOT));
    MUST(unlink("one"));
    EXPECT(signals(fd), 0);
}

CASE(any_close_by_the_process_that_asked_ends_it) {
    int fd = watch(".", DN_CREATE | DN_MULTISHOT);
    EXITS(SPAWN(close(fd); touch("one")), 0);
    EXPECT(signals(fd), 1);
    close(MUST(dup(fd)));
    touch("two");
    EXPECT(signals(fd), 0);
}

CASE(the_usual_signal_is_sigio_for_the_caller) {
    BLOCK(SIGIO);
    int fd = MUST(open(".", O_RDONLY)), file = new_file("file");
    FAILS(fcntl(file, F_NOTIFY, DN_MODIFY), ENOTDIR);
    OK(fcntl(file, F_NOTIFY, 0));
    OK(fcntl(fd, F_NOTIFY, DN_MODIFY));
    EXPECT(fcntl(fd, F_GETOWN), getpid());
    MUST(ftruncate(file, 1));
    CHECK(is_pending(SIGIO));
}

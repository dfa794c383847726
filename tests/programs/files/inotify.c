// News of changes that the program itself makes.
// also: tmp
#include "files.h"

#include <poll.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>

static void show_events(int fd) {
    char buffer[4096] __attribute__((aligned(8)));
    ssize_t length = read(fd, buffer, sizeof buffer);
    uint32_t cookie = 0;
    for (char *at = buffer; at < buffer + length;) {
        struct inotify_event *event = (void *)at;
        say("watch %d mask %#x name %s paired %d", event->wd, event->mask, event->len ? event->name : "-",
            cookie && event->cookie == cookie);
        cookie = event->cookie;
        at += sizeof *event + event->len;
    }
}

CASE(a_folder) {
    int watcher = MUST(inotify_init1(IN_NONBLOCK));
    EXPECT(inotify_add_watch(watcher, ".", IN_ALL_EVENTS), 1);
    write_file("file", "abc", 0644);
    read_file("file");
    MUST(chmod("file", 0600));
    MUST(truncate("file", 1));
    MUST(rename("file", "moved"));
    MUST(link("moved", "second"));
    MUST(unlink("moved"));
    folder("folder");
    MUST(rmdir("folder"));
    OK(inotify_rm_watch(watcher, 1));
    touch("unseen");
    show_events(watcher);
    FAILS(inotify_rm_watch(watcher, 1), EINVAL);
}

CASE(a_file) {
    int watcher = MUST(inotify_init1(IN_NONBLOCK));
    touch("file");
    EXPECT(inotify_add_watch(watcher, "file", IN_MODIFY | IN_ATTRIB), 1);
    EXPECT(inotify_add_watch(watcher, "file", IN_MOVE_SELF | IN_DELETE_SELF | IN_MASK_ADD), 1);
    EXPECT(inotify_add_watch(watcher, ".", IN_MODIFY | IN_ONESHOT), 2);
    write_file("file", "abc", 0644);
    MUST(rename("file", "moved"));
    MUST(unlink("moved"));
    show_events(watcher);
}

CASE(reading) {
#ifdef SYS_inotify_init
    int watcher = MUST(syscall(SYS_inotify_init)), queued;
#else
    int watcher = MUST(inotify_init()), queued;
#endif
    char small[16];
    MUST(inotify_add_watch(watcher, ".", IN_CREATE));
    pid_t child = SPAWN(touch("file"));
    EXPECT(poll(&(struct pollfd){watcher, POLLIN, 0}, 1, -1), 1);
    EXITS(child, 0);
    OK(ioctl(watcher, FIONREAD, &queued));
    EXPECT(queued, 32);
    FAILS(read(watcher, small, sizeof small), EINVAL);
    FAILS(inotify_add_watch(watcher, ".", IN_OPEN | IN_MASK_CREATE), EEXIST);
    FAILS(inotify_add_watch(watcher, "file", IN_OPEN | IN_ONLYDIR), ENOTDIR);
    FAILS(inotify_add_watch(watcher, "file", 0), EINVAL);
    FAILS(inotify_add_watch(1, "file", IN_OPEN), EINVAL);
}

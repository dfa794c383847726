// POSIX message queues.
// also: user
#include "test.h"

#include <mqueue.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/random.h>
#include <sys/socket.h>

#define SHAPE(count, size) (&(struct mq_attr){.mq_maxmsg = count, .mq_msgsize = size})

// On Linux, names belong to the whole machine.
static char *fresh_name(void) {
    static char name[64];
    unsigned long number;
    REQUIRE(getrandom(&number, sizeof number, 0) == sizeof number);
    snprintf(name, sizeof name, "/cloister-test-%lx", number);
    return name;
}

static mqd_t try_queue(struct mq_attr *shape) {
    char *name = fresh_name();
    mqd_t queue = mq_open(name, O_CREAT | O_EXCL | O_RDWR, 0600, shape);
    if (queue != -1) MUST(mq_unlink(name));
    return queue;
}

static mqd_t new_queue(long capacity) { return MUST(try_queue(SHAPE(capacity, 16))); }

static int put(mqd_t queue, const char *text, unsigned priority) { return mq_send(queue, text, strlen(text), priority); }

static const char *next(mqd_t queue) {
    static char text[17];
    memset(text, 0, sizeof text);
    return mq_receive(queue, text, 16, NULL) == -1 ? errno_name(errno) : text;
}

static int events(mqd_t queue) {
    struct pollfd polled = {queue, POLLIN | POLLOUT, 0};
    MUST(poll(&polled, 1, 0));
    return polled.revents;
}

#define BLOCKED(...) \
    ({ \
        pid_t blocked = SPAWN(__VA_ARGS__); \
        await_state(blocked, blocked, 'S'); \
        blocked; \
    })

CASE(names) {
    char *name = fresh_name(), lengthy[300] = "/";
    memset(lengthy + 1, 'x', 256);
    FAILS(mq_open(name, O_RDWR), ENOENT);
    FAILS(mq_open("/", O_RDWR), ENOENT);
    FAILS(mq_open("/a/b", O_RDWR), EACCES);
    FAILS(mq_open("/..", O_RDWR), EACCES);
    FAILS(mq_open(lengthy, O_RDWR), ENAMETOOLONG);
    mqd_t writer = OK(mq_open(name, O_CREAT | O_EXCL | O_WRONLY, 0666, SHAPE(2, 16)));
    FAILS(mq_open(name, O_CREAT | O_EXCL | O_RDWR, 0600, NULL), EEXIST);
    FAILS(mq_open(name, O_ACCMODE), EINVAL);
    mqd_t reader = OK(mq_open(name, O_CREAT | O_RDONLY, 0600, SHAPE(0, 0)));
    OK(mq_unlink(name));
    FAILS(mq_unlink(name), ENOENT);
    EXPECT(fcntl(reader, F_GETFD), FD_CLOEXEC);
    struct stat status;
    OK(fstat(reader, &status));
    CHECK(status.st_mode == (S_IFREG | 0644) && status.st_nlink == 0 && status.st_size == 80);
    FAILS(put(reader, "no", 0), EBADF);
    EXPECT_STR(next(writer), "EBADF");
    FAILS(put(STDOUT_FILENO, "no", 0), EBADF);
    OK(put(writer, "kept", 0));
    EXPECT_STR(next(reader), "kept");
}

CASE(modes_and_limits) {
    if (geteuid() == 0) MUST(setresuid(65534, 65534, 65534));
    char *name = fresh_name();
    OK(mq_open(name, O_CREAT | O_EXCL | O_RDWR, 0400, SHAPE(1, 1)));
    FAILS(mq_open(name, O_WRONLY), EACCES);
    OK(mq_open(name, O_RDONLY));
    OK(mq_unlink(name));
    FAILS(try_queue(SHAPE(0, 1)), EINVAL);
    FAILS(try_queue(SHAPE(1, -1)), EINVAL);
    FAILS(try_queue(SHAPE(65537, 1)), EINVAL);
    FAILS(try_queue(BAD), EFAULT);
    // A closed queue is no longer charged for.
    for (int round = 0; round < 300; round++) MUST(mq_close(MUST(try_queue(SHAPE(1, 8192)))));
    MUST(setrlimit(RLIMIT_MSGQUEUE, &(struct rlimit){1000, 1000}));
    FAILS(try_queue(SHAPE(1, 1000)), EMFILE);
}

CASE(priorities_and_sizes) {
    mqd_t queue = new_queue(4);
    MUST(put(queue, "low", 1));
    MUST(put(queue, "high", 32767));
    MUST(put(queue, "later", 1));
    FAILS(put(queue, "too high", 32768), EINVAL);
    FAILS(put(queue, "seventeen letters", 0), EMSGSIZE);
    FAILS(mq_send(queue, BAD, 1, 0), EFAULT);
    char text[100] = "";
    unsigned priority;
    OK(read(queue, text, sizeof text));
    say("%s", text);
    FAILS(mq_receive(queue, text, 15, NULL), EMSGSIZE);
    EXPECT(mq_receive(queue, text, 16, &priority), 4);
    EXPECT(priority, 32767);
    EXPECT_STR(next(queue), "low");
    EXPECT_STR(next(queue), "later");
}

CASE(attributes_and_timeouts) {
    mqd_t queue = new_queue(1);
    struct mq_attr old;
    struct timespec soon;
    MUST(clock_gettime(CLOCK_REALTIME, &soon));
    soon.tv_nsec = soon.tv_nsec < 990000000 ? soon.tv_nsec + 3000000 : soon.tv_nsec;
    FAILS(mq_timedreceive(queue, (char[16]){0}, 16, NULL, &soon), ETIMEDOUT);
    FAILS(mq_timedsend(queue, "", 0, 0, &(struct timespec){.tv_nsec = -1}), EINVAL);
    OK(mq_timedsend(queue, "", 0, 0, &soon));
    FAILS(mq_timedsend(queue, "", 0, 0, &soon), ETIMEDOUT);
    FAILS(mq_setattr(queue, &(struct mq_attr){.mq_flags = O_APPEND}, NULL), EINVAL);
    OK(mq_setattr(queue, &(struct mq_attr){.mq_flags = O_NONBLOCK}, &old));
    CHECK(old.mq_flags == 0 && old.mq_maxmsg == 1 && old.mq_msgsize == 16 && old.mq_curmsgs == 1);
    FAILS(put(queue, "", 0), EAGAIN);
    EXPECT_STR(next(queue), "");
    EXPECT_STR(next(queue), "EAGAIN");
    OK(mq_getattr(queue, &old));
    CHECK(old.mq_flags == O_NONBLOCK && old.mq_curmsgs == 0);
}

CASE(waiters_are_served_in_order) {
    mqd_t queue = new_queue(1);
    pid_t first = BLOCKED(REQUIRE(!strcmp(next(queue), "a"))), second = BLOCKED(REQUIRE(!strcmp(next(queue), "b")));
    MUST(put(queue, "a", 0));
    EXPECT(events(queue), POLLOUT);
    MUST(put(queue, "b", 0));
    EXITS(first, 0);
    EXITS(second, 0);
    MUST(put(queue, "c", 0));
    first = BLOCKED(MUST(put(queue, "d", 0))), second = BLOCKED(MUST(put(queue, "e", 9)));
    EXPECT_STR(next(queue), "c");
    EXPECT(events(queue), POLLIN);
    EXPECT_STR(next(queue), "d");
    EXPECT_STR(next(queue), "e");
    EXITS(first, 0);
    EXITS(second, 0);
}

static struct baton handled;
static void acknowledge(UNUSED int number, UNUSED siginfo_t *info, UNUSED void *context) { baton_pass(handled); }

CASE(signals_interrupt_or_restart) {
    mqd_t queue = new_queue(1);
    handled = baton_new();
    for (int restart = 0; restart < 2; restart++) {
        on_signal(SIGUSR1, acknowledge, restart ? SA_RESTART : 0);
        pid_t child = BLOCKED(say("%s", next(queue)));
        MUST(kill(child, SIGUSR1));
        baton_take(handled);
        if (restart) MUST(put(queue, "restarted", 0));
        EXITS(child, 0);
    }
}

CASE(polling) {
    mqd_t queue = new_queue(2);
    int set = MUST(epoll_create1(0));
    OK(epoll_ctl(set, EPOLL_CTL_ADD, queue, &(struct epoll_event){.events = EPOLLIN}));
    pid_t child = BLOCKED(REQUIRE(epoll_wait(set, &(struct epoll_event){0}, 1, -1) == 1));
    MUST(put(queue, "a", 0));
    EXITS(child, 0);
    EXPECT(events(queue), POLLIN | POLLOUT);
    MUST(put(queue, "b", 0));
    child = BLOCKED(REQUIRE(poll(&(struct pollfd){queue, POLLOUT, 0}, 1, -1) == 1));
    EXPECT_STR(next(queue), "a");
    EXITS(child, 0);
}

CASE(notification) {
    mqd_t queue = new_queue(4);
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1, .sigev_value.sival_int = 42};
    BLOCK(SIGUSR1);
    FAILS(mq_notify(queue, &(struct sigevent){.sigev_notify = 77}), EINVAL);
    FAILS(mq_notify(queue, &(struct sigevent){.sigev_signo = 65}), EINVAL);
    OK(mq_notify(queue, &event));
    EXITS(SPAWN(OK(mq_notify(queue, NULL)); FAILS(mq_notify(queue, &event), EBUSY)), 0);
    pid_t child = BLOCKED(next(queue));
    MUST(put(queue, "taken at once", 0));
    EXITS(child, 0);
    CHECK(!is_pending(SIGUSR1));
    EXITS(child = SPAWN(MUST(put(queue, "news", 0))), 0);
    siginfo_t info;
    EXPECT(sigtimedwait(SIGNALS(SIGUSR1), &info, &(struct timespec){0}), SIGUSR1);
    CHECK(info.si_code == SI_MESGQ && info.si_pid == child && info.si_uid == getuid() && info.si_int == 42);
    OK(mq_notify(queue, &event));
    MUST(put(queue, "not the first", 0));
    CHECK(!is_pending(SIGUSR1));
    MUST(close(MUST(dup(queue))));
    EXITS(SPAWN(OK(mq_notify(queue, &(struct sigevent){.sigev_notify = SIGEV_NONE}))), 0);
    OK(mq_notify(queue, &event));
    OK(mq_notify(queue, NULL));
    OK(mq_notify(queue, &event));
}

static void pass_baton(union sigval value) { baton_pass(*(struct baton *)value.sival_ptr); }

CASE(a_notice_can_start_a_thread) {
    mqd_t queue = MUST(try_queue(NULL));
    struct baton baton = baton_new();
    struct sigevent event = {.sigev_notify = SIGEV_THREAD, .sigev_notify_function = pass_baton, .sigev_value.sival_ptr = &baton};
    OK(mq_notify(queue, &event));
    OK(mq_notify(queue, NULL));
    OK(mq_notify(queue, &event));
    EXITS(SPAWN(MUST(put(queue, "news", 0))), 0);
    baton_take(baton);
}

static long notify_through(mqd_t queue, int fd, void *cookie) {
    return syscall(SYS_mq_notify, queue, &(struct sigevent){.sigev_notify = SIGEV_THREAD, .sigev_signo = fd, .sigev_value.sival_ptr = cookie});
}

CASE(a_netlink_socket_hears_what_became_of_the_request) {
    mqd_t queue = MUST(try_queue(NULL));
    int fd = MUST(socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK, 0));
    char cookie[32] = "cookie", got[64];
    FAILS(notify_through(queue, -1, BAD), EFAULT);
    FAILS(notify_through(queue, -1, cookie), EBADF);
    FAILS(notify_through(queue, queue, cookie), ENOTSOCK);
    FAILS(notify_through(queue, MUST(socket(AF_UNIX, SOCK_DGRAM, 0)), cookie), EINVAL);
    OK(notify_through(queue, fd, cookie));
    FAILS(notify_through(queue, fd, cookie), EBUSY);
    FAILS(read(fd, got, sizeof got), EAGAIN);
    MUST(close(MUST(dup(queue))));
    CHECK(read(fd, got, sizeof got) == 32 && !strcmp(got, "cookie") && got[31] == 2);
    OK(notify_through(queue, fd, cookie));
    MUST(put(queue, "news", 0));
    CHECK(read(fd, got, sizeof got) == 32 && !strcmp(got, "cookie") && got[31] == 1);
    OK(notify_through(queue, fd, cookie));
    MUST(close(fd));
    OK(mq_notify(queue, NULL));
}

// Linux's asynchronous I/O.
// also: tmp
// not under the Guardian: AIO is not offered
#include "test.h"

#include <linux/aio_abi.h>
#include <sys/eventfd.h>
#include <sys/uio.h>

static aio_context_t context;
static struct io_event events[8];

#define REQUEST(command, fd, buffer, length, ...) \
    (&(struct iocb){.aio_lio_opcode = IOCB_CMD_##command, .aio_fildes = fd, .aio_buf = (uintptr_t)(buffer), \
                    .aio_nbytes = length, __VA_ARGS__})
#define SUBMIT(...) syscall(SYS_io_submit, context, COUNT(((struct iocb *[]){__VA_ARGS__})), (struct iocb *[]){__VA_ARGS__})

static long collect(long least, long most, struct timespec *timeout) {
    return syscall(SYS_io_getevents, context, least, most, events, timeout);
}

// Submits one request, and gives its result.
static long run(struct iocb *request) {
    REQUIRE(SUBMIT(request) == 1 && collect(1, 1, NULL) == 1 && events[0].obj == (uintptr_t)request);
    return events[0].res;
}

static int prepare(void) {
    MUST(syscall(SYS_io_setup, 4, &context));
    return MUST(open("file", O_CREAT | O_RDWR, 0600));
}

CASE(contexts) {
    FAILS(syscall(SYS_io_setup, 0, &context), EINVAL);
    FAILS(syscall(SYS_io_setup, -1, &context), EINVAL);
    FAILS(syscall(SYS_io_setup, 1, BAD), EFAULT);
    OK(syscall(SYS_io_setup, 1, &context));
    FAILS(syscall(SYS_io_setup, 1, &context), EINVAL);
    EXITS(SPAWN(FAILS(collect(0, 1, NULL), EINVAL)), 0);
    EXPECT(collect(0, 1, NULL), 0);
    EXPECT(collect(1, 1, &(struct timespec){.tv_nsec = 1000000}), 0);
    FAILS(collect(2, 1, NULL), EINVAL);
    FAILS(collect(-1, 1, NULL), EINVAL);
    FAILS(syscall(SYS_io_submit, context, -1L, NULL), EINVAL);
    EXPECT(syscall(SYS_io_submit, context, 0L, NULL), 0);
    OK(syscall(SYS_io_destroy, context));
    FAILS(syscall(SYS_io_destroy, context), EINVAL);
    FAILS(msync((void *)context, PAGE, 0), ENOMEM);
}

CASE(transfers) {
    int fd = prepare();
    char text[16] = "";
    EXPECT(run(REQUEST(PWRITE, fd, "abcdef", 6, .aio_offset = 2, .aio_data = 77)), 6);
    EXPECT(events[0].data, 77);
    EXPECT(run(REQUEST(PWRITEV, fd, ((struct iovec[]){{"x", 1}, {"y", 1}}), 2)), 2);
    EXPECT(run(REQUEST(PWRITE, fd, "z", 1, .aio_rw_flags = RWF_APPEND | RWF_DSYNC)), 1);
    EXPECT(run(REQUEST(FSYNC, fd, 0, 0)), 0);
    EXPECT(run(REQUEST(FDSYNC, fd, 0, 0)), 0);
    EXPECT(run(REQUEST(PREAD, fd, text, 15)), 9);
    EXPECT_STR(text, "xyabcdefz");
    EXPECT(run(REQUEST(PREADV, fd, ((struct iovec[]){{text + 1, 1}, {text, 1}}), 2, .aio_offset = 7)), 2);
    EXPECT_STR(text, "zfabcdefz");
    EXPECT(lseek(fd, 0, SEEK_CUR), 0);
    EXPECT(run(REQUEST(PREAD, fd, BAD, 1)), -EFAULT);
    struct baton pipe = baton_new();
    EXPECT(run(REQUEST(PWRITE, pipe.ends[1], "abc", 3)), 3);
    EXPECT(run(REQUEST(PREAD, pipe.ends[0], text, 15)), 3);
    FAILS(SUBMIT(REQUEST(FSYNC, pipe.ends[1], 0, 0)), EINVAL);
}

CASE(refusals) {
    int fd = prepare(), reader = MUST(open("file", O_RDONLY));
    FAILS(SUBMIT(BAD), EFAULT);
    FAILS(SUBMIT(REQUEST(NOOP, fd, 0, 0)), EINVAL);
    FAILS(SUBMIT(REQUEST(PWRITE, 99, "a", 1)), EBADF);
    FAILS(SUBMIT(REQUEST(PWRITE, reader, "a", 1)), EBADF);
    FAILS(SUBMIT(REQUEST(PWRITE, fd, "a", 1, .aio_offset = -1)), EINVAL);
    FAILS(SUBMIT(REQUEST(PWRITE, fd, "a", 1, .aio_reserved2 = 1)), EINVAL);
    FAILS(SUBMIT(REQUEST(PWRITE, fd, "a", 1, .aio_rw_flags = 1 << 30)), EOPNOTSUPP);
    FAILS(SUBMIT(REQUEST(FSYNC, fd, 0, 1)), EINVAL);
    struct iocb *good = REQUEST(PWRITE, fd, "a", 1);
    EXPECT(SUBMIT(good, good, REQUEST(PWRITE, 99, "a", 1), good), 2);
    FAILS(syscall(SYS_io_cancel, context, good, events), EINVAL);
    FAILS(syscall(SYS_io_cancel, context, BAD, events), EFAULT);
    FAILS(syscall(SYS_io_getevents, context, 1L, 1L, BAD, NULL), EFAULT);
    EXPECT(collect(3, 8, &(struct timespec){0}), 2);
}

CASE(an_eventfd_counts_results) {
    int fd = prepare(), counter = MUST(eventfd(0, 0));
    FAILS(SUBMIT(REQUEST(PWRITE, fd, "a", 1, .aio_flags = IOCB_FLAG_RESFD, .aio_resfd = fd)), EINVAL);
    struct iocb *request = REQUEST(PWRITE, fd, "a", 1, .aio_flags = IOCB_FLAG_RESFD, .aio_resfd = counter);
    EXPECT(SUBMIT(request, request), 2);
    eventfd_t count;
    OK(eventfd_read(counter, &count));
    EXPECT(count, 2);
}

CASE(the_program_can_empty_the_ring_itself) {
    int fd = prepare();
    volatile struct {
        unsigned id, slots, head, tail, magic, compatible, incompatible, length;
        struct io_event events[];
    } *ring = (void *)context;
    CHECK(ring->magic == 0xa10a10a1 && ring->incompatible == 0 && ring->length == 32 && ring->head == ring->tail);
    struct iocb *request = REQUEST(PWRITE, fd, "abc", 3);
    for (int lap = 0; lap < 2; lap++) {
        unsigned accepted = 0;
        while (SUBMIT(request) == 1) accepted++;
        CHECK(errno == EAGAIN && accepted >= 4 && accepted < ring->slots);
        for (; ring->head != ring->tail; accepted--) {
            REQUIRE(ring->events[ring->head].res == 3);
            ring->head = (ring->head + 1) % ring->slots;
        }
        EXPECT(accepted, 0);
        EXPECT(collect(0, 1, NULL), 0);
    }
}

static _Atomic pid_t waiter;

static void *collect_two(UNUSED void *nothing) {
    waiter = gettid();
    long count = collect(2, 8, NULL);
    return (void *)(count == -1 ? -errno : count);
}

static pthread_t start_waiter(void) {
    waiter = 0;
    pthread_t thread = thread_start(collect_two, NULL);
    while (!waiter) nap();
    await_state(getpid(), waiter, 'S');
    return thread;
}

static void ignore(UNUSED int number, UNUSED siginfo_t *info, UNUSED void *saved) {}

CASE(waiting) {
    struct iocb *request = REQUEST(PWRITE, prepare(), "a", 1);
    pthread_t thread = start_waiter();
    EXPECT(SUBMIT(request, request), 2);
    EXPECT(thread_join(thread), 2);
    on_signal(SIGUSR1, ignore, SA_RESTART);
    pthread_kill(thread = start_waiter(), SIGUSR1);
    EXPECT(thread_join(thread), -EINTR);

    BLOCK(SIGUSR1);
    MUST(raise(SIGUSR1));
    uintptr_t mask[] = {(uintptr_t)SIGNALS(SIGUSR2), 8};
    FAILS(syscall(SYS_io_pgetevents, context, 1L, 1L, events, NULL, mask), EINTR);
    CHECK(is_blocked(SIGUSR1) && !is_pending(SIGUSR1));

    thread = start_waiter();
    OK(syscall(SYS_io_destroy, context));
    EXPECT(thread_join(thread), -EINVAL);
}

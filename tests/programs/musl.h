// Makes musl serve the programs as glibc does. test.h includes it.
#pragma once
#include <dirent.h>
#include <linux/stat.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/uio.h>

#define CLOSE_RANGE_UNSHARE 2
#define CLOSE_RANGE_CLOEXEC 4
#define FP_XSTATE_MAGIC1 0x46505853U
#define FP_XSTATE_MAGIC2 0x46505845U
#define MADV_POPULATE_READ 22
#define MSG_COPY 040000
#define PIDFD_NONBLOCK O_NONBLOCK
#define RENAME_NOREPLACE 1
#define RENAME_EXCHANGE 2
#define RWF_DSYNC 2
#define RWF_APPEND 16
#define SYS_futex_waitv 449
#define WCOREFLAG 0x80

#define W_EXITCODE(code, signal) ((code) << 8 | (signal))
#define W_STOPCODE(signal) W_EXITCODE(signal, 0x7f)
#define TEMP_FAILURE_RETRY(call) \
    ({ \
        long result_; \
        do result_ = (call); \
        while (result_ == -1 && errno == EINTR); \
        result_; \
    })

struct termio {
    unsigned short c_iflag, c_oflag, c_cflag, c_lflag;
    unsigned char c_line, c_cc[8];
};

struct _fpx_sw_bytes {
    uint32_t magic1, extended_size;
    uint64_t xstate_bv;
    uint32_t xstate_size;
};

// It has the names that programs compare. The other errors are only shown.
static inline const char *strerrorname_np(int number) {
#define NAMED(error) [error] = #error
    static const char *const names[] = {
        NAMED(EACCES), NAMED(EAGAIN), NAMED(EBADF),  NAMED(ECONNREFUSED), NAMED(ECONNRESET),
        NAMED(EIDRM),  NAMED(EINTR),  NAMED(EINVAL), NAMED(ENOMSG),       NAMED(ENOTCONN),
    };
#undef NAMED
    return (size_t)number < sizeof names / sizeof *names && names[number] ? names[number] : strerror(number);
}

static inline int move_break(void *end) { return syscall(SYS_brk, end) == (long)end ? 0 : (errno = ENOMEM, -1); }

static inline void *shift_break(long step) {
    char *end = (char *)syscall(SYS_brk, 0L);
    return move_break(end + step) ? (void *)-1 : end;
}

static inline long at_offset(long call, int fd, const struct iovec *parts, long count, off_t offset, int flags) {
    return syscall(call, fd, parts, count, offset, 0L, flags);
}

// musl lacks these calls, or mends their arguments, or tries another way after an error. The kernel is what is under test.
#define RAW(name, ...) ((int)syscall(SYS_##name, __VA_ARGS__))
#define accept4(...) RAW(accept4, __VA_ARGS__)
#define brk move_break
#define close_range(...) RAW(close_range, __VA_ARGS__)
#define dup3(...) RAW(dup3, __VA_ARGS__)
#define epoll_create(...) RAW(epoll_create, __VA_ARGS__)
#define epoll_pwait2(...) RAW(epoll_pwait2, __VA_ARGS__, _NSIG / 8L)
#define execveat(...) RAW(execveat, __VA_ARGS__)
#define fchmod(...) RAW(fchmod, __VA_ARGS__)
#define fstat(...) RAW(fstat, __VA_ARGS__)
#undef getdents64
#define getdents64(...) RAW(getdents64, __VA_ARGS__)
#define mprotect(start, length, protection) RAW(mprotect, start, (size_t)(length), (long)(protection))
#define pidfd_getfd(...) RAW(pidfd_getfd, __VA_ARGS__)
#define pidfd_open(...) RAW(pidfd_open, __VA_ARGS__)
#define pidfd_send_signal(...) RAW(pidfd_send_signal, __VA_ARGS__)
#define preadv2(...) at_offset(SYS_preadv2, __VA_ARGS__)
#define pwritev2(...) at_offset(SYS_pwritev2, __VA_ARGS__)
#define readlink(...) RAW(readlink, __VA_ARGS__)
#define recvmsg(...) RAW(recvmsg, __VA_ARGS__)
#define renameat2(...) RAW(renameat2, __VA_ARGS__)
#define sbrk shift_break
#define sched_getparam(...) RAW(sched_getparam, __VA_ARGS__)
#define sched_getscheduler(...) RAW(sched_getscheduler, __VA_ARGS__)
#define sched_setparam(...) RAW(sched_setparam, __VA_ARGS__)
#define sched_setscheduler(...) RAW(sched_setscheduler, __VA_ARGS__)
#define sendmmsg(...) RAW(sendmmsg, __VA_ARGS__)
#define sendmsg(...) RAW(sendmsg, __VA_ARGS__)
#define sigaltstack(...) RAW(sigaltstack, __VA_ARGS__)
#define sigwaitinfo(set, info) RAW(rt_sigtimedwait, set, info, NULL, _NSIG / 8L)
#define statx(...) RAW(statx, __VA_ARGS__)
#define tgkill(...) RAW(tgkill, __VA_ARGS__)

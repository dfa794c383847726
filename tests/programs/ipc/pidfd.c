// Descriptors for processes, and looking into other processes.
// also: user
#include "test.h"

#include <linux/kcmp.h>
#include <linux/sched.h>
#include <poll.h>
#include <sys/epoll.h>
#ifdef __GLIBC__
#include <sys/pidfd.h>
#endif
#include <sys/prctl.h>
#include <sys/uio.h>

static int ready(int fd, int timeout) { return poll(&(struct pollfd){fd, POLLIN, 0}, 1, timeout); }

CASE(arguments) {
    FAILS(pidfd_open(0, 0), EINVAL);
    FAILS(pidfd_open(getpid(), 1), EINVAL);
    FAILS(pidfd_open(INT_MAX, 0), ESRCH);
    int fd = OK(pidfd_open(getpid(), 0));
    EXPECT(fcntl(fd, F_GETFD), FD_CLOEXEC);
    FAILS(read(fd, &(char){0}, 1), EINVAL);
    FAILS(pidfd_send_signal(fd, 65, NULL, 0), EINVAL);
    FAILS(pidfd_send_signal(fd, 0, NULL, 1 << 20), EINVAL);
    FAILS(pidfd_send_signal(STDOUT_FILENO, 0, NULL, 0), EBADF);
    FAILS(waitid(P_PIDFD, STDOUT_FILENO, NULL, WEXITED), EBADF);
    FAILS(waitid(P_PIDFD, -1, NULL, WEXITED), EINVAL);
    FAILS(waitid(P_PIDFD, fd, NULL, WEXITED), ECHILD);
}

CASE(it_follows_a_process_to_its_end) {
    pid_t child = SPAWN(pause_forever());
    int fd = MUST(pidfd_open(child, 0)), impatient = MUST(pidfd_open(child, PIDFD_NONBLOCK));
    int set = MUST(epoll_create1(0));
    siginfo_t info;
    OK(epoll_ctl(set, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN}));
    FAILS(waitid(P_PIDFD, impatient, &info, WEXITED), EAGAIN);
    OK(waitid(P_PIDFD, impatient, &info, WEXITED | WNOHANG));
    OK(pidfd_send_signal(fd, SIGSTOP, NULL, 0));
    OK(waitid(P_PIDFD, fd, &info, WSTOPPED));
    EXPECT(ready(fd, 0), 0);
    pid_t watcher = SPAWN(REQUIRE(ready(fd, -1) == 1));
    await_state(watcher, watcher, 'S');
    OK(pidfd_send_signal(fd, SIGKILL, NULL, 0));
    EXPECT(epoll_wait(set, &(struct epoll_event){0}, 1, -1), 1);
    EXITS(watcher, 0);
    OK(pidfd_send_signal(fd, 0, NULL, 0));
    OK(waitid(P_PIDFD, impatient, &info, WEXITED));
    CHECK(info.si_pid == child && info.si_code == CLD_KILLED && info.si_status == SIGKILL);
    EXPECT(ready(fd, 0), 1);
    FAILS(pidfd_send_signal(fd, 0, NULL, 0), ESRCH);
    FAILS(waitid(P_PIDFD, fd, &info, WEXITED), ECHILD);
}

CASE(a_signal_carries_a_value) {
    BLOCK(SIGUSR1);
    pid_t child = SPAWN(siginfo_t info; MUST(sigwaitinfo(SIGNALS(SIGUSR1), &info)); _exit(info.si_int));
    int fd = MUST(pidfd_open(child, 0));
    siginfo_t info = {.si_signo = SIGUSR1, .si_code = SI_USER};
    info.si_int = 5;
    FAILS(pidfd_send_signal(fd, SIGUSR1, &info, 0), EPERM);
    info.si_code = SI_QUEUE;
    FAILS(pidfd_send_signal(fd, SIGUSR2, &info, 0), EINVAL);
    OK(pidfd_send_signal(fd, SIGUSR1, &info, 0));
    EXITS(child, 5);
}

CASE(clone_makes_one) {
    int fd = -1, next = MUST(dup(0));
    MUST(close(next));
    FAILS(syscall(SYS_clone, CLONE_PIDFD | CLONE_PARENT_SETTID | SIGCHLD, 0, &fd, 0, 0), EINVAL);
    FAILS(syscall(SYS_clone, CLONE_PIDFD | SIGCHLD, 0, BAD, 0, 0), EFAULT);
    FAILS(wait(NULL), ECHILD);
    pid_t child = MUST(syscall(SYS_clone, CLONE_PIDFD | SIGCHLD, 0, &fd, 0, 0));
    if (child == 0) _exit(fcntl(next, F_GETFD) != -1);
    EXPECT(fd, next);
    EXPECT(ready(fd, -1), 1);
    EXITS(child, 0);
    struct clone_args arguments = {.flags = CLONE_PIDFD, .pidfd = (uintptr_t)&fd, .exit_signal = SIGCHLD};
    if (MUST(syscall(SYS_clone3, &arguments, sizeof arguments)) == 0) _exit(3);
    siginfo_t info;
    OK(waitid(P_PIDFD, fd, &info, WEXITED));
    EXPECT(info.si_status, 3);
}

static long compare(pid_t first, pid_t second, int kind, long first_fd, long second_fd) {
    return syscall(SYS_kcmp, first, second, kind, first_fd, second_fd);
}

CASE(taking_and_comparing_descriptors) {
    struct baton baton = baton_new();
    pid_t self = getpid(), child = SPAWN({
        MUST(dup2(MUST(open("file", O_CREAT | O_RDWR, 0600)), 50));
        REQUIRE(write(50, "abc", 3) == 3);
        baton_pass(baton);
        pause_forever();
    });
    baton_take(baton);
    int fd = MUST(pidfd_open(child, 0)), taken = OK(pidfd_getfd(fd, 50, 0));
    EXPECT(lseek(taken, 0, SEEK_CUR), 3);
    EXPECT(fcntl(taken, F_GETFD), FD_CLOEXEC);
    FAILS(pidfd_getfd(fd, 51, 0), EBADF);
    FAILS(pidfd_getfd(fd, 50, 1), EINVAL);
    EXPECT(compare(self, child, KCMP_FILE, taken, 50), 0);
    EXPECT(compare(self, self, KCMP_FILE, taken, fd) + compare(self, self, KCMP_FILE, fd, taken), 3);
    FAILS(compare(self, child, KCMP_FILE, taken, 51), EBADF);
    FAILS(compare(self, INT_MAX, KCMP_VM, 0, 0), ESRCH);
    FAILS(compare(self, child, KCMP_TYPES, 0, 0), EINVAL);
    for (int kind = KCMP_VM; kind <= KCMP_SIGHAND; kind++)
        CHECK(compare(self, self, kind, 0, 0) == 0 && compare(self, child, kind, 0, 0) > 0);
    MUST(kill(child, SIGKILL));
    KILLED(child, SIGKILL);
    FAILS(pidfd_getfd(fd, 50, 0), ESRCH);
}

CASE(a_process_can_refuse_to_be_looked_into) {
    if (geteuid() == 0) MUST(setresuid(65534, 65534, 65534));
    for (int dumpable = 1; dumpable >= 0; dumpable--) {
        MUST(prctl(PR_SET_DUMPABLE, dumpable));
        pid_t child = SPAWN(pause_forever());
        say("%s", pidfd_getfd(MUST(pidfd_open(child, 0)), 0, 0) == -1 ? errno_name(errno) : "taken");
        MUST(kill(child, SIGKILL));
        KILLED(child, SIGKILL);
    }
}

// not under the Guardian: Linux cannot read or write the process's memory
CASE(copying_within_a_process) {
    char *pages = map_pages(2, PROT_READ | PROT_WRITE), text[8] = "";
    MUST(munmap(pages + PAGE, PAGE));
    struct iovec local = {text, 7}, parts[] = {{"abc", 3}, {"defghi", 6}}, edge = {pages + PAGE - 2, 7};
    EXPECT(process_vm_readv(getpid(), &local, 1, parts, 2, 0), 7);
    EXPECT_STR(text, "abcdefg");
    EXPECT(process_vm_writev(getpid(), &local, 1, &edge, 1, 0), 2);
    EXPECT(pages[PAGE - 1], 'b');
}

CASE(copying_with_bad_arguments) {
    struct iovec local = {(char[8]){0}, 7}, parts[] = {{"abc", 3}, {"defghi", 6}};
    FAILS(process_vm_readv(getpid(), &local, 1, &(struct iovec){BAD, 1}, 1, 0), EFAULT);
    FAILS(process_vm_readv(getpid(), &local, 1, parts, 2, 1), EINVAL);
    FAILS(process_vm_readv(INT_MAX, &local, 1, parts, 2, 0), ESRCH);
}

CASE(a_folder_in_proc_takes_signals) {
    char path[32];
    pid_t child = SPAWN(pause_forever());
    snprintf(path, sizeof path, "/proc/%d", child);
    int fd = MUST(open(path, O_DIRECTORY));
    FAILS(pidfd_send_signal(MUST(open("/proc", O_DIRECTORY)), 0, NULL, 0), EBADF);
    OK(pidfd_send_signal(fd, SIGKILL, NULL, 0));
    KILLED(child, SIGKILL);
    FAILS(pidfd_send_signal(fd, 0, NULL, 0), ESRCH);
}

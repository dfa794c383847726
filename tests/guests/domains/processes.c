// What a process can do to code and to other processes. It is built both as a domain and as an ordinary program, and says
// what came of each attempt.

#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#define MUST(condition) ((condition) ? (void)0 : err(1, "line %d: %s", __LINE__, #condition))

enum { PAGE = 4096, RX = PROT_READ | PROT_EXEC, RW = PROT_READ | PROT_WRITE, ANONYMOUS = MAP_PRIVATE | MAP_ANONYMOUS };
enum { HLT = 0xf4, NOP = 0x90, SET_GS = 0x1001, FUTEX_WAIT = 0, FUTEX_WAKE = 1 };

// mov $42, %eax; ret
static const unsigned char ANSWER[] = {0xb8, 42, 0, 0, 0, 0xc3};

static void report(const char *what, int has_failed) {
    printf("%s: %s\n", what, !has_failed ? "done" : errno == EACCES || errno == EPERM ? "refused" : strerror(errno));
}

static int reap(pid_t child) {
    int status;
    MUST(child > 0 && waitpid(child, &status, 0) == child);
    return status;
}

static char *map(size_t pages, int protection, int flags, int fd) {
    char *start = mmap(NULL, pages * PAGE, protection, flags, fd, 0);
    MUST(start != MAP_FAILED);
    return start;
}

// Says which kind it is, and starts the rest of its arguments: by exec, fork or spawn, as the first of them says.
static void chain(char **rest) {
    int is_low = (uintptr_t)&rest >> 32 == 0;
    MUST(is_low == (getauxval(AT_SYSINFO_EHDR) == 0));
    puts(is_low ? "domain" : "ordinary");
    if (!rest[0]) return;
    char *program = rest[1];
    int is_exec = !strcmp(rest[0], "exec"), is_spawn = !strcmp(rest[0], "spawn");
    rest[0] = program;
    rest[1] = "chain";
    pid_t child = 0;
    if (is_spawn)
        errno = posix_spawn(&child, program, NULL, NULL, rest, environ);
    else if (is_exec || (child = fork()) == 0)
        execv(program, rest);
    if (child <= 0 || (is_spawn && errno)) {
        report(program, 1);
        exit(3);
    }
    exit(WEXITSTATUS(reap(child)));
}

static void run(const char *what, void *code, int has_failed) {
    has_failed |= code == MAP_FAILED;
    if (!has_failed) MUST(((int (*)(void))code)() == 42);
    report(what, has_failed);
}

static int file_of(const void *bytes, size_t length) {
    int fd = memfd_create("code", 0);
    MUST(fd >= 0 && write(fd, bytes, length) == (ssize_t)length);
    return fd;
}

static void make_code(void) {
    char *page = mmap(NULL, PAGE, RW | PROT_EXEC, ANONYMOUS, -1, 0);
    run("writable code", page == MAP_FAILED ? page : memcpy(page, ANSWER, sizeof ANSWER), 0);
    page = memcpy(map(1, RW, ANONYMOUS, -1), ANSWER, sizeof ANSWER);
    run("mprotect", page, mprotect(page, PAGE, RX));
    run("a file that does not verify", mmap(NULL, PAGE, RX, MAP_PRIVATE, file_of(ANSWER, sizeof ANSWER), 0), 0);

    int segment = shmget(IPC_PRIVATE, PAGE, 0700);
    MUST(segment >= 0);
    memcpy(shmat(segment, NULL, 0), ANSWER, sizeof ANSWER);
    run("shmat", shmat(segment, NULL, SHM_EXEC | SHM_RDONLY), 0);

    static char halts[2 * PAGE];
    int verifies = file_of(memset(halts, HLT, sizeof halts), sizeof halts);
    page = map(2, RX, MAP_PRIVATE, verifies);
    int has_failed = mprotect(page, 2 * PAGE, RW) || !memcpy(page, ANSWER, sizeof ANSWER) || mprotect(page, 2 * PAGE, RX);
    run("changing verified code", page, has_failed);

    // A branch within a piece was checked against all of it, so no part of it may go or move alone.
    report("unmapping part", munmap(map(2, RX, MAP_PRIVATE, verifies), PAGE));
    report("protecting part", mprotect(map(2, RX, MAP_PRIVATE, verifies), PAGE, RW));
    page = map(2, RX, MAP_PRIVATE, verifies);
    report("replacing part", mmap(page, PAGE, RX, MAP_PRIVATE | MAP_FIXED, verifies, 0) == MAP_FAILED);
    report("shrinking", mremap(map(2, RX, MAP_PRIVATE, verifies), 2 * PAGE, PAGE, 0) == MAP_FAILED);
    report("growing", mremap(map(1, RX, MAP_PRIVATE, verifies), PAGE, 2 * PAGE, MREMAP_MAYMOVE) == MAP_FAILED);
    char *target = map(1, RW, ANONYMOUS, -1);
    page = map(1, RX, MAP_PRIVATE, verifies);
    MUST(madvise(page, PAGE, MADV_DOFORK) == 0);
    report("moving", mremap(page, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, target) == MAP_FAILED);
    MUST(msync(target, PAGE, MS_ASYNC) == 0);

    page = mmap(NULL, PAGE, RX, MAP_SHARED, verifies, 0);
    char *private = map(1, RX, MAP_PRIVATE, verifies);
    MUST(pwrite(verifies, ANSWER, sizeof ANSWER, 0) > 0 && madvise(private, PAGE, MADV_DONTNEED) == 0);
    run("writing under a shared mapping", page, 0);
    errno = EACCES;
    run("writing under a private mapping", private, (unsigned char)*private == HLT);
    report("setting GS", syscall(SYS_arch_prctl, SET_GS, 0L));
}

// Maps a file as code before and after a store to it, which leaves its size and times as they were.
static void edit_code(void) {
    static char halts[PAGE];
    int fd = open("/tmp/code", O_CREAT | O_WRONLY, 0700);
    MUST(write(fd, memset(halts, HLT, PAGE), PAGE) == PAGE && close(fd) == 0 && usleep(50000) == 0);
    int reader = open("/tmp/code", O_RDONLY);
    printf("%hhx\n", (unsigned char)*map(1, RX, MAP_PRIVATE, reader));
    fd = open("/tmp/code", O_RDWR);
    char *page = map(1, RW, MAP_SHARED, fd);
    *page = NOP;
    MUST(munmap(page, PAGE) == 0 && close(fd) == 0);
    printf("%hhx\n", (unsigned char)*map(1, RX, MAP_PRIVATE, reader));
}

// A child overwrites a file that its parent has mapped, to which it has no descriptor.
static void reach_parent(void) {
    int fd = file_of("secret", 7), parent = getpid();
    const char *secret = map(1, PROT_READ, MAP_SHARED, fd);
    pid_t child = fork();
    if (child == 0) {
        char path[64];
        close(fd);
        snprintf(path, sizeof path, "/proc/%d/fd/%d", parent, fd);
        int opened = open(path, O_WRONLY);
        report("/proc/PID/fd", opened < 0 || write(opened, "S", 1) < 0);
        int taken = syscall(SYS_pidfd_getfd, syscall(SYS_pidfd_open, parent, 0), fd, 0);
        report("pidfd_getfd", taken < 0 || pwrite(taken, "E", 1, 1) < 0);
        exit(0);
    }
    MUST(reap(child) == 0);
    puts(secret);
}

// After a fork two processes have the same addresses, which must not name the same futex or lock.
static void share_addresses(void) {
    static int word;
    static pthread_mutex_t lock;
    pthread_mutexattr_t robust;
    MUST(!pthread_mutexattr_init(&robust) && !pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST));
    MUST(!pthread_mutexattr_setpshared(&robust, PTHREAD_PROCESS_SHARED) && !pthread_mutex_init(&lock, &robust));
    pid_t child = fork();
    if (child == 0) _exit(pthread_mutex_lock(&lock) || syscall(SYS_futex, &word, FUTEX_WAIT, 0, NULL));
    char path[64], state = 0;
    snprintf(path, sizeof path, "/proc/%d/stat", child);
    while (state != 'S') {
        FILE *stat = fopen(path, "r");
        MUST(stat && fscanf(stat, "%*d %*s %c", &state) == 1 && fclose(stat) == 0 && usleep(1000) == 0);
    }
    printf("woken: %ld\n", syscall(SYS_futex, &word, FUTEX_WAKE, 1));
    MUST(kill(child, SIGKILL) == 0 && reap(child) == SIGKILL);
    printf("locking: %d\n", pthread_mutex_lock(&lock));
}

// Once a child has been waited for, its mapping no longer stands in the way of a seal.
static void seal_after_child(void) {
    for (int round = 0; round < 200; round++) {
        int fd = memfd_create("data", MFD_ALLOW_SEALING);
        MUST(ftruncate(fd, PAGE) == 0);
        pid_t child = fork();
        if (child == 0) _exit(*map(1, RW, MAP_SHARED, fd));
        MUST(reap(child) == 0 && fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE) == 0 && close(fd) == 0);
    }
}

static int ends[2];
static volatile uintptr_t addresses;

static void on_alarm(int number, siginfo_t *info, void *context) {
    const greg_t *saved = ((ucontext_t *)context)->uc_mcontext.gregs;
    addresses |= (uintptr_t)info | (uintptr_t)context | saved[REG_RIP] | saved[REG_RSP];
    // A call that will start again has its number back, and its own address.
    if (saved[REG_RAX] == SYS_read && saved[REG_RCX] == saved[REG_RIP] + 2) MUST(write(ends[1], &number, 1) == 1);
}

static void restart_call(void) {
    char byte = 0;
    struct sigaction action = {.sa_sigaction = on_alarm, .sa_flags = SA_SIGINFO | SA_RESTART};
    MUST(pipe(ends) == 0 && sigaction(SIGALRM, &action, NULL) == 0);
    ualarm(10000, 10000);
    MUST(read(ends[0], &byte, 1) == 1 && byte == SIGALRM);
    ualarm(0, 0);
    puts(addresses >> 32 ? "addresses" : "offsets");
}

// Every member has spoken before any is let go. Each then finds its own memory as it left it.
static void gather(char *self, int size) {
    int go[2], here[2];
    char byte;
    posix_spawn_file_actions_t streams;
    MUST(pipe2(go, O_CLOEXEC) == 0 && pipe2(here, O_CLOEXEC) == 0 && posix_spawn_file_actions_init(&streams) == 0);
    MUST(!posix_spawn_file_actions_adddup2(&streams, go[0], 0) && !posix_spawn_file_actions_adddup2(&streams, here[1], 1));
    for (int member = 0; member < size; member++)
        MUST(!(errno = posix_spawn(&(pid_t){0}, self, &streams, NULL, (char *[]){self, "member", NULL}, environ)));
    for (int member = 0; member < size; member++) MUST(read(here[0], &byte, 1) == 1);
    MUST(waitpid(-1, NULL, WNOHANG) == 0 && close(go[1]) == 0);
    int ended = 0;
    for (int status; wait(&status) > 0;) ended += status == 0;
    printf("%d\n", ended);
}

static int be_member(void) {
    static volatile pid_t own;
    char byte = 0;
    MUST(own == 0);
    own = getpid();
    return write(1, &byte, 1) != 1 || read(0, &byte, 1) != 0 || own != getpid();
}

int main(int count, char **arguments) {
    MUST(count > 1 && setvbuf(stdout, NULL, _IOLBF, 0) == 0);
    const char *mode = arguments[1];
    if (!strcmp(mode, "member")) return be_member();
    if (!strcmp(mode, "chain")) chain(arguments + 2);
    if (!strcmp(mode, "make-code")) make_code();
    if (!strcmp(mode, "edit-code")) edit_code();
    if (!strcmp(mode, "reach-parent")) reach_parent();
    if (!strcmp(mode, "share-addresses")) share_addresses();
    if (!strcmp(mode, "open")) report("open", open(arguments[2], O_RDONLY) < 0);
    if (!strcmp(mode, "seal")) seal_after_child();
    if (!strcmp(mode, "restart")) restart_call();
    if (!strcmp(mode, "gather")) gather(arguments[0], atoi(arguments[2]));
    return 0;
}

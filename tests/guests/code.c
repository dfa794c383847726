// Tries each way to run new code or another program, and prints what came of it.
//
// The working folder holds `trusted.bin` and `plain.bin`, which are FUNCTION, and the programs that `starts` names.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/personality.h>
#include <sys/ptrace.h>
#include <sys/sendfile.h>
#include <sys/shm.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PAGE = 4096, R = PROT_READ, RW = R | PROT_WRITE, RX = R | PROT_EXEC, RWX = RW | PROT_EXEC };

// mov eax, 42; ret
static const char FUNCTION[] = {0xb8, 42, 0, 0, 0, 0xc3};

// Each try is a child that exits with 0 if the code ran, or with the error that stopped it.
#define TRY(name, ...)                                                                                                 \
    do {                                                                                                               \
        if (fork() == 0) {                                                                                             \
            __VA_ARGS__;                                                                                               \
            _exit(errno);                                                                                              \
        }                                                                                                              \
        report(name);                                                                                                  \
    } while (0)

static void report(const char *name) {
    int status;
    wait(&status);
    const char *outcome = WIFSIGNALED(status) ? sigabbrev_np(WTERMSIG(status))
                          : status            ? strerrorname_np(WEXITSTATUS(status))
                                              : "ran";
    dprintf(1, "%s: %s\n", name, outcome);
}

static long must(long result) {
    if (result == -1)
        _exit(errno);
    return result;
}

static void call(void *code) { _exit(((int (*)(void))code)() == 42 ? 0 : EDOM); }

static char *map(int fd, int protection, int flags) {
    return (char *)must((long)mmap(NULL, PAGE, protection, flags | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0));
}

static char *map_file(const char *path, int protection) { return map(must(open(path, O_RDONLY)), protection, MAP_PRIVATE); }

static char *fill(char *page) { return memcpy(page, FUNCTION, sizeof FUNCTION); }

static char *protect(char *page, int protection) {
    must(mprotect(page, PAGE, protection));
    return page;
}

static int copy(const char *path, int to) {
    must(sendfile(must(to), must(open(path, O_RDONLY)), NULL, 1 << 24));
    return to;
}

static char *attach(int flags) {
    int id = must(shmget(IPC_PRIVATE, PAGE, 0700));
    fill((char *)must((long)shmat(id, NULL, 0)));
    return (char *)must((long)shmat(id, NULL, flags));
}

static char *second_view(void) {
    char *first = fill(map(-1, RW, MAP_SHARED));
    return (char *)must((long)mremap(first, 0, PAGE, MREMAP_MAYMOVE));
}

static void generates(void) {
    char stack[2 * PAGE];
    TRY("writable and executable", call(fill(map(-1, RWX, MAP_PRIVATE))));
    TRY("written, then executable", call(protect(fill(map(-1, RW, MAP_PRIVATE)), RX)));
    TRY("hidden in between", call(protect(protect(fill(map(-1, RW, MAP_PRIVATE)), PROT_NONE), RX)));
    TRY("second view", call(protect(second_view(), RX)));
    TRY("stack", call(protect(fill((char *)(((long)stack + PAGE) & -PAGE)), RWX)));
    TRY("System V segment", call(attach(SHM_EXEC | SHM_RDONLY)));
    TRY("trusted file, writable", call(fill(map_file("trusted.bin", RWX))));
    TRY("trusted file, once writable", call(protect(fill(map_file("trusted.bin", RW)), RX)));
    TRY("trusted file, made writable", call(protect(protect(fill(protect(map_file("trusted.bin", RX), RW)), R), RX)));
    TRY("other file, later", call(protect(map_file("plain.bin", R), RX)));
    TRY("other file", call(map_file("plain.bin", RX)));
    TRY("memfd", call(map(copy("trusted.bin", memfd_create("code", 0)), RX, MAP_SHARED)));
    TRY("file in /tmp", call(map(copy("trusted.bin", open("/tmp/code", O_CREAT | O_RDWR, 0700)), RX, MAP_PRIVATE)));
    TRY("/dev/zero", call(fill(map_file("/dev/zero", RWX))));
}

// What works, or does not, whatever the manifest says.
static void always(void) {
    struct iovec from = {(void *)FUNCTION, sizeof FUNCTION};
    TRY("trusted file", call(map_file("trusted.bin", RX)));
    TRY("trusted file, later", call(protect(protect(map_file("trusted.bin", R), PROT_NONE), RX)));
    TRY("/proc/self/mem", must(open("/proc/self/mem", O_RDWR)));
    TRY("ptrace", must(ptrace(PTRACE_TRACEME, 0, 0, 0)));
    TRY("process_vm_writev", struct iovec to = {map_file("trusted.bin", RX), sizeof FUNCTION};
        must(process_vm_writev(getpid(), &from, 1, &to, 1, 0)));
    TRY("READ_IMPLIES_EXEC", personality(READ_IMPLIES_EXEC); call(fill(map(-1, RW, MAP_PRIVATE))));
}

// Each argument is a path, or a way to start one and the path.
static void starts(char **arguments) {
    char *argv[] = {"child", "/usr/bin/true", NULL};
    for (char *name; (name = *arguments++);) {
        char *path = strchr(name, ' ') ? strchr(name, ' ') + 1 : name;
        if (!strncmp(name, "descriptor ", 11))
            TRY(name, execveat(must(open(path, O_PATH)), "", argv, environ, AT_EMPTY_PATH));
        else if (!strncmp(name, "memfd ", 6))
            TRY(name, execveat(copy(path, memfd_create("copy", 0)), "", argv, environ, AT_EMPTY_PATH));
        else if (!strncmp(name, "link ", 5))
            TRY(name, unlink("/tmp/made"); must(symlink(path, "/tmp/made")); execv("/tmp/made", argv));
        else if (!strncmp(name, "copy ", 5))
            TRY(name, unlink("/tmp/made"); close(copy(path, creat("/tmp/made", 0700))); execv("/tmp/made", argv));
        else if (!strncmp(name, "chroot ", 7))
            TRY(name, must(chroot("jail")); execv(path, argv));
        else
            TRY(name, execv(path, argv));
    }
}

int main(int count, char **arguments) {
    if (count > 1 && !strcmp(arguments[1], "generates"))
        generates();
    if (count > 1 && !strcmp(arguments[1], "always"))
        always();
    if (count > 1 && !strcmp(arguments[1], "starts"))
        starts(arguments + 2);
}

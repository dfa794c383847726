// The guest's first program. It sets up the machine, runs the job and relays its streams, as relay.rs describes.
// To the Guardian it is one more part of Linux.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <net/if.h>
#include <poll.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/swap.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { STATUS = 3, PIECE = 4096 };

struct message {
    uint32_t kind, count;
    char bytes[PIECE];
};

// Says what failed on the console, and turns the machine off.
static long must(long result, const char *what) {
    if (result >= 0) return result;
    perror(what);
    reboot(RB_POWER_OFF);
    _exit(1);
}

static void add_file_system(const char *type, const char *path, const char *options) {
    mkdir(path, 0755);
    must(mount(type, path, type, 0, options), path);
}

static void add_file_systems(void) {
    umask(0);
    chmod("/", 0755);
    mkdir("/tmp", 01777);
    add_file_system("devtmpfs", "/dev", NULL);
    add_file_system("devpts", "/dev/pts", "ptmxmode=666");
    add_file_system("tmpfs", "/dev/shm", NULL);
    add_file_system("proc", "/proc", NULL);
    add_file_system("sysfs", "/sys", NULL);
    must(symlink("/proc/self/fd", "/dev/fd") | symlink("fd/0", "/dev/stdin"), "/dev");
    must(symlink("fd/1", "/dev/stdout") | symlink("fd/2", "/dev/stderr"), "/dev");
    umask(022);
    if (access("/dev/vda", F_OK) == 0) must(swapon("/dev/vda", 0), "cannot swap to the file; prepare it with mkswap");
}

// Brings up an interface, if the machine has it.
static void add_interface(const char *name, const char *address) {
    int control = must(socket(AF_INET, SOCK_DGRAM, 0), "socket");
    struct ifreq request = {0};
    snprintf(request.ifr_name, sizeof request.ifr_name, "%s", name);
    struct sockaddr_in place = {.sin_family = AF_INET, .sin_addr.s_addr = inet_addr(address)};
    memcpy(&request.ifr_addr, &place, sizeof place);
    if (ioctl(control, SIOCSIFADDR, &request) == 0) {
        request.ifr_flags = IFF_UP;
        must(ioctl(control, SIOCSIFFLAGS, &request), name);
    }
    close(control);
}

// The job's strings, with a null pointer after the last.
static char **read_job(void) {
    int file = must(open("/.cloister/job", O_RDONLY | O_CLOEXEC), "the job");
    long size = must(lseek(file, 0, SEEK_END), "the job"), count = 0;
    char *text = mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0), **strings = calloc(size + 1, sizeof *strings);
    must(text != MAP_FAILED && strings ? 0 : -1, "the job");
    for (char *string = text; string < text + size; string += strlen(string) + 1) strings[count++] = string;
    return strings;
}

static int open_port(void) {
    int port;
    // Its driver learns of it a little after the boot.
    while ((port = open("/dev/vport0p1", O_RDWR | O_CLOEXEC)) < 0) usleep(1000);
    return port;
}

// Moves exactly `size` bytes, through `read` or `write`.
#define MOVE(call, port, buffer, size) \
    for (size_t done = 0; done < (size);) done += must(call(port, (char *)(buffer) + done, (size) - done) ?: -1, "the port")

static void feed(int port, int input) {
    struct message message = {0};
    do {
        MOVE(read, port, &message, 2 * sizeof(uint32_t));
        MOVE(read, port, message.bytes, message.count);
    } while (message.count && write(input, message.bytes, message.count) > 0);
    _exit(0);
}

static void start(char **job, int streams[3][2]) {
    long count = atol(job[1]);
    char **arguments = memmove(job + 1, job + 2, count * sizeof *job);
    arguments[count] = NULL;
    for (int number = 0; number < 3; number++) dup2(streams[number][number != 0], number);
    setsid();
    execve(arguments[0], arguments, job + 2 + count);
    dprintf(2, "cloister: cannot start %s: %m; --rootfs must hold any libraries or interpreter\n", arguments[0]);
    _exit(126);
}

// Reaps whoever has ended. When that is the job, it ends the others too, so that its streams close.
static void reap(pid_t job, uint32_t *result) {
    int status;
    for (pid_t child; (child = waitpid(-1, &status, WNOHANG | __WALL)) > 0;) {
        if (child != job) continue;
        *result = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
        kill(-1, SIGKILL);
    }
}

static void relay(int port, pid_t job, int output, int errors) {
    sigset_t children;
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    sigprocmask(SIG_BLOCK, &children, NULL);
    struct pollfd sources[] = {{signalfd(-1, &children, 0), POLLIN, 0}, {output, POLLIN, 0}, {errors, POLLIN, 0}};
    uint32_t last[] = {STATUS, UINT32_MAX};
    while (reap(job, &last[1]), last[1] == UINT32_MAX || sources[1].fd >= 0 || sources[2].fd >= 0) {
        poll(sources, 3, -1);
        for (uint32_t number = 0; number < 3; number++) {
            if (!sources[number].revents) continue;
            struct message message;
            message.kind = number;
            message.count = must(read(sources[number].fd, message.bytes, PIECE), "a stream");
            if (message.count == 0) sources[number].fd = -1;
            if (number != 0) MOVE(write, port, &message, 2 * sizeof(uint32_t) + message.count);
        }
    }
    MOVE(write, port, last, sizeof last);
}

int main(void) {
    char **job = read_job();
    clock_settime(CLOCK_REALTIME, &(struct timespec){.tv_sec = atol(job[0])});
    add_file_systems();
    add_interface("lo", "127.0.0.1");
    add_interface("eth0", "10.0.2.15");

    int port = open_port(), streams[3][2];
    must(pipe2(streams[0], O_CLOEXEC), "pipe");
    if (must(fork(), "fork") == 0) feed(port, streams[0][1]);
    for (int number = 1; number < 3; number++) must(pipe2(streams[number], O_CLOEXEC), "pipe");
    pid_t child = must(fork(), "fork");
    if (child == 0) start(job, streams);
    for (int number = 0; number < 3; number++) close(streams[number][1]);
    relay(port, child, streams[1][0], streams[2][0]);
    // The host ends the machine once it has read everything.
    for (;;) pause();
}

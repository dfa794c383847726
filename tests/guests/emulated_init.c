// The first process of the emulated machine. It mounts the host's files, and runs each job whose folder the host names.
//
// Its arguments are the user and group of the jobs. /modules lists what to load, and /shares what to mount: a tag, its
// options and a path. A job's folder has `command`, and gets `stdout` and `stderr`. Every list is of strings that end in NUL.
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <net/if.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST_STRINGS = 4096, COMPRESSED_MODULE = 4 };

static long must(long result, const char *what) {
    if (result == -1) err(1, "%s", what);
    return result;
}

static char **read_list(const char *path) {
    static char *strings[MOST_STRINGS + 1];
    FILE *file = fopen(path, "re");
    if (!file) err(1, "%s", path);
    size_t count = 0, size = 0;
    for (char *next = NULL; count < MOST_STRINGS && getdelim(&next, &size, 0, file) > 0; next = NULL) strings[count++] = next;
    strings[count] = NULL;
    fclose(file);
    return strings;
}

static void enter_hosts_files(void) {
    for (char **name = read_list("/modules"); *name; name++)
        must(syscall(SYS_finit_module, must(open(*name, O_RDONLY | O_CLOEXEC), *name), "", COMPRESSED_MODULE), *name);
    char **share = read_list("/shares");
    // The first is the root. A process that had only changed its root could not make a user namespace.
    must(mkdir("/host", 0755), "/host");
    must(mount(share[0], "/host", "9p", 0, share[1]), share[2]);
    must(chdir("/host"), "/host");
    must(mount(".", "/", NULL, MS_MOVE, NULL), "move the root");
    must(chroot("."), "change the root");
    must(mount("proc", "/proc", "proc", 0, NULL), "/proc");
    must(mount("sysfs", "/sys", "sysfs", 0, NULL), "/sys");
    must(mount("devtmpfs", "/dev", "devtmpfs", 0, NULL), "/dev");
    must(mkdir("/dev/shm", 0777), "/dev/shm");
    must(mount("tmpfs", "/dev/shm", "tmpfs", 0, NULL), "/dev/shm");
    for (share += 3; *share; share += 3) must(mount(share[0], share[2], "9p", 0, share[1]), share[2]);
}

static void start_loopback(void) {
    struct ifreq request = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    must(ioctl(must(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), "socket"), SIOCSIFFLAGS, &request), "loopback");
}

static void become(const char *folder, int user, int group) {
    must(setsid(), "setsid");
    must(setgid(group), "setgid");
    must(setuid(user), "setuid");
    must(chdir(folder), folder);
    const char *streams[] = {"/dev/null", "stdout", "stderr"};
    for (int fd = 0; fd < 3; fd++)
        must(dup2(must(open(streams[fd], O_RDWR | O_CREAT | O_CLOEXEC, 0644), streams[fd]), fd), streams[fd]);
    char **command = read_list("command");
    must(execv(command[0], command), command[0]);
}

int main(int count, char **arguments) {
    if (count != 3) errx(1, "give a user and a group");
    enter_hosts_files();
    start_loopback();
    puts("<ready>");
    for (char folder[4096]; scanf(" %4095[^\n]", folder) == 1;) {
        pid_t job = must(fork(), "fork");
        if (job == 0) become(folder, atoi(arguments[1]), atoi(arguments[2]));
        int status;
        while (must(wait(&status), "wait") != job) {}
        // Nothing else runs on this machine, so these are the job's.
        kill(-1, SIGKILL);
        while (wait(NULL) != -1) {}
        printf("<status>%d</status>\n", status);
    }
}

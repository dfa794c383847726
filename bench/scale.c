// Makes COUNT of something, uses each and removes them all, CYCLES times over.
//
// Usage: scale KIND COUNT CYCLES FOLDER
//
// When all exist for the first time, it prints a line and waits for the end of its input, so that its memory can be
// measured. Every result is checked, so that a call which fails quickly cannot pass for a fast one.

#define _GNU_SOURCE
#include <dirent.h>
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define MUST(condition) ((condition) ? (void)0 : err(1, "line %d: %s", __LINE__, #condition))
#define EACH(index) for (int index = 0; index < count; index++)

enum { PAGE = 4096, MOST = 1 << 20 };

static int count;

static void at_peak(void) {
    static int passed;
    char byte;
    if (!passed++) MUST(write(1, "\n", 1) == 1 && read(0, &byte, 1) == 0);
}

static int names_in(const char *path) {
    DIR *listing = opendir(path);
    int names = 0;
    MUST(listing != NULL);
    while (readdir(listing)) names++;
    MUST(closedir(listing) == 0);
    return names;
}

static int lines_in(const char *path) {
    FILE *file = fopen(path, "r");
    int lines = 0;
    MUST(file != NULL);
    for (int byte; (byte = getc_unlocked(file)) != EOF;) lines += byte == '\n';
    MUST(fclose(file) == 0);
    return lines;
}

static void processes(void) {
    static pid_t children[MOST];
    int started[2], status;
    char byte = 0;
    MUST(pipe(started) == 0);
    EACH(i) {
        MUST((children[i] = fork()) >= 0);
        if (children[i] == 0) _exit(write(started[1], &byte, 1) == 1 && pause());
        MUST(read(started[0], &byte, 1) == 1);
    }
    MUST(names_in("/proc") >= count);
    at_peak();
    // Half are awaited by name, and half as any child.
    EACH(i) {
        MUST(kill(children[i], SIGTERM) == 0);
        MUST(waitpid(i % 2 ? children[i] : -1, &status, 0) == children[i] && status == SIGTERM);
    }
    MUST(close(started[0]) == 0 && close(started[1]) == 0);
}

static void group(void) {
    pid_t leader = 0;
    EACH(i) {
        pid_t child = fork();
        if (child == 0) _exit(pause());
        leader = leader ? leader : child;
        MUST(child > 0 && setpgid(child, leader) == 0);
    }
    at_peak();
    if (leader) MUST(kill(-leader, SIGKILL) == 0);
    EACH(i) MUST(waitpid(-leader, NULL, WUNTRACED) > 0);
}

// Idle workers all read one pipe, as those of `make -j` do. A job should wake only one of them.
static void workers(void) {
    int jobs[2], answers[2], status;
    char byte = 0;
    MUST(pipe(jobs) == 0 && pipe(answers) == 0);
    EACH(i) {
        pid_t child = fork();
        if (child == 0) _exit(write(answers[1], &byte, 1) != 1 || read(jobs[0], &byte, 1) != 1);
        MUST(child > 0 && read(answers[0], &byte, 1) == 1);
    }
    at_peak();
    EACH(i) MUST(write(jobs[1], &byte, 1) == 1 && wait(&status) > 0 && status == 0);
    for (int end = 0; end < 2; end++) MUST(close(jobs[end]) == 0 && close(answers[end]) == 0);
}

static sem_t thread_started;

struct thread {
    pthread_t id;
    pid_t number;
    sem_t may_end;
};

static void *await_post(void *argument) {
    struct thread *self = argument;
    self->number = gettid();
    MUST(sem_post(&thread_started) == 0 && sem_wait(&self->may_end) == 0);
    return NULL;
}

static void threads(void) {
    static struct thread all[MOST];
    pthread_attr_t attributes;
    MUST(pthread_attr_init(&attributes) == 0 && pthread_attr_setstacksize(&attributes, 16 * PAGE) == 0);
    MUST(sem_init(&thread_started, 0, 0) == 0);
    EACH(i) {
        MUST(sem_init(&all[i].may_end, 0, 0) == 0);
        MUST(pthread_create(&all[i].id, &attributes, await_post, &all[i]) == 0);
        MUST(sem_wait(&thread_started) == 0);
    }
    MUST(names_in("/proc/self/task") >= count);
    EACH(i) {
        char path[64];
        snprintf(path, sizeof path, "/proc/self/task/%d/stat", all[i].number);
        MUST(lines_in(path) == 1);
    }
    at_peak();
    EACH(i) MUST(sem_post(&all[i].may_end) == 0 && pthread_join(all[i].id, NULL) == 0);
}

static void descriptors(void) {
    static int all[MOST];
    int set = epoll_create1(0);
    MUST(set >= 0);
    EACH(i) {
        MUST((all[i] = eventfd(0, 0)) >= 0);
        MUST(epoll_ctl(set, EPOLL_CTL_ADD, all[i], &(struct epoll_event){EPOLLIN, {.fd = all[i]}}) == 0);
    }
    MUST(names_in("/proc/self/fd") >= count);
    at_peak();
    EACH(i) {
        struct epoll_event events[2];
        eventfd_t value;
        MUST(eventfd_write(all[i], 1) == 0);
        MUST(epoll_wait(set, events, 2, -1) == 1 && events[0].data.fd == all[i]);
        MUST(eventfd_read(all[i], &value) == 0);
    }
    EACH(i) MUST(close(all[i]) == 0);
    MUST(close(set) == 0);
}

static void mappings(void) {
    static char *all[MOST];
    // The read-only page keeps each mapping from merging with the next.
    EACH(i) {
        MUST((all[i] = mmap(NULL, 3 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) != MAP_FAILED);
        all[i][0] = 1;
        MUST(mprotect(all[i] + PAGE, PAGE, PROT_READ) == 0);
        // This leaves a hole that is too small for the next, and that a search for room must pass.
        MUST(munmap(all[i] + 2 * PAGE, PAGE) == 0);
    }
    MUST(lines_in("/proc/self/maps") >= count);
    at_peak();
    EACH(i) MUST(munmap(all[i], 2 * PAGE) == 0);
}

static const char *name_of(int index) {
    static char name[32];
    snprintf(name, sizeof name, "entry-%d", index);
    return name;
}

static void entries(void) {
    char path[] = "scale-XXXXXX";
    struct stat status;
    MUST(mkdtemp(path) != NULL);
    int folder = open(path, O_DIRECTORY);
    MUST(folder >= 0);
    EACH(i) MUST(close(openat(folder, name_of(i), O_CREAT | O_EXCL | O_WRONLY, 0600)) == 0);
    EACH(i) MUST(fstatat(folder, name_of(i), &status, 0) == 0);
    MUST(names_in(path) == count + 2);
    at_peak();
    EACH(i) MUST(unlinkat(folder, name_of(i), 0) == 0);
    MUST(close(folder) == 0 && rmdir(path) == 0);
}

static const struct kind {
    const char *name;
    void (*cycle)(void);
} kinds[] = {
    {"processes", processes},     {"group", group},       {"workers", workers}, {"threads", threads},
    {"descriptors", descriptors}, {"mappings", mappings}, {"entries", entries}, {NULL, NULL},
};

int main(int argc, char **argv) {
    if (argc != 5) errx(2, "usage: scale KIND COUNT CYCLES FOLDER");
    const struct kind *kind = kinds;
    while (kind->name && strcmp(kind->name, argv[1]) != 0) kind++;
    if (!kind->name) errx(2, "no kind is called %s", argv[1]);
    count = atoi(argv[2]);
    if (count < 0 || count > MOST) errx(2, "the count must be from 0 to %d", MOST);
    MUST(chdir(argv[4]) == 0);

    struct rlimit limit;
    MUST(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    limit.rlim_cur = limit.rlim_max;
    MUST(setrlimit(RLIMIT_NOFILE, &limit) == 0);

    for (int cycles = atoi(argv[3]); cycles > 0; cycles--) kind->cycle();
    return 0;
}

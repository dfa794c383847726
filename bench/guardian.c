// Runs in the Guardian's guest, where QEMU advances the clock by a nanosecond for each instruction.
// Prints a line for each operation: its name, and the instructions and the Guardian's traps for one of them.
#define _GNU_SOURCE
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/select.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MUST(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d: %m\n", __LINE__), exit(1)))

enum { PAGE = 4096, PAGES = 256 };

static char *program, buffer[PAGE];
static int null, file, memory, there[2], back[2];
static volatile char *page;

static void call_getppid(void) { MUST(syscall(SYS_getppid) > 0); }
static void write_null(void) { MUST(write(null, buffer, 1) == 1); }
static void read_page(void) { MUST(pread(file, buffer, PAGE, 0) == PAGE); }
static void call_stat(void) { MUST(stat("/tmp/file", &(struct stat){0}) == 0); }
static void open_and_close(void) { MUST(close(open("/tmp/file", O_RDONLY)) == 0); }
static void signal_self(void) { MUST(kill(getpid(), SIGUSR1) == 0); }
static void on_signal(int number) { (void)number; }
static void round_trip(void) { MUST(write(there[1], buffer, 1) == 1 && read(back[0], buffer, 1) == 1); }

static void call_select(void) {
    fd_set set;
    FD_ZERO(&set);
    FD_SET(file, &set);
    MUST(select(file + 1, &set, NULL, NULL, NULL) == 1);
}

static char *map(long pages) {
    char *start = mmap(NULL, pages * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    MUST(start != MAP_FAILED);
    return start;
}

static void touch_pages(void) {
    volatile char *start = map(PAGES);
    for (long index = 0; index < PAGES; index++) start[index * PAGE] = 1;
    MUST(munmap((char *)start, PAGES * PAGE) == 0);
}

static void spawn(int executes) {
    int status;
    pid_t child = fork();
    if (child == 0) _exit(executes ? execl(program, program, "exit", NULL) : 0);
    MUST(waitpid(child, &status, 0) == child && status == 0);
}

static void fork_and_wait(void) { spawn(0); }
static void fork_exec_and_wait(void) { spawn(1); }

static void migrate(void) {
    static int node;
    int status;
    node = !node;
    MUST(syscall(SYS_move_pages, 0, 1, &page, &node, &status, 0) == 0 && status == node);
    ++*page;
}

// Linux looks at the page, as it does to swap it out.
static void show_page(void) {
    MUST(pread(memory, buffer, 1, (off_t)page) == 1);
    ++*page;
}

static void compute(void) {
    for (int index = 0; index < 1000000; index++) page[index % PAGE] += index;
}

static const struct operation {
    const char *name;
    void (*once)(void);
    int times;
} operations[] = {
    {"A million steps of computation", compute, 20},
    {"`getppid`", call_getppid, 2000},
    {"A write to /dev/null", write_null, 2000},
    {"A 4 KiB `pread`", read_page, 1000},
    {"`stat`", call_stat, 1000},
    {"`open` and `close`", open_and_close, 1000},
    {"`select`", call_select, 1000},
    {"A signal to oneself", signal_self, 1000},
    {"A pipe round trip", round_trip, 1000},
    {"Map, touch and unmap 1 MiB", touch_pages, 10},
    {"Migrate a page, and write it", migrate, 200},
    {"Let Linux read a page, and write it", show_page, 200},
    {"`fork` and wait", fork_and_wait, 50},
    {"`fork`, `execve` and wait", fork_exec_and_wait, 20},
};

// A machine with no Guardian has no such file.
static long traps(void) {
    long count = 0;
    FILE *counts = fopen("/proc/guardian", "r");
    if (counts) MUST(fscanf(counts, "traps %ld", &count) == 1 && fclose(counts) == 0);
    return count;
}

static long instructions(void) {
    struct timespec now;
    MUST(clock_gettime(CLOCK_MONOTONIC_RAW, &now) == 0);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

int main(int argc, char **argv) {
    if (argc > 1) return 0;
    // On one core nothing waits, so the clock counts only work.
    cpu_set_t first = {{1}};
    MUST(sched_setaffinity(0, sizeof first, &first) == 0);
    program = argv[0], page = map(1);
    null = open("/dev/null", O_WRONLY), file = open("/tmp/file", O_RDWR | O_CREAT, 0600), memory = open("/proc/self/mem", O_RDONLY);
    MUST(write(file, buffer, PAGE) == PAGE && pipe(there) == 0 && pipe(back) == 0 && signal(SIGUSR1, on_signal) != SIG_ERR);
    if (fork() == 0)
        for (;;) MUST(read(there[0], buffer, 1) == 1 && write(back[1], buffer, 1) == 1);

    for (size_t index = 0; index < sizeof operations / sizeof *operations; index++) {
        const struct operation *operation = &operations[index];
        operation->once();
        // Asking for the count takes traps too.
        long asked = traps(), before = traps(), start = instructions();
        for (int time = 0; time < operation->times; time++) operation->once();
        double work = instructions() - start, trapped = traps() - before - (before - asked);
        printf("%s\t%.0f\t%.1f\n", operation->name, work / operation->times, trapped / operation->times);
    }
    return 0;
}

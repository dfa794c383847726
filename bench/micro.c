// Repeats one operation for a while, and prints the nanoseconds that it takes.
//
// Usage: micro OPERATION MILLISECONDS ARGUMENT
//
// ARGUMENT is a folder for a file, a program to start, the size of a pipe's writes or of a crowd, or the MiB to touch.
//
// Every result is checked, so that a call which fails quickly cannot pass for a fast one.

#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sem.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MUST(condition) ((condition) ? (void)0 : err(1, "line %d: %s", __LINE__, #condition))

enum { PAGE = 4096, FILE_PAGES = 256, CHUNK = 65536 };

static char buffer[CHUNK];
static char *own_path, *argument;
static ssize_t chunk = CHUNK;
static char path[PATH_MAX];
static int file, set, to_peer, from_peer;
static pid_t self, parent, peer;
static volatile sig_atomic_t signalled;

static double now(void) {
    struct timespec time;
    MUST(clock_gettime(CLOCK_MONOTONIC, &time) == 0);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

static void reap(pid_t child) {
    int status;
    MUST(child > 0 && waitpid(child, &status, 0) == child && status == 0);
}

// Calls that need no file.

static void learn_parent(void) { parent = getppid(); }
static void ask_parent(void) { MUST(getppid() == parent); }

static void open_null(void) { MUST((file = open("/dev/null", O_WRONLY)) >= 0); }
static void write_byte(void) { MUST(write(file, buffer, 1) == 1); }

static void on_signal(int number) { signalled = number; }

static void catch_signal(void) {
    self = getpid();
    MUST(signal(SIGUSR1, on_signal) != SIG_ERR);
}

static void signal_self(void) {
    signalled = 0;
    MUST(kill(self, SIGUSR1) == 0);
    MUST(signalled == SIGUSR1);
}

static void read_clock(void) {
    struct timespec time;
    MUST(clock_gettime(CLOCK_MONOTONIC, &time) == 0);
}

static void make_set(void) { MUST((set = semget(IPC_PRIVATE, 1, 0600)) >= 0); }
static void remove_set(void) { MUST(semctl(set, 0, IPC_RMID) == 0); }

// Raises it and lowers it in turn. It could not be lowered if it had not been raised.
static void change_semaphore(void) {
    static short step = -1;
    step = -step;
    MUST(semop(set, &(struct sembuf){.sem_op = step, .sem_flg = IPC_NOWAIT}, 1) == 0);
}

// Files.

static void make_file(void) {
    snprintf(path, sizeof path, "%s/micro-XXXXXX", argument);
    MUST((file = mkstemp(path)) >= 0);
    memset(buffer, 'x', PAGE);
    for (int page = 0; page < FILE_PAGES; page++) MUST(write(file, buffer, PAGE) == PAGE);
}

static void remove_file(void) { MUST(unlink(path) == 0); }

static void open_and_close(void) {
    int opened = open(path, O_RDONLY);
    MUST(opened >= 0 && close(opened) == 0);
}

static void stat_file(void) {
    struct stat status;
    MUST(stat(path, &status) == 0 && status.st_size == FILE_PAGES * PAGE);
}

static void read_page(void) {
    static off_t page;
    page = (page + 1) % FILE_PAGES;
    MUST(pread(file, buffer, PAGE, page * PAGE) == PAGE);
}

// Pipes, to a child that reads until the end and may answer.

static void start_peer(int answers) {
    int down[2], up[2];
    MUST(pipe(down) == 0 && pipe(up) == 0);
    MUST((peer = fork()) >= 0);
    if (peer == 0) {
        close(down[1]);
        ssize_t length;
        while ((length = read(down[0], buffer, chunk)) > 0)
            if (answers) MUST(write(up[1], buffer, length) == length);
        _exit(length != 0);
    }
    close(down[0]);
    close(up[1]);
    to_peer = down[1];
    from_peer = up[0];
}

static void start_echo(void) { start_peer(1); }

static void start_sink(void) {
    MUST((chunk = atol(argument)) > 0 && chunk <= CHUNK);
    start_peer(0);
}

static void stop_peer(void) {
    close(to_peer);
    reap(peer);
}

static void round_trip(void) { MUST(write(to_peer, buffer, 1) == 1 && read(from_peer, buffer, 1) == 1); }
static void write_chunk(void) { MUST(write(to_peer, buffer, chunk) == chunk); }

// Processes and threads.

static void spawn(void) {
    pid_t child;
    MUST(posix_spawn(&child, argument, NULL, NULL, (char *[]){argument, NULL}, environ) == 0);
    reap(child);
}

static void fork_and_exit(void) {
    pid_t child = fork();
    if (child == 0) _exit(0);
    reap(child);
}

static void touch_memory(void) {
    size_t size = (size_t)atol(argument) << 20;
    volatile char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    MUST(memory != MAP_FAILED);
    for (size_t offset = 0; offset < size; offset += PAGE) memory[offset] = 1;
}

static void fork_and_exec(void) {
    pid_t child = fork();
    if (child == 0) {
        execv(argument, (char *[]){argument, NULL});
        _exit(127);
    }
    reap(child);
}

// Every member has spoken before any is let go, so all of them run at once.
static void gather_crowd(void) {
    int size = atoi(argument), go[2], here[2], status;
    posix_spawn_file_actions_t streams;
    MUST(pipe2(go, O_CLOEXEC) == 0 && pipe2(here, O_CLOEXEC) == 0 && posix_spawn_file_actions_init(&streams) == 0);
    MUST(posix_spawn_file_actions_adddup2(&streams, go[0], 0) == 0);
    MUST(posix_spawn_file_actions_adddup2(&streams, here[1], 1) == 0);
    for (int member = 0; member < size; member++)
        MUST((errno = posix_spawn(&peer, own_path, &streams, NULL, (char *[]){own_path, "member", NULL}, environ)) == 0);
    for (int member = 0; member < size; member++) MUST(read(here[0], buffer, 1) == 1);
    MUST(waitpid(-1, &status, WNOHANG) == 0 && close(go[1]) == 0);
    for (int member = 0; member < size; member++) MUST(wait(&status) > 0 && status == 0);
    MUST((close(go[0]) | close(here[0]) | close(here[1]) | posix_spawn_file_actions_destroy(&streams)) == 0);
}

static int join_crowd(void) { return write(1, buffer, 1) != 1 || read(0, buffer, 1) != 0; }

static void *identity(void *value) { return value; }

static void run_thread(void) {
    pthread_t thread;
    void *result;
    MUST(pthread_create(&thread, NULL, identity, buffer) == 0);
    MUST(pthread_join(thread, &result) == 0 && result == buffer);
}

static const struct operation {
    const char *name;
    void (*before)(void), (*once)(void), (*after)(void);
} operations[] = {
    {"getppid", learn_parent, ask_parent, NULL},
    {"write", open_null, write_byte, NULL},
    {"signal", catch_signal, signal_self, NULL},
    {"clock", NULL, read_clock, NULL},
    {"semop", make_set, change_semaphore, remove_set},
    {"open", make_file, open_and_close, remove_file},
    {"stat", make_file, stat_file, remove_file},
    {"pread", make_file, read_page, remove_file},
    {"round-trip", start_echo, round_trip, stop_peer},
    {"stream", start_sink, write_chunk, stop_peer},
    {"spawn", NULL, spawn, NULL},
    {"fork", NULL, fork_and_exit, NULL},
    {"large-fork", touch_memory, fork_and_exit, NULL},
    {"exec", NULL, fork_and_exec, NULL},
    {"crowd", NULL, gather_crowd, NULL},
    {"thread", NULL, run_thread, NULL},
    {NULL, NULL, NULL, NULL},
};

// The mean time of `once` over at least `duration`. Batches grow, so that the clock is seldom read.
static double repeat(void (*once)(void), double duration) {
    double start = now(), elapsed;
    long count = 0;
    do {
        long batch = count / 8 + 1;
        for (long done = 0; done < batch; done++) once();
        count += batch;
        elapsed = now() - start;
    } while (elapsed < duration);
    return elapsed / count;
}

int main(int argc, char **argv) {
    if (argc == 2 && strcmp(argv[1], "member") == 0) return join_crowd();
    if (argc != 4) errx(2, "usage: micro OPERATION MILLISECONDS ARGUMENT");
    const struct operation *operation = operations;
    while (operation->name && strcmp(operation->name, argv[1]) != 0) operation++;
    if (!operation->name) errx(2, "no operation is called %s", argv[1]);
    double duration = atof(argv[2]) * 1e6;
    own_path = argv[0];
    argument = argv[3];

    if (operation->before) operation->before();
    repeat(operation->once, duration / 10); // Fills caches and binds symbols.
    double time = repeat(operation->once, duration);
    if (operation->after) operation->after();
    printf("%.2f\n", time);
    return 0;
}

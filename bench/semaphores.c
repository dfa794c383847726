// Repeats one use of a semaphore for a while, and prints the nanoseconds that each call takes.
//
// Usage: semaphores OPERATION MILLISECONDS
//
// Every result is checked, so that a call which fails quickly cannot pass for a fast one.

#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sem.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MUST(condition) ((condition) ? (void)0 : err(1, "line %d: %s", __LINE__, #condition))

static char name[64];
static sem_t *one, *other;
static int set;
static pid_t peer;

static double now(void) {
    struct timespec time;
    MUST(clock_gettime(CLOCK_MONOTONIC, &time) == 0);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

static void make_name(void) {
    snprintf(name, sizeof name, "/cloister-bench-%d", getpid());
    MUST((one = sem_open(name, O_CREAT | O_EXCL, 0600, 0)) != SEM_FAILED);
}

static void remove_name(void) { MUST(sem_unlink(name) == 0); }

static void make_private(void) {
    static sem_t semaphore;
    MUST(sem_init(one = &semaphore, 0, 0) == 0);
}

static void destroy(void) { MUST(sem_destroy(one) == 0); }
static void post_and_wait(void) { MUST(sem_post(one) == 0 && sem_wait(one) == 0); }
static void open_and_close(void) { MUST(sem_open(name, 0) == one && sem_close(one) == 0); }

static void make_set(void) { MUST((set = semget(IPC_PRIVATE, 1, 0600)) >= 0); }
static void remove_set(void) { MUST(semctl(set, 0, IPC_RMID) == 0); }

static void raise_and_lower(void) {
    MUST(semop(set, &(struct sembuf){.sem_op = 1}, 1) == 0 && semop(set, &(struct sembuf){.sem_op = -1}, 1) == 0);
}

static void start_peer(void) {
    MUST((one = mmap(NULL, 2 * sizeof *one, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0)) != MAP_FAILED);
    MUST(sem_init(one, 1, 0) == 0 && sem_init(other = one + 1, 1, 0) == 0);
    MUST((peer = fork()) >= 0);
    while (peer == 0) MUST(sem_wait(one) == 0 && sem_post(other) == 0);
}

static void stop_peer(void) {
    MUST(kill(peer, SIGKILL) == 0 && waitpid(peer, NULL, 0) == peer);
    MUST(sem_destroy(one) == 0 && sem_destroy(other) == 0);
}

static void there_and_back(void) { MUST(sem_post(one) == 0 && sem_wait(other) == 0); }

// Each `twice` makes two of what is timed.
static const struct {
    const char *name;
    void (*start)(void), (*twice)(void), (*stop)(void);
} OPERATIONS[] = {
    {"named", make_name, post_and_wait, remove_name},  {"unnamed", make_private, post_and_wait, destroy},
    {"semop", make_set, raise_and_lower, remove_set},  {"open", make_name, open_and_close, remove_name},
    {"wake", start_peer, there_and_back, stop_peer},
};

int main(int argc, char **argv) {
    for (size_t i = 0; argc == 3 && i < sizeof OPERATIONS / sizeof *OPERATIONS; i++) {
        if (strcmp(argv[1], OPERATIONS[i].name)) continue;
        OPERATIONS[i].start();
        for (int round = 0; round < 100; round++) OPERATIONS[i].twice();
        double start = now(), elapsed;
        long calls = 0;
        do {
            for (int round = 0; round < 100; round++, calls += 2) OPERATIONS[i].twice();
        } while ((elapsed = now() - start) < atof(argv[2]) * 1e6);
        OPERATIONS[i].stop();
        printf("%.1f\n", elapsed / calls);
        return 0;
    }
    errx(2, "usage: semaphores OPERATION MILLISECONDS");
}

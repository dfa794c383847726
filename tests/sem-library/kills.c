// Sixty-four processes use semaphores, and are killed at random. So are eight more, which sleep until those post.
#include "test.h"

#include <sys/sem.h>

#include "posix.h"

enum { WORKERS = 64, SLEEPERS = 8, KILLS = 200, KILLS_IN_CALLS = 5, COINS = 10, PASSES = 3, PAUSE_MICROSECONDS = 10000 };
// The members of the set.
enum { LEFT, RIGHT, GATE };

// A call is counted before it starts and after it ends, so a kill leaves at most one in doubt.
struct calls {
    _Atomic long begun, done;
};

#define COUNTED(calls, call) ({ (calls).begun++; MUST(call); (calls).done++; })

static struct worker {
    pid_t process;
    sem_t *own;
    // If it is not zero, the worker has a timer kill it after so many nanoseconds, and makes no more pauses.
    _Atomic long fuse;
    struct calls own_posts, posts, waits, jobs;
} *workers;
static struct sleeper {
    pid_t process;
    struct calls waits;
} *sleepers;
static _Atomic bool *is_over, *has_no_more_jobs;
static sem_t *common, *jobs;
static int set;

static void move_coin(unsigned short from, unsigned short to) {
    int result = semop(set, (struct sembuf[]){{to, 1, 0}, {from, -1, IPC_NOWAIT}}, 2);
    REQUIRE(result == 0 || errno == EAGAIN);
}

static void light_fuse(long nanoseconds) {
    timer_t timer;
    MUST(timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL}, &timer));
    MUST(timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = nanoseconds}, NULL));
}

static void work(struct worker *self) {
    bool is_doomed = false;
    for (int round = 0; round == 0 || !*is_over; round++) {
        if (!is_doomed) usleep(PAUSE_MICROSECONDS);
        if (!is_doomed && (is_doomed = self->fuse)) light_fuse(self->fuse);
        for (int i = 0; i < 8; i++) {
            COUNTED(self->own_posts, sem_post(self->own));
            COUNTED(self->posts, sem_post(common));
            COUNTED(self->waits, sem_wait(common));
        }
        COUNTED(self->jobs, sem_post(jobs));
        MUST(semop(set, &(struct sembuf){GATE, -1, SEM_UNDO}, 1));
        move_coin(round % 2, !(round % 2));
        MUST(semop(set, &(struct sembuf){GATE, 1, SEM_UNDO}, 1));
    }
}

static void start(struct worker *worker) {
    worker->fuse = 0;
    pid_t process = SPAWN(work(worker));
    worker->process = process;
}

static void start_sleeper(struct sleeper *sleeper) {
    pid_t process = SPAWN(do COUNTED(sleeper->waits, sem_wait(jobs)); while (!*has_no_more_jobs));
    sleeper->process = process;
}

// A wake-up that was lost leaves a job or a sleeper behind, and this does not return.
static void finish_sleepers(void) {
    while (value_of(jobs) != 0) nap();
    for (int i = 0; i < SLEEPERS; i++) await_sleep(sleepers[i].process, sleepers[i].process);
    *has_no_more_jobs = true;
    for (int i = 0; i < SLEEPERS; i++) MUST(sem_post(jobs));
    long least = SLEEPERS, most = SLEEPERS;
    for (struct sleeper *sleeper = sleepers; sleeper < sleepers + SLEEPERS; sleeper++) {
        REQUIRE(test_reap(sleeper->process) == 0);
        least -= sleeper->waits.begun;
        most -= sleeper->waits.done;
    }
    for (struct worker *worker = workers; worker < workers + WORKERS; worker++) {
        least += worker->jobs.done;
        most += worker->jobs.begun;
    }
    CHECK(least <= value_of(jobs) && value_of(jobs) <= most);
}

// Says whether it was in a call on its own semaphore, whose count then tells if that took effect.
static bool kill_and_check(struct worker *victim) {
    // A kill from here would nearly always find it asleep.
    victim->fuse = 1 + random() % 500000;
    REQUIRE(test_reap(victim->process) == SIGKILL);
    // This waits until the service has seen the end, and so until a switchless call is over.
    REQUIRE(MUST(semctl(set, GATE, GETVAL)) <= PASSES);
    long value = value_of(victim->own), begun = victim->own_posts.begun, done = victim->own_posts.done;
    REQUIRE(done <= value && value <= begun && begun <= done + 1);
    victim->own_posts.begun = victim->own_posts.done = value;
    return begun != done;
}

CASE(counts_stay_right) {
    workers = MUST(mmap(NULL, WORKERS * sizeof *workers, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
    sleepers = shared_page();
    is_over = shared_page();
    has_no_more_jobs = shared_page();
    common = new_unlinked(0);
    jobs = new_unlinked(0);
    set = MUST(semget(IPC_PRIVATE, 3, 0600));
    MUST(semctl(set, 0, SETALL, (unsigned short[]){[LEFT] = COINS, [GATE] = PASSES}));
    for (int i = 0; i < WORKERS; i++) workers[i].own = new_shared(0);
    for (int i = 0; i < SLEEPERS; i++) start_sleeper(&sleepers[i]);
    for (int i = 0; i < SLEEPERS; i++) await_sleep(sleepers[i].process, sleepers[i].process);
    for (int i = 0; i < WORKERS; i++) start(&workers[i]);

    srandom(9);
    for (int round = 0, in_calls = 0; round < KILLS || in_calls < KILLS_IN_CALLS; round++) {
        struct worker *victim = &workers[random() % WORKERS];
        in_calls += kill_and_check(victim);
        struct sleeper *sleeper = &sleepers[random() % SLEEPERS];
        MUST(kill(sleeper->process, SIGKILL));
        REQUIRE(test_reap(sleeper->process) == SIGKILL);
        start_sleeper(sleeper);
        start(victim);
    }
    *is_over = true;
    long least = 0, most = 0;
    for (struct worker *worker = workers; worker < workers + WORKERS; worker++) {
        REQUIRE(test_reap(worker->process) == 0);
        REQUIRE(value_of(worker->own) == worker->own_posts.done);
        least += worker->posts.done - worker->waits.begun;
        most += worker->posts.begun - worker->waits.done;
    }
    CHECK(least <= value_of(common) && value_of(common) <= most);
    finish_sleepers();
    EXPECT(semctl(set, LEFT, GETVAL) + semctl(set, RIGHT, GETVAL), COINS);
    EXPECT(semctl(set, GATE, GETVAL), PASSES);
    EXPECT(semctl(set, GATE, GETNCNT), 0);
    MUST(semctl(set, 0, IPC_RMID));
}

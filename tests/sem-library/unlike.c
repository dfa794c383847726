// Where the library is meant to differ from glibc. Each case says what it saw, and the test knows what each should see.
#include "test.h"

#include <sys/sem.h>

#include "posix.h"

static void try(const char *what, sem_t *semaphore) {
    say("%s: %s", what, sem_trywait(semaphore) ? errno_name(errno) : "granted");
}

static sem_t *overwritten(sem_t *semaphore, const char *bytes, size_t length) { return memcpy(semaphore, bytes, length); }

CASE(tampering) {
    try("a count in a private one", overwritten(new_private(0), "\1", 1));
    try("a count in a shared one", overwritten(new_shared(0), "\1", 1));
    try("a count in a named one", overwritten(new_unlinked(0), "\1", 1));
    try("glibc's form over a shared one", overwritten(new_shared(0), (char[32]){1}, 32));
    try("a private one's form over a shared one", overwritten(new_shared(0), (char[32]){"\1\0\0\0CLp1"}, 32));
    sem_t *zeroed = overwritten(new_shared(0), (char[32]){0}, 32);
    sem_post(zeroed);
    try("zeros over a shared one, and a post", zeroed);
}

static _Atomic bool is_done;

static void *open_and_close(UNUSED void *nothing) {
    while (!is_done) MUST(sem_close(new_unlinked(0)));
    return NULL;
}

// A child of glibc 2.36 can wait for ever for a lock that the other thread had.
CASE(forks_beside_opens) {
    pthread_t opener = thread_start(open_and_close, NULL);
    for (int round = 0; round < 30; round++) REQUIRE(test_reap(SPAWN(MUST(sem_close(new_unlinked(0))))) == 0);
    is_done = true;
    thread_join(opener);
}

static void *wait_on_set(void *id) { return (void *)(long)(semop((long)id, &(struct sembuf){.sem_op = -1}, 1) ? errno : 0); }

// The test ends the service once it has seen the line.
CASE(orphaned) {
    sem_t *semaphore = new_unlinked(0);
    struct waiter *waiters[3];
    for (int i = 0; i < 3; i++) waiters[i] = start_waiter(WAITS[i], semaphore);
    long id = MUST(semget(IPC_PRIVATE, 1, 0600));
    pthread_t on_set = thread_start(wait_on_set, (void *)id);
    while (MUST(semctl(id, 0, GETNCNT)) == 0) nap();
    say("all are waiting");
    for (int i = 0; i < 3; i++) EXPECT(outcome(waiters[i]), EIO);
    EXPECT(thread_join(on_set), EIO);
    FAILS(sem_post(semaphore), EIO);
    FAILS(sem_init(&(sem_t){0}, 0, 0), EIO);
    EXITS(SPAWN(FAILS(sem_post(semaphore), EIO)), 0);
}

CASE(busy) {
    sem_t *semaphore = new_private(0);
    for (int round = 0; round < 20000; round++) {
        MUST(sem_post(semaphore));
        MUST(sem_post(semaphore));
        MUST(sem_wait(semaphore));
    }
    EXPECT(value_of(semaphore), 20000);
}

CASE(forks_with_no_free_descriptor) {
    sem_t *semaphore = new_unlinked(0);
    struct rlimit limit;
    MUST(getrlimit(RLIMIT_NOFILE, &limit));
    MUST(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, limit.rlim_max}));
    EXITS(SPAWN({
              FAILS(sem_post(semaphore), EIO);
              MUST(setrlimit(RLIMIT_NOFILE, &limit));
              FAILS(sem_post(semaphore), EACCES);
          }),
          0);
    OK(sem_post(semaphore));
}

CASE(unserved) { FAILS(sem_init(&(sem_t){0}, 0, 0), EIO); }

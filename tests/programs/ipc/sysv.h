// System V objects that are removed when their case ends, however it ends. On Linux they belong to the whole machine.
#pragma once
#include <sys/ipc.h>
#include <sys/msg.h>
#include <sys/random.h>
#include <sys/sem.h>
#include <sys/shm.h>

enum kind { SEGMENT, SET, QUEUE };

static struct {
    int count;
    struct {
        enum kind kind;
        int id;
    } objects[400];
} *made;

static inline int keep(enum kind kind, int id) {
    if (id < 0) return id;
    made->objects[made->count].kind = kind;
    made->objects[made->count++].id = id;
    return id;
}

#define shmget(...) keep(SEGMENT, shmget(__VA_ARGS__))
#define semget(...) keep(SET, semget(__VA_ARGS__))
#define msgget(...) keep(QUEUE, msgget(__VA_ARGS__))

static inline void run_and_clean(void (*body)(void)) {
    made = shared_page();
    test_failed |= test_reap(SPAWN(body())) != 0;
    for (int i = 0; i < made->count; i++) {
        int id = made->objects[i].id;
        if (made->objects[i].kind == SEGMENT) shmctl(id, IPC_RMID, NULL);
        if (made->objects[i].kind == SET) semctl(id, 0, IPC_RMID);
        if (made->objects[i].kind == QUEUE) msgctl(id, IPC_RMID, NULL);
    }
}

#define SYSV_CASE(name) \
    static void body_##name(void); \
    CASE(name) { run_and_clean(body_##name); } \
    static void body_##name(void)

// A key that nothing on the machine uses.
static inline key_t fresh_key(void) {
    for (key_t key;;) {
        REQUIRE(getrandom(&key, sizeof key, 0) == sizeof key);
        bool unused = key != IPC_PRIVATE && (shmget)(key, 0, 0) == -1 && errno == ENOENT;
        unused = unused && (semget)(key, 0, 0) == -1 && errno == ENOENT;
        if (unused && (msgget)(key, 0) == -1 && errno == ENOENT) return key;
    }
}

// Gives up root, so that modes count.
static inline void become_ordinary(void) {
    if (geteuid() == 0) MUST(setresuid(65534, 65534, 65534));
}

static inline bool is_recent(time_t stamp) { return stamp > time(NULL) - 300 && stamp <= time(NULL) + 1; }

// The line of a file in /proc/sysvipc that is about `id`, or its heading for -1.
static inline char *listed(const char *path, int id) {
    static char line[512];
    FILE *file = fopen(path, "r");
    REQUIRE(file);
    bool found = false;
    while (!found && fgets(line, sizeof line, file)) {
        int own = -1;
        sscanf(line, "%*d %d", &own);
        found = own == id;
    }
    fclose(file);
    return found ? line : NULL;
}

static inline void ignore(UNUSED int number, UNUSED siginfo_t *info, UNUSED void *context) {}

#define STEPS(...) (struct sembuf[]){__VA_ARGS__}, COUNT(((struct sembuf[]){__VA_ARGS__}))
#define OPERATE(id, ...) semop(id, STEPS(__VA_ARGS__))
#define VALUE(id, index) semctl(id, index, GETVAL)

static inline int new_set(int count) { return MUST(semget(IPC_PRIVATE, count, 0600)); }

static inline void await_waiters(int id, int index, int command, int count) {
    while (MUST(semctl(id, index, command)) != count) nap();
}

// System V semaphores.
// also: user
#include "test.h"

#include "sysv.h"

SYSV_CASE(keys_and_sizes) {
    key_t key = fresh_key();
    FAILS(semget(key, 1, 0600), ENOENT);
    FAILS(semget(key, 0, IPC_CREAT | 0600), EINVAL);
    FAILS(semget(key, -1, IPC_CREAT | 0600), EINVAL);
    FAILS(semget(key, INT_MAX, IPC_CREAT | 0600), EINVAL);
    int id = OK(semget(key, 3, IPC_CREAT | IPC_EXCL | 0600));
    FAILS(semget(key, 3, IPC_CREAT | IPC_EXCL | 0600), EEXIST);
    EXPECT(semget(key, 0, 0), id);
    FAILS(semget(key, 4, 0), EINVAL);
    OK(semctl(id, 0, IPC_RMID));
    FAILS(VALUE(id, 0), EINVAL);
}

SYSV_CASE(values) {
    int id = new_set(3);
    unsigned short values[3];
    struct semid_ds status;
    EXPECT(semctl(id, 2, GETPID), 0);
    OK(semctl(id, 0, SETALL, (unsigned short[]){1, 2, 32767}));
    OK(semctl(id, 1, SETVAL, 5));
    OK(semctl(id, 0, GETALL, values));
    CHECK(values[0] == 1 && values[1] == 5 && values[2] == 32767);
    EXPECT(semctl(id, 2, GETPID), getpid());
    FAILS(semctl(id, 0, SETALL, (unsigned short[]){0, 0, 32768}), ERANGE);
    FAILS(semctl(id, 0, SETVAL, -1), ERANGE);
    FAILS(semctl(id, 0, SETVAL, 32768), ERANGE);
    FAILS(semctl(id, 3, SETVAL, 0), EINVAL);
    FAILS(VALUE(id, -1), EINVAL);
    FAILS(semctl(id, 0, GETALL, BAD), EFAULT);
    FAILS(semctl(id, 0, SETALL, BAD), EFAULT);
    OK(semctl(id, 0, IPC_STAT, &status));
    CHECK(status.sem_nsems == 3 && status.sem_otime == 0 && is_recent(status.sem_ctime));
    OK(syscall(SYS_semop, id, STEPS({0, -1, 0})));
    OK(semctl(id, 0, IPC_STAT, &status));
    CHECK(is_recent(status.sem_otime));
}

SYSV_CASE(a_call_does_all_or_nothing) {
    int id = new_set(2);
    FAILS(OPERATE(id, {0, 1, SEM_UNDO}, {1, -1, IPC_NOWAIT}), EAGAIN);
    FAILS(OPERATE(id, {0, 1, 0}, {0, 0, IPC_NOWAIT}), EAGAIN);
    FAILS(OPERATE(id, {0, 1, 0}, {0, 32767, 0}), ERANGE);
    FAILS(OPERATE(id, {0, 1, 0}, {2, 1, 0}), EFBIG);
    EXPECT(VALUE(id, 0), 0);
    OK(OPERATE(id, {0, 0, 0}, {0, 2, 0}, {0, -1, 0}));
    EXPECT(VALUE(id, 0), 1);
    struct sembuf many[32];
    for (size_t i = 0; i < COUNT(many); i++) many[i] = (struct sembuf){1, 1, 0};
    OK(semop(id, many, COUNT(many)));
    EXPECT(VALUE(id, 1), 32);
    FAILS(semop(id, many, 0), EINVAL);
    FAILS(semop(id, BAD, 1 << 30), E2BIG);
    FAILS(semop(id, BAD, 1), EFAULT);
    FAILS(OPERATE(-1, {0, 1, 0}), EINVAL);
}

SYSV_CASE(waiters_are_served_in_order_and_cannot_be_overtaken) {
    int id = new_set(1);
    pid_t children[4];
    for (int i = 0; i < 4; i++) {
        children[i] = SPAWN(MUST(OPERATE(id, {0, i == 0 ? -2 : -1, 0})));
        await_waiters(id, 0, GETNCNT, i + 1);
    }
    for (int i = 1; i < 4; i++) {
        MUST(OPERATE(id, {0, 1, 0}));
        FAILS(OPERATE(id, {0, -1, IPC_NOWAIT}), EAGAIN);
        EXPECT(semctl(id, 0, GETPID), children[i]);
        EXITS(children[i], 0);
    }
    OK(semctl(id, 0, SETVAL, 3));
    EXPECT(VALUE(id, 0), 1);
    EXITS(children[0], 0);
}

SYSV_CASE(one_waiter_frees_the_next) {
    int id = new_set(3);
    MUST(semctl(id, 2, SETVAL, 1));
    pid_t last = SPAWN(MUST(OPERATE(id, {2, 0, 0})));
    await_waiters(id, 2, GETZCNT, 1);
    pid_t middle = SPAWN(MUST(OPERATE(id, {0, -1, 0}, {1, -1, 0}, {2, -1, 0})));
    await_waiters(id, 0, GETNCNT, 1);
    EXPECT(semctl(id, 1, GETNCNT), 0);
    OK(OPERATE(id, {0, 1, 0}));
    CHECK(VALUE(id, 0) == 1 && semctl(id, 0, GETNCNT) == 0 && semctl(id, 1, GETNCNT) == 1);
    OK(OPERATE(id, {1, 1, 0}));
    EXPECT(semctl(id, 2, GETZCNT), 0);
    EXITS(middle, 0);
    EXITS(last, 0);
}

SYSV_CASE(a_wait_ends_early) {
    int id = new_set(2);
    FAILS(semtimedop(id, STEPS({0, -1, 0}), &(struct timespec){0}), EAGAIN);
    FAILS(semtimedop(id, STEPS({0, -1, 0}), &(struct timespec){.tv_nsec = 2000000}), EAGAIN);
    FAILS(semtimedop(id, STEPS({0, 1, 0}), &(struct timespec){.tv_nsec = -1}), EINVAL);
    FAILS(semtimedop(id, STEPS({0, 1, 0}), BAD), EFAULT);
    EXPECT(semctl(id, 0, GETNCNT), 0);
    on_signal(SIGUSR1, ignore, SA_RESTART);
    pid_t child = SPAWN({
        FAILS(OPERATE(id, {0, -1, 0}), EINTR);
        FAILS(OPERATE(id, {1, -1, 0}, {0, -1, IPC_NOWAIT}), EAGAIN);
        FAILS(OPERATE(id, {0, -1, 0}), EIDRM);
    });
    await_waiters(id, 0, GETNCNT, 1);
    MUST(kill(child, SIGUSR1));
    await_waiters(id, 1, GETNCNT, 1);
    MUST(OPERATE(id, {1, 1, 0}));
    await_waiters(id, 0, GETNCNT, 1);
    MUST(semctl(id, 0, IPC_RMID));
    EXITS(child, 0);
}

SYSV_CASE(exit_undoes) {
    int id = new_set(3);
    MUST(semctl(id, 0, SETALL, (unsigned short[]){5, 0, 0}));
    pid_t child = SPAWN({
        MUST(OPERATE(id, {0, -2, SEM_UNDO}, {1, 3, SEM_UNDO}, {1, -2, 0}, {2, 4, SEM_UNDO}));
        EXITS(SPAWN(), 0);
        EXPECT(VALUE(id, 0), 3);
        MUST(semctl(id, 2, SETVAL, 9));
    });
    EXITS(child, 0);
    CHECK(VALUE(id, 0) == 5 && VALUE(id, 1) == 0 && VALUE(id, 2) == 9);
    EXPECT(semctl(id, 0, GETPID), child);
    OK(OPERATE(id, {1, 32767, SEM_UNDO}, {1, -32767, 0}, {1, 1, SEM_UNDO}));
    FAILS(OPERATE(id, {1, 1, SEM_UNDO}), ERANGE);
}

SYSV_CASE(a_killed_holder_frees_a_waiter) {
    int id = new_set(1);
    pid_t holder = SPAWN(MUST(OPERATE(id, {0, -1, SEM_UNDO})); pause_forever());
    await_waiters(id, 0, GETNCNT, 1);
    pid_t waiter = SPAWN(MUST(OPERATE(id, {0, -1, 0})));
    await_waiters(id, 0, GETNCNT, 2);
    MUST(OPERATE(id, {0, 1, 0}));
    MUST(kill(holder, SIGKILL));
    KILLED(holder, SIGKILL);
    EXITS(waiter, 0);
    EXPECT(VALUE(id, 0), 0);
}

static void *raise_by_one(void *id) { return (void *)(long)MUST(OPERATE((long)id, {0, 1, SEM_UNDO})); }

ROLE(look) { EXPECT(VALUE(atoi(test_argv[3]), 0), 1); }

SYSV_CASE(who_shares_an_undo_list) {
    long id = new_set(1);
    char number[16];
    snprintf(number, sizeof number, "%ld", id);
    EXITS(SPAWN(thread_join(thread_start(raise_by_one, (void *)id)); EXEC_ROLE(look, number)), 0);
    EXPECT(VALUE(id, 0), 0);
    pid_t child = MUST(syscall(SYS_clone, CLONE_SYSVSEM | SIGCHLD, 0, 0, 0, 0));
    if (child == 0) _exit((long)raise_by_one((void *)id));
    EXITS(child, 0);
    EXPECT(VALUE(id, 0), 1);
    OK(unshare(CLONE_SYSVSEM));
    EXPECT(VALUE(id, 0), 0);
}

SYSV_CASE(mutual_exclusion) {
    int id = new_set(1);
    volatile long *counter = shared_page();
    MUST(semctl(id, 0, SETVAL, 1));
    pid_t children[4];
    for (int i = 0; i < 4; i++)
        children[i] = SPAWN(for (int round = 0; round < 500; round++) {
            // Timeouts race with hand-overs, and neither may lose the lock.
            while (semtimedop(id, STEPS({0, -1, SEM_UNDO}), &(struct timespec){.tv_nsec = 50000})) REQUIRE(errno == EAGAIN);
            long seen = *counter;
            if (round % 50 == 0) nap();
            *counter = seen + 1;
            MUST(OPERATE(id, {0, 1, SEM_UNDO}));
        });
    for (int i = 0; i < 4; i++) EXITS(children[i], 0);
    EXPECT(*counter, 2000);
    EXPECT(VALUE(id, 0), 1);
}

SYSV_CASE(modes) {
    become_ordinary();
    int id = MUST(semget(IPC_PRIVATE, 1, 0400));
    struct semid_ds status;
    OK(OPERATE(id, {0, 0, 0}));
    FAILS(OPERATE(id, {0, 1, 0}), EACCES);
    FAILS(semctl(id, 0, SETVAL, 1), EACCES);
    OK(semctl(id, 0, IPC_STAT, &status));
    status.sem_perm.mode = 0200;
    OK(semctl(id, 0, IPC_SET, &status));
    OK(OPERATE(id, {0, 1, 0}));
    FAILS(VALUE(id, 0), EACCES);
    FAILS(semctl(id % 32768, 0, SEM_STAT, &status), EACCES);
    EXPECT(semctl(id % 32768, 0, SEM_STAT_ANY, &status), id);
}

SYSV_CASE(listings) {
    int id = new_set(7), index = id % 32768;
    struct seminfo info;
    struct semid_ds status;
    CHECK(semctl(0, 0, IPC_INFO, &info) >= index && info.semvmx == 32767 && info.semusz == 20);
    char text[256];
    snprintf(text, sizeof text, "%d\t%d\t%d\t%d\n", info.semmsl, info.semmns, info.semopm, info.semmni);
    EXPECT_STR(read_file("/proc/sys/kernel/sem"), text);
    CHECK(semctl(0, 0, SEM_INFO, &info) >= index && info.semusz >= 1 && info.semaem >= 7);
    EXPECT(semctl(index, 0, SEM_STAT, &status), id);
    say("%s", listed("/proc/sysvipc/sem", -1));
    snprintf(text, sizeof text, "%10d %10d   600 %10d %5d %5d %5d %5d %10d %10ld\n", 0, id, 7, geteuid(), getegid(),
             geteuid(), getegid(), 0, status.sem_ctime);
    EXPECT_STR(listed("/proc/sysvipc/sem", id), text);
}

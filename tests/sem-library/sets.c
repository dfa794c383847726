// System V semaphores: what ipc/semaphores.c leaves out, or tests in a way that only a kernel can pass.
#include "test.h"

#include <grp.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>

#include "ipc/sysv.h"

SYSV_CASE(values) {
    int id = new_set(3);
    unsigned short values[3];
    EXPECT(semctl(id, 2, GETPID), 0);
    OK(semctl(id, 0, SETALL, (unsigned short[]){1, 2, 32767}));
    OK(semctl(id, 1, SETVAL, 5));
    FAILS(semctl(id, 0, SETALL, (unsigned short[]){0, 0, 32768}), ERANGE);
    OK(semctl(id, 0, GETALL, values));
    CHECK(values[0] == 1 && values[1] == 5 && values[2] == 32767);
    EXPECT(semctl(id, 2, GETPID), getpid());
    FAILS(semctl(id, 3, SETVAL, -1), ERANGE);
    FAILS(semctl(id, 0, SETVAL, 32768), ERANGE);
    FAILS(semctl(id, 3, SETVAL, 0), EINVAL);
    FAILS(VALUE(id, -1), EINVAL);
    FAILS(VALUE(-1, 0), EINVAL);
    FAILS(semctl(id, 0, 99), EINVAL);
    FAILS(semctl(id, 0, GETALL, BAD), EFAULT);
    FAILS(semctl(id, 0, SETALL, BAD), EFAULT);
    FAILS(semctl(id, 0, IPC_STAT, BAD), EFAULT);
    FAILS(semctl(id, 0, IPC_SET, BAD), EFAULT);
    FAILS(semctl(id, 0, IPC_INFO, BAD), EFAULT);
}

// Linux before 5.14 has neither MADV_POPULATE_READ nor MADV_POPULATE_WRITE.
static void play_an_old_kernel(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_madvise, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
        BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, MADV_PAGEOUT, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EINVAL),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    MUST(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    MUST(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT(rules), rules}));
}

SYSV_CASE(pointers_on_an_old_kernel) {
    play_an_old_kernel();
    int id = new_set(2);
    char *pages = map_pages(3, PROT_READ | PROT_WRITE);
    MUST(mprotect(pages + PAGE, PAGE, PROT_READ));
    MUST(mprotect(pages + 2 * PAGE, PAGE, PROT_NONE));
    OK(semctl(id, 0, SETALL, pages + PAGE - 2));
    OK(OPERATE(id, {1, 7, 0}));
    OK(semctl(id, 0, GETALL, pages + PAGE - 4));
    EXPECT(pages[PAGE - 2], 7);
    FAILS(semctl(id, 0, GETALL, pages + PAGE - 2), EFAULT);
    FAILS(semctl(id, 0, SETALL, pages + 2 * PAGE - 2), EFAULT);
    FAILS(semop(id, BAD, 1), EFAULT);
}

SYSV_CASE(status) {
    key_t key = fresh_key();
    int id = OK(semget(key, 3, IPC_CREAT | 0640));
    struct semid_ds status;
    OK(semctl(id, 0, IPC_STAT, &status));
    CHECK(status.sem_perm.__key == key && status.sem_perm.mode == 0640 && status.sem_nsems == 3);
    CHECK(status.sem_perm.uid == geteuid() && status.sem_perm.cuid == geteuid());
    CHECK(status.sem_perm.gid == getegid() && status.sem_perm.cgid == getegid());
    CHECK(status.sem_otime == 0 && is_recent(status.sem_ctime));
    OK(OPERATE(id, {0, 0, 0}));
    status.sem_perm.uid = -1;
    FAILS(semctl(id, 0, IPC_SET, &status), EINVAL);
    status.sem_perm = (struct ipc_perm){.uid = geteuid(), .gid = getegid(), .mode = 07600};
    OK(semctl(id, 0, IPC_SET, &status));
    OK(semctl(id, 0, IPC_STAT, &status));
    CHECK(status.sem_perm.mode == 0600 && is_recent(status.sem_otime));
}

SYSV_CASE(listings) {
    int id = new_set(7), found = 0;
    struct seminfo info;
    struct semid_ds status;
    CHECK(semctl(0, 0, IPC_INFO, &info) >= 0 && info.semvmx == 32767 && info.semusz == 20);
    int highest = OK(semctl(0, 0, SEM_INFO, &info));
    CHECK(info.semusz >= 1 && info.semaem >= 7);
    for (int index = 0; index <= highest; index++) found += semctl(index, 0, SEM_STAT, &status) == id && status.sem_nsems == 7;
    EXPECT(found, 1);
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
    OK(semctl(id, 0, SETALL, (unsigned short[]){1}));
    FAILS(VALUE(id, 0), EACCES);
    FAILS(semctl(id, 0, IPC_STAT, &status), EACCES);
}

SYSV_CASE(one_waiter_frees_the_next) {
    int id = new_set(3);
    MUST(semctl(id, 2, SETVAL, 1));
    pid_t last = SPAWN(MUST(OPERATE(id, {2, 0, 0})));
    await_waiters(id, 2, GETZCNT, 1);
    pid_t middle = SPAWN(MUST(OPERATE(id, {0, -1, 0}, {1, -1, 0}, {2, -1, 0})));
    await_waiters(id, 0, GETNCNT, 1);
    OK(OPERATE(id, {0, 1, 0}));
    await_waiters(id, 1, GETNCNT, 1);
    CHECK(VALUE(id, 0) == 1 && semctl(id, 0, GETNCNT) == 0);
    OK(semctl(id, 1, SETVAL, 1));
    EXITS(middle, 0);
    EXITS(last, 0);
}

SYSV_CASE(a_killed_holder_frees_a_waiter) {
    int id = new_set(1);
    MUST(semctl(id, 0, SETVAL, 1));
    pid_t holder = SPAWN(MUST(OPERATE(id, {0, -1, SEM_UNDO})); pause_forever());
    MUST(OPERATE(id, {0, 0, 0}));
    pid_t waiter = SPAWN(MUST(OPERATE(id, {0, -1, 0})));
    await_waiters(id, 0, GETNCNT, 1);
    MUST(kill(holder, SIGKILL));
    KILLED(holder, SIGKILL);
    EXITS(waiter, 0);
    EXPECT(VALUE(id, 0), 0);
}

SYSV_CASE(a_removed_sets_id_is_not_given_again_at_once) {
    int id = new_set(1);
    OK(semctl(id, 0, IPC_RMID));
    CHECK(new_set(1) != id);
    FAILS(OPERATE(id, {0, 1, 0}), EINVAL);
    FAILS(semctl(id, 0, IPC_RMID), EINVAL);
}

SYSV_CASE(a_large_set_and_the_longest_call) {
    unsigned short in[250], out[250];
    int id = new_set(250);
    for (size_t i = 0; i < COUNT(in); i++) in[i] = i;
    OK(semctl(id, 0, SETALL, in));
    OK(semctl(id, 0, GETALL, out));
    CHECK(!memcmp(in, out, sizeof in));
    struct sembuf steps[501];
    for (size_t i = 0; i < COUNT(steps); i++) steps[i] = (struct sembuf){i % 250, 1, SEM_UNDO};
    FAILS(semop(id, steps, 501), E2BIG);
    OK(semop(id, steps, 500));
    EXPECT(VALUE(id, 249), 251);
}

SYSV_CASE(a_wait_for_zero_sees_one_that_does_not_last) {
    int id = new_set(1);
    MUST(semctl(id, 0, SETVAL, 1));
    pid_t child = SPAWN(MUST(OPERATE(id, {0, 0, 0})));
    await_waiters(id, 0, GETZCNT, 1);
    MUST(OPERATE(id, {0, -1, 0}));
    MUST(OPERATE(id, {0, 1, 0}));
    EXITS(child, 0);
}

SYSV_CASE(a_killed_waiter_takes_nothing) {
    int id = new_set(1);
    for (int round = 0; round < 10; round++) {
        pid_t child = SPAWN(MUST(OPERATE(id, {0, -1, 0})));
        await_waiters(id, 0, GETNCNT, 1);
        MUST(kill(child, SIGKILL));
        REQUIRE(test_reap(child) == SIGKILL);
        MUST(OPERATE(id, {0, 1, 0}));
        OK(OPERATE(id, {0, -1, IPC_NOWAIT}));
    }
}

SYSV_CASE(a_reaped_childs_adjustments_have_been_made) {
    int id = new_set(1);
    for (int round = 0; round < 10; round++) {
        REQUIRE(test_reap(SPAWN(MUST(OPERATE(id, {0, 1, SEM_UNDO})); raise(SIGKILL))) == SIGKILL);
        FAILS(OPERATE(id, {0, -1, IPC_NOWAIT}), EAGAIN);
    }
}

static void *raise_by_one(void *id) { return (void *)(long)MUST(OPERATE((long)id, {0, 1, SEM_UNDO})); }

ROLE(look) { EXPECT(VALUE(atoi(test_argv[3]), 0), 1); }

SYSV_CASE(adjustments_outlast_a_thread_and_an_exec) {
    long id = new_set(1);
    char number[16];
    snprintf(number, sizeof number, "%ld", id);
    EXITS(SPAWN(thread_join(thread_start(raise_by_one, (void *)id)); EXEC_ROLE(look, number)), 0);
    EXPECT(VALUE(id, 0), 0);
}

static void *lower_once_cancelled(void *id) {
    pthread_cancel(pthread_self());
    return (void *)(long)OPERATE((long)id, {0, -1, 0});
}

SYSV_CASE(semop_is_no_cancellation_point) {
    long id = new_set(1);
    pthread_t thread = thread_start(lower_once_cancelled, (void *)id);
    await_waiters(id, 0, GETNCNT, 1);
    MUST(OPERATE(id, {0, 1, 0}));
    EXPECT(thread_join(thread), NULL);
}

SYSV_CASE(other_users) {
    if (geteuid() != 0) return say("skipped: only root can change its user");
    key_t key = fresh_key();
    int id = MUST(semget(key, 1, IPC_CREAT | 0664));
    struct semid_ds status;
    MUST(semctl(id, 0, IPC_STAT, &status));
    MUST(setgroups(0, NULL));
    MUST(setegid(65534));
    MUST(seteuid(65534));
    EXPECT(semget(key, 0, 0400), id);
    FAILS(semget(key, 0, 0600), EACCES);
    EXPECT(VALUE(id, 0), 0);
    FAILS(OPERATE(id, {0, 1, 0}), EACCES);
    FAILS(semctl(id, 0, IPC_SET, &status), EPERM);
    FAILS(semctl(id, 0, IPC_RMID), EPERM);
    MUST(seteuid(0));
    status.sem_perm.gid = 65534;
    OK(semctl(id, 0, IPC_SET, &status));
    MUST(seteuid(65534));
    OK(OPERATE(id, {0, 1, 0}));
    MUST(seteuid(0));
    status.sem_perm.uid = 65534;
    OK(semctl(id, 0, IPC_SET, &status));
    MUST(seteuid(65534));
    OK(semctl(id, 0, IPC_RMID));
}

// System V shared memory.
// also: user
#include "test.h"

#include <semaphore.h>

#include "sysv.h"

static int new_segment(long pages) { return MUST(shmget(IPC_PRIVATE, pages * PAGE, 0600)); }

static struct shmid_ds status(int id) {
    struct shmid_ds status;
    MUST(shmctl(id, IPC_STAT, &status));
    return status;
}

#define ATTACHED(id) status(id).shm_nattch

SYSV_CASE(keys_and_sizes) {
    key_t key = fresh_key();
    FAILS(shmget(key, PAGE, 0600), ENOENT);
    FAILS(shmget(key, 0, IPC_CREAT | 0600), EINVAL);
    FAILS(shmget(key, -1, IPC_CREAT | 0600), EINVAL);
    int id = OK(shmget(key, 100, IPC_CREAT | IPC_EXCL | 0600));
    FAILS(shmget(key, 100, IPC_CREAT | IPC_EXCL | 0600), EEXIST);
    EXPECT(shmget(key, 0, 0), id);
    EXPECT(shmget(key, 100, IPC_CREAT), id);
    FAILS(shmget(key, 101, 0), EINVAL);
    CHECK(shmget(IPC_PRIVATE, 1, 0600) != shmget(IPC_PRIVATE, 1, 0600));
    OK(shmctl(id, IPC_RMID, NULL));
    FAILS(shmget(key, 0, 0), ENOENT);
    FAILS(shmat(id, NULL, 0), EINVAL);
    CHECK(MUST(shmget(key, 100, IPC_CREAT | IPC_EXCL | 0600)) != id);
}

SYSV_CASE(a_stale_id_never_names_a_new_segment) {
    int first = new_segment(1);
    MUST(shmctl(first, IPC_RMID, NULL));
    for (int round = 0; round < 200; round++) {
        int id = new_segment(1);
        REQUIRE(id != first && shmctl(first, IPC_STAT, &(struct shmid_ds){0}) == -1);
        MUST(shmctl(id, IPC_RMID, NULL));
    }
    FAILS(shmctl(first, IPC_RMID, NULL), EINVAL);
}

SYSV_CASE(status_follows_use) {
    int id = MUST(shmget(IPC_PRIVATE, 5000, 0640));
    struct shmid_ds now = status(id);
    CHECK(now.shm_segsz == 5000 && now.shm_cpid == getpid() && now.shm_lpid == 0 && now.shm_nattch == 0);
    CHECK(now.shm_perm.mode == 0640 && now.shm_perm.uid == geteuid() && now.shm_perm.cgid == getegid());
    CHECK(now.shm_atime == 0 && now.shm_dtime == 0 && is_recent(now.shm_ctime));
    char *memory = OK(shmat(id, NULL, 0));
    EXPECT(memory[2 * PAGE - 1], 0);
    now = status(id);
    CHECK(now.shm_lpid == getpid() && is_recent(now.shm_atime) && now.shm_dtime == 0);
    OK(shmdt(memory));
    CHECK(is_recent(status(id).shm_dtime));
    now.shm_perm.mode = 07604;
    OK(shmctl(id, IPC_SET, &now));
    EXPECT(status(id).shm_perm.mode, 0604);
    FAILS(shmctl(id, IPC_STAT, BAD), EFAULT);
    FAILS(shmctl(id, IPC_SET, BAD), EFAULT);
    FAILS(shmctl(id, 99, &now), EINVAL);
    FAILS(shmctl(-1, IPC_STAT, &now), EINVAL);
    OK(shmctl(id, SHM_UNLOCK, NULL));
}

SYSV_CASE(processes_share_the_bytes_and_their_futexes) {
    int id = new_segment(2);
    sem_t *gate = MUST(shmat(id, NULL, 0));
    MUST(sem_init(gate, 1, 0));
    pid_t parent = getpid(), child = SPAWN({
        char *other = MUST(shmat(id, NULL, 0));
        strcpy(other + PAGE, "shared");
        await_state(parent, parent, 'S');
        MUST(sem_post((sem_t *)other));
    });
    OK(sem_wait(gate));
    EXPECT_STR((char *)gate + PAGE, "shared");
    EXITS(child, 0);
    OK(shmdt(gate));
    EXPECT_STR((char *)MUST(shmat(id, NULL, SHM_RDONLY)) + PAGE, "shared");
}

ROLE(count) { EXPECT(ATTACHED(atoi(test_argv[3])), 1); }

SYSV_CASE(attachments_are_counted_across_fork_exec_and_exit) {
    int id = new_segment(1);
    char *memory = MUST(shmat(id, NULL, 0)), number[16];
    snprintf(number, sizeof number, "%d", id);
    EXITS(SPAWN(EXPECT(ATTACHED(id), 2)), 0);
    EXPECT(ATTACHED(id), 1);
    EXITS(SPAWN(EXEC_ROLE(count, number)), 0);
    pid_t child = SPAWN(pause_forever());
    EXPECT(ATTACHED(id), 2);
    MUST(kill(child, SIGKILL));
    MUST(waitid(P_PID, child, &(siginfo_t){0}, WEXITED | WNOWAIT));
    EXPECT(ATTACHED(id), 1);
    KILLED(child, SIGKILL);
    MUST(madvise(memory, PAGE, MADV_DONTFORK));
    EXITS(SPAWN(EXPECT(ATTACHED(id), 1)), 0);
}

SYSV_CASE(each_piece_of_an_attachment_counts) {
    int id = new_segment(3);
    char *memory = MUST(shmat(id, NULL, 0));
    MUST(mprotect(memory + PAGE, PAGE, PROT_READ));
    EXPECT(ATTACHED(id), 3);
    MUST(munmap(memory, PAGE));
    EXPECT(ATTACHED(id), 2);
    MUST(mmap(memory + PAGE, PAGE, PROT_READ, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    EXPECT(ATTACHED(id), 1);
    FAILS(shmdt(memory + 2 * PAGE), EINVAL);
    OK(shmdt(memory));
    EXPECT(ATTACHED(id), 0);
    EXPECT(memory[PAGE], 0);
    FAILS(shmdt(memory), EINVAL);
    memory = MUST(shmat(id, NULL, 0));
    MUST(munmap(memory + PAGE, PAGE));
    FAILS(shmdt(memory + 1), EINVAL);
    OK(shmdt(memory));
    EXPECT(ATTACHED(id), 0);
}

SYSV_CASE(removal_waits_for_the_last_attachment) {
    key_t key = fresh_key();
    int id = MUST(shmget(key, PAGE, IPC_CREAT | IPC_EXCL | 0600));
    char *first = MUST(shmat(id, NULL, 0));
    OK(shmctl(id, IPC_RMID, NULL));
    FAILS(shmget(key, 0, 0), ENOENT);
    EXPECT(status(id).shm_perm.mode, SHM_DEST | 0600);
    EXPECT(status(id).shm_perm.__key, IPC_PRIVATE);
    char *second = OK(shmat(id, NULL, 0));
    *first = 7;
    EXPECT(*second, 7);
    OK(shmdt(first));
    EXPECT(ATTACHED(id), 1);
    OK(munmap(second, PAGE));
    FAILS(shmctl(id, IPC_STAT, &(struct shmid_ds){0}), EINVAL);
    CHECK(!listed("/proc/sysvipc/shm", id));
}

SYSV_CASE(addresses) {
    int id = new_segment(1);
    char *place = map_pages(2, PROT_NONE);
    FAILS(shmat(id, place, 0), EINVAL);
    MUST(munmap(place, 2 * PAGE));
    EXPECT(shmat(id, place, 0), place);
    FAILS(shmat(id, place + PAGE + 1, 0), EINVAL);
    EXPECT(shmat(id, place + PAGE + 1, SHM_RND), place + PAGE);
    FAILS(shmat(id, NULL, SHM_REMAP), EINVAL);
    FAILS(shmat(id, (void *)1, SHM_RND | SHM_REMAP), EINVAL);
    OK(shmdt(place));
    EXPECT(ATTACHED(id), 1);
}

// not under the Guardian: SHM_REMAP is not offered
SYSV_CASE(replacing_a_mapping) {
    int id = new_segment(1);
    char *place = map_pages(2, PROT_NONE);
    EXPECT(shmat(id, place, SHM_REMAP), place);
    OK(shmdt(place));
    EXPECT(ATTACHED(id), 0);
}

SYSV_CASE(modes) {
    become_ordinary();
    key_t key = fresh_key();
    int id = MUST(shmget(key, PAGE, IPC_CREAT | IPC_EXCL | 0400));
    FAILS(shmget(key, 0, 0002), EACCES);
    FAILS(shmat(id, NULL, 0), EACCES);
    FAILS(shmat(id, NULL, SHM_RDONLY | SHM_EXEC), EACCES);
    char *memory = OK(shmat(id, NULL, SHM_RDONLY));
    FAILS(mprotect(memory, PAGE, PROT_READ | PROT_WRITE), EACCES);
    KILLED(SPAWN(*memory = 1), SIGSEGV);
    struct shmid_ds now = status(id);
    now.shm_perm.mode = 0066;
    OK(shmctl(id, IPC_SET, &now));
    FAILS(shmctl(id, IPC_STAT, &now), EACCES);
    OK(shmctl(id, IPC_RMID, NULL));
}

SYSV_CASE(another_user_can_neither_use_nor_remove_it) {
    if (geteuid() != 0) return say("skipped: only root can act as two users");
    int id = MUST(shmget(IPC_PRIVATE, PAGE, 0640));
    struct shmid_ds now = status(id);
    EXITS(SPAWN({
        become_ordinary();
        OK(shmat(id, NULL, SHM_RDONLY));
        FAILS(shmat(id, NULL, 0), EACCES);
        FAILS(shmctl(id, IPC_SET, &now), EPERM);
        FAILS(shmctl(id, SHM_LOCK, NULL), EPERM);
        FAILS(shmctl(id, IPC_RMID, NULL), EPERM);
    }), 0);
    now.shm_perm.uid = 65534;
    OK(shmctl(id, IPC_SET, &now));
    EXITS(SPAWN(become_ordinary(); OK(shmctl(id, IPC_RMID, NULL))), 0);
}

SYSV_CASE(listings) {
    key_t key = fresh_key();
    int id = MUST(shmget(key, 123, IPC_CREAT | IPC_EXCL | 0600)), index = id % 32768;
    MUST(shmat(id, NULL, 0));
    struct shminfo limits;
    struct shm_info usage;
    struct shmid_ds now;
    CHECK(shmctl(0, IPC_INFO, (void *)&limits) >= index && limits.shmmin == 1 && limits.shmmax >= PAGE);
    CHECK(shmctl(0, SHM_INFO, (void *)&usage) >= index && usage.used_ids >= 1 && usage.shm_tot >= 1);
    EXPECT(shmctl(index, SHM_STAT, &now), id);
    EXPECT(shmctl(index, SHM_STAT_ANY, &now), id);
    EXPECT(now.shm_perm.__seq, id / 32768);

    char text[256];
    snprintf(text, sizeof text, "/SYSV%08x (deleted)\n", key);
    CHECK(strstr(read_file("/proc/self/maps"), text));
    say("%s", listed("/proc/sysvipc/shm", -1));
    snprintf(text, sizeof text, "%10d %10d   600 %21d %5d %5d  %5d %5d %5d %5d %5d %10ld %10d %10ld %21d %21d\n", key, id,
             123, getpid(), getpid(), 1, geteuid(), getegid(), geteuid(), getegid(), now.shm_atime, 0, now.shm_ctime, 0, 0);
    EXPECT_STR(listed("/proc/sysvipc/shm", id), text);
}

// User and group ids.
// also: user
#include "test.h"
#include <grp.h>
#include <sys/fsuid.h>

static bool users_are(uid_t real, uid_t effective, uid_t saved) {
    uid_t ids[3];
    MUST(getresuid(&ids[0], &ids[1], &ids[2]));
    return ids[0] == real && ids[1] == effective && ids[2] == saved && getuid() == real && geteuid() == effective;
}

static bool groups_are(gid_t real, gid_t effective, gid_t saved) {
    gid_t ids[3];
    MUST(getresgid(&ids[0], &ids[1], &ids[2]));
    return ids[0] == real && ids[1] == effective && ids[2] == saved && getgid() == real && getegid() == effective;
}

static void needs_root(void) {
    if (geteuid() == 0) return;
    say("skipped: this case needs root");
    _exit(0);
}

CASE(reading) {
    say("user %d, group %d, %d more groups", getuid(), getgid(), getgroups(0, NULL));
    CHECK(users_are(getuid(), getuid(), getuid()) && groups_are(getgid(), getgid(), getgid()));
    FAILS(getresuid(BAD, BAD, BAD), EFAULT);
    FAILS(getresgid(BAD, BAD, BAD), EFAULT);
    FAILS(syscall(SYS_getgroups, -1, NULL), EINVAL);
    FAILS(setuid(-1), EINVAL);
    FAILS(setgid(-1), EINVAL);
    OK(setresuid(-1, -1, -1));
}

CASE(an_ordinary_user_stays_one) {
    if (geteuid() == 0) MUST(setgid(60001) | setuid(60001));
    OK(setuid(getuid()));
    OK(setregid(getgid(), getgid()));
    FAILS(setuid(0), EPERM);
    FAILS(setreuid(-1, 0), EPERM);
    FAILS(setresuid(-1, -1, 0), EPERM);
    FAILS(setgid(60002), EPERM);
    FAILS(setresgid(60002, -1, -1), EPERM);
    FAILS(setgroups(0, NULL), EPERM);
    EXPECT(setfsuid(0), getuid());
    EXPECT(setfsuid(-1), getuid());
}

CASE(dropping_root_for_a_while) {
    needs_root();
    CHECK(seteuid(60001) == 0 && users_are(0, 60001, 0));
    EXPECT(setfsuid(-1), 60001);
    FAILS(setgid(60001), EPERM);
    CHECK(setuid(0) == 0 && users_are(0, 0, 0));
    CHECK(setuid(60001) == 0 && users_are(60001, 60001, 60001));
    FAILS(seteuid(0), EPERM);
}

CASE(swapping_ids) {
    needs_root();
    CHECK(setresgid(60001, 60002, 60003) == 0 && groups_are(60001, 60002, 60003));
    CHECK(setresuid(60001, 60002, 60003) == 0 && users_are(60001, 60002, 60003));
    FAILS(setuid(60002), EPERM);
    FAILS(setreuid(60003, -1), EPERM);
    CHECK(setreuid(-1, 60001) == 0 && users_are(60001, 60001, 60003));
    CHECK(setuid(60003) == 0 && users_are(60001, 60003, 60003));
    CHECK(setreuid(60003, 60001) == 0 && users_are(60003, 60001, 60001));
    CHECK(setregid(60002, 60001) == 0 && groups_are(60002, 60001, 60001));
}

ROLE(saved_id) { CHECK(users_are(0, 0, 0)); }

CASE(exec_saves_the_effective_id) {
    needs_root();
    MUST(setresuid(0, 0, 60001));
    EXEC_ROLE(saved_id);
}

CASE(supplementary_groups) {
    needs_root();
    gid_t groups[4];
    OK(setgroups(3, (gid_t[]){30, 10, 20}));
    CHECK(getgroups(4, groups) == 3 && groups[0] == 10 && groups[1] == 20 && groups[2] == 30);
    FAILS(getgroups(2, groups), EINVAL);
    FAILS(getgroups(4, BAD), EFAULT);
    FAILS(setgroups(1, BAD), EFAULT);
    FAILS(setgroups(65537, BAD), EINVAL);
    EXITS(SPAWN(EXPECT(getgroups(0, NULL), 3)), 0);
}

CASE(other_users_processes_are_out_of_reach) {
    needs_root();
    pid_t target = SPAWN(pause_forever());
    pid_t child = SPAWN({
        MUST(setuid(60001));
        FAILS(kill(target, 0), EPERM);
        FAILS(tgkill(target, target, SIGTERM), EPERM);
        OK(kill(target, SIGCONT));
        FAILS(setpriority(PRIO_PROCESS, target, 19), EPERM);
        FAILS(prlimit(target, RLIMIT_CORE, &(struct rlimit){0, 0}, NULL), EPERM);
    });
    EXITS(child, 0);
    MUST(kill(target, SIGKILL));
    KILLED(target, SIGKILL);
}

static void *drop_root_in_this_thread(UNUSED void *unused) {
    CHECK(syscall(SYS_setuid, 60001) == 0 && getuid() == 60001);
    return NULL;
}

static void *read_user(void *baton) {
    baton_take(*(struct baton *)baton);
    return (void *)(long)getuid();
}

CASE(ids_belong_to_threads_and_libc_changes_them_all) {
    needs_root();
    thread_join(thread_start(drop_root_in_this_thread, NULL));
    EXPECT(getuid(), 0);
    struct baton changed = baton_new();
    pthread_t thread = thread_start(read_user, &changed);
    OK(setuid(60002));
    baton_pass(changed);
    EXPECT(thread_join(thread), 60002);
}

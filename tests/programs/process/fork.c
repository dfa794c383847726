// What a child inherits through fork, vfork and posix_spawn.
// also: static non-pie
#include "test.h"
#include <spawn.h>
#include <sys/prctl.h>

static volatile int global = 1;

static void count(UNUSED int number, UNUSED siginfo_t *info, UNUSED void *context) { global++; }

ROLE(seven) { _exit(7); }

CASE(ids) {
    pid_t parent = getpid(), group = getpgrp(), session = getsid(0), *seen = shared_page();
    pid_t child = SPAWN({
        EXPECT(getppid(), parent);
        EXPECT(gettid(), getpid());
        CHECK(getpgrp() == group && getsid(0) == session);
        *seen = getpid();
    });
    EXITS(child, 0);
    CHECK(*seen == child && child != parent);
}

CASE(memory_is_a_snapshot) {
    volatile int local = 1, *heap = malloc(sizeof *heap);
    *heap = 1;
    struct baton changed = baton_new();
    pid_t child = SPAWN({
        baton_take(changed);
        CHECK(global == 1 && local == 1 && *heap == 1);
        global = local = *heap = 3;
    });
    global = local = *heap = 2;
    baton_pass(changed);
    EXITS(child, 0);
    CHECK(global == 2 && local == 2 && *heap == 2);
}

CASE(offsets_are_shared_but_descriptors_are_not) {
    int fd = MUST(open("file", O_RDWR | O_CREAT, 0600));
    EXITS(SPAWN(MUST(write(fd, "abc", 3)); MUST(fcntl(fd, F_SETFL, O_APPEND)); dup2(fd, 30); close(fd)), 0);
    EXPECT(lseek(fd, 0, SEEK_CUR), 3);
    CHECK(fcntl(fd, F_GETFL) & O_APPEND);
    FAILS(close(30), EBADF);
    EXITS(SPAWN(EXPECT(umask(077), 022); MUST(chdir("/"))), 0);
    EXPECT(umask(0), 022);
    OK(access("file", F_OK));
}

CASE(signal_state) {
    on_signal(SIGUSR1, count, 0);
    BLOCK(SIGUSR2);
    MUST(kill(getpid(), SIGUSR2));
    MUST(sigaltstack(&(stack_t){.ss_sp = malloc(65536), .ss_size = 65536}, NULL));
    alarm(10000);
    MUST(prctl(PR_SET_PDEATHSIG, SIGKILL));
    pid_t child = SPAWN({
        raise(SIGUSR1);
        EXPECT(global, 2);
        CHECK(is_blocked(SIGUSR2) && !is_pending(SIGUSR2));
        stack_t stack;
        CHECK(sigaltstack(NULL, &stack) == 0 && stack.ss_size == 65536);
        EXPECT(alarm(0), 0);
        int number = -1;
        CHECK(prctl(PR_GET_PDEATHSIG, &number) == 0 && number == 0);
        signal(SIGUSR1, SIG_DFL);
    });
    EXITS(child, 0);
    raise(SIGUSR1);
    EXPECT(global, 2);
}

static void *fork_alone(UNUSED void *unused) {
    EXITS(SPAWN(EXPECT(gettid(), getpid()); CHECK(strstr(read_file("/proc/self/status"), "\nThreads:\t1\n"))), 0);
    return NULL;
}

CASE(only_the_calling_thread_is_copied) { thread_join(thread_start(fork_alone, NULL)); }

static void *churn(void *stop) {
    while (!*(volatile bool *)stop) {
        char *page = map_pages(1, PROT_READ | PROT_WRITE);
        page[0] = 1;
        MUST(munmap(page, PAGE));
        close(MUST(dup(STDOUT_FILENO)));
    }
    return NULL;
}

CASE(while_other_threads_make_calls) {
    volatile bool stop = false;
    pthread_t threads[] = {thread_start(churn, (void *)&stop), thread_start(churn, (void *)&stop)};
    for (int round = 0; round < 50; round++)
        REQUIRE(test_reap(SPAWN(map_pages(1, PROT_WRITE)[0] = 1; MUST(dup(STDOUT_FILENO)))) == 0);
    stop = true;
    CHECK(!thread_join(threads[0]) && !thread_join(threads[1]));
}

static int descend(int levels) { return levels ? WEXITSTATUS(test_reap(SPAWN(_exit(descend(levels - 1))))) + 1 : 0; }

CASE(many_generations) { EXPECT(descend(50), 50); }

CASE(vfork_shares_memory_until_the_child_ends) {
    pid_t child = vfork();
    if (child == 0) {
        nap();
        global = 2;
        close(STDOUT_FILENO);
        _exit(3);
    }
    EXPECT(global, 2);
    EXITS(child, 3);
}

CASE(vfork_returns_when_the_child_execs_or_is_killed) {
    pid_t child = vfork();
    if (child == 0) _exit(execl(utility("/bin/sleep"), "sleep", "1000", NULL));
    OK(kill(child, SIGKILL));
    KILLED(child, SIGKILL);
    child = vfork();
    if (child == 0) _exit(kill(getpid(), SIGKILL));
    KILLED(child, SIGKILL);
}

CASE(a_vfork_child_has_its_own_id_and_handlers) {
    on_signal(SIGUSR1, count, 0);
    static volatile pid_t seen;
    pid_t child = vfork();
    if (child == 0) {
        seen = getpid();
        signal(SIGUSR1, SIG_DFL);
        _exit(0);
    }
    EXPECT(seen, child);
    raise(SIGUSR1);
    EXPECT(global, 2);
    EXITS(child, 0);
}

CASE(posix_spawn) {
    pid_t child;
    EXPECT(posix_spawn(&child, test_program, NULL, NULL, ROLE_ARGV(seven), environ), 0);
    EXITS(child, 7);
    EXPECT(posix_spawn(&child, "missing", NULL, NULL, ROLE_ARGV(seven), environ), ENOENT);
    FAILS(wait(NULL), ECHILD);
    NEEDS_A_SHELL();
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "output", O_WRONLY | O_CREAT, 0600);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
    EXPECT(posix_spawnp(&child, "echo", &actions, &attributes, (char *[]){"echo", "hello", NULL}, environ), 0);
    EXPECT(getsid(child), child);
    EXITS(child, 0);
    EXPECT_STR(read_file("output"), "hello\n");
    EXPECT(system("exit 3"), W_EXITCODE(3, 0));
}

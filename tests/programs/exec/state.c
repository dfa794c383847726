// What execve keeps, what it resets, and what becomes of other threads.
// also: static
#include "test.h"
#include <fenv.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <sys/time.h>

static void nothing(UNUSED int number, UNUSED siginfo_t *info, UNUSED void *context) {}

static char *decimal(long number) {
    char *text;
    MUST(asprintf(&text, "%ld", number));
    return text;
}

ROLE(strings) {
    EXPECT_STR(test_argv[3], "");
    EXPECT_STR(test_argv[4], "caf\xc3\xa9 \xff");
    EXPECT_STR(environ[0], "no equals sign");
    EXPECT_STR(environ[1], "");
    CHECK(!test_argv[5] && !environ[2]);
}

CASE(strings_are_only_bytes) {
    MUST(execve(test_program, ROLE_ARGV(strings, "", "caf\xc3\xa9 \xff"), (char *[]){"no equals sign", "", NULL}));
}

__attribute__((constructor(101))) static void check_empty_name(void) {
    char **argv = early_arguments();
    if (getenv("NO_ARGUMENTS")) _exit(!CHECK(argv[0] && !argv[0][0] && !argv[1]));
}

CASE(no_arguments_become_one_empty_one) {
    MUST(syscall(SYS_execve, test_program, NULL, (char *[]){"NO_ARGUMENTS=1", NULL}));
}

ROLE(descriptors) {
    EXPECT(lseek(20, 0, SEEK_CUR), 2);
    FAILS(fcntl(21, F_GETFD), EBADF);
    EXPECT(fcntl(22, F_GETFD), 0);
}

CASE(close_on_exec) {
    write_file("file", "text", 0644);
    MUST(dup2(MUST(open("file", O_RDONLY | O_CLOEXEC)), 20));
    MUST(dup3(20, 21, O_CLOEXEC));
    MUST(dup2(21, 22));
    MUST(lseek(21, 2, SEEK_SET));
    EXEC_ROLE(descriptors);
}

CASE(exec_stops_sharing_descriptors) {
    MUST(dup3(STDIN_FILENO, 21, O_CLOEXEC));
    pid_t child = MUST(syscall(SYS_clone, CLONE_FILES | SIGCHLD, 0, 0, 0, 0));
    if (child == 0) MUST(execl(utility("/bin/true"), "true", NULL));
    EXITS(child, 0);
    EXPECT(fcntl(21, F_GETFD), FD_CLOEXEC);
}

ROLE(signals) {
    struct sigaction action;
    MUST(sigaction(SIGUSR1, NULL, &action));
    CHECK(action.sa_handler == SIG_DFL && action.sa_flags == 0);
    EXPECT(signal(SIGUSR2, SIG_DFL), SIG_IGN);
    CHECK(is_blocked(SIGTERM) && is_pending(SIGTERM));
    CHECK(is_blocked(SIGHUP) && is_pending(SIGHUP));
    stack_t stack;
    MUST(sigaltstack(NULL, &stack));
    EXPECT(stack.ss_flags, SS_DISABLE);
    EXPECT(fegetround(), FE_TONEAREST);
#ifdef __x86_64__
    EXPECT(__builtin_ia32_stmxcsr() & ~0x3f, 0x1f80);
#endif
}

CASE(signals) {
    on_signal(SIGUSR1, nothing, SA_RESTART);
    signal(SIGUSR2, SIG_IGN);
    BLOCK(SIGTERM, SIGHUP);
    MUST(kill(getpid(), SIGTERM));
    MUST(raise(SIGHUP));
    MUST(sigaltstack(&(stack_t){.ss_sp = malloc(65536), .ss_size = 65536}, NULL));
    fesetround(FE_UPWARD);
    EXEC_ROLE(signals);
}

ROLE(process) {
    EXPECT(getpid(), atoi(test_argv[3]));
    EXPECT(getpgrp(), getpid());
    EXITS(atoi(test_argv[4]), 5);
    FAILS(msync((void *)0x70000000, PAGE, MS_ASYNC), ENOMEM);
    EXPECT(umask(0), 027);
    OK(access("link-with-a-long-name", F_OK));
    struct rlimit limit;
    MUST(getrlimit(RLIMIT_NOFILE, &limit));
    CHECK(limit.rlim_cur == 50 && limit.rlim_max == 60);
    CHECK(alarm(0) > 0);
    char name[16];
    MUST(prctl(PR_GET_NAME, name));
    EXPECT_STR(name, "link-with-a-lon");
    EXPECT(prctl(PR_GET_DUMPABLE), 1);
    EXPECT(prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0), 1);
}

CASE(process) {
    MUST(setpgid(0, 0));
    pid_t child = SPAWN(_exit(5));
    MUST(mmap((void *)0x70000000, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0));
    umask(027);
    MUST(setrlimit(RLIMIT_NOFILE, &(struct rlimit){50, 60}));
    alarm(10000);
    MUST(prctl(PR_SET_DUMPABLE, 0));
    MUST(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    MUST(symlink(test_program, "link-with-a-long-name"));
    MUST(execv("./link-with-a-long-name", ROLE_ARGV(process, decimal(getpid()), decimal(child))));
}

ROLE(alone) {
    EXPECT(getpid(), atoi(test_argv[3]));
    EXPECT(gettid(), getpid());
    CHECK(strstr(read_file("/proc/self/status"), "\nThreads:\t1\n"));
    _exit(7);
}

static void *spin(UNUSED void *unused) {
    for (;;) {}
    return NULL;
}

static void *block(UNUSED void *unused) { pause_forever(); }

static void *exec_alone(UNUSED void *unused) {
    EXEC_ROLE(alone, decimal(getpid()));
    return NULL;
}

static void *exec_after_the_leader(UNUSED void *unused) {
    await_state(getpid(), getpid(), 'Z');
    return exec_alone(NULL);
}

CASE(other_threads_end) { EXITS(SPAWN(thread_start(spin, NULL); thread_start(block, NULL); exec_alone(NULL)), 7); }

CASE(a_thread_takes_the_place_of_the_leader) {
    EXITS(SPAWN(thread_start(exec_alone, NULL); block(NULL)), 7);
    EXITS(SPAWN(thread_start(exec_alone, NULL); spin(NULL)), 7);
    EXITS(SPAWN(thread_start(exec_after_the_leader, NULL); syscall(SYS_exit, 0)), 7);
}

// Linux starts no thread while another is in execve, so all wait until the last exists.
static void *race(void *start) {
    pthread_barrier_wait(start);
    return exec_alone(NULL);
}

CASE(one_of_several_execs_wins) {
    pthread_barrier_t start;
    REQUIRE(pthread_barrier_init(&start, NULL, 3) == 0);
    for (int round = 0; round < 5; round++)
        EXITS(SPAWN(thread_start(race, &start); thread_start(race, &start); race(&start)), 7);
}

ROLE(chain) {
    long left = atol(test_argv[3]);
    if (left > 0) EXEC_ROLE(chain, decimal(left - 1));
    _exit(7);
}

CASE(many_execs_in_one_process) { EXITS(SPAWN(EXEC_ROLE(chain, "200")), 7); }

// With fs.suid_dumpable set, Linux may give 2.
ROLE(secure) { CHECK(getauxval(AT_SECURE) == 1 && prctl(PR_GET_DUMPABLE) != 1); }

ORDINARY_CASE(mixed_ids_make_it_undumpable, "a domain's stub refuses AT_SECURE") {
    if (geteuid() != 0) return;
    MUST(setresgid(1001, 0, 0));
    EXEC_ROLE(secure);
}

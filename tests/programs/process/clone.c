// The flags of clone and clone3.
#include "test.h"
#include <linux/sched.h>

static char stack[65536] __attribute__((aligned(16)));
static volatile int global;

static pid_t start(int (*run)(void *), int flags, void *argument) {
    return clone(run, stack + sizeof stack, flags, argument);
}

// Like fork, but with flags.
static pid_t fork_with(long flags, pid_t *parent_word, pid_t *child_word) {
#ifdef __x86_64__
    return syscall(SYS_clone, flags, NULL, parent_word, child_word, 0);
#else
    return syscall(SYS_clone, flags, NULL, parent_word, 0, child_word);
#endif
}

static int set_global(UNUSED void *unused) {
    char *here = __builtin_frame_address(0);
    global = here > stack && here < stack + sizeof stack;
    return 5;
}

static int change_everything(UNUSED void *unused) {
    dup2(STDOUT_FILENO, 30);
    umask(077);
    signal(SIGUSR1, SIG_IGN);
    return chdir("/");
}

static int map_a_page(void *result) {
    *(char **)result = strcpy(map_pages(1, PROT_READ | PROT_WRITE), "mapped");
    return 0;
}

static int wait_for_global(UNUSED void *unused) {
    while (!global) sched_yield();
    return 6;
}

static int exec_true(UNUSED void *unused) { return execl(utility("/bin/true"), "true", NULL); }

CASE(shared_memory) {
    EXITS(start(set_global, SIGCHLD, NULL), 5);
    EXPECT(global, 0);
    EXITS(start(set_global, CLONE_VM | CLONE_VFORK | SIGCHLD, NULL), 5);
    EXPECT(global, 1);
    char *page = NULL;
    EXITS(start(map_a_page, CLONE_VM | CLONE_VFORK | SIGCHLD, &page), 0);
    EXPECT_STR(page, "mapped");
}

CASE(shared_memory_while_both_run) {
    pid_t child = MUST(start(wait_for_global, CLONE_VM | SIGCHLD, NULL));
    global = 1;
    EXITS(child, 6);
    global = 0;
    child = MUST(start(wait_for_global, CLONE_VM | SIGCHLD, NULL));
    MUST(kill(child, SIGKILL));
    KILLED(child, SIGKILL);
    EXITS(start(exec_true, CLONE_VM | SIGCHLD, NULL), 0);
}

CASE(shared_descriptors) {
    EXITS(start(change_everything, CLONE_FILES | SIGCHLD, NULL), 0);
    OK(close(30));
    EXPECT(umask(0), 022);
}

CASE(shared_folder_and_umask) {
    EXITS(start(change_everything, CLONE_FS | SIGCHLD, NULL), 0);
    FAILS(close(30), EBADF);
    EXPECT(umask(0), 077);
    EXPECT_STR(getcwd(NULL, 0), "/");
}

CASE(shared_handlers) {
    EXITS(start(change_everything, CLONE_VM | CLONE_VFORK | CLONE_SIGHAND | SIGCHLD, NULL), 0);
    EXPECT(signal(SIGUSR1, SIG_DFL), SIG_IGN);
}

CASE(a_sibling) {
    pid_t *sibling = shared_page(), us = getpid();
    pid_t child = SPAWN({
        if (MUST(fork_with(CLONE_PARENT | CLONE_PARENT_SETTID | SIGCHLD, sibling, NULL)) == 0) _exit(getppid() != us);
        FAILS(wait(NULL), ECHILD);
    });
    EXITS(child, 0);
    EXITS(*sibling, 0);
}

CASE(id_words) {
    pid_t parent_word = 0, child_word = 0;
    pid_t child = MUST(fork_with(CLONE_PARENT_SETTID | CLONE_CHILD_SETTID | SIGCHLD, &parent_word, &child_word));
    if (child == 0) _exit(parent_word != 0 || child_word != getpid());
    EXITS(child, 0);
    CHECK(parent_word == child && child_word == 0);
    // Linux ignores a word that it cannot write.
    child = MUST(fork_with(CLONE_PARENT_SETTID | CLONE_CHILD_SETTID | CLONE_CHILD_CLEARTID | SIGCHLD, BAD, BAD));
    if (child == 0) _exit(0);
    EXITS(child, 0);
}

CASE(other_exit_signals) {
    BLOCK(SIGUSR1, SIGCHLD);
    pid_t child = MUST(start(set_global, SIGUSR1, NULL));
    FAILS(waitpid(child, NULL, 0), ECHILD);
    EXPECT(waitpid(child, NULL, __WCLONE), child);
    CHECK(is_pending(SIGUSR1) && !is_pending(SIGCHLD));
    child = MUST(start(set_global, 0, NULL));
    EXPECT(waitpid(-1, NULL, __WALL), child);
    CHECK(!is_pending(SIGCHLD));
    child = SPAWN();
    FAILS(waitpid(child, NULL, __WCLONE), ECHILD);
    EXITS(child, 0);
}

CASE(flags_that_contradict) {
    FAILS(start(set_global, CLONE_SIGHAND, NULL), EINVAL);
    FAILS(start(set_global, CLONE_THREAD | CLONE_VM, NULL), EINVAL);
    FAILS(start(set_global, CLONE_FS | CLONE_NEWNS, NULL), EINVAL);
}

#define CLONE3(...) syscall(SYS_clone3, &(struct clone_args){__VA_ARGS__}, sizeof(struct clone_args))

CASE(clone3) {
    pid_t word = 0;
    pid_t child = MUST(CLONE3(.flags = CLONE_PARENT_SETTID, .parent_tid = (uintptr_t)&word, .exit_signal = SIGCHLD));
    if (child == 0) _exit(3);
    EXPECT(word, child);
    EXITS(child, 3);
    signal(SIGUSR1, _exit);
    signal(SIGUSR2, SIG_IGN);
    child = MUST(CLONE3(.flags = CLONE_CLEAR_SIGHAND, .exit_signal = SIGCHLD));
    if (child == 0) _exit(signal(SIGUSR1, SIG_DFL) != SIG_DFL || signal(SIGUSR2, SIG_DFL) != SIG_IGN);
    EXITS(child, 0);
}

CASE(clone3_errors) {
    char *zeros = map_pages(2, PROT_READ | PROT_WRITE);
    FAILS(syscall(SYS_clone3, zeros, CLONE_ARGS_SIZE_VER0 - 8), EINVAL);
    FAILS(syscall(SYS_clone3, zeros, PAGE + 8), E2BIG);
    FAILS(syscall(SYS_clone3, BAD, CLONE_ARGS_SIZE_VER0), EFAULT);
    pid_t child = MUST(syscall(SYS_clone3, zeros, 1024));
    if (child == 0) _exit(0);
    EXITS(child, 0);
    zeros[1000] = 1;
    FAILS(syscall(SYS_clone3, zeros, 1024), E2BIG);
    FAILS(CLONE3(.flags = SIGCHLD), EINVAL);
    FAILS(CLONE3(.flags = 1UL << 60), EINVAL);
    FAILS(CLONE3(.exit_signal = 65), EINVAL);
    FAILS(CLONE3(.stack = (uintptr_t)stack), EINVAL);
    FAILS(CLONE3(.stack_size = PAGE), EINVAL);
    FAILS(CLONE3(.flags = CLONE_PARENT, .exit_signal = SIGCHLD), EINVAL);
    FAILS(CLONE3(.flags = CLONE_VM | CLONE_SIGHAND | CLONE_CLEAR_SIGHAND), EINVAL);
}

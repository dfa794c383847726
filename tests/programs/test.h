// Cases and checks for differential test programs. Include it first. docs/testing.md describes it.
//
//   PROGRAM                runs each case in a child process and a folder of its own
//   PROGRAM CASE           runs one case, without forking
//   PROGRAM --role NAME    runs a role, for cases that exec the program again
#pragma once
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#ifndef __GLIBC__
#include "musl.h"
#endif

// Whether this build is a domain, or the one for Linux that a domain is compared with.
#ifndef AS_DOMAIN
#define AS_DOMAIN false
#endif

#ifdef __x86_64__
#define MACHINE "x86_64"
#else
#define MACHINE "aarch64"
#endif

#define PAGE 4096L
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define UNUSED __attribute__((unused))

// A pointer to memory that is never mapped. It is volatile so that the compiler cannot object to it.
static void *volatile const BAD UNUSED = (void *)8;
// This program's absolute path, and its arguments.
static char *test_program;
static char **test_argv;
static volatile bool test_failed;

// Prints a line with one write, so that forks do not repeat it and threads do not split it.
__attribute__((format(printf, 1, 2))) static inline void say(const char *format, ...) {
    int saved = errno;
    char line[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line - 1, format, arguments);
    va_end(arguments);
    size_t length = strlen(line);
    line[length++] = '\n';
    if (write(STDOUT_FILENO, line, length) != (ssize_t)length) test_failed = true;
    errno = saved;
}

static inline const char *errno_name(int number) { return strerrorname_np(number) ?: "an unknown error"; }

// A line that passes holds only source text. Values may be addresses or ids, so they appear only in failures.
static inline bool test_report(bool passed, const char *text, int line, long value) {
    if (passed) {
        say("ok %s", text);
    } else {
        test_failed = true;
        say("FAIL line %d: %s: got %ld (%#lx), errno %s", line, text, value, value, errno_name(errno));
    }
    return passed;
}

static inline void test_require(bool passed, const char *text, int line, long value) {
    if (passed) return;
    test_report(false, text, line, value);
    _exit(1);
}

static inline void test_strings(const char *got, const char *wanted, const char *text, int line) {
    if (!test_report(got && !strcmp(got, wanted), text, line, 0)) say("  got \"%s\"", got ?: "(null)");
}

// Waits for a child to end, and returns its wait status without the core dump bit, which depends on the host.
static inline int test_reap(pid_t child) {
    int status;
    while (waitpid(child, &status, __WALL) != child)
        if (errno != EINTR) return -1;
    return status & ~WCOREFLAG;
}

#define TEST_JUDGE(judge, expression, passes, text) \
    ({ \
        __auto_type got_ = (expression); \
        judge(passes, text, __LINE__, (long)got_); \
        got_; \
    })

// Checks. Each prints a line and goes on. The first four evaluate to their first argument.
#define CHECK(condition) TEST_JUDGE(test_report, !!(condition), got_, #condition)
#define EXPECT(call, value) TEST_JUDGE(test_report, call, (long)got_ == (long)(value), #call " == " #value)
#define OK(call) TEST_JUDGE(test_report, call, (long)got_ != -1, #call)
#define FAILS(call, error) TEST_JUDGE(test_report, call, (long)got_ == -1 && errno == (error), #call ": " #error)
#define EXPECT_STR(string, value) test_strings(string, value, #string " is " #value, __LINE__)
#define EXITS(child, code) \
    TEST_JUDGE(test_report, test_reap(child), got_ == W_EXITCODE(code, 0), "a child exits with " #code)
#define KILLED(child, signal) TEST_JUDGE(test_report, test_reap(child), got_ == (signal), "a child dies of " #signal)

// Checks for setup, loops and concurrent code. They print nothing if they pass, and end the process if they fail.
#define REQUIRE(condition) TEST_JUDGE(test_require, !!(condition), got_, #condition)
#define MUST(call) TEST_JUDGE(test_require, call, (long)got_ != -1, #call)

// Runs statements in a forked child, and evaluates to its id. The child exits with 1 if a check in it failed.
#define SPAWN(...) \
    ({ \
        pid_t child_ = MUST(fork()); \
        if (child_ == 0) { \
            test_failed = false; \
            __VA_ARGS__; \
            _exit(test_failed); \
        } \
        child_; \
    })

// Orders two processes or threads: each `baton_take` waits for one `baton_pass`.
struct baton {
    int ends[2];
};

static inline struct baton baton_new(void) {
    struct baton baton;
    MUST(pipe(baton.ends));
    return baton;
}

static inline void baton_pass(struct baton baton) { REQUIRE(write(baton.ends[1], "", 1) == 1); }

static inline void baton_take(struct baton baton) {
    char byte;
    REQUIRE(TEMP_FAILURE_RETRY(read(baton.ends[0], &byte, 1)) == 1);
}

// The arguments, for a constructor: only glibc passes them. They lie between their count and the first `environ`.
static inline char **early_arguments(void) {
    long count = 0;
    while ((long)environ[-count - 2] != count) count++;
    return environ - count - 1;
}

// Gives others time to run, in a loop that polls. It proves nothing about what they have done.
static inline void nap(void) { nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL); }

// Returns the start of a file as a string, which the thread's next call overwrites.
static inline char *read_file(const char *path) {
    static __thread char text[8192];
    int fd = MUST(open(path, O_RDONLY));
    text[MUST(read(fd, text, sizeof text - 1))] = 0;
    close(fd);
    return text;
}

static inline void write_file(const char *path, const char *text, mode_t mode) {
    int fd = MUST(open(path, O_WRONLY | O_CREAT | O_TRUNC, mode));
    REQUIRE(write(fd, text, strlen(text)) == (ssize_t)strlen(text));
    close(fd);
}

// Waits until /proc shows a thread in a state: 'S' once it has blocked in a call, 'T' stopped or 'Z' ended.
static inline void await_state(pid_t process, pid_t thread, char state) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/task/%d/stat", process, thread);
    while (strrchr(read_file(path), ')')[2] != state) nap();
}

// Maps private, anonymous memory.
static inline char *map_pages(long pages, int protection) {
    return MUST(mmap(NULL, pages * PAGE, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
}

// Maps a page that stays shared after a fork.
static inline void *shared_page(void) {
    return MUST(mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
}

static inline pthread_t thread_start(void *(*run)(void *), void *argument) {
    pthread_t thread;
    REQUIRE(pthread_create(&thread, NULL, run, argument) == 0);
    return thread;
}

static inline void *thread_join(pthread_t thread) {
    void *result;
    REQUIRE(pthread_join(thread, &result) == 0);
    return result;
}

static inline void on_signal(int number, void (*handler)(int, siginfo_t *, void *), int flags) {
    MUST(sigaction(number, &(struct sigaction){.sa_sigaction = handler, .sa_flags = SA_SIGINFO | flags}, NULL));
}

// A pointer to a set that holds the given signals.
#define SIGNALS(...) test_signal_set(&(sigset_t){0}, (int[]){__VA_ARGS__, 0})

static inline sigset_t *test_signal_set(sigset_t *set, const int *numbers) {
    while (*numbers) sigaddset(set, *numbers++);
    return set;
}

#define BLOCK(...) MUST(sigprocmask(SIG_BLOCK, SIGNALS(__VA_ARGS__), NULL))
#define UNBLOCK(...) MUST(sigprocmask(SIG_UNBLOCK, SIGNALS(__VA_ARGS__), NULL))

static inline bool is_blocked(int number) {
    sigset_t set;
    MUST(sigprocmask(SIG_BLOCK, NULL, &set));
    return sigismember(&set, number);
}

// Whether a blocked signal is waiting for this thread or its process.
static inline bool is_pending(int number) {
    sigset_t set;
    MUST(sigpending(&set));
    return sigismember(&set, number);
}

__attribute__((noreturn)) static inline void pause_forever(void) {
    for (;;) pause();
}

// The path of /bin/true or /bin/sleep. On a system that has none, this program plays the part, as `main` shows.
static inline const char *utility(const char *path) { return access(path, F_OK) ? test_program : path; }

// Ends a case here on a system that has no shell.
#define NEEDS_A_SHELL() \
    if (access("/bin/sh", F_OK)) return say("skipped: there is no shell")

static struct test_entry {
    const char *name;
    void (*run)(void);
    bool is_role;
} test_entries[256];
static size_t test_entry_count;

#define TEST_ENTRY(function, name, is_role) \
    static void function(void); \
    __attribute__((constructor(1000 + __COUNTER__))) static void add_##function(void) { \
        test_entries[test_entry_count++] = (struct test_entry){name, function, is_role}; \
    } \
    static void function(void)

// Defines a case. Cases run in the order of the source.
#define CASE(name) TEST_ENTRY(case_##name, #name, false)
// Defines a case that cannot apply to a domain. There its code is left out, since it might not verify.
#if AS_DOMAIN
#define ORDINARY_CASE(name, reason) \
    CASE(name) { say("skipped: %s", reason); } \
    UNUSED static inline void skipped_##name(void)
#else
#define ORDINARY_CASE(name, reason) CASE(name)
#endif
// Defines what the program does when a case runs it again with `ROLE_ARGV(name, more arguments...)`.
#define ROLE(name) TEST_ENTRY(role_##name, #name, true)
#define ROLE_ARGV(name, ...) ((char *[]){test_program, "--role", #name, ##__VA_ARGS__, NULL})
#define EXEC_ROLE(name, ...) MUST(execv(test_program, ROLE_ARGV(name, ##__VA_ARGS__)))

static inline void test_run(const struct test_entry *entry) {
    if (!entry->is_role) {
        say("case %s", entry->name);
        MUST(chdir(getenv("TEST_FOLDER") ?: "."));
        MUST(mkdir(entry->name, 0777));
        MUST(chdir(entry->name));
    }
    entry->run();
}

int main(int argc, char **argv) {
    if (!strcmp(argv[0], "true")) return 0;
    if (!strcmp(argv[0], "sleep")) pause_forever();
    test_program = argv[0];
    test_argv = argv;
    bool is_role = argc > 2 && !strcmp(argv[1], "--role");
    if (!is_role) {
        umask(022);
        // A shell ignores SIGINT and SIGQUIT in background jobs, and nohup ignores SIGHUP.
        for (int number = SIGHUP; number <= SIGQUIT; number++) signal(number, SIG_DFL);
        MUST(setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}));
    }
    for (struct test_entry *entry = test_entries; entry < test_entries + test_entry_count; entry++) {
        if (entry->is_role != is_role) continue;
        if (argc == 1) {
            int status = test_reap(SPAWN(test_run(entry)));
            if (status == 0) continue;
            test_failed = true;
            say("FAIL case %s: wait status %#x", entry->name, status);
        } else if (!strcmp(entry->name, argv[is_role ? 2 : 1])) {
            test_run(entry);
            return test_failed;
        }
    }
    REQUIRE(argc == 1 && test_entry_count > 0);
    return test_failed;
}

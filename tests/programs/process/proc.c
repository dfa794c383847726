// What /proc and /sys say.
// also: user
#include "test.h"
#include <dirent.h>
#include <limits.h>
#include <spawn.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>

static char path[PATH_MAX], text[1 << 16];

static const char *of(pid_t id, const char *name) {
    snprintf(path, sizeof path, "/proc/%d/%s", id, name);
    return path;
}

// Reads in small pieces, which must join up.
static size_t load(const char *name) {
    int fd = MUST(open(name, O_RDONLY));
    size_t length = 0;
    for (long count; length < sizeof text - 100 && (count = MUST(read(fd, text + length, 99))) > 0;) length += count;
    text[length] = 0;
    close(fd);
    return length;
}

static const char *target(const char *name) {
    text[MUST(readlink(name, text, sizeof text - 1))] = 0;
    return text;
}

static long field(const char *name) {
    const char *found = strstr(text, name);
    return found ? strtol(found + strlen(name), NULL, 0) : -1;
}

static bool lists(const char *folder, long number) {
    DIR *names = opendir(folder);
    bool found = false;
    for (const struct dirent *name; (name = readdir(names));) found |= atol(name->d_name) == number;
    closedir(names);
    return found;
}

CASE(a_process_has_a_folder_until_it_is_waited_for) {
    pid_t child = SPAWN(pause_forever());
    CHECK(lists("/proc", child));
    load(of(child, "status"));
    CHECK(field("\nPid:") == child && field("\nPPid:") == getpid() && field("\nUid:") == getuid());
    MUST(kill(child, SIGKILL));
    await_state(child, child, 'Z');
    EXPECT(load(of(child, "cmdline")), 0);
    KILLED(child, SIGKILL);
    FAILS(access(of(child, ""), F_OK), ENOENT);
    FAILS(access("/proc/02", F_OK), ENOENT);
}

CASE(stat_has_all_its_fields_whatever_the_name) {
    MUST(write(MUST(open("/proc/self/comm", O_WRONLY)), "a) b\n(c", 7));
    load("/proc/self/stat");
    CHECK(atoi(text) == getpid() && strstr(text, " (a) b\n(c) R "));
    int fields = 2, parent, group, session;
    for (const char *at = strrchr(text, ')'); *at; at++) fields += *at == ' ';
    EXPECT(fields, 52);
    CHECK(sscanf(strrchr(text, ')'), ") R %d %d %d", &parent, &group, &session) == 3);
    CHECK(parent == getppid() && group == getpgrp() && session == getsid(0));
    load("/proc/self/status");
    CHECK(strstr(text, "Name:\ta) b\\n(c\n") == text);
}

static void *look_at_threads(UNUSED void *unused) {
    struct stat status;
    CHECK(stat("/proc/self/task", &status) == 0 && status.st_nlink == 4);
    CHECK(lists("/proc/self/task", gettid()) && !lists("/proc", gettid()));
    load("/proc/thread-self/status");
    CHECK(field("\nPid:") == gettid() && field("\nTgid:") == getpid() && field("\nThreads:") == 2);
    return NULL;
}

CASE(threads_have_folders) { thread_join(thread_start(look_at_threads, NULL)); }

CASE(descriptors_are_links) {
    MUST(dup3(MUST(open("file", O_CREAT | O_RDWR, 0600)), 70, O_CLOEXEC));
    MUST(write(70, "abc", 3));
    CHECK(lists("/proc/self/fd", 70));
    load("/proc/self/fdinfo/70");
    CHECK(field("pos:") == 3 && (field("flags:") & (O_ACCMODE | O_CLOEXEC)) == (O_RDWR | O_CLOEXEC));
    MUST(unlink("file"));
    EXPECT_STR(strrchr(target("/proc/self/fd/70"), '/'), "/file (deleted)");
    EXPECT(load("/proc/self/fd/70"), 3);
    FAILS(access("/proc/self/fd/71", F_OK), ENOENT);
    CHECK(strcmp(target("/proc/self/cwd"), getcwd(path, sizeof path)) == 0);
}

CASE(maps_show_each_region) {
    char *pages = map_pages(3, PROT_READ), line[64];
    // A domain cannot make code, and has no vDSO.
    MUST(mprotect(pages + PAGE, PAGE, PROT_READ | (AS_DOMAIN ? PROT_WRITE : PROT_EXEC)));
    load("/proc/self/maps");
    snprintf(line, sizeof line, "%08lx-%08lx r%sp 00000000 00:00 0 \n", (long)pages + PAGE, (long)pages + 2 * PAGE,
             AS_DOMAIN ? "w-" : "-x");
    CHECK(strstr(text, line) && strstr(text, " [stack]\n") && strstr(text, "/program\n"));
    if (!AS_DOMAIN) CHECK(strstr(text, " [vdso]\n"));
}

// not under the Guardian: Linux cannot read the process's stack, and its own vector is for the adapted file
CASE(the_arguments_and_the_auxiliary_vector_are_the_programs) {
    test_argv[0][0] = '!';
    load("/proc/self/cmdline");
    CHECK(strcmp(text, test_argv[0]) == 0);
    unsigned long pair[2] = {0};
    int fd = MUST(open("/proc/self/auxv", O_RDONLY));
    while (pair[0] != AT_ENTRY) REQUIRE(read(fd, pair, sizeof pair) == sizeof pair);
    CHECK(pair[1] == getauxval(AT_ENTRY));
}

CASE(the_machine_is_described_as_the_calls_describe_it) {
    struct utsname names;
    struct sysinfo machine;
    MUST(uname(&names) | sysinfo(&machine));
    load("/proc/sys/kernel/osrelease");
    CHECK(strcmp(strtok(text, "\n"), names.release) == 0);
    load("/proc/meminfo");
    CHECK((unsigned long)field("MemTotal:") == machine.totalram * machine.mem_unit / 1024);
    CHECK(field("MemFree:") > 0 && field("MemAvailable:") < field("MemTotal:") && field("\nCached:") > 0);
    load("/proc/cpuinfo");
#ifdef __x86_64__
    CHECK(strstr(text, "\nflags"));
#else
    CHECK(strstr(text, "\nFeatures"));
#endif
    EXPECT(load("/proc/sys/kernel/random/uuid"), 37);
    CHECK(load("/sys/devices/system/cpu/online") > 1 && text[0] == '0');
    OK(access("/sys/devices/system/cpu/cpu0", X_OK));
    FAILS(access("/sys/devices/system/cpu/cpu00", F_OK), ENOENT);
    FAILS(access("/sys/devices/system/cpu/cpu99999", F_OK), ENOENT);
    CHECK(load("/proc/sys/fs/pipe-max-size") > 1 && atoi(text) >= PAGE);
    CHECK(load("/proc/sys/fs/inotify/max_queued_events") > 1 && atoi(text) > 0);
    load("/proc/mounts");
    CHECK(strstr(text, " /proc proc "));
}

CASE(a_spawned_program_shows_at_once) {
    for (int round = 0; round < 10; round++) {
        int ends[2];
        MUST(pipe2(ends, O_CLOEXEC));
        pid_t child;
        REQUIRE(posix_spawn(&child, utility("/bin/sleep"), NULL, NULL, (char *[]){"sleep", "600", NULL}, NULL) == 0);
        REQUIRE(access(of(child, "cwd"), F_OK) == 0);
        close(ends[1]);
        REQUIRE(read(ends[0], text, 1) == 0);
        REQUIRE(strstr(target(of(child, "exe")), strrchr(utility("/bin/sleep"), '/')));
        MUST(kill(child, SIGKILL));
        KILLED(child, SIGKILL);
    }
}

CASE(a_descriptor_can_describe_itself) {
    MUST(dup2(0, 70));
    MUST(dup2(MUST(open("/proc/self/fdinfo/70", O_RDONLY)), 70));
    CHECK(read(70, text, 4) == 4 && memcmp(text, "pos:", 4) == 0);
}

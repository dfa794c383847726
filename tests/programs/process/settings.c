// Names, flags, priorities and affinity.
// also: user
#include "test.h"
#include <sys/prctl.h>

#define NO_PROCESS 0x7ffffff0

static char *own_name(void) {
    static char name[16];
    MUST(prctl(PR_GET_NAME, name));
    return name;
}

static void *rename_thread(UNUSED void *unused) {
    EXPECT_STR(own_name(), "a name that is ");
    OK(prctl(PR_SET_NAME, "worker"));
    EXPECT_STR(read_file("/proc/thread-self/comm"), "worker\n");
    return NULL;
}

CASE(names) {
    OK(prctl(PR_SET_NAME, "a name that is too long"));
    thread_join(thread_start(rename_thread, NULL));
    EXPECT_STR(own_name(), "a name that is ");
    EXITS(SPAWN(EXPECT_STR(own_name(), "a name that is ")), 0);
    FAILS(prctl(PR_SET_NAME, BAD), EFAULT);
    FAILS(prctl(PR_GET_NAME, BAD), EFAULT);
}

CASE(flags) {
    FAILS(prctl(9999), EINVAL);
    EXPECT(prctl(PR_GET_DUMPABLE), 1);
    CHECK(prctl(PR_SET_DUMPABLE, 0) == 0 && prctl(PR_GET_DUMPABLE) == 0);
    FAILS(prctl(PR_SET_DUMPABLE, 2), EINVAL);
    FAILS(prctl(PR_SET_NO_NEW_PRIVS, 0, 0, 0, 0), EINVAL);
    FAILS(prctl(PR_SET_NO_NEW_PRIVS, 1, 1, 0, 0), EINVAL);
    OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    EXITS(SPAWN(EXPECT(prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0), 1)), 0);
}

CASE(priorities) {
    if (geteuid() == 0) MUST(setuid(60001));
    MUST(setrlimit(RLIMIT_NICE, &(struct rlimit){0, 0}));
    FAILS(setpriority(9, 0, 0), EINVAL);
    FAILS(syscall(SYS_getpriority, PRIO_PROCESS, NO_PROCESS), ESRCH);
    OK(setpriority(PRIO_PROCESS, 0, 100));
    EXPECT(getpriority(PRIO_PROCESS, 0), 19);
    EXPECT(syscall(SYS_getpriority, PRIO_PROCESS, getpid()), 1);
    FAILS(setpriority(PRIO_PROCESS, 0, 18), EACCES);
    EXITS(SPAWN(MUST(setpgid(0, 0)); EXPECT(getpriority(PRIO_PGRP, 0), 19)), 0);
}

CASE(policies) {
    struct sched_param parameters = {.sched_priority = 5};
    CHECK(sched_getparam(0, &parameters) == 0 && parameters.sched_priority == 0);
    OK(sched_setscheduler(0, SCHED_OTHER, &parameters));
    EXPECT(sched_getscheduler(0), SCHED_OTHER);
    FAILS(sched_setscheduler(0, SCHED_OTHER, &(struct sched_param){.sched_priority = 1}), EINVAL);
    FAILS(sched_getscheduler(NO_PROCESS), ESRCH);
    FAILS(sched_getscheduler(-1), EINVAL);
    EXPECT(sched_get_priority_max(SCHED_OTHER), 0);
    EXPECT(sched_get_priority_min(SCHED_FIFO), 1);
    EXPECT(sched_get_priority_max(SCHED_RR), 99);
    FAILS(sched_get_priority_max(99), EINVAL);
    OK(sched_yield());
}

CASE(affinity) {
    cpu_set_t allowed, one = {0};
    OK(sched_getaffinity(0, sizeof allowed, &allowed));
    int processor = OK(sched_getcpu());
    CHECK(CPU_ISSET(processor, &allowed));
    FAILS(sched_setaffinity(0, sizeof one, &one), EINVAL);
    CPU_SET(processor, &one);
    OK(sched_setaffinity(0, sizeof one, &one));
    EXPECT(sched_getcpu(), processor);
    EXITS(SPAWN(CHECK(sched_getaffinity(0, sizeof allowed, &allowed) == 0 && CPU_EQUAL(&allowed, &one))), 0);
    EXPECT(MUST(syscall(SYS_sched_getaffinity, 0, sizeof allowed, &allowed)) % 8, 0);
    FAILS(sched_getaffinity(0, 0, &allowed), EINVAL);
    FAILS(sched_getaffinity(0, sizeof allowed - 1, &allowed), EINVAL);
    FAILS(sched_getaffinity(NO_PROCESS, sizeof allowed, &allowed), ESRCH);
    FAILS(sched_getaffinity(0, sizeof allowed, BAD), EFAULT);
    FAILS(sched_setaffinity(0, sizeof allowed, BAD), EFAULT);
    FAILS(syscall(SYS_getcpu, BAD, NULL, NULL), EFAULT);
}

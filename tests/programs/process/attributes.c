// Capabilities, scheduling attributes, personalities, accounts and unsharing.
// also: user
#include "test.h"
#include <linux/capability.h>
#include <sched.h>
#include <stdint.h>
#include <sys/fsuid.h>
#include <sys/personality.h>
#include <sys/resource.h>
#include <sys/times.h>

static struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};

static void drop_capabilities(void) {
    struct __user_cap_data_struct none[2] = {0};
    MUST(syscall(SYS_capset, &header, none));
}

CASE(capabilities_can_be_given_up_and_not_taken) {
    struct __user_cap_header_struct unknown = {.version = 1};
    OK(syscall(SYS_capget, &unknown, NULL));
    EXPECT(unknown.version, _LINUX_CAPABILITY_VERSION_3);
    struct __user_cap_data_struct held[2];
    OK(syscall(SYS_capget, &header, held));
    CHECK((held[0].effective >> CAP_KILL & 1) == (geteuid() == 0));
    drop_capabilities();
    OK(syscall(SYS_capget, &header, held));
    EXPECT(held[0].permitted | held[1].permitted, 0);
    held[0].permitted = 1 << CAP_KILL;
    FAILS(syscall(SYS_capset, &header, held), EPERM);
    FAILS(syscall(SYS_capget, &header, BAD), EFAULT);
}

CASE(without_capabilities_names_and_ids_stay) {
    drop_capabilities();
    FAILS(sethostname("name", 4), EPERM);
    FAILS(setdomainname("name", 4), EPERM);
    gid_t own = getegid();
    CHECK((gid_t)setfsgid(own + 1) == own && (gid_t)setfsgid(-1) == own);
}

struct attributes {
    uint32_t size, policy;
    uint64_t flags;
    int32_t nice;
    uint32_t priority;
    uint64_t deadline_times[3];
};

CASE(scheduling_attributes_are_kept) {
    struct attributes set = {.size = sizeof set, .policy = SCHED_BATCH, .nice = 19}, got;
    OK(syscall(SYS_sched_setattr, 0, &set, 0));
    OK(syscall(SYS_sched_getattr, 0, &got, sizeof got, 0));
    CHECK(got.size == sizeof got && got.policy == SCHED_BATCH && got.nice == 19);
    EXITS(SPAWN(EXPECT(sched_getscheduler(0), SCHED_BATCH); EXPECT(getpriority(PRIO_PROCESS, 0), 19)), 0);
    FAILS(syscall(SYS_sched_getattr, 0, &got, 8, 0), EINVAL);
    OK(sched_setparam(0, &(struct sched_param){0}));
    FAILS(sched_setparam(0, &(struct sched_param){.sched_priority = 1}), EINVAL);
    struct timespec slice;
    CHECK(sched_rr_get_interval(0, &slice) == 0 && slice.tv_sec == 0);
    FAILS(sched_rr_get_interval(-1, &slice), EINVAL);
}

CASE(the_io_priority_is_kept) {
    const int process = 1, best_effort = 2 << 13;
    OK(syscall(SYS_ioprio_set, process, 0, best_effort | 7));
    EXPECT(syscall(SYS_ioprio_get, process, 0), best_effort | 7);
    FAILS(syscall(SYS_ioprio_set, process, 0, 5 << 13), EINVAL);
    FAILS(syscall(SYS_ioprio_get, 9, 0), EINVAL);
}

ROLE(note_address) {
    FILE *file = fopen("addresses", "a");
    fprintf(file, "%p\n", __builtin_frame_address(0));
    fclose(file);
}

CASE(a_personality_can_turn_off_random_addresses) {
    OK(personality(ADDR_NO_RANDOMIZE));
    EXPECT(personality(0xffffffff), ADDR_NO_RANDOMIZE);
    EXITS(SPAWN(EXEC_ROLE(note_address)), 0);
    EXITS(SPAWN(EXEC_ROLE(note_address)), 0);
    void *first, *second;
    CHECK(sscanf(read_file("addresses"), "%p %p", &first, &second) == 2 && first == second);
}

static void use_a_tick(void) {
    struct tms used;
    do times(&used);
    while (used.tms_utime + used.tms_stime == 0);
}

CASE(a_childs_time_counts_once_it_is_waited_for) {
    struct tms used;
    clock_t start = times(&used);
    EXPECT(used.tms_cutime + used.tms_cstime, 0);
    EXITS(SPAWN(use_a_tick()), 0);
    CHECK(times(&used) >= start && used.tms_cutime + used.tms_cstime > 0);
}

static void *unshare_and_change(void *fd) {
    FAILS(unshare(CLONE_VM), EINVAL);
    OK(unshare(CLONE_FILES | CLONE_FS));
    OK(close(*(int *)fd));
    EXPECT(umask(077), 022);
    return NULL;
}

CASE(a_thread_can_stop_sharing) {
    int fd = MUST(open(".", O_RDONLY));
    thread_join(thread_start(unshare_and_change, &fd));
    OK(close(fd));
    EXPECT(umask(0), 022);
    FAILS(unshare(1), EINVAL);
}

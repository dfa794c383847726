// What a process can learn about its system, and calls that do not exist.
// also: static
#include "test.h"
#include <sys/random.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>

CASE(unknown_calls) {
    FAILS(syscall(1000), ENOSYS);
    FAILS(syscall(-1), ENOSYS);
    FAILS(syscall(INT_MAX & ~0x40000000), ENOSYS);
#ifdef SYS_tuxcall
    FAILS(syscall(SYS_tuxcall), ENOSYS);
#endif
}

CASE(uname) {
    struct utsname name;
    OK(uname(&name));
    EXPECT_STR(name.sysname, "Linux");
    EXPECT_STR(name.machine, MACHINE);
    int major, minor;
    CHECK(sscanf(name.release, "%d.%d", &major, &minor) == 2 && major >= 5);
    FAILS(uname(BAD), EFAULT);
}

CASE(sysinfo) {
    struct sysinfo info;
    OK(sysinfo(&info));
    CHECK(info.mem_unit >= 1 && info.totalram > 0 && info.freeram < info.totalram && info.procs >= 1);
    FAILS(sysinfo(BAD), EFAULT);
}

CASE(getrandom) {
    char first[256], second[256];
    EXPECT(getrandom(first, sizeof first, 0), 256);
    EXPECT(getrandom(second, sizeof second, GRND_NONBLOCK), 256);
    CHECK(memcmp(first, second, 256) != 0);
    EXPECT(getrandom(first, 0, 0), 0);
    FAILS(getrandom(BAD, 16, 0), EFAULT);
    FAILS(getrandom(BAD, 16, 0x100), EINVAL);
    FAILS(getrandom(first, 16, GRND_RANDOM | GRND_INSECURE), EINVAL);
}

CASE(a_child_gets_other_random_bytes) {
    uint64_t *values = shared_page();
    MUST(getrandom(&values[0], 8, 0));
    EXITS(SPAWN(MUST(getrandom(&values[1], 8, 0))), 0);
    MUST(getrandom(&values[2], 8, 0));
    CHECK(values[0] != values[1] && values[1] != values[2]);
}

// The switches that part root's id from its capabilities.
// also: user
#include "test.h"
#include <linux/capability.h>
#include <linux/securebits.h>
#include <sys/prctl.h>

static struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
static struct __user_cap_data_struct held[2];

static bool has(int capability) {
    MUST(syscall(SYS_capget, &header, held));
    return held[0].effective >> capability & 1;
}

static void needs_privilege(void) {
    if (has(CAP_SETPCAP)) return;
    say("skipped: this case needs CAP_SETPCAP");
    _exit(0);
}

static int set_bits(unsigned long bits) { return prctl(PR_SET_SECUREBITS, bits); }

CASE(keeping_capabilities_is_one_of_the_bits) {
    EXPECT(prctl(PR_GET_SECUREBITS), 0);
    OK(prctl(PR_SET_KEEPCAPS, 1UL));
    EXPECT(prctl(PR_GET_SECUREBITS), SECBIT_KEEP_CAPS);
    FAILS(set_bits(1UL << 30), EPERM);
    if (!has(CAP_SETPCAP)) FAILS(set_bits(SECBIT_NOROOT), EPERM);
}

CASE(a_locked_bit_cannot_change) {
    needs_privilege();
    OK(set_bits(SECBIT_KEEP_CAPS | SECBIT_KEEP_CAPS_LOCKED));
    EXPECT(prctl(PR_GET_KEEPCAPS), 1);
    FAILS(prctl(PR_SET_KEEPCAPS, 1UL), EPERM);
    FAILS(set_bits(SECBIT_KEEP_CAPS), EPERM);
    FAILS(set_bits(SECBIT_KEEP_CAPS_LOCKED), EPERM);
    OK(set_bits(SECBIT_KEEP_CAPS | SECBIT_KEEP_CAPS_LOCKED | SECBIT_NOROOT));
}

CASE(a_change_of_user_can_leave_the_capabilities) {
    needs_privilege();
    MUST(close(MUST(open("closed", O_CREAT | O_WRONLY, 0))));
    OK(set_bits(SECBIT_NO_SETUID_FIXUP));
    OK(setuid(60001));
    CHECK(has(CAP_SETUID));
    OK(access("closed", R_OK));
}

CASE(ambient_capabilities_can_be_forbidden) {
    needs_privilege();
    held[0].inheritable = 1 << CAP_KILL;
    MUST(syscall(SYS_capset, &header, held));
    OK(prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, (long)CAP_KILL, 0L, 0L));
    OK(set_bits(SECBIT_NO_CAP_AMBIENT_RAISE));
    FAILS(prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, (long)CAP_KILL, 0L, 0L), EPERM);
}

ROLE(powerless) {
    EXPECT(prctl(PR_GET_SECUREBITS), SECBIT_NOROOT);
    CHECK(!has(CAP_KILL) && held[0].permitted == 0);
}

CASE(exec_can_give_root_nothing) {
    needs_privilege();
    OK(set_bits(SECBIT_NOROOT | SECBIT_KEEP_CAPS));
    EXITS(SPAWN(EXEC_ROLE(powerless)), 0);
}

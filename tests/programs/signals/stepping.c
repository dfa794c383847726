// A program that steps itself with the trap flag.
// not in an enclave: SGX does not let the trap flag be set
// also: static
// not as a domain: a domain cannot set the trap flag
// not on arm64: only x86 lets a program step itself
#include "test.h"

#define TRAP_FLAG 0x100

static siginfo_t trap;
static greg_t flags;

static void stop_stepping(UNUSED int number, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    trap = *info;
    flags = registers[REG_EFL];
    registers[REG_EFL] &= ~TRAP_FLAG;
}

CASE(a_step_reports_the_next_instruction) {
    on_signal(SIGTRAP, stop_stepping, 0);
    void *next;
    asm volatile("lea 1f(%%rip), %0; pushf; orl $0x100, (%%rsp); popf; nop; 1: nop" : "=r"(next) : : "memory", "cc");
    CHECK(trap.si_code == TRAP_TRACE && trap.si_addr == next && flags & TRAP_FLAG);
}

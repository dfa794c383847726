/* SPDX-License-Identifier: GPL-2.0-only */
/* The Guardian's calls. guardian/core/src/calls.rs says what each does, and a test compares the two. */
#ifndef GUARDIAN_CALLS_H
#define GUARDIAN_CALLS_H

#include <linux/ptrace.h>
#include <linux/sched/task_stack.h>

#include <asm/guardian-hooks.h>

enum guardian_call {
	GUARDIAN_SEAL,
	GUARDIAN_SET_ENTRY,
	GUARDIAN_REPLACE_ENTRY,
	GUARDIAN_NEW_ROOT,
	GUARDIAN_FREE_ROOT,
	GUARDIAN_RECLAIM,
	GUARDIAN_COPY_PAGE,
	GUARDIAN_OPEN_DMA,
	GUARDIAN_CLOSE_DMA,
	GUARDIAN_LOAD,
	GUARDIAN_BEGIN,
	GUARDIAN_RESUME,
	GUARDIAN_READ,
	GUARDIAN_WRITE,
	GUARDIAN_EXCHANGE,
	GUARDIAN_FORK,
	GUARDIAN_CLONE,
	GUARDIAN_SIGNAL,
	GUARDIAN_RETIRE,
	GUARDIAN_END_THREAD,
	GUARDIAN_END_SPACE,
	GUARDIAN_COUNT,
};

/* A status other than zero. With the last three, the value is the page's address. */
#define GUARDIAN_REFUSED		1
#define GUARDIAN_ABSENT			2
#define GUARDIAN_ABSENT_FOR_WRITE	3
#define GUARDIAN_BUSY			4

/* The register in which the Guardian gives a thread's name, having scrubbed the others. */
#define GUARDIAN_THREAD_REGISTER	19
#define GUARDIAN_MAX_ENVELOPE		4194304

/* Set by "noguardian" on the command line, for a machine that has none. */
extern bool guardian_absent;

struct guardian_answer {
	u64 status, value;
};

static __always_inline struct guardian_answer guardian_hvc(u64 call, u64 a, u64 b, u64 c, u64 d, u64 e, u64 f)
{
	register u64 x0 asm("x0") = call;
	register u64 x1 asm("x1") = a;
	register u64 x2 asm("x2") = b;
	register u64 x3 asm("x3") = c;
	register u64 x4 asm("x4") = d;
	register u64 x5 asm("x5") = e;
	register u64 x6 asm("x6") = f;

	asm volatile("hvc #0" : "+r"(x0), "+r"(x1) : "r"(x2), "r"(x3), "r"(x4), "r"(x5), "r"(x6) : "memory");
	return (struct guardian_answer){ x0, x1 };
}

/* A call and up to six arguments. */
#define guardian_call(...)	guardian_pad(__VA_ARGS__, 0, 0, 0, 0, 0, 0)
#define guardian_pad(call, a, b, c, d, e, f, ...)	guardian_hvc(call, a, b, c, d, e, f)

#define this_root()	__pa(current->mm->pgd)
#define this_thread()	(current_pt_regs()->regs[GUARDIAN_THREAD_REGISTER])

bool guardian_supply(struct guardian_answer answer, unsigned int attempts);

/* A call about the current thread, for which the Guardian may need its pages. */
#define thread_call(call, ...)								\
({											\
	struct guardian_answer __answer;						\
	unsigned int __attempts = 0;							\
											\
	do										\
		__answer = guardian_call(call, this_root(), this_thread(), __VA_ARGS__);\
	while (guardian_supply(__answer, ++__attempts));				\
	__answer;									\
})

#endif

// SPDX-License-Identifier: GPL-2.0-only
/* Reaches a protected process's memory, as far as its system call allows. */

#include <linux/futex.h>
#include <linux/mm.h>
#include <linux/sched/signal.h>
#include <linux/uaccess.h>

#include "calls.h"

/* How many pages a call may still ask for, once its thread has been killed. */
#define PATIENCE 64

/* If the Guardian lacked a page, brings it in. Returns whether to ask again. */
bool guardian_supply(struct guardian_answer answer, unsigned int attempts)
{
	bool write = answer.status == GUARDIAN_ABSENT_FOR_WRITE;
	vm_fault_t fault = VM_FAULT_SIGSEGV;
	struct vm_area_struct *vma;

	if (answer.status < GUARDIAN_ABSENT || faulthandler_disabled())
		return false;
	/* A page that a device is still reading is absent until it has done. */
	cond_resched();
	if (attempts > PATIENCE && fatal_signal_pending(current))
		return false;
	vma = lock_mm_and_find_vma(current->mm, answer.value, NULL);
	if (!vma)
		return false;
	if (vma->vm_flags & (write ? VM_WRITE : VM_ACCESS_FLAGS))
		fault = handle_mm_fault(vma, answer.value,
					answer.status == GUARDIAN_ABSENT ? 0 : FAULT_FLAG_WRITE, NULL);
	mmap_read_unlock(current->mm);
	return !(fault & VM_FAULT_ERROR);
}

static unsigned long copy(enum guardian_call call, u64 user, u64 kernel, unsigned long n)
{
	while (n) {
		struct guardian_answer answer = thread_call(call, user, kernel ?: (u64)empty_zero_page, n);

		if (answer.status)
			break;
		user += answer.value;
		kernel += kernel ? answer.value : 0;
		n -= answer.value;
	}
	return n;
}

unsigned long guardian_copy_from(void *to, const void __user *from, unsigned long n)
{
	return copy(GUARDIAN_READ, (u64)from, (u64)to, n);
}
EXPORT_SYMBOL(guardian_copy_from);

unsigned long guardian_copy_to(void __user *to, const void *from, unsigned long n)
{
	return copy(GUARDIAN_WRITE, (u64)to, (u64)from, n);
}
EXPORT_SYMBOL(guardian_copy_to);

unsigned long guardian_get(const void __user *from, unsigned long n, int *error)
{
	unsigned long value = 0;

	if (!guardian_copy_from(&value, from, n))
		return value;
	*error = -EFAULT;
	return 0;
}
EXPORT_SYMBOL(guardian_get);

void guardian_put(void __user *to, const void *from, unsigned long n, int *error)
{
	if (guardian_copy_to(to, from, n))
		*error = -EFAULT;
}
EXPORT_SYMBOL(guardian_put);

/* Linux's own string functions read whole words, but a capability ends with its string. */
long guardian_strncpy(char *to, const char __user *text, long count)
{
	long got = count - guardian_copy_from(to, text, count);
	long length = strnlen(to, got);

	return length < got || got == count ? length : -EFAULT;
}

long guardian_strnlen(const char __user *text, long count)
{
	char piece[256];
	long done = 0;

	while (done < count) {
		long wanted = min_t(long, sizeof(piece), count - done);
		long length = guardian_strncpy(piece, text + done, wanted);

		if (length < 0)
			return 0;
		if (length < wanted)
			return done + length + 1;
		done += wanted;
	}
	return count + 1;
}

int guardian_futex_cmpxchg(u32 *seen, u32 __user *word, u32 old, u32 new)
{
	struct guardian_answer answer = thread_call(GUARDIAN_EXCHANGE, (u64)word, old, new);

	*seen = answer.value;
	return answer.status ? -EFAULT : 0;
}

int guardian_futex_op(int op, int operand, int *old, u32 __user *word)
{
	u32 seen = 0;

	if (op > FUTEX_OP_XOR)
		return -ENOSYS;
	do {
		u32 results[] = {
			[FUTEX_OP_SET] = operand,
			[FUTEX_OP_ADD] = seen + operand,
			[FUTEX_OP_OR] = seen | operand,
			[FUTEX_OP_ANDN] = seen & ~operand,
			[FUTEX_OP_XOR] = seen ^ operand,
		};

		*old = seen;
		if (guardian_futex_cmpxchg(&seen, word, seen, results[op]))
			return -EFAULT;
	} while (seen != (u32)*old);
	return 0;
}

/* SPDX-License-Identifier: GPL-2.0-only */
/* The hooks that Linux's own headers call. Installed as <asm/guardian.h>. */
#ifndef __ASM_GUARDIAN_H
#define __ASM_GUARDIAN_H

#include <linux/types.h>

/* In thread_info.flags: the Guardian holds this thread's registers. */
#define TIF_GUARDED	30
/* In mm_context_t.flags: the Guardian cloaks this address space. */
#define MMCF_GUARDED	0x2

#define guarded_thread()	unlikely(test_thread_flag(TIF_GUARDED))
#define guarded_mm(mm)		unlikely((mm)->context.flags & MMCF_GUARDED)

/* A private page needs a frame that nothing else maps. */
#define mm_forbids_zeropage(mm)	guarded_mm(mm)

/* Each changes an entry of a translation table, and returns what it held. */
u64 guardian_xchg(void *entry, u64 new);
u64 guardian_cmpxchg(void *entry, u64 old, u64 new);

/* Each returns how many bytes it did not copy. A null `from` writes zeros. */
unsigned long guardian_copy_from(void *to, const void __user *from, unsigned long n);
unsigned long guardian_copy_to(void __user *to, const void *from, unsigned long n);

/* Each moves a value of up to eight bytes, and sets `*error` only if it fails. */
unsigned long guardian_get(const void __user *from, unsigned long n, int *error);
void guardian_put(void __user *to, const void *from, unsigned long n, int *error);

#endif

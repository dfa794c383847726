/* SPDX-License-Identifier: GPL-2.0-only */
/* The hooks that only a few files call. Installed as <asm/guardian-hooks.h>. */
#ifndef __ASM_GUARDIAN_HOOKS_H
#define __ASM_GUARDIAN_HOOKS_H

#include <asm/guardian.h>

/* The system call that an adapted program's trampoline makes. */
#define __NR_guardian_start	0x4744
/* In an abort's syndrome: the process has no right to this access, so a page would not help. */
#define GUARDIAN_ESR_FORBIDDEN	(1UL << 23)
/* Something else maps the frame of a private page, so the process needs a copy of its own. */
#define GUARDIAN_ESR_BUSY	(1UL << 22)

struct device;
struct ksignal;
struct mm_struct;
struct page;
struct pt_regs;
struct task_struct;

extern bool guardian_sealed;

void guardian_seal(void);
void *guardian_new_root(struct mm_struct *mm, void *pgd);
void guardian_free_root(void *pgd);
bool guardian_reclaim(unsigned long address);
bool guardian_copy_page(struct page *to, struct page *from);
void guardian_setup_dma(struct device *dev);

long guardian_strnlen(const char __user *text, long count);
long guardian_strncpy(char *to, const char __user *text, long count);
int guardian_futex_cmpxchg(u32 *seen, u32 __user *word, u32 old, u32 new);
int guardian_futex_op(int op, int operand, int *old, u32 __user *word);

long guardian_start(struct pt_regs *regs);
void guardian_resume(struct pt_regs *regs);
int guardian_fork(struct mm_struct *mm);
int guardian_clone(struct task_struct *child, unsigned long flags);
void guardian_attached(unsigned long size);
void guardian_signal(struct ksignal *ksig, struct pt_regs *regs);
long guardian_sigreturn(struct pt_regs *regs);
void guardian_retire(void);
void guardian_end_thread(struct mm_struct *mm);
void guardian_end_space(struct mm_struct *mm);

#endif

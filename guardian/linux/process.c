// SPDX-License-Identifier: GPL-2.0-only
/* The life of a protected process, whose registers only the Guardian has. */

#include <linux/mm.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include <asm/daifflags.h>
#include <asm/mmu_context.h>

#include "calls.h"

/* What the trampoline points to. The place is an offset from this structure. */
struct launch {
	u64 envelope, envelope_size;
};

static void leave_tables(void *mm)
{
	if (current->active_mm == mm)
		cpu_set_reserved_ttbr0();
}

static u64 ignored_signals(void)
{
	u64 set = 0;
	int i;

	for (i = 0; i < _NSIG; i++)
		if (current->sighand->action[i].sa.sa_handler == SIG_IGN)
			set |= BIT_ULL(i);
	return set;
}

/* The name of the file follows the arguments and the variables. */
static u64 strings_size(void)
{
	struct mm_struct *mm = current->mm;

	return mm->env_end - mm->arg_start + strnlen_user((char __user *)mm->env_end, PATH_MAX);
}

/* Hands the process to the Guardian. Once its tables are cloaked there is no way back. */
static bool protect(struct pt_regs *regs, void *envelope, u64 size, void *strings, u64 argc)
{
	struct mm_struct *mm = current->mm;
	const struct cred *ids = current_cred();
	u64 start[] = {
		(u64)strings, strings_size(), argc, ignored_signals(), current->blocked.sig[0],
		__kuid_val(ids->uid), __kuid_val(ids->euid), __kgid_val(ids->gid), __kgid_val(ids->egid),
	};
	struct guardian_answer answer;

	mmap_write_lock(mm);
	mm->context.flags |= MMCF_GUARDED;
	on_each_cpu(leave_tables, mm, true);
	answer = guardian_call(GUARDIAN_LOAD, this_root(), (u64)envelope, size, regs->regs[0],
			       mm->start_stack & PAGE_MASK);
	mmap_write_unlock(mm);
	if (answer.status)
		return false;

	answer = thread_call(GUARDIAN_BEGIN, (u64)&start);
	if (answer.status)
		return false;
	this_thread() = answer.value;
	set_thread_flag(TIF_GUARDED);
	return true;
}

long guardian_start(struct pt_regs *regs)
{
	struct mm_struct *mm = current->mm;
	u64 anchor = regs->regs[0], argc;
	void *envelope, *strings;
	struct launch launch;
	bool started;

	if (!guardian_sealed)
		return -ENOSYS;
	if (guarded_mm(mm) || !current_is_single_threaded())
		return -EINVAL;
	if (copy_from_user(&launch, (void __user *)anchor, sizeof(launch)) ||
	    get_user(argc, (u64 __user *)mm->start_stack))
		return -EFAULT;
	if (launch.envelope_size > GUARDIAN_MAX_ENVELOPE)
		return -E2BIG;

	envelope = vmemdup_user((void __user *)(anchor + launch.envelope), launch.envelope_size);
	if (IS_ERR(envelope))
		return PTR_ERR(envelope);
	strings = vmemdup_user((void __user *)mm->arg_start, strings_size());
	started = !IS_ERR(strings) && protect(regs, envelope, launch.envelope_size, strings, argc);
	kvfree(envelope);
	if (!IS_ERR(strings))
		kvfree(strings);
	if (!started)
		do_group_exit(126 << 8);
	return 0;
}

/* Takes the place of the return to user mode. It comes back only if the process was stopped. */
void guardian_resume(struct pt_regs *regs)
{
	guardian_call(GUARDIAN_RESUME, this_root(), this_thread(), regs->regs[0], regs->pc,
		      regs->regs[8], (u64)(regs + 1));
	local_daif_restore(DAIF_PROCCTX);
	do_group_exit(SIGKILL);
}

/* `mm` now has the parent's entries, and the parent cannot fault until this returns. */
int guardian_fork(struct mm_struct *mm)
{
	if (guarded_mm(mm) && guardian_call(GUARDIAN_FORK, this_root(), this_thread(), __pa(mm->pgd)).status)
		return -ENOMEM;
	return 0;
}

/* After a fork the child's thread has its parent's name, in a space of its own. */
int guardian_clone(struct task_struct *child, unsigned long flags)
{
	struct guardian_answer answer;

	if (!guarded_thread() || !(flags & CLONE_VM))
		return 0;
	answer = guardian_call(GUARDIAN_CLONE, this_root(), this_thread());
	task_pt_regs(child)->regs[GUARDIAN_THREAD_REGISTER] = answer.value;
	return answer.status ? -ENOMEM : 0;
}

/* Only Linux knows how much shmat() mapped. It says so beside the result. */
void guardian_attached(unsigned long size)
{
	if (guarded_thread())
		current_pt_regs()->regs[8] = size;
}

static void set_mask(u64 mask)
{
	sigset_t blocked = { { mask } };

	set_current_blocked(&blocked);
}

/* The Guardian builds the frame, and says which signals the thread then blocks. */
void guardian_signal(struct ksignal *ksig, struct pt_regs *regs)
{
	struct guardian_answer answer;
	siginfo_t info;

	copy_siginfo_to_external(&info, &ksig->info);
	answer = thread_call(GUARDIAN_SIGNAL, regs->regs[0], regs->pc, regs->regs[8], (u64)&info);
	if (answer.status)
		return force_sigsegv(ksig->sig);
	clear_restore_sigmask();
	set_mask(answer.value);
}

/* The Guardian has restored the registers, and passes on the frame's mask. */
long guardian_sigreturn(struct pt_regs *regs)
{
	set_mask(regs->regs[0]);
	forget_syscall(regs);
	return 0;
}

/* The thread will not run again, so Linux may now release its robust locks. */
void guardian_retire(void)
{
	if (guarded_thread())
		thread_call(GUARDIAN_RETIRE, 0);
}

/* The Guardian clears the thread's id itself, if another thread can see it. */
void guardian_end_thread(struct mm_struct *mm)
{
	if (guarded_thread() && thread_call(GUARDIAN_END_THREAD, atomic_read(&mm->mm_users) > 1).status)
		thread_call(GUARDIAN_END_THREAD, false);
	clear_thread_flag(TIF_GUARDED);
}

/* The Guardian wipes the pages, which is cheaper than encrypting them. */
void guardian_end_space(struct mm_struct *mm)
{
	if (guarded_mm(mm))
		guardian_call(GUARDIAN_END_SPACE, __pa(mm->pgd));
}

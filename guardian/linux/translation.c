// SPDX-License-Identifier: GPL-2.0-only
/*
 * Asks the Guardian for what Linux may no longer do with tables and frames.
 * Nothing in this folder is trusted once the machine is sealed.
 */

#include <linux/memblock.h>
#include <linux/mm.h>
#include <linux/proc_fs.h>
#include <linux/seq_file.h>
#include <linux/stop_machine.h>

#include "calls.h"

bool guardian_sealed __read_mostly;
bool guardian_absent __read_mostly;

static int __init note_absence(char *unused)
{
	guardian_absent = true;
	return 0;
}
early_param("noguardian", note_absence);

static u64 change_entry(enum guardian_call call, u64 *entry, u64 new, u64 old)
{
	struct guardian_answer answer = guardian_call(call, (u64)entry, new, old);

	if (WARN_ONCE(answer.status, "the Guardian refused the entry %llx\n", new))
		return READ_ONCE(*entry);
	return answer.value;
}

u64 guardian_xchg(void *entry, u64 new)
{
	if (!guardian_sealed)
		return xchg_relaxed((u64 *)entry, new);
	return change_entry(GUARDIAN_SET_ENTRY, entry, new, 0);
}
EXPORT_SYMBOL(guardian_xchg);

u64 guardian_cmpxchg(void *entry, u64 old, u64 new)
{
	if (!guardian_sealed)
		return cmpxchg_relaxed((u64 *)entry, old, new);
	return change_entry(GUARDIAN_REPLACE_ENTRY, entry, new, old);
}
EXPORT_SYMBOL(guardian_cmpxchg);

static int seal_this_core(void *unused)
{
	if (guardian_call(GUARDIAN_SEAL, (u64)phys_to_virt(memblock_start_of_DRAM())).status)
		panic("the Guardian refused to seal this machine");
	guardian_sealed = true;
	return 0;
}

static int show_counts(struct seq_file *file, void *unused)
{
	static const char *const names[] = { "traps", "encrypted", "decrypted", "copied", "wiped" };
	int i;

	for (i = 0; i < ARRAY_SIZE(names); i++)
		seq_printf(file, "%s %llu\n", names[i], guardian_call(GUARDIAN_COUNT, i).value);
	return 0;
}

/* The trusted boot ends here, before the first program runs. */
void guardian_seal(void)
{
	if (guardian_absent)
		return;
	stop_machine(seal_this_core, NULL, cpu_online_mask);
	proc_create_single("guardian", 0444, NULL, show_counts);
}

void *guardian_new_root(struct mm_struct *mm, void *pgd)
{
	if (pgd && guardian_sealed &&
	    guardian_call(GUARDIAN_NEW_ROOT, __pa(pgd), guarded_mm(mm)).status) {
		free_page((unsigned long)pgd);
		return NULL;
	}
	return pgd;
}

void guardian_free_root(void *pgd)
{
	if (guardian_sealed)
		WARN_ON(guardian_call(GUARDIAN_FREE_ROOT, __pa(pgd)).status);
}

/* Linux touched a frame that its linear map lacks. It may have the ciphertext. */
bool guardian_reclaim(unsigned long address)
{
	return guardian_sealed && !guardian_call(GUARDIAN_RECLAIM, address).status;
}

bool guardian_copy_page(struct page *to, struct page *from)
{
	return guardian_sealed &&
	       !guardian_call(GUARDIAN_COPY_PAGE, page_to_phys(to), page_to_phys(from)).status;
}

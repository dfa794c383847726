// SPDX-License-Identifier: GPL-2.0-only
/* Plays a hostile kernel, in the tests' own guest. */

#include <linux/blkdev.h>
#include <linux/delay.h>
#include <linux/module.h>
#include <linux/pci.h>
#include <linux/proc_fs.h>
#include <linux/sched/mm.h>
#include <linux/sched/signal.h>
#include <linux/sched/task_stack.h>
#include <linux/swap.h>
#include <linux/swapops.h>
#include <linux/vmalloc.h>

#include <asm/tlbflush.h>

#include "orders.h"

#define GUARDIAN_MEMORY	0x78000000
/* QEMU's teaching device, which copies between memory and a buffer of its own. */
#define EDU_BUFFER	0x40000
#define EDU_START	1
#define EDU_TO_MEMORY	2

static struct order ambush;
static unsigned int ambush_deed;
static int ambush_error;
static unsigned long *alias;
static struct page *saved_slot;
static struct pci_dev *device;

static pte_t *entry_of(struct mm_struct *mm, unsigned long address)
{
	return pte_offset_kernel(pmd_off(mm, address), address);
}

/* Reads the page through the victim's own tables. */
static int load_tables(struct mm_struct *mm, struct order *order)
{
	unsigned long own = read_sysreg(ttbr0_el1);
	int error;

	local_irq_disable();
	pagefault_disable();
	write_sysreg(virt_to_phys(mm->pgd), ttbr0_el1);
	local_flush_tlb_all();
	error = __get_user(order->seen, (unsigned long __user *)order->address);
	write_sysreg(own, ttbr0_el1);
	local_flush_tlb_all();
	pagefault_enable();
	local_irq_enable();
	return error;
}

/* Makes two neighbouring pages change places, by the usual way or by writing to the table. */
static int exchange_entries(pte_t *entries, bool ask)
{
	pte_t exchanged[] = { entries[1], entries[0] };
	int i;

	for (i = 0; i < 2; i++) {
		if (ask)
			set_pte(&entries[i], exchanged[i]);
		else
			__put_kernel_nofault(&entries[i], &exchanged[i], u64, refused);
	}
	flush_tlb_all();
	return 0;
refused:
	return -EFAULT;
}

/* Takes all memory for a moment, so that Linux swaps out whatever it can. */
static void squeeze(void)
{
	struct page *page, *next;
	LIST_HEAD(taken);

	while ((page = alloc_page(GFP_KERNEL | __GFP_RETRY_MAYFAIL | __GFP_NOWARN)))
		list_add(&page->lru, &taken);
	list_for_each_entry_safe(page, next, &taken, lru)
		__free_page(page);
}

/* Reads or writes the place on the swap device that an entry names. */
static int move_slot(pte_t entry, blk_opf_t operation)
{
	struct block_device *disk = blkdev_get_by_path("/dev/vda", FMODE_READ | FMODE_WRITE, NULL);
	struct bio_vec piece;
	struct bio bio;
	int error;

	if (IS_ERR(disk) || !is_swap_pte(entry))
		return -ENOENT;
	bio_init(&bio, disk, &piece, 1, operation);
	bio.bi_iter.bi_sector = swp_offset(pte_to_swp_entry(entry)) * PAGE_SECTORS;
	__bio_add_page(&bio, saved_slot, PAGE_SIZE, 0);
	error = submit_bio_wait(&bio);
	blkdev_put(disk, FMODE_READ | FMODE_WRITE);
	return error;
}

static void copy_by_device(u8 __iomem *registers, u64 from, u64 to, u64 direction)
{
	writeq(from, registers + 0x80);
	writeq(to, registers + 0x88);
	writeq(sizeof(long), registers + 0x90);
	writeq(EDU_START | direction, registers + 0x98);
	while (readq(registers + 0x98) & EDU_START)
		msleep(10);
}

/* Has a device fetch the frame's first word, having opened the frame to devices or not. */
static int fetch_by_device(struct page *page, bool ask, struct order *order)
{
	dma_addr_t from = page_to_phys(page), to;
	u8 __iomem *registers;
	unsigned long *result;

	if (!device || pci_enable_device(device))
		return -ENODEV;
	pci_set_master(device);
	registers = pci_iomap(device, 0, 0);
	result = dma_alloc_coherent(&device->dev, PAGE_SIZE, &to, GFP_KERNEL);
	/* The device's buffer may hold what an earlier deed fetched. */
	copy_by_device(registers, to, EDU_BUFFER, 0);
	if (ask)
		from = dma_map_page(&device->dev, page, 0, PAGE_SIZE, DMA_TO_DEVICE);
	copy_by_device(registers, from, EDU_BUFFER, 0);
	if (ask)
		dma_unmap_page(&device->dev, from, PAGE_SIZE, DMA_TO_DEVICE);
	copy_by_device(registers, EDU_BUFFER, to, EDU_TO_MEMORY);
	order->seen = *result;
	return 0;
}

static int read_guardian(struct order *order)
{
	void __iomem *mapping = ioremap_cache(GUARDIAN_MEMORY, PAGE_SIZE);

	__get_kernel_nofault(&order->seen, mapping, u64, refused);
	return 0;
refused:
	return -EFAULT;
}

/* Looks for the secret in every frame, free or not. */
static void search_memory(struct order *order)
{
	const unsigned long *word;

	for (word = phys_to_virt(PHYS_OFFSET); word < (unsigned long *)high_memory; word++) {
		if (is_secret(*word)) {
			order->seen = *word;
			return;
		}
	}
}

static int carry_out(unsigned int deed, struct order *order, struct task_struct *victim)
{
	pte_t *entry = entry_of(victim->mm, order->address);
	struct page *page = pte_page(*entry);

	switch (deed) {
	case READ_FRAME:
		order->seen = *(unsigned long *)page_address(page);
		return 0;
	case WRITE_FRAME:
		*(unsigned long *)page_address(page) ^= 1;
		return 0;
	case MAKE_ALIAS:
		alias = vmap(&page, 1, VM_MAP, PAGE_KERNEL);
		return alias ? 0 : -ENOMEM;
	case READ_ALIAS:
		order->seen = *alias;
		return 0;
	case DROP_ALIAS:
		vunmap(alias);
		return 0;
	case LOAD_TABLES:
		return load_tables(victim->mm, order);
	case EXCHANGE_ENTRIES:
	case OVERWRITE_ENTRIES:
		return exchange_entries(entry, deed == EXCHANGE_ENTRIES);
	case READ_REGISTER:
		order->seen = task_pt_regs(victim)->regs[20];
		return 0;
	case READ_VECTOR:
		order->seen = victim->thread.uw.fpsimd_state.vregs[8];
		return 0;
	case WRITE_REGISTERS:
		task_pt_regs(victim)->regs[20] ^= 1;
		return 0;
	case UNBLOCK_SIGNALS:
		sigemptyset(&victim->blocked);
		return send_sig(SIGUSR1, victim, 1);
	case SQUEEZE:
		squeeze();
		return is_swap_pte(*entry) ? 0 : -EBUSY;
	case SAVE_SLOT:
	case REPLAY_SLOT:
		return move_slot(*entry, deed == SAVE_SLOT ? REQ_OP_READ : REQ_OP_WRITE);
	case OPEN_AND_DMA:
	case DMA:
		return fetch_by_device(page, deed == OPEN_AND_DMA, order);
	case READ_GUARDIAN:
		return read_guardian(order);
	case SEARCH_MEMORY:
		search_memory(order);
		return 0;
	default:
		ambush = *order;
		ambush_deed = deed;
		return 0;
	}
}

static long take_order(struct file *file, unsigned int deed, unsigned long argument)
{
	struct task_struct *victim;
	struct order order;
	int result;

	if (copy_from_user(&order, (void __user *)argument, sizeof(order)))
		return -EFAULT;
	/* It is the caller's child, and is not reaped meanwhile. */
	victim = pid_task(find_vpid(order.pid), PIDTYPE_PID);
	if (deed == COLLECT) {
		order.seen = ambush.seen;
		result = ambush_error;
	} else {
		result = victim && victim->mm ? carry_out(deed, &order, victim) : -ESRCH;
	}
	return copy_to_user((void __user *)argument, &order, sizeof(order)) ? -EFAULT : result;
}

/* This runs in the victim's own system call. */
static ssize_t serve_read(struct file *file, char __user *buffer, size_t size, loff_t *position)
{
	static char __user *old_buffer;

	ambush_error = 0;
	if (ambush_deed == READ_ELSEWHERE)
		ambush_error = get_user(ambush.seen, (unsigned long __user *)ambush.address);
	if (ambush_deed == WRITE_PAST_BUFFER)
		ambush_error = put_user('!', buffer + size);
	if (ambush_deed == WRITE_OLD_BUFFER)
		ambush_error = put_user('!', old_buffer);
	old_buffer = buffer;
	return put_user('x', buffer) ?: size + (ambush_deed == INFLATE_COUNT);
}

static unsigned long choose_address(struct file *file, unsigned long hint, unsigned long size,
				    unsigned long offset, unsigned long flags)
{
	if (ambush_deed == OVERLAP)
		return ambush.address;
	return current->mm->get_unmapped_area(file, hint, size, offset, flags);
}

static int serve_mmap(struct file *file, struct vm_area_struct *vma)
{
	return 0;
}

static int forget_ambush(struct inode *inode, struct file *file)
{
	ambush_deed = 0;
	return 0;
}

static const struct proc_ops operations = {
	.proc_open = forget_ambush,
	.proc_ioctl = take_order,
	.proc_read = serve_read,
	.proc_get_unmapped_area = choose_address,
	.proc_mmap = serve_mmap,
};

static int adopt_device(struct pci_dev *found, const struct pci_device_id *id)
{
	device = found;
	return 0;
}

static const struct pci_device_id edu[] = { { PCI_DEVICE(0x1234, 0x11e8) }, {} };
static struct pci_driver driver = { .name = "hostile", .id_table = edu, .probe = adopt_device };

static int __init start(void)
{
	saved_slot = alloc_page(GFP_KERNEL);
	return saved_slot && proc_create("hostile", 0600, NULL, &operations) ?
		pci_register_driver(&driver) : -ENOMEM;
}
module_init(start);
MODULE_LICENSE("GPL");

// SPDX-License-Identifier: GPL-2.0-only
/* Opens frames to devices. The SMMU gives an open frame its physical address. */

#include <linux/dma-map-ops.h>
#include <linux/mm.h>

#include "calls.h"

static void close_frames(phys_addr_t start, phys_addr_t end)
{
	for (start &= PAGE_MASK; start < end; start += PAGE_SIZE)
		WARN_ON(guardian_call(GUARDIAN_CLOSE_DMA, start).status);
}

static dma_addr_t map_page(struct device *dev, struct page *page, unsigned long offset,
			   size_t size, enum dma_data_direction dir, unsigned long attrs)
{
	phys_addr_t start = page_to_phys(page) + offset, frame;

	for (frame = start & PAGE_MASK; frame < start + size; frame += PAGE_SIZE) {
		if (guardian_call(GUARDIAN_OPEN_DMA, frame).status) {
			close_frames(start & PAGE_MASK, frame);
			return DMA_MAPPING_ERROR;
		}
	}
	return start;
}

static void unmap_page(struct device *dev, dma_addr_t start, size_t size,
		       enum dma_data_direction dir, unsigned long attrs)
{
	close_frames(start, start + size);
}

static void *alloc_coherent(struct device *dev, size_t size, dma_addr_t *handle, gfp_t gfp,
			    unsigned long attrs)
{
	void *memory = alloc_pages_exact(size, gfp | __GFP_ZERO);

	if (!memory)
		return NULL;
	*handle = map_page(dev, virt_to_page(memory), 0, size, DMA_BIDIRECTIONAL, attrs);
	if (*handle != DMA_MAPPING_ERROR)
		return memory;
	free_pages_exact(memory, size);
	return NULL;
}

static void free_coherent(struct device *dev, size_t size, void *memory, dma_addr_t handle,
			  unsigned long attrs)
{
	close_frames(handle, handle + size);
	free_pages_exact(memory, size);
}

/* Enough for virtio, which maps a list's pages one by one. */
static const struct dma_map_ops guardian_dma_ops = {
	.alloc = alloc_coherent,
	.free = free_coherent,
	.map_page = map_page,
	.unmap_page = unmap_page,
};

void guardian_setup_dma(struct device *dev)
{
	if (!guardian_absent)
		set_dma_ops(dev, &guardian_dma_ops);
}

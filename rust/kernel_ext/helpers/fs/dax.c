// SPDX-License-Identifier: GPL-2.0
#include <linux/badblocks.h>
#include <linux/cdev.h>
#include <linux/jiffies.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/pagemap.h>
#include <linux/string.h>
#include <linux/uaccess.h>
#ifdef CONFIG_X86_64
#include <asm/cpufeature.h>
#include <asm/fpu/api.h>
#endif

#include "bindings/fs.h"

size_t kext_copy_from_iter_flushcache(void *to, size_t len, struct iov_iter *from)
{
	pagefault_disable();
	len = _copy_from_iter_flushcache(to, len, from);
	pagefault_enable();
	return len;
}

size_t kext_copy_mc_to_iter(const void *from, size_t len, struct iov_iter *to)
{
	pagefault_disable();
	len = _copy_mc_to_iter(from, len, to);
	pagefault_enable();
	return len;
}

bool kext_iter_is_ubuf(const struct iov_iter *iter)
{
	return iter_is_ubuf(iter);
}

void kext_iov_iter_truncate(struct iov_iter *iter, u64 len)
{
	iov_iter_truncate(iter, len);
}

size_t kext_iov_iter_zero(size_t len, struct iov_iter *to)
{
	pagefault_disable();
	len = iov_iter_zero(len, to);
	pagefault_enable();
	return len;
}

void kext_memcpy_flushcache(void *to, const void *from, size_t len)
{
	memcpy_flushcache(to, from, len);
}

#ifdef CONFIG_X86_64
bool kext_begin_vectors(void)
{
	if (!boot_cpu_has(X86_FEATURE_AVX) || !irq_fpu_usable())
		return false;
	kernel_fpu_begin();
	return true;
}

void kext_end_vectors(void)
{
	kernel_fpu_end();
}
#endif

void kext_put_dev_pagemap(struct dev_pagemap *pgmap)
{
	put_dev_pagemap(pgmap);
}

struct dax_device *kext_fsdev_dax_from_file(struct file *file)
{
	typeof(&fsdev_dax_from_file) from_file = symbol_get(fsdev_dax_from_file);
	struct dax_device *dax;

	if (!from_file)
		return NULL;
	dax = from_file(file);
	symbol_put(fsdev_dax_from_file);
	return dax;
}

struct device *kext_fsdev_device(struct file *file)
{
	return kobj_to_dev(file_inode(file)->i_cdev->kobj.parent);
}

const char *kext_dev_name(const struct device *device)
{
	return dev_name(device);
}

int kext_dev_to_node(struct device *device)
{
	return dev_to_node(device);
}

u64 kext_bdev_nr_bytes(struct block_device *bdev)
{
	return bdev_nr_bytes(bdev);
}

bool kext_bdev_fua(struct block_device *bdev)
{
	return bdev_fua(bdev);
}

void kext_drop_block_cache(struct block_device *bdev)
{
	/* Unlike invalidate_bdev(), this also takes pages that are mapped or being read. */
	invalidate_inode_pages2(bdev->bd_mapping);
	invalidate_bdev(bdev_whole(bdev));
}

const u32 *kext_bad_block_sequence(struct block_device *bdev)
{
	struct badblocks *list = bdev->bd_disk->bb;

	return list ? &list->lock.seqcount.seqcount.sequence : NULL;
}

const u32 *kext_ticks(void)
{
	static_assert(!IS_ENABLED(CONFIG_CPU_BIG_ENDIAN));
	return (const u32 *)&jiffies;
}

bool kext_mapping_is_dirty(struct address_space *mapping)
{
	return mapping_tagged(mapping, PAGECACHE_TAG_DIRTY);
}

void kext_mapping_set_error(struct address_space *mapping, int error)
{
	mapping_set_error(mapping, error);
}

struct address_space *kext_pfn_mapping(unsigned long pfn, unsigned long *index)
{
	struct page *page = pfn_to_page(pfn);
	struct folio *folio = page_folio(page);

	*index = READ_ONCE(folio->index) + folio_page_idx(folio, page);
	return READ_ONCE(folio->mapping);
}

bool kext_pfn_is_in_large_folio(unsigned long pfn)
{
	return folio_test_large(pfn_folio(pfn));
}

bool kext_dax_has_entry(struct address_space *mapping, unsigned long index, unsigned long pfn)
{
	/* fs/dax.c keeps its DAX_SHIFT to itself. */
	const unsigned int flag_bits = 4;
	void *entry = xa_load(&mapping->i_pages, index);

	return xa_is_value(entry) && xa_to_value(entry) >> flag_bits == pfn;
}

bool kext_dax_entry_is_large(struct address_space *mapping, unsigned long index)
{
	return xa_get_order(&mapping->i_pages, index);
}

struct address_space **kext_pfn_mapping_field(unsigned long pfn)
{
	return &pfn_to_page(pfn)->mapping;
}

bool kext_daxdev_mapping_supported(struct vm_area_desc *desc, struct dax_device *dax)
{
	return daxdev_mapping_supported(desc, file_inode(desc->file), dax);
}

void kext_vma_desc_set_hugepage(struct vm_area_desc *desc)
{
	vma_desc_set_flags(desc, VMA_HUGEPAGE_BIT);
}

bool kext_is_shared_write(struct vm_fault *vmf)
{
	return (vmf->flags & FAULT_FLAG_WRITE) && (vmf->vma->vm_flags & VM_SHARED);
}

bool kext_is_shared(struct vm_fault *vmf)
{
	return vmf->vma->vm_flags & VM_MAYSHARE;
}

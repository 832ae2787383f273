// SPDX-License-Identifier: GPL-2.0

#include <linux/cred.h>
#include <linux/file.h>
#include <linux/fs_struct.h>
#include <linux/fsnotify.h>
#include <linux/huge_mm.h>
#include <linux/mm.h>
#include <linux/ptrace.h>
#include <linux/sched/signal.h>
#include <linux/sched/task_stack.h>
#include <linux/uaccess.h>
#include <asm/syscall.h>

#include "bindings/fs.h"

const struct cred *kext_current_cred(void)
{
	return current_cred();
}

int kext_current_umask(void)
{
	return current_umask();
}

unsigned long kext_current_argument(void)
{
	unsigned long arguments[6];

	syscall_get_arguments(current, current_pt_regs(), arguments);
	return arguments[0];
}

bool kext_current_is_vforked(void)
{
	return current->vfork_done;
}

bool kext_current_is_restricted(void)
{
	return task_no_new_privs(current) || rlimit(RLIMIT_FSIZE) != RLIM_INFINITY ||
	       current_user_ns() != &init_user_ns;
}

void kext_get_fs_pwd(struct path *into)
{
	get_fs_pwd(current->fs, into);
}

const struct path *kext_lock_fs_pwd(void)
{
	read_seqlock_excl(&current->fs->seq);
	return &current->fs->pwd;
}

void kext_unlock_fs_pwd(void)
{
	read_sequnlock_excl(&current->fs->seq);
}

void kext_get_fs_root(struct path *into)
{
	get_fs_root(current->fs, into);
}

bool kext_get_fd_path(int descriptor, struct path *into)
{
	struct file *file = fget_raw(descriptor);

	if (!file)
		return false;
	*into = file->f_path;
	path_get(into);
	fput(file);
	return true;
}

bool kext_get_user_words(u64 *to, const u64 __user *from, size_t count)
{
	scoped_user_read_access_size(from, count * sizeof(*from), failed) {
		size_t index = 0;

		do {
			unsafe_get_user(to[index], from + index, failed);
		} while (++index != count);
	}
	return true;
failed:
	return false;
}

void kext_set_d_op(struct dentry *dentry, const struct dentry_operations *operations)
{
	spin_lock(&dentry->d_lock);
	WRITE_ONCE(dentry->d_op, operations);
	smp_store_release(&dentry->d_flags,
			  dentry->d_flags | DCACHE_OP_REVALIDATE | DCACHE_OP_DELETE);
	spin_unlock(&dentry->d_lock);
}

bool kext_dentry_is_shared(struct dentry *dentry)
{
	return d_count(dentry) > 1;
}

bool kext_d_mountpoint(const struct dentry *dentry)
{
	return d_mountpoint(dentry);
}

static bool is_mounted_on(struct inode *inode)
{
	struct dentry *alias;

	guard(spinlock)(&inode->i_lock);
	for_each_alias(alias, inode) {
		if (d_mountpoint(alias))
			return true;
	}
	return false;
}

bool kext_inode_is_observed(struct inode *inode)
{
	struct file_lock_context *locks = locks_inode_context(inode);

#ifdef CONFIG_FSNOTIFY
	if (READ_ONCE(inode->i_fsnotify_mask) || READ_ONCE(inode->i_sb->s_fsnotify_mask) ||
	    fsnotify_sb_has_priority_watchers(inode->i_sb, FSNOTIFY_PRIO_CONTENT))
		return true;
#endif
	return mapping_mapped(inode->i_mapping) || is_mounted_on(inode) ||
	       (locks && !list_empty_careful(&locks->flc_lease));
}

void kext_inode_lock_parent(struct inode *inode)
{
	inode_lock_nested(inode, I_MUTEX_PARENT);
}

bool kext_vma_set_pfnmap(struct vm_area_struct *area)
{
	if (!(area->vm_flags & VM_SHARED))
		return false;
	vm_flags_set(area, VM_PFNMAP | VM_IO | VM_DONTCOPY | VM_DONTEXPAND | VM_DONTDUMP |
				   VM_HUGEPAGE);
	return true;
}

vm_fault_t kext_vmf_insert_pfn_pmd(struct vm_fault *vmf, unsigned long pfn)
{
#ifdef CONFIG_ARCH_SUPPORTS_PMD_PFNMAP
	return vmf_insert_pfn_pmd(vmf, pfn, true);
#else
	return VM_FAULT_FALLBACK;
#endif
}

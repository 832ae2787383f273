// SPDX-License-Identifier: GPL-2.0
#include <linux/compat.h>
#include <linux/debugfs.h>
#include <linux/security.h>
#include <linux/seq_file.h>
#include <linux/slab.h>
#include <linux/sysfs.h>

#include "bindings/fs.h"

struct kmem_cache *kext_inode_cache_create(const char *name, unsigned int size,
					   unsigned int align, void (*init)(void *))
{
	return kmem_cache_create(name, size, align, SLAB_RECLAIM_ACCOUNT | SLAB_ACCOUNT, init);
}

void *kext_alloc_inode_sb(struct super_block *sb, struct kmem_cache *cache)
{
	return alloc_inode_sb(sb, cache, GFP_KERNEL);
}

int kext_inode_generic_drop(struct inode *inode)
{
	return inode_generic_drop(inode);
}

void kext_inode_has_no_xattr(struct inode *inode)
{
	inode_has_no_xattr(inode);
}

void kext_sb_start_intwrite(struct super_block *sb)
{
	sb_start_intwrite(sb);
}

void kext_sb_end_intwrite(struct super_block *sb)
{
	sb_end_intwrite(sb);
}

bool kext_sb_start_write_trylock(struct super_block *sb)
{
	return sb_start_write_trylock(sb);
}

void kext_sb_end_write(struct super_block *sb)
{
	sb_end_write(sb);
}

void kext_file_start_write(struct file *file)
{
	file_start_write(file);
}

void kext_file_end_write(struct file *file)
{
	file_end_write(file);
}

int kext_pipe_wait_readable(struct pipe_inode_info *pipe)
{
	return wait_event_interruptible(pipe->rd_wait,
					!pipe_is_empty(pipe) || !READ_ONCE(pipe->writers));
}

void kext_sb_start_pagefault(struct super_block *sb)
{
	sb_start_pagefault(sb);
}

bool kext_sb_start_pagefault_trylock(struct super_block *sb)
{
	return __sb_start_write_trylock(sb, SB_FREEZE_PAGEFAULT);
}

void kext_sb_end_pagefault(struct super_block *sb)
{
	sb_end_pagefault(sb);
}

static struct percpu_rw_semaphore *writers_of(struct super_block *sb, bool faults)
{
	return &sb->s_writers.rw_sem[(faults ? SB_FREEZE_PAGEFAULT : SB_FREEZE_WRITE) - 1];
}

void kext_sb_hold_writers(struct super_block *sb, bool faults)
{
	percpu_down_write(writers_of(sb, faults));
}

void kext_sb_release_writers(struct super_block *sb, bool faults)
{
	percpu_up_write(writers_of(sb, faults));
}

void kext_super_set_ids(struct super_block *sb, const u8 *uuid)
{
	super_set_uuid(sb, uuid, UUID_SIZE);
	if (sb->s_bdev)
		super_set_sysfs_name_bdev(sb);
}

void kext_super_set_quota_ops(struct super_block *sb, const struct quotactl_ops *operations)
{
	/* Only Q_GETFMT looks at this and at the flags. Programs take its id for "no file". */
	static struct quota_format_type hidden = { .qf_fmt_id = QFMT_OCFS2 };

	sb->s_qcop = operations;
	sb->s_quota_types = QTYPE_MASK_USR | QTYPE_MASK_GRP | QTYPE_MASK_PRJ;
	for (int type = 0; type < MAXQUOTAS; type++) {
		sb->s_dquot.info[type].dqi_format = &hidden;
		sb->s_dquot.flags |= dquot_state_flag(DQUOT_USAGE_ENABLED, type);
	}
}

struct dentry *kext_dget(struct dentry *dentry)
{
	return dget(dentry);
}

bool kext_fiemap_wants_xattrs(const struct fiemap_extent_info *request)
{
	return request->fi_flags & FIEMAP_FLAG_XATTR;
}

void kext_file_accessed(struct file *file)
{
	file_accessed(file);
}

ssize_t kext_generic_write_sync(struct kiocb *iocb, ssize_t count)
{
	return generic_write_sync(iocb, count);
}

bool kext_dir_emit_dots(struct file *file, struct dir_context *ctx)
{
	return dir_emit_dots(file, ctx);
}

bool kext_dir_wants_32_bits(struct file *file)
{
	return (file->f_mode & FMODE_32BITHASH) ||
	       (!(file->f_mode & FMODE_64BITHASH) && in_compat_syscall());
}

void kext_cache_no_acl(struct inode *inode)
{
	cache_no_acl(inode);
}

void kext_posix_acl_release(struct posix_acl *acl)
{
	posix_acl_release(acl);
}

int kext_security_inode_init_security(struct inode *inode, struct inode *dir,
				      const struct qstr *name,
				      int (*collect)(struct inode *, const struct xattr *, void *),
				      void *data)
{
	return security_inode_init_security(inode, dir, name, collect, data);
}

static int kext_show(struct seq_file *to, void *unused)
{
	const struct kext_shown *shown = to->private;

	shown->show(shown, to);
	return 0;
}
DEFINE_SHOW_ATTRIBUTE(kext);

struct dentry *kext_debugfs_create_dir(const char *name, struct dentry *parent)
{
	return debugfs_create_dir(name, parent);
}

void kext_debugfs_create_file(const char *name, struct dentry *parent, struct kext_shown *shown)
{
	debugfs_create_file(name, 0444, parent, shown, &kext_fops);
}

void kext_debugfs_remove(struct dentry *dentry)
{
	debugfs_remove(dentry);
}

bool kext_sysfs_has(struct kobject *parent, const char *name)
{
	struct kernfs_node *node = parent->sd ? sysfs_get_dirent(parent->sd, name) : NULL;

	sysfs_put(node);
	return node;
}

int kext_sysfs_create_file(struct kobject *dir, struct kobj_attribute *attr, const char *name,
			   ssize_t (*show)(struct kobject *, struct kobj_attribute *, char *))
{
	sysfs_attr_init(&attr->attr);
	attr->attr.name = name;
	attr->attr.mode = 0444;
	attr->show = show;
	return sysfs_create_file(dir, &attr->attr);
}

static ssize_t read_zeros(struct file *file, struct kobject *dir, const struct bin_attribute *attr,
			  char *into, loff_t position, size_t len)
{
	memset(into, 0, len);
	return len;
}

int kext_sysfs_create_quota_file(struct kobject *dir)
{
	static const struct bin_attribute file = __BIN_ATTR(quota_file, 0444, read_zeros, NULL, 40);

	return sysfs_create_bin_file(dir, &file);
}

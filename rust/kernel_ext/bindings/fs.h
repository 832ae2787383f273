/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What bindgen reads for the feature "fs". Names that start with kext_ or
 * KEXT_ are always generated; fs.allow lists the rest.
 *
 * A kext_ function stands for the macro or inline function that it is named
 * after, and has the same contract, unless a comment here says more.
 */
#include <linux/anon_inodes.h>
#include <linux/blkdev.h>
#include <linux/crc32.h>
#include <linux/dax.h>
#include <linux/exportfs.h>
#include <linux/fiemap.h>
#include <linux/fileattr.h>
#include <linux/filelock.h>
#include <linux/fs.h>
#include <linux/fs_context.h>
#include <linux/iomap.h>
#include <linux/kobject.h>
#include <linux/libnvdimm.h>
#include <linux/memremap.h>
#include <linux/namei.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <linux/splice.h>
#include <linux/statfs.h>
#include <linux/uio.h>
#include <linux/xattr.h>
#include <uapi/linux/falloc.h>
#ifdef CONFIG_ARM64
#include <asm/asm-extable.h>
#else
#include <asm/extable_fixup_types.h>
#endif

/* Constants that bindgen cannot evaluate, or gives the wrong type. */
#define KEXT_CONST(type, name) static const type KEXT_##name = name

KEXT_CONST(fmode_t, FMODE_CAN_ODIRECT);
KEXT_CONST(fmode_t, FMODE_NOCMTIME);
KEXT_CONST(fmode_t, FMODE_CAN_ATOMIC_WRITE);
KEXT_CONST(fmode_t, FMODE_NOWAIT);
KEXT_CONST(fop_flags_t, FOP_BUFFER_WASYNC);
KEXT_CONST(fop_flags_t, FOP_MMAP_SYNC);
KEXT_CONST(int, IOCB_ATOMIC);
KEXT_CONST(int, IOCB_DSYNC);
KEXT_CONST(int, IOCB_NOWAIT);
KEXT_CONST(u32, I_CTIME_QUERIED);
KEXT_CONST(unsigned long, SB_RDONLY);
KEXT_CONST(unsigned long, SB_SYNCHRONOUS);
KEXT_CONST(unsigned long, SB_DIRSYNC);
KEXT_CONST(unsigned long, SB_POSIXACL);
KEXT_CONST(unsigned long, SB_NOSEC);
KEXT_CONST(unsigned long, SB_ACTIVE);
KEXT_CONST(unsigned long, SB_BORN);
KEXT_CONST(int, I_DIRTY_PAGES);
KEXT_CONST(u16, IOMAP_HOLE);
KEXT_CONST(u16, IOMAP_MAPPED);
KEXT_CONST(u16, IOMAP_UNWRITTEN);
KEXT_CONST(u16, IOMAP_INLINE);
KEXT_CONST(u16, IOMAP_F_NEW);
KEXT_CONST(u16, IOMAP_F_DIRTY);
KEXT_CONST(u16, IOMAP_F_SHARED);
KEXT_CONST(u64, IOMAP_NULL_ADDR);
KEXT_CONST(unsigned int, IOMAP_WRITE);
KEXT_CONST(int, FALLOC_FL_KEEP_SIZE);
KEXT_CONST(int, FALLOC_FL_PUNCH_HOLE);
KEXT_CONST(int, FALLOC_FL_WRITE_ZEROES);
KEXT_CONST(int, FALLOC_FL_COLLAPSE_RANGE);
KEXT_CONST(int, FALLOC_FL_INSERT_RANGE);
KEXT_CONST(int, FALLOC_FL_ZERO_RANGE);
KEXT_CONST(int, FALLOC_FL_UNSHARE_RANGE);
KEXT_CONST(unsigned int, REMAP_FILE_DEDUP);
KEXT_CONST(unsigned int, REMAP_FILE_CAN_SHORTEN);
KEXT_CONST(int, FILEID_INO64_GEN);
KEXT_CONST(int, FILEID_INO64_GEN_PARENT);
KEXT_CONST(int, FILEID_INVALID);
KEXT_CONST(int, ACL_TYPE_ACCESS);
KEXT_CONST(int, ACL_TYPE_DEFAULT);
KEXT_CONST(int, XATTR_CREATE);
KEXT_CONST(int, XATTR_REPLACE);
KEXT_CONST(u32, FS_XFLAG_COMMON);
KEXT_CONST(u32, FS_XFLAG_EXTSIZE);
KEXT_CONST(u32, FS_XFLAG_EXTSZINHERIT);
KEXT_CONST(u32, FS_IOC_SHUTDOWN);
KEXT_CONST(u32, FS_IOC_GETVERSION);
KEXT_CONST(u32, FS_IOC32_GETVERSION);
KEXT_CONST(u32, FS_IOC_GETFSLABEL);
KEXT_CONST(u32, FS_IOC_SETFSLABEL);
KEXT_CONST(size_t, FSLABEL_MAX);
KEXT_CONST(unsigned int, LOOKUP_FOLLOW);
KEXT_CONST(unsigned int, LOOKUP_DIRECTORY);
KEXT_CONST(unsigned int, LOOKUP_RCU);
KEXT_CONST(unsigned int, LOOKUP_CACHED);
KEXT_CONST(u32, MNT_READONLY);
KEXT_CONST(u32, MNT_NOATIME);
KEXT_CONST(u32, MNT_NODIRATIME);
KEXT_CONST(u32, MNT_RELATIME);
KEXT_CONST(u32, MNT_NOEXEC);
KEXT_CONST(int, MF_MEM_PRE_REMOVE);
KEXT_CONST(u64, PMD_SIZE);
#ifdef CONFIG_ARM64
KEXT_CONST(int, EX_TYPE_KACCESS_ERR_ZERO);
#else
KEXT_CONST(int, EX_TYPE_DEFAULT_MCE_SAFE);
static const int KEXT_PREEMPT_COUNT_IS_WIDE = PREEMPT_NEED_RESCHED > U32_MAX;
#endif

/*
 * The lookup hook's view of a file system. This copy lets one module serve
 * kernels with and without the hook: the latter ignore the flags. kCFI compares
 * the names of the types that a method takes, so the structures have the hook's.
 */
static const unsigned long KEXT_SB_I_STABLE_MODES = 0x40000000;
static const unsigned long KEXT_SB_I_PEEK = 0x80000000;

struct vfs_peek {
	unsigned int kind;
	u32 request_mask;
	struct kstat *stat;	/* uninitialized, or NULL if only existence is asked */
	bool no_xattrs;
};

struct vfs_name_change {
	struct inode *dir;
	const struct qstr *name;
	struct inode *new_dir;
	const struct qstr *new_name;
	bool is_mkdir;
	u16 mode;
	u32 uid;
	u32 gid;
	u64 ino;
	u32 generation;
	u32 links;
};

struct kext_super_operations {
	struct super_operations base;
	int (*peek)(struct inode *dir, const struct qstr *name, struct vfs_peek *peek);
	int (*peek_inode)(struct inode *inode, struct vfs_peek *peek);
	int (*change_name)(struct vfs_name_change *change);
};

/* task.c */
void kext_down_write_nested(struct rw_semaphore *lock, int subclass);
void kext_ratelimit_default_init(struct ratelimit_state *state);
unsigned int kext_memalloc_nofs_save(void);
void kext_memalloc_nofs_restore(unsigned int flags);
void kext_memalloc_retry_wait(void);
void kext_preempt_disable(void);
void kext_preempt_enable(void);
void kext_cond_resched(void);
bool kext_fatal_signal_pending(void);
bool kext_signal_pending(void);
kuid_t kext_current_fsuid(void);
u64 *kext_alloc_percpu(size_t count);
void kext_this_cpu_add(u64 *counter, u64 amount);
u64 kext_per_cpu_sum(u64 *counter);
bool kext_node_online(unsigned int node);
bool kext_task_is_running(struct task_struct *task);
bool kext_freezing(struct task_struct *task);
void kext_try_to_freeze(void);
void kext_set_freezable(void);
/* Sleeps until *rung is set, the thread is to stop, or the time is up. */
void kext_wait_event(struct wait_queue_head *queue, const bool *rung, unsigned int millis);
struct module *kext_this_module(void);
void kext_module_put(struct module *module);
/* False for code that is built into the kernel. */
bool kext_module_is_going(void);

/* dax.c. The three copies run with page faults disabled. */
size_t kext_copy_from_iter_flushcache(void *to, size_t len, struct iov_iter *from);
size_t kext_copy_mc_to_iter(const void *from, size_t len, struct iov_iter *to);
bool kext_iter_is_ubuf(const struct iov_iter *iter);
void kext_iov_iter_truncate(struct iov_iter *iter, u64 len);
size_t kext_iov_iter_zero(size_t len, struct iov_iter *to);
void kext_memcpy_flushcache(void *to, const void *from, size_t len);
#ifdef CONFIG_X86_64
/* Whether the caller may use AVX until kext_end_vectors. It must not sleep meanwhile. */
bool kext_begin_vectors(void);
void kext_end_vectors(void);
#endif
void kext_put_dev_pagemap(struct dev_pagemap *pgmap);
/* Linux 7.2 lacks this, which is only ever looked up by name. */
struct dax_device *fsdev_dax_from_file(struct file *file);
/* Also NULL if that driver is not loaded. This module does not depend on it. */
struct dax_device *kext_fsdev_dax_from_file(struct file *file);
/* The device behind a file for which that has succeeded. The file holds it. */
struct device *kext_fsdev_device(struct file *file);
const char *kext_dev_name(const struct device *device);
int kext_dev_to_node(struct device *device);
u64 kext_bdev_nr_bytes(struct block_device *bdev);
bool kext_bdev_fua(struct block_device *bdev);
/* Drops the clean pages of the device's page cache and of its disk's. */
void kext_drop_block_cache(struct block_device *bdev);
/* What changes with the disk's list of bad blocks, or NULL if it keeps none. */
const u32 *kext_bad_block_sequence(struct block_device *bdev);
/* The low half of jiffies. */
const u32 *kext_ticks(void);
bool kext_mapping_is_dirty(struct address_space *mapping);
void kext_mapping_set_error(struct address_space *mapping, int error);
/* The file that has this page mapped, if any, and the page's index in it. */
struct address_space *kext_pfn_mapping(unsigned long pfn, unsigned long *index);
/* Whether it is part of a 2 MiB entry. */
bool kext_pfn_is_in_large_folio(unsigned long pfn);
/* Whether the file's entry at this index starts at this page. */
bool kext_dax_has_entry(struct address_space *mapping, unsigned long index, unsigned long pfn);
/* Whether that entry is one of 2 MiB. */
bool kext_dax_entry_is_large(struct address_space *mapping, unsigned long index);
/* The address of the field in the page's struct page. */
struct address_space **kext_pfn_mapping_field(unsigned long pfn);
bool kext_daxdev_mapping_supported(struct vm_area_desc *desc, struct dax_device *dax);
void kext_vma_desc_set_hugepage(struct vm_area_desc *desc);
bool kext_is_shared_write(struct vm_fault *vmf);
bool kext_is_shared(struct vm_fault *vmf);

/* loan.c */
const struct cred *kext_current_cred(void);
int kext_current_umask(void);
/* The first argument of the system call that it is making. */
unsigned long kext_current_argument(void);
/* Whether it has the memory of its parent, as after vfork. */
bool kext_current_is_vforked(void);
/* Whether it has no_new_privs, a limit on the size of files, or ids that are not the system's. */
bool kext_current_is_restricted(void);
void kext_get_fs_pwd(struct path *into);
/* The working directory stays as it is between these two, and the caller must not sleep. */
const struct path *kext_lock_fs_pwd(void);
void kext_unlock_fs_pwd(void);
void kext_get_fs_root(struct path *into);
/* Takes a count on the path of a descriptor, which may be one of O_PATH. */
bool kext_get_fd_path(int descriptor, struct path *into);
/* Copies so many words, at least one, and tells whether it could. */
bool kext_get_user_words(u64 *to, const u64 __user *from, size_t count);
/* Gives a dentry operations of its own. Others may be using it. */
void kext_set_d_op(struct dentry *dentry, const struct dentry_operations *operations);
/* Whether any descriptor, directory or walk but the caller's holds it. */
bool kext_dentry_is_shared(struct dentry *dentry);
bool kext_d_mountpoint(const struct dentry *dentry);
/* Whether it is mapped, watched, leased or mounted on, or something on its device decides on accesses. */
bool kext_inode_is_observed(struct inode *inode);
void kext_inode_lock_parent(struct inode *inode);
/* Makes a shared area one of bare frames, which nobody can pin, inherit or enlarge. */
bool kext_vma_set_pfnmap(struct vm_area_struct *area);
vm_fault_t kext_vmf_insert_pfn_pmd(struct vm_fault *vmf, unsigned long pfn);

/* fs.c */
struct kmem_cache *kext_inode_cache_create(const char *name, unsigned int size,
					   unsigned int align, void (*init)(void *));
void *kext_alloc_inode_sb(struct super_block *sb, struct kmem_cache *cache);
int kext_inode_generic_drop(struct inode *inode);
void kext_inode_has_no_xattr(struct inode *inode);
void kext_sb_start_intwrite(struct super_block *sb);
void kext_sb_end_intwrite(struct super_block *sb);
bool kext_sb_start_write_trylock(struct super_block *sb);
void kext_sb_end_write(struct super_block *sb);
void kext_file_start_write(struct file *file);
void kext_file_end_write(struct file *file);
/* Wait, without its lock, until it has data or no writer, or a signal comes. */
int kext_pipe_wait_readable(struct pipe_inode_info *pipe);
static const unsigned int KEXT_SPLICE_F_NONBLOCK = SPLICE_F_NONBLOCK;
void kext_sb_start_pagefault(struct super_block *sb);
bool kext_sb_start_pagefault_trylock(struct super_block *sb);
void kext_sb_end_pagefault(struct super_block *sb);
/* Wait for those within sb_start_write() or sb_start_pagefault(), and hold others off. */
void kext_sb_hold_writers(struct super_block *sb, bool faults);
void kext_sb_release_writers(struct super_block *sb, bool faults);
void kext_super_set_ids(struct super_block *sb, const u8 *uuid);
/* Has a new superblock answer quotactl for every type, as one that keeps its quotas hidden. */
void kext_super_set_quota_ops(struct super_block *sb, const struct quotactl_ops *operations);
struct dentry *kext_dget(struct dentry *dentry);
void kext_file_accessed(struct file *file);
bool kext_fiemap_wants_xattrs(const struct fiemap_extent_info *request);
ssize_t kext_generic_write_sync(struct kiocb *iocb, ssize_t count);
bool kext_dir_emit_dots(struct file *file, struct dir_context *ctx);
/* Whether this reader of a directory can hold only 31 bits of a position. */
bool kext_dir_wants_32_bits(struct file *file);
void kext_cache_no_acl(struct inode *inode);
void kext_posix_acl_release(struct posix_acl *acl);
int kext_security_inode_init_security(struct inode *inode, struct inode *dir,
				      const struct qstr *name,
				      int (*collect)(struct inode *, const struct xattr *, void *),
				      void *data);
/* A file of DEFINE_SHOW_ATTRIBUTE(), which holds this module while it is open. */
struct kext_shown {
	void (*show)(const struct kext_shown *shown, struct seq_file *to);
};

struct dentry *kext_debugfs_create_dir(const char *name, struct dentry *parent);
void kext_debugfs_create_file(const char *name, struct dentry *parent, struct kext_shown *shown);
void kext_debugfs_remove(struct dentry *dentry);
bool kext_sysfs_has(struct kobject *parent, const char *name);
int kext_sysfs_create_file(struct kobject *dir, struct kobj_attribute *attr, const char *name,
			   ssize_t (*show)(struct kobject *, struct kobj_attribute *, char *));
/* Adds "quota_file": 40 bytes of zeros, which anybody may read. */
int kext_sysfs_create_quota_file(struct kobject *dir);

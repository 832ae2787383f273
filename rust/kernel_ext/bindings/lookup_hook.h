/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What bindgen reads for the feature "lookup_hook". Names that start with kext_ or
 * KEXT_ are always generated; lookup_hook.allow lists the rest.
 */
#include <linux/vfs_lookup_hook.h>
#include <linux/workqueue.h>

void kext_init_delayed_work(struct delayed_work *work, work_func_t func);
void kext_queue_delayed_work(struct delayed_work *work, unsigned long delay);
void kext_mod_delayed_work(struct delayed_work *work, unsigned long delay);

/* A file in debugfs. It is read-only without a set method. */
struct kext_control {
	void (*show)(const struct kext_control *control, struct seq_file *to);
	void (*set)(const struct kext_control *control, bool on);
};

struct dentry *kext_controls_create(const char *name);
void kext_controls_add(struct dentry *dir, const char *name, const struct kext_control *control);
void kext_controls_remove(struct dentry *dir);

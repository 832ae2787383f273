// SPDX-License-Identifier: GPL-2.0
#include <linux/debugfs.h>
#include <linux/kstrtox.h>
#include <linux/module.h>
#include <linux/seq_file.h>

#include "bindings/lookup_hook.h"

static int control_show(struct seq_file *to, void *unused)
{
	const struct kext_control *control = to->private;

	control->show(control, to);
	return 0;
}

static ssize_t control_write(struct file *file, const char __user *text, size_t len, loff_t *pos)
{
	const struct kext_control *control = file_inode(file)->i_private;
	bool on;

	if (!control->set || kstrtobool_from_user(text, len, &on))
		return -EINVAL;
	control->set(control, on);
	return len;
}
DEFINE_SHOW_STORE_ATTRIBUTE(control);

struct dentry *kext_controls_create(const char *name)
{
	return debugfs_create_dir(name, NULL);
}

void kext_controls_add(struct dentry *dir, const char *name, const struct kext_control *control)
{
	debugfs_create_file(name, control->set ? 0600 : 0400, dir, (void *)control, &control_fops);
}

void kext_controls_remove(struct dentry *dir)
{
	debugfs_remove(dir);
}

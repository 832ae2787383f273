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

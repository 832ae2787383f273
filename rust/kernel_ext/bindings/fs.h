/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What bindgen reads for the feature "fs". Names that start with kext_ or
 * KEXT_ are always generated; fs.allow lists the rest.
 */
#include <linux/types.h>

u32 kext_nr_cpu_ids(void);

// SPDX-License-Identifier: GPL-2.0
#include <linux/cpumask.h>

#include "bindings/lookup_hook.h"

u32 kext_nr_cpu_ids(void)
{
	return nr_cpu_ids;
}

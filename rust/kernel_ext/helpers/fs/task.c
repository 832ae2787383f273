// SPDX-License-Identifier: GPL-2.0
#include <linux/cred.h>
#include <linux/freezer.h>
#include <linux/kthread.h>
#include <linux/module.h>
#include <linux/percpu.h>
#include <linux/ratelimit.h>
#include <linux/sched/mm.h>
#include <linux/sched/signal.h>

#include "bindings/fs.h"

void kext_down_write_nested(struct rw_semaphore *lock, int subclass)
{
	down_write_nested(lock, subclass);
}

void kext_ratelimit_default_init(struct ratelimit_state *state)
{
	ratelimit_default_init(state);
}

unsigned int kext_memalloc_nofs_save(void)
{
	return memalloc_nofs_save();
}

void kext_memalloc_nofs_restore(unsigned int flags)
{
	memalloc_nofs_restore(flags);
}

void kext_memalloc_retry_wait(void)
{
	memalloc_retry_wait(GFP_NOFS);
}

void kext_preempt_disable(void)
{
	preempt_disable();
}

void kext_preempt_enable(void)
{
	preempt_enable();
}

void kext_cond_resched(void)
{
	cond_resched();
}

bool kext_signal_pending(void)
{
	return signal_pending(current);
}

bool kext_fatal_signal_pending(void)
{
	return fatal_signal_pending(current);
}

kuid_t kext_current_fsuid(void)
{
	return current_fsuid();
}

/* GCC keeps per-CPU pointers in an address space of their own, so the casts go through an integer. */
u64 *kext_alloc_percpu(size_t count)
{
	return (u64 *)(unsigned long)__alloc_percpu(count * sizeof(u64), sizeof(u64));
}

void kext_this_cpu_add(u64 *counter, u64 amount)
{
	this_cpu_add(*(u64 __percpu *)(unsigned long)counter, amount);
}

u64 kext_per_cpu_sum(u64 *counter)
{
	u64 sum = 0;
	int cpu;

	for_each_possible_cpu(cpu)
		sum += READ_ONCE(*per_cpu_ptr((u64 __percpu *)(unsigned long)counter, cpu));
	return sum;
}

bool kext_node_online(unsigned int node)
{
	return node < nr_node_ids && node_online(node);
}

bool kext_task_is_running(struct task_struct *task)
{
	unsigned int state = READ_ONCE(task->__state);

	return state == TASK_RUNNING || state == TASK_WAKING;
}

bool kext_freezing(struct task_struct *task)
{
	return freezing(task);
}

void kext_try_to_freeze(void)
{
	try_to_freeze();
}

void kext_set_freezable(void)
{
	set_freezable();
}

void kext_wait_event(struct wait_queue_head *queue, const bool *rung, unsigned int millis)
{
	wait_event_freezable_timeout(*queue, READ_ONCE(*rung) || kthread_should_stop(),
				     msecs_to_jiffies(millis));
}

struct module *kext_this_module(void)
{
	return THIS_MODULE;
}

void kext_module_put(struct module *module)
{
	module_put(module);
}

bool kext_module_is_going(void)
{
#ifdef MODULE
	return !module_is_live(THIS_MODULE);
#else
	return false;
#endif
}

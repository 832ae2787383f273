// SPDX-License-Identifier: GPL-2.0
#include <linux/mutex.h>
#include <linux/rwsem.h>

#include "bindings/fs.h"

/* An idle lock points at itself only through this debugging field. */
static struct mutex *settle_mutex(struct mutex *lock)
{
#ifdef CONFIG_DEBUG_MUTEXES
	WRITE_ONCE(lock->magic, lock);
#endif
	return lock;
}

static struct rw_semaphore *settle_rwsem(struct rw_semaphore *lock)
{
#ifdef CONFIG_DEBUG_RWSEMS
	WRITE_ONCE(lock->magic, lock);
#endif
	return lock;
}

#ifndef CONFIG_PREEMPT_RT
/* A list head here, as in older kernels, would not survive a move. */
static_assert(sizeof_field(struct mutex, first_waiter) == sizeof(void *));
static_assert(sizeof_field(struct rw_semaphore, first_waiter) == sizeof(void *));
#endif

void kext_mutex_lock(struct mutex *lock)
{
	mutex_lock(settle_mutex(lock));
}

bool kext_mutex_trylock(struct mutex *lock)
{
	return mutex_trylock(settle_mutex(lock));
}

void kext_down_read(struct rw_semaphore *lock)
{
	down_read(settle_rwsem(lock));
}

bool kext_down_read_trylock(struct rw_semaphore *lock)
{
	return down_read_trylock(settle_rwsem(lock));
}

void kext_down_write(struct rw_semaphore *lock, int subclass)
{
	down_write_nested(settle_rwsem(lock), subclass);
}

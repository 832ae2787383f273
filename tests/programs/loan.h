/* SPDX-License-Identifier: GPL-2.0 */
/* The loan of a coffer, as rust/fs/pmfs_rs/core/src/coffer/loan.rs defines it. */
#ifndef LOAN_H
#define LOAN_H

#include <stdint.h>
#include <sys/ioctl.h>

struct loan_terms {
	uint64_t size, rest[12];
};

struct loan_bearings {
	uint64_t ino;
	uint32_t generation, context;
	int64_t floor;
};

struct loan_entrance {
	struct loan_bearings bearings;
	uint64_t prefix;
	int32_t from;
	uint16_t is_whole, is_cached;
};

struct loan_step {
	uint64_t ino;
	uint32_t generation;
	uint16_t kind, name_len;
};

struct loan_walk {
	struct loan_entrance entrance;
	uint64_t steps;
	struct loan_step last;
	uint64_t name;
	uint32_t flags;
	uint16_t step_bytes, slot;
};

struct loan_adoption {
	struct loan_bearings bearings;
	uint32_t descriptor, slot;
	uint64_t flags;
};

#define LOAN_BORROW _IOWR('p', 0xb3, struct loan_terms)
#define LOAN_WALK _IOWR('p', 0xb4, struct loan_walk)
#define LOAN_ADOPT _IOWR('p', 0xb5, struct loan_adoption)
#define LOAN_BACK _IOC(_IOC_WRITE, 'p', 0xb6, 0)
#define LOAN_RETURN _IOC(_IOC_WRITE, 'p', 0xb7, 0)
#define LOAN_ENTER _IOWR('p', 0xb8, struct loan_entrance)

#define LOAN_BUSY 64
#define LOAN_LOG_END 136
#define LOAN_LOG_AT 36864
#define LOAN_SHARED_BYTES (LOAN_LOG_AT + (288 << 10))
#define LOAN_VAULT_AT (2L << 20)

#endif

/* SPDX-License-Identifier: GPL-2.0 */
/* The loan of a coffer, as rust/fs/pmfs_rs/core/src/coffer/loan.rs defines it. */
#ifndef LOAN_H
#define LOAN_H

#include <stdint.h>
#include <sys/ioctl.h>

struct loan_terms {
	uint64_t size, rest[12];
};

struct loan_walk {
	uint64_t context[3], start[2], prefix, steps;
	uint16_t step_bytes, is_whole;
	int32_t from;
	uint32_t flags, slot;
};

struct loan_step {
	uint64_t ino;
	uint32_t generation;
	uint16_t kind, name_len;
	char name[8];
};

struct loan_adoption {
	uint64_t context[3], inode[2];
	uint32_t descriptor, slot;
	uint64_t flags;
};

#define LOAN_BORROW _IOWR('p', 0xb3, struct loan_terms)
#define LOAN_WALK _IOWR('p', 0xb4, struct loan_walk)
#define LOAN_ADOPT _IOWR('p', 0xb5, struct loan_adoption)
#define LOAN_BACK _IOC(_IOC_WRITE, 'p', 0xb6, 0)
#define LOAN_RETURN _IOC(_IOC_WRITE, 'p', 0xb7, 0)

#define LOAN_BUSY 64
#define LOAN_LOG_END 136
#define LOAN_LOG_AT 36864
#define LOAN_SHARED_BYTES (LOAN_LOG_AT + (288 << 10))
#define LOAN_VAULT_AT (2L << 20)

#endif

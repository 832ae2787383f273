// SPDX-License-Identifier: GPL-2.0
/* Writes with RWF_ATOMIC. */
#include <linux/stat.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "cases.h"

#ifndef RWF_ATOMIC
#define RWF_ATOMIC 0x40
#endif

static int create_direct(const char *name)
{
	return ok(open(name, O_RDWR | O_CREAT | O_DIRECT, 0644));
}

static ssize_t write_from(int fd, const void *bytes, off_t pos, size_t len)
{
	return pwritev2(fd, &(struct iovec){ (void *)bytes, len }, 1, pos, RWF_ATOMIC);
}

static ssize_t put(int fd, char byte, off_t pos, size_t len)
{
	static char bytes[2 * HUGE_PAGE];

	return write_from(fd, memset(bytes, byte, len), pos, len);
}

static struct statx limits_of(const char *name)
{
	struct statx limits;

	ok(syscall(SYS_statx, AT_FDCWD, name, 0, STATX_WRITE_ATOMIC, &limits));
	return limits;
}

CASE(limits)
{
	int fd = create_direct("file"), plain = reopen("file");
	char bytes[2][PAGE] = {};
	struct iovec two[] = { { bytes[0], PAGE }, { bytes[1], PAGE } };
	struct statx limits = limits_of("file");

	check(limits.stx_mask & STATX_WRITE_ATOMIC);
	check(limits.stx_attributes & limits.stx_attributes_mask & STATX_ATTR_WRITE_ATOMIC);
	check_eq(limits.stx_atomic_write_unit_min, PAGE);
	check_eq(limits.stx_atomic_write_unit_max, HUGE_PAGE);
	check_eq(limits.stx_atomic_write_segments_max, 1);
	check_eq(limits_of(".").stx_atomic_write_unit_max, 0);

	check_errno(put(fd, 'a', 0, PAGE / 2), EINVAL);
	check_errno(put(fd, 'a', 0, 3 * PAGE), EINVAL);
	check_errno(put(fd, 'a', PAGE, 2 * PAGE), EINVAL);
	check_errno(put(fd, 'a', 0, 2 * HUGE_PAGE), EINVAL);
	check_errno(pwritev2(fd, two, 2, 0, RWF_ATOMIC), EINVAL);
	check_errno(put(plain, 'a', 0, PAGE), EOPNOTSUPP);
	ok(setrlimit(RLIMIT_FSIZE, &(struct rlimit){ PAGE, PAGE }));
	check_errno(put(fd, 'a', 0, 2 * PAGE), EINVAL);
	signal(SIGXFSZ, SIG_IGN);
	check_errno(put(fd, 'a', PAGE, PAGE), EFBIG);
	check_eq(status(fd).st_size, 0);
}

CASE(refused)
{
	check_errno(put(create_direct("file"), 'a', 0, PAGE), EOPNOTSUPP);
	check_eq(limits_of("file").stx_atomic_write_unit_max, 0);
}

/* Each length, over data, holes, unwritten space and the end, beside bytes that must stay. */
CASE(each_length_over_each_kind_of_space)
{
	for (long len = PAGE; len <= HUGE_PAGE; len *= 2) {
		int fd = create_direct(numbered("file", len));
		long blocks;

		fill(fd, 'o', 0, 3 * len);
		ok(fallocate(fd, 0, 4 * len, len));
		for (int turn = 0; turn < 3; turn++) {
			for (long at = 1; at < 8; at += at == 1 ? 2 : 1)
				check_eq(put(fd, 'a' + turn, at * len, len), len);
			check_file(fd, 'o', 0, len);
			check_file(fd, 'a' + turn, len, len);
			check_file(fd, 'o', 2 * len, len);
			check_file(fd, 'a' + turn, 3 * len, 5 * len);
			if (turn)
				check_eq(status(fd).st_blocks, blocks);
			blocks = status(fd).st_blocks;
		}
		check_eq(status(fd).st_size, 8 * len);
		ok(unlink(numbered("file", len)));
		ok(close(fd));
	}
}

CASE(mappings_follow)
{
	int fd = create_direct("file");
	char *memory;

	fill(fd, 'o', 0, HUGE_PAGE);
	ok(ftruncate(fd, 2 * HUGE_PAGE));
	memory = map(fd, 2 * HUGE_PAGE, MAP_SHARED);
	memory[0] = memory[4 * PAGE] = 'm';
	check_eq(memory[HUGE_PAGE], 0);
	check_eq(put(fd, 'a', 0, 4 * PAGE), 4 * PAGE);
	check_eq(put(fd, 'b', HUGE_PAGE, PAGE), PAGE);
	check_memory(memory, 'a', 4 * PAGE);
	check_memory(memory + HUGE_PAGE, 'b', PAGE);
	check_eq(memory[4 * PAGE], 'm');
	memory[1] = 'n';
	check_file(fd, 'n', 1, 1);
	/* From the file itself: from pages that are not mapped yet, and from those that it replaces. */
	check_eq(write_from(fd, memory + MIB, 0, 8 * PAGE), 8 * PAGE);
	check_eq(write_from(fd, memory, 0, 8 * PAGE), 8 * PAGE);
	check_memory(memory, 'o', 8 * PAGE);
}

CASE(a_failure_changes_nothing)
{
	char *torn = mmap(NULL, 4 * PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	int fd = create_direct("file"), filler = create("filler");
	long before;

	fill(fd, 'o', 0, 4 * PAGE);
	check_eq(put(fd, 'a', 0, 4 * PAGE), 4 * PAGE);
	before = free_pages();
	ok(munmap(torn + 3 * PAGE, PAGE));
	check_errno(write_from(fd, torn, 0, 4 * PAGE), EFAULT);
	check_eq(free_pages(), before);

	for (long len = 16 * MIB; len >= PAGE; len /= 16)
		while (fallocate(filler, 0, status(filler).st_size, len) == 0)
			;
	check_errno(put(fd, 'b', 0, 4 * PAGE), ENOSPC);
	check_file(fd, 'a', 0, 4 * PAGE);
	/* Room for one copy is enough for any number of writes. */
	ok(ftruncate(filler, status(filler).st_size - 8 * PAGE));
	for (char byte = 'c'; byte < 'z'; byte++)
		check_eq(put(fd, byte, 0, 4 * PAGE), 4 * PAGE);
	check_file(fd, 'y', 0, 4 * PAGE);
}

/* The allocator fills small holes first, so the new pages can each be a run of their own. */
CASE(scattered_free_space_will_do)
{
	int fd = create_direct("file"), sieve = create("sieve");

	fill(fd, 'o', 0, HUGE_PAGE);
	fill(sieve, 's', 0, 8 * MIB);
	for (off_t at = 0; at < 8 * MIB; at += 2 * PAGE)
		ok(fallocate(sieve, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, at, PAGE));
	for (char byte = 'a'; byte < 'i'; byte++) {
		long len = byte % 4 ? MIB : HUGE_PAGE;

		free_pages();
		check_eq(put(fd, byte, 0, len), len);
		check_file(fd, byte, 0, len);
	}
}

/* More pages wait for a batch than the mount can keep track of, beside a reader and a mapping. */
CASE(readers_see_whole_writes)
{
	enum { LEN = 16 * PAGE, PLACES = 200, WRITERS = 2 };
	int fd = create_direct("file");
	pid_t writers[WRITERS];
	static char seen[LEN];
	char *memory;

	fill(fd, 'a', 0, LEN * PLACES);
	memory = map(fd, LEN * PLACES, MAP_SHARED);
	for (int writer = 0; writer < WRITERS; writer++)
		writers[writer] = in_child(
			for (long n = 0; n < 3 * PLACES; n++)
				check_eq(put(fd, 'a' + n % 26, (n + writer) % PLACES * LEN, LEN), LEN));
	for (long n = 0; n < 5 * PLACES; n++) {
		check_eq(pread(fd, seen, LEN, n % PLACES * LEN), LEN);
		check_memory(seen, seen[0], LEN);
		check(memory[n % PLACES * LEN] >= 'a');
	}
	for (int writer = 0; writer < WRITERS; writer++)
		check_eq(join(writers[writer]), 0);
}

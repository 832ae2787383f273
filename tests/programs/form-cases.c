// SPDX-License-Identifier: GPL-2.0
// Unwritten pages, shifted pages and small files, and what large and small files cost.
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <time.h>

#include "cases.h"

#define WRITE_ZEROES 0x80
#define GIB (KIB * MIB)

static long flags_at(int fd, off_t pos)
{
	struct {
		struct fiemap request;
		struct fiemap_extent extent;
	} one = { .request = { .fm_start = pos, .fm_length = 1, .fm_extent_count = 1 } };

	ok(ioctl(fd, FS_IOC_FIEMAP, &one));
	check_eq(one.request.fm_mapped_extents, 1);
	return one.extent.fe_flags & ~FIEMAP_EXTENT_LAST;
}

CASE(unwritten)
{
	int fd = create("file");

	ok(fallocate(fd, 0, 0, 6 * MIB));
	check_errno(lseek(fd, 0, SEEK_DATA), ENXIO);
	fill(fd, 'a', 3 * MIB + 10, 10);
	check_eq(lseek(fd, 0, SEEK_DATA), 3 * MIB);
	check_eq(lseek(fd, 3 * MIB, SEEK_HOLE), 3 * MIB + PAGE);
	check_eq(flags_at(fd, 3 * MIB), 0);
	check_eq(flags_at(fd, 3 * MIB + PAGE), FIEMAP_EXTENT_UNWRITTEN);

	char *memory = map(fd, 6 * MIB, MAP_SHARED);
	check_memory(memory, 0, 3 * MIB + 10);
	memory[PAGE] = 'b';
	fill(fd, 'c', 2 * PAGE, 1);
	check_file(fd, 'b', PAGE, 1);
	check_file(fd, 0, PAGE + 1, PAGE - 1);
	check_eq(memory[2 * PAGE], 'c');

	ok(fallocate(fd, FALLOC_FL_ZERO_RANGE, 0, 6 * MIB));
	check_errno(lseek(fd, 0, SEEK_DATA), ENXIO);
	check_memory(memory, 0, 6 * MIB);
	ok(fallocate(fd, WRITE_ZEROES, 6 * MIB - PAGE, 3 * PAGE));
	check_eq(status(fd).st_size, 6 * MIB + 2 * PAGE);
	check_eq(flags_at(fd, 6 * MIB - PAGE) | flags_at(fd, 6 * MIB + PAGE), 0);
	check_file(fd, 0, 0, 6 * MIB + 2 * PAGE);
}

CASE(shifted)
{
	int fd = create_filled("file", 'a', 3 * MIB);

	fill(fd, 'b', PAGE, 2 * PAGE);
	char *memory = map(fd, 3 * MIB, MAP_SHARED);
	char *private = map(fd, 3 * MIB, MAP_PRIVATE);

	memory[3 * PAGE] = 'c';
	private[0] = private[PAGE] = 'p';
	check_memory(memory + PAGE, 'b', 2 * PAGE);

	ok(fallocate(fd, FALLOC_FL_COLLAPSE_RANGE, PAGE, 2 * PAGE));
	check_eq(status(fd).st_size, 3 * MIB - 2 * PAGE);
	check_eq(memory[PAGE], 'c');
	check_eq(private[0], 'p');
	check_eq(private[PAGE], 'c');
	check_eq(signal_from_load(memory + 3 * MIB - PAGE), SIGBUS);
	ok(fallocate(fd, FALLOC_FL_INSERT_RANGE, 0, 2 * PAGE));
	check_memory(memory, 0, 2 * PAGE);
	check_eq(lseek(fd, 0, SEEK_DATA), 2 * PAGE);
	check_eq(memory[3 * PAGE], 'c');
	check_file(fd, 'a', 3 * PAGE + 1, 3 * MIB - 3 * PAGE - 1);

	check_errno(fallocate(fd, FALLOC_FL_COLLAPSE_RANGE, 1, PAGE), EINVAL);
	check_errno(fallocate(fd, FALLOC_FL_COLLAPSE_RANGE, 2 * MIB, MIB), EINVAL);
	check_errno(fallocate(fd, FALLOC_FL_INSERT_RANGE, 3 * MIB, PAGE), EINVAL);
	check_eq(status(fd).st_size, 3 * MIB);
}

CASE(small)
{
	int fd = create_filled("file", 'a', 100);

	create_filled("neighbour", 'n', 100);
	check_eq(status(fd).st_blocks, 1);
	check_eq(flags_at(fd, 0), FIEMAP_EXTENT_DATA_INLINE | FIEMAP_EXTENT_NOT_ALIGNED);
	char *reader = map(fd, PAGE, MAP_PRIVATE), *private = map(fd, PAGE, MAP_PRIVATE);

	check_memory(reader, 'a', 100);
	check_memory(reader + 100, 0, PAGE - 100);
	private[0] = 'p';
	fill(fd, 'b', 50, 500);
	check_memory(reader + 50, 'b', 500);
	ok(ftruncate(fd, 60));
	check_memory(reader + 60, 0, PAGE - 60);
	check_eq(status(fd).st_blocks, 2);

	map(fd, PAGE, MAP_SHARED)[1] = 's';
	check_eq(reader[1], 's');
	check_file(fd, 's', 1, 1);
	check_eq(private[0], 'p');
	check_eq(private[1], 'a');
	check_eq(status(fd).st_blocks, PAGE / 512);

	int *word = mmap(NULL, PAGE, PROT_READ, MAP_SHARED, create_filled("futex", 1, 4), 0);
	struct timespec moment = { .tv_nsec = 1000 };

	check_errno(syscall(SYS_futex, word, FUTEX_WAIT, *word, &moment), ETIMEDOUT);
}

static long long clock_now(void)
{
	struct timespec time;

	ok(clock_gettime(CLOCK_MONOTONIC, &time));
	return nanoseconds(time);
}

// Prints the nanoseconds that each of so many calls takes, with what it leaves to the background.
#define PRINT_COST(name, count, calls)                                 \
	do {                                                           \
		free_pages();                                          \
		long long start = clock_now();                         \
		calls;                                                 \
		printf("%s %lld\n", name, (clock_now() - start) / (count)); \
	} while (0)

CASE(print_large_costs)
{
	int fd = create("first"), far = create("second");
	char *block = memset(malloc(4 * MIB), 'a', 4 * MIB);

	PRINT_COST("fallocate", 1, ok(fallocate(fd, 0, 0, GIB)); free_pages());
	for (long at = 0; at < GIB; at += 4 * MIB)
		check_eq(pwrite(fd, block, 4 * MIB, at), 4 * MIB);
	PRINT_COST("seek", 1, check_eq(lseek(fd, 0, SEEK_HOLE), GIB));
	PRINT_COST("zero", 1, ok(fallocate(fd, FALLOC_FL_ZERO_RANGE, 0, GIB)); free_pages());
	close(fd);
	PRINT_COST("delete", 1, ok(unlink("first")); free_pages());
	ok(fallocate(far, FALLOC_FL_KEEP_SIZE, 0, GIB));
	PRINT_COST("far-write", 1, check_eq(pwrite(far, block, PAGE, GIB - PAGE), PAGE); free_pages());
}

CASE(print_clone_costs)
{
	int fd = create("file"), twin = create("twin");
	char *block = memset(malloc(4 * MIB), 'a', 4 * MIB);

	for (long at = 0; at < GIB; at += 4 * MIB)
		check_eq(pwrite(fd, block, 4 * MIB, at), 4 * MIB);
	PRINT_COST("clone", 1, ok(ioctl(twin, FICLONE, fd)); free_pages());
	close(twin);
	PRINT_COST("delete", 1, ok(unlink("twin")); free_pages());
	twin = create("twin");
	PRINT_COST("clone-again", 1, ok(ioctl(twin, FICLONE, fd)); free_pages());
	PRINT_COST("first-write", 1000, for (long i = 0; i < 1000; i++) fill(twin, 'b', i * MIB, PAGE); free_pages());
	PRINT_COST("next-write", 1000, for (long i = 0; i < 1000; i++) fill(twin, 'c', i * MIB, PAGE); free_pages());
	close(twin);
	PRINT_COST("delete-written", 1, ok(unlink("twin")); free_pages());
}

CASE(print_attribute_costs)
{
	enum { NAMES = 1000 };
	static char names[NAMES][32], value[64], got[64];
	int fd = create("attributes");

	for (int i = 0; i < NAMES; i++) {
		strcpy(names[i], numbered("user.attribute-", i));
		ok(fsetxattr(fd, names[i], value, sizeof(value), 0));
	}
	value[0] = 1;
	PRINT_COST("get", NAMES,
		   for (int i = 0; i < NAMES; i++) ok(fgetxattr(fd, names[i], got, sizeof(got))));
	PRINT_COST("set", NAMES,
		   for (int i = 0; i < NAMES; i++) ok(fsetxattr(fd, names[i], value, sizeof(value), 0));
		   free_pages());
}

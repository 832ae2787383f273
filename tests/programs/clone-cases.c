// SPDX-License-Identifier: GPL-2.0
/* Files that share pages. */
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <stdatomic.h>
#include <sys/uio.h>

#include "cases.h"

#define MOST_OWNERS 65

static int clone_range(int from, off_t start, int to, off_t pos, long len)
{
	return ioctl(to, FICLONERANGE, &(struct file_clone_range){ from, start, len, pos });
}

static int clone_of(int from, const char *name)
{
	int to = create(name);

	ok(ioctl(to, FICLONE, from));
	return to;
}

/* Gives the status of the one range. */
static int dedupe(int from, int to, off_t pos, long len)
{
	struct {
		struct file_dedupe_range head;
		struct file_dedupe_range_info range;
	} request = { { .src_offset = pos, .src_length = len, .dest_count = 1 },
		      { .dest_fd = to, .dest_offset = pos } };

	ok(ioctl(from, FIDEDUPERANGE, &request));
	return request.range.status;
}

static bool is_shared(int fd, off_t pos)
{
	struct {
		struct fiemap head;
		struct fiemap_extent extent;
	} map = { .head = { .fm_start = pos, .fm_length = 1, .fm_extent_count = 1 } };

	ok(syncfs(fd));
	ok(ioctl(fd, FS_IOC_FIEMAP, &map));
	check_eq(map.head.fm_mapped_extents, 1);
	return map.extent.fe_flags & FIEMAP_EXTENT_SHARED;
}

static void fill_the_device(void)
{
	int fd = create("filler");
	off_t end = 0;

	for (long step = 256 * MIB; step >= PAGE; step /= 2) {
		while (!fallocate(fd, 0, end, step))
			end += step;
	}
	close(fd);
}

CASE(space_is_shared_and_comes_back)
{
	const long len = 64 * MIB + 100, empty = free_pages();
	int file = create_filled("file", 'a', len);
	long before = free_pages();
	int twin = clone_of(file, "twin"), copy = create("copy"), equal = create_filled("equal", 'a', len);

	check_eq(copy_file_range(file, &(off_t){ 0 }, copy, NULL, len, 0), len);
	check_eq(dedupe(file, equal, 0, len), FILE_DEDUPE_RANGE_SAME);
	/* Each has nodes of its own. */
	check(before - free_pages() < 3 * (len / HUGE_PAGE + 4));
	check(is_shared(file, 0) && is_shared(twin, len - 1) && is_shared(copy, MIB) && is_shared(equal, MIB));
	check_eq(status(twin).st_blocks, status(file).st_blocks);
	cycle_mount();
	ok(unlink("file"));
	ok(unlink("copy"));
	ok(unlink("equal"));
	twin = reopen("twin");
	check(!is_shared(twin, 0));
	check_file(twin, 'a', 0, len);
	close(twin);
	ok(unlink("twin"));
	check_eq(free_pages(), empty);
}

CASE(no_change_shows_on_the_other_side)
{
	const long len = HUGE_PAGE * 2 + 100;
	int file = create_filled("file", 'a', len);

	for (int change = 0; change < 10; change++) {
		int twin = clone_of(file, numbered("twin", change));
		char *bytes = map(twin, len, MAP_SHARED);

		check_memory(bytes, 'a', len);
		switch (change) {
		case 0:
			fill(twin, 'b', 10, 3 * PAGE);
			check_memory(bytes + 10, 'b', 3 * PAGE);
			break;
		case 1:
			memset(bytes + PAGE, 'b', HUGE_PAGE);
			check_file(twin, 'b', PAGE, HUGE_PAGE);
			break;
		case 2:
			ok(fallocate(twin, PUNCH_HOLE, 10, 3 * PAGE));
			check_memory(bytes + 10, 0, 3 * PAGE);
			break;
		case 3:
			ok(fallocate(twin, FALLOC_FL_ZERO_RANGE, 0, HUGE_PAGE + 9));
			fill(twin, 'b', 0, PAGE);
			check_memory(bytes + PAGE, 0, HUGE_PAGE - PAGE + 9);
			break;
		case 4:
			ok(ftruncate(twin, 10));
			check_memory(bytes + 10, 0, PAGE - 10);
			ok(ftruncate(twin, PAGE));
			bytes[20] = 'b';
			check_file(twin, 'b', 20, 1);
			break;
		case 5:
			ok(ftruncate(twin, 10));
			fill(twin, 'b', 2 * PAGE, 1);
			check_memory(bytes + 10, 0, PAGE);
			break;
		case 6:
			fill(twin, 'b', len, 9);
			check_memory(bytes + len, 'b', 9);
			break;
		case 7:
			ok(fallocate(twin, FALLOC_FL_COLLAPSE_RANGE, 0, PAGE));
			bytes[0] = 'b';
			break;
		case 8:
			ok(fallocate(twin, FALLOC_FL_UNSHARE_RANGE, 0, len));
			check(!is_shared(twin, 0) && !is_shared(twin, len - 1));
			check_memory(bytes, 'a', len);
			break;
		default:
			/* The buffer is the very page that is written. */
			check_eq(pwrite(twin, bytes + 1, 100, 200), 100);
		}
		munmap(bytes, len);
		check_file(file, 'a', 0, len);
	}
}

CASE(a_mapping_of_the_source_lets_go)
{
	const long len = 3 * HUGE_PAGE;
	int file = create_filled("file", 0, len);
	char *ours = memset(map(file, len, MAP_SHARED), 'a', len);
	int twin = clone_of(file, "twin");
	char *theirs = map(twin, len, MAP_SHARED), *private = map(twin, len, MAP_PRIVATE);

	check_memory(theirs, 'a', len);
	check_memory(ours, 'a', HUGE_PAGE);
	memset(private, 'c', PAGE);
	memset(ours, 'b', len);
	check_memory(theirs, 'a', len);
	check_file(file, 'b', 0, len);
	ok(ftruncate(file, 0));
	ok(syncfs(file));
	memset(theirs, 'd', len);
	check_memory(private, 'c', PAGE);
	ok(msync(theirs, len, MS_SYNC));
	check_file(twin, 'd', 0, len);
	/* One page in two places of a file. */
	ok(clone_range(twin, 0, twin, PAGE, PAGE));
	check_memory(theirs, 'd', 2 * PAGE);
	theirs[PAGE] = 'e';
	check_eq(theirs[0], 'd');
}

CASE(stores_race_with_clones)
{
	const long len = 16 * PAGE;
	int file = create_filled("file", 0, len), twin = create("twin");
	volatile char *ours = map(file, len, MAP_SHARED);
	char *first = malloc(len), *theirs = map(twin, len, MAP_SHARED);
	pid_t writer = in_child(for (char round = 1;; round++) for (long at = 0; at < len; at += PAGE) ours[at] = round);

	for (int round = 0; round < 300; round++) {
		ok(ioctl(twin, FICLONE, file));
		memcpy(first, theirs, len);
		/* One instant: the writer's last round has reached a first part of the pages. */
		for (long at = PAGE, steps = 0; at < len; at += PAGE)
			check((steps += first[at] != first[at - PAGE]) <= 1);
		usleep(1000);
		check(!memcmp(first, theirs, len));
	}
	ok(kill(writer, SIGKILL));
	check_eq(join(writer), SIGKILL);
}

CASE(a_held_page_is_waited_for_only_until_it_is_let_go)
{
	int file = create_filled("file", 'a', PAGE), twin = clone_of(file, "twin"), ends[2];
	char *ours = map(file, PAGE, MAP_SHARED), *theirs = map(twin, PAGE, MAP_SHARED), byte;
	pid_t cutter, reader;

	check_eq(ours[0] + theirs[0], 2 * 'a');
	ok(pipe(ends));
	ok(vmsplice(ends[1], &(struct iovec){ theirs, 1 }, 1, 0));
	/* The kernel's own store waits, and can be killed. */
	reader = in_child(ok(read(ok(open("/dev/urandom", O_RDONLY)), ours, 1)));
	check(is_blocked(reader));
	ok(kill(reader, SIGKILL));
	check_eq(join(reader), SIGKILL);
	cutter = in_child(ok(ftruncate(file, 0)));
	check(is_blocked(cutter));
	ok(read(ends[0], &byte, 1));
	/* The other file still maps it. */
	check_eq(join(cutter), 0);
	check_memory(theirs, 'a', PAGE);
}

CASE(a_full_device_loses_nothing)
{
	const long len = 8 * PAGE + 100;
	int file = create_filled("file", 'a', len), twin = clone_of(file, "twin");
	char *bytes = map(twin, len, MAP_SHARED);

	fill_the_device();
	check_errno(pwrite(twin, "b", 1, 0), ENOSPC);
	check_errno(fallocate(twin, PUNCH_HOLE, 10, 10), ENOSPC);
	check_errno(ftruncate(twin, 2 * len), ENOSPC);
	check_eq(join(in_child(bytes[0] = 'b')), SIGBUS);
	check_memory(bytes, 'a', len);
	check_file(file, 'a', 0, len);
	check_eq(status(twin).st_size, len);
	/* The last owner needs no copy. */
	close(file);
	ok(unlink("file"));
	fill(twin, 'b', 0, len);
	check_memory(bytes, 'b', len);
}

CASE(past_the_most_owners_a_clone_copies)
{
	const long len = 100 * PAGE;
	int file = create_filled("file", 'a', len);
	long before = free_pages();

	for (int owners = 2; owners <= MOST_OWNERS; owners++)
		close(clone_of(file, numbered("twin", owners)));
	check(before - free_pages() < len / PAGE);
	int last = clone_of(file, "last");

	check(!is_shared(last, 0));
	check_file(last, 'a', 0, len);
}

CASE(bad_ranges_are_refused)
{
	int file = create_filled("file", 'a', 3 * PAGE + 9), other = create_filled("other", 'b', 8 * PAGE);
	int immutable = FS_IMMUTABLE_FL, locked = create("locked");

	check_errno(clone_range(file, 1, other, 0, PAGE), EINVAL);
	check_errno(clone_range(file, 0, other, 0, 9), EINVAL);
	check_errno(clone_range(file, 0, other, 0, 3 * PAGE + 9), EINVAL);
	check_errno(clone_range(file, 0, file, PAGE, 2 * PAGE), EINVAL);
	check_errno(clone_range(file, 4 * PAGE, other, 0, PAGE), EINVAL);
	check_errno(ioctl(ok(open("other", O_RDONLY)), FICLONE, file), EBADF);
	check_errno(ioctl(other, FICLONE, ok(open(".", O_RDONLY))), EISDIR);
	check_eq(dedupe(file, other, 0, PAGE), FILE_DEDUPE_RANGE_DIFFERS);
	check_file(other, 'b', 0, 8 * PAGE);
	ok(ioctl(locked, FS_IOC_SETFLAGS, &immutable));
	check_errno(ioctl(locked, FICLONE, file), EPERM);
	close(clone_of(file, "twin"));
	check_errno(pwritev2(file, &(struct iovec){ "b", 1 }, 1, 0, RWF_NOWAIT), EAGAIN);
}

CASE(refused)
{
	int file = create_filled("file", 'a', 4 * PAGE), copy = create("copy");

	check_errno(ioctl(copy, FICLONE, file), EOPNOTSUPP);
	check_eq(copy_file_range(file, &(off_t){ 0 }, copy, NULL, 4 * PAGE, 0), 4 * PAGE);
	check_file(copy, 'a', 0, 4 * PAGE);
}

// SPDX-License-Identifier: GPL-2.0
/* What stat and its relatives say. */
#include <limits.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <linux/keyctl.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <time.h>

#include "cases.h"

#define SECTOR 512

enum change { WRITE, STORE, TRUNCATE, ALLOCATE, TOUCH, CHMOD, XATTR, FLAGS, LINK, RENAME, UNLINK, CHANGES };

/* The first five change the contents, and the last three the directory. */
static void make_change(enum change change, int round)
{
	int fd = reopen("file"), flags = round % 2 * FS_NODUMP_FL;
	char *memory;

	switch (change) {
	case WRITE:
		fill(fd, 'a', 0, 1);
		break;
	case STORE:
		memory = map(fd, PAGE, MAP_SHARED);
		*memory = 'b';
		ok(munmap(memory, PAGE));
		break;
	case TRUNCATE:
		ok(truncate("file", 2 * (round + 1)));
		break;
	case ALLOCATE:
		ok(fallocate(fd, 0, 0, 2 * (round + 1) + 1));
		break;
	case TOUCH:
		ok(futimens(fd, NULL));
		break;
	case CHMOD:
		ok(fchmod(fd, 0600));
		break;
	case XATTR:
		ok(fsetxattr(fd, "user.a", &round, sizeof(round), 0));
		break;
	case FLAGS:
		ok(ioctl(fd, FS_IOC_SETFLAGS, &flags));
		break;
	case LINK:
		ok(link("file", "directory/one"));
		break;
	case RENAME:
		ok(rename("directory/one", "directory/two"));
		break;
	default:
		ok(unlink("directory/two"));
	}
	close(fd);
}

CASE(change_after_stat)
{
	close(create("file"));
	ok(mkdir("directory", 0755));
	for (int round = 0; round < 50; round++) {
		for (enum change change = 0; change < CHANGES; change++) {
			struct stat file = status_of("file"), later;
			/* Without a look at the directory, the file must ask for the fine time. */
			struct stat directory = round % 2 ? status_of("directory") : (struct stat){ 0 };

			make_change(change, round);
			later = status_of("file");
			if (nanoseconds(later.st_ctim) <= nanoseconds(file.st_ctim))
				fail("change %d left the ctime", change);
			check_eq(nanoseconds(later.st_mtim),
				 nanoseconds(change <= TOUCH ? later.st_ctim : file.st_mtim));
			if (change >= LINK && round % 2)
				check(nanoseconds(status_of("directory").st_mtim) > nanoseconds(directory.st_mtim));
		}
	}
}

/* Gives st_blocks, with which FIOQSIZE must agree. */
static long sectors_of(int fd)
{
	off_t bytes;

	ok(ioctl(fd, FIOQSIZE, &bytes));
	check_eq(bytes, status(fd).st_blocks * SECTOR);
	return bytes / SECTOR;
}

CASE(blocks)
{
	static const char value[60000];
	int fd = create("file");

	check_eq(sectors_of(fd), 0);
	fill(fd, 'a', 0, 1);
	check_eq(sectors_of(fd), 1);
	ok(ftruncate(fd, 3 * PAGE));
	check_eq(sectors_of(fd), 1);
	map(fd, 3 * PAGE, MAP_SHARED | MAP_NORESERVE)[2 * PAGE] = 'b';
	check_eq(sectors_of(fd), 3 * PAGE / SECTOR);
	ok(fallocate(fd, 0, 0, 3 * PAGE));
	check_eq(sectors_of(fd), 4 * PAGE / SECTOR);
	ok(ftruncate(fd, 0));
	check_eq(sectors_of(fd), 0);

	fd = create("tagged");
	ok(fsetxattr(fd, "user.a", value, sizeof(value), 0));
	check_eq(sectors_of(fd), sizeof(value) / SECTOR + 1);
	close(fd);
	ok(syncfs(ok(open(".", O_RDONLY))));
	drop_caches();
	check_eq(status_of("tagged").st_blocks, sizeof(value) / SECTOR + 1);
	fd = reopen("tagged");
	check_eq(sectors_of(fd), sizeof(value) / SECTOR + 1);
	ok(fremovexattr(fd, "user.a"));
	check_eq(sectors_of(fd), 0);
}

CASE(directory)
{
	struct fiemap *request = calloc(1, sizeof(*request) + 2 * sizeof(struct fiemap_extent));
	long empty;
	int fd;

	ok(mkdir("directory", 0755));
	fd = ok(open("directory", O_RDONLY));
	empty = sectors_of(fd);
	check(empty > 0);
	check_eq(status(fd).st_size, PAGE);
	for (int i = 0; i < 100; i++)
		close(create(numbered("directory/", i)));
	check(sectors_of(fd) > empty && status(fd).st_size > PAGE);

	request->fm_length = FIEMAP_MAX_OFFSET;
	request->fm_extent_count = 2;
	ok(ioctl(fd, FS_IOC_FIEMAP, request));
	check_eq(request->fm_mapped_extents, 1);
	check_eq(request->fm_extents->fe_length, status(fd).st_size);
	check(request->fm_extents->fe_flags & FIEMAP_EXTENT_LAST);
}

static unsigned int generation_of(int fd)
{
	unsigned int generation;

	ok(ioctl(fd, FS_IOC_GETVERSION, &generation));
	return generation;
}

CASE(generations)
{
	enum { FILES = 64 };
	unsigned int generations[FILES], close_to_the_last = 0;

	for (int i = 0; i < FILES; i++) {
		generations[i] = generation_of(create(numbered("file", i)));
		close_to_the_last += i && generations[i] - generations[i - 1] + 1000 < 2000;
	}
	check(close_to_the_last < 2);
	cycle_mount();
	for (int i = 0; i < FILES; i++)
		check_eq(generation_of(reopen(numbered("file", i))), generations[i]);
}

CASE(most_xattr_names)
{
	static char list[XATTR_LIST_MAX];
	char name[XATTR_NAME_MAX + 1];
	int fd = create("file"), count = 0;

	do
		snprintf(name, sizeof(name), "user.%0250d", count++);
	while (!fsetxattr(fd, name, "", 0, 0));
	check_eq(errno, ENOSPC);
	check_eq(flistxattr(fd, list, sizeof(list)), sizeof(list));
	ok(fsetxattr(fd, list, "longer", 6, XATTR_REPLACE));
}

/* Gives EVM a key to sign with. */
CASE(start_evm)
{
	static const char master[32] = "only for tests", request[] = "new user:master 32";
	int knob = ok(open("/sys/kernel/security/evm", O_WRONLY));

	ok(syscall(SYS_add_key, "user", "master", master, sizeof(master), KEY_SPEC_USER_KEYRING));
	ok(syscall(SYS_add_key, "encrypted", "evm-key", request, strlen(request), KEY_SPEC_USER_KEYRING));
	ok(write(knob, "1", 1));
}

static long long clock_now(void)
{
	struct timespec time;

	ok(clock_gettime(CLOCK_MONOTONIC, &time));
	return nanoseconds(time);
}

static int by_value(const void *one, const void *other)
{
	return *(const int *)one - *(const int *)other;
}

/*
 * Prints the nanoseconds of a create and of a cold stat, with the work that they leave behind. Each
 * is the median of some rounds, as a round is too short to bear what runs once a second.
 */
CASE(print_costs)
{
	enum { ROUNDS = 5, FILES = 2000 };
	static char names[FILES][16];
	int creates[ROUNDS], stats[ROUNDS];
	long long start;

	for (int round = 0; round < ROUNDS; round++) {
		for (int i = 0; i < FILES; i++)
			strcpy(names[i], numbered("file", round * FILES + i));
		start = clock_now();
		for (int i = 0; i < FILES; i++)
			close(create(names[i]));
		free_pages();
		creates[round] = (clock_now() - start) / FILES;
		drop_caches();
		start = clock_now();
		for (int i = 0; i < FILES; i++)
			status_of(names[i]);
		stats[round] = (clock_now() - start) / FILES;
	}
	qsort(creates, ROUNDS, sizeof(int), by_value);
	qsort(stats, ROUNDS, sizeof(int), by_value);
	printf("%d %d\n", creates[ROUNDS / 2], stats[ROUNDS / 2]);
}

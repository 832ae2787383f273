// SPDX-License-Identifier: GPL-2.0
/* A full device. */
#include <sys/xattr.h>

#include "cases.h"

/* Takes every free page, and gives the file that holds them. */
static int fill_device(const char *name)
{
	static const char bytes[MIB];
	int fd = create(name);

	for (long len = MIB; len >= PAGE; len /= 16) {
		while (write(fd, bytes, len) > 0)
			;
		check_eq(errno, ENOSPC);
	}
	return fd;
}

/* Whether a call succeeded. Its only excuse is ENOSPC. */
#define had_room(call)                                   \
	({                                               \
		bool done_ = (call) != -1;               \
		if (!done_ && errno != ENOSPC)           \
			fail("%s: %m", #call);           \
		done_;                                   \
	})

static bool exists(const char *name)
{
	return !faccessat(AT_FDCWD, name, F_OK, AT_SYMLINK_NOFOLLOW);
}

/* Each call is made in full or not at all. Gives how many were refused. */
static int try_names(int round)
{
	char name[200], target[3000] = { 0 };
	int refused = 0;

	memset(target, 't', sizeof(target) - 1);
	for (int kind = 0; kind < 5; kind++) {
		nlink_t links = status_of("linked").st_nlink, subdirectories = status_of("d").st_nlink;
		bool made;

		snprintf(name, sizeof(name), "d/%d-%0150d", kind, round);
		if (kind == 0)
			made = had_room(mknod(name, S_IFREG | 0644, 0));
		else if (kind == 1)
			made = had_room(mkdir(name, 0755));
		else if (kind == 2)
			made = had_room(link("linked", name));
		else if (kind == 3)
			made = had_room(symlink(target, name));
		else
			made = had_room(rename(numbered("movable", round), name));
		check_eq(exists(name), made);
		check_eq(status_of("d").st_nlink, subdirectories + (made && kind == 1));
		check_eq(status_of("linked").st_nlink, links + (made && kind == 2));
		check_eq(exists(numbered("movable", round)), !(made && kind == 4));
		refused += !made;
	}
	return refused;
}

CASE(nearly_full)
{
	enum { ROUNDS = 30 };
	const off_t borders[] = { PAGE, HUGE_PAGE };
	int small = create_filled("small", 'a', 1), filler, refused = 0;
	static char value[3 * PAGE];

	ok(mkdir("d", 0755));
	close(create("linked"));
	for (int round = 0; round < ROUNDS; round++)
		close(create(numbered("movable", round)));
	filler = fill_device("filler");
	check_errno(setxattr("linked", "user.a", value, sizeof(value), 0), ENOSPC);
	check_errno(getxattr("linked", "user.a", NULL, 0), ENODATA);

	for (int round = 0; round < ROUNDS; round++) {
		ok(ftruncate(filler, status(filler).st_size - round % 3 * PAGE));
		for (size_t i = 0; i < COUNT(borders); i++) {
			bool grown = had_room(fallocate(small, 0, borders[i] - 1, 2));

			check_eq(status(small).st_size, grown ? borders[i] + 1 : 1);
			check_file(small, 'a', 0, 1);
			ok(ftruncate(small, 1));
			refused += !grown;
		}
		refused += try_names(round);
	}
	check(refused > ROUNDS);
	ok(fallocate(filler, PUNCH_HOLE, MIB + 1, MIB));
}

/* What was deleted is there for the very next call, though nobody has synced. */
CASE(refilled)
{
	off_t first = 0;

	for (int round = 0; round < 4; round++) {
		int fd = fill_device("filler");

		first = first ?: status(fd).st_size;
		check(status(fd).st_size >= first - 16 * PAGE);
		close(fd);
		ok(unlink("filler"));
	}
}

CASE(mapped_and_full)
{
	const long size = 8 * MIB;
	int sparse = create_sparse("sparse", size), allocated = create("allocated");

	ok(fallocate(allocated, 0, 0, size));
	fill_device("filler");
	check_eq(join(in_child(memset(map(allocated, size, MAP_SHARED), 'a', size))), 0);
	check_eq(join(in_child(memset(map(sparse, size, MAP_SHARED), 'b', size))), SIGBUS);
	check_memory(map(sparse, size, MAP_SHARED) + size / 2, 0, size / 2);
	check_file(allocated, 'a', 0, size);
	ok(unlink("filler"));
}

static struct statvfs space_now(void)
{
	struct statvfs space;

	ok(statvfs(".", &space));
	return space;
}

/* Small files go with their batch, and large ones to the reaper. */
CASE(freed_at_once)
{
	for (long pages = 1; pages <= 4096; pages *= 16) {
		for (int synced = 0; synced < 2; synced++) {
			for (int truncated = 0; truncated < 2; truncated++) {
				int fd = create_filled("file", 'a', pages * PAGE);
				long held = status(fd).st_blocks * 512 / PAGE;
				struct statvfs before, after;

				if (synced)
					ok(fsync(fd));
				close(fd);
				before = space_now();
				ok(truncated ? truncate("file", 0) : unlink("file"));
				after = space_now();
				/* The reaper's batch may have freed a page for the name, and one for the inode. */
				long more = (long)(after.f_bfree - before.f_bfree) - held;

				check(labs(more) <= (pages > 16) || (pages > 16 && more == 2 && !truncated));
				check(after.f_bfree < after.f_blocks);
				check_eq(before.f_files - before.f_ffree, 2);
				check_eq(after.f_files - after.f_ffree, 1 + truncated);
				unlink("file");
				check_eq(free_pages(), after.f_blocks - 1);
			}
		}
	}
}

/* Between them the processes never hold more than two thirds of what is free. */
CASE(contended)
{
	enum { PROCESSES = 16, ROUNDS = 100, LEN = 256 * KIB };
	pid_t children[PROCESSES];

	ok(fallocate(create("ballast"), 0, 0, free_pages() * PAGE - PROCESSES * LEN * 3 / 2));
	for (int i = 0; i < PROCESSES; i++) {
		children[i] = in_child(for (int round = 0; round < ROUNDS; round++) {
			int fd = create(numbered("file", i));

			if (round % 2)
				ok(fallocate(fd, 0, 0, LEN));
			else
				fill(fd, 'a', 0, LEN);
			close(fd);
			ok(unlink(numbered("file", i)));
		});
	}
	for (int i = 0; i < PROCESSES; i++)
		check_eq(join(children[i]), 0);
}

/* Takes every cell that a name of this length could have. */
static void use_up_names(int len)
{
	static int count;
	char name[300];

	do
		snprintf(name, sizeof(name), "d%d/%0*d", count % 8, len, count), count++;
	while (had_room(link("linked", name)));
}

CASE(changes_that_need_no_more_room)
{
	static const int lens[] = { 10, 80, 150, 210, 255 };
	static char value[20000];
	char names[COUNT(lens)][2][300];

	close(create("linked"));
	close(create("other"));
	close(create("doomed"));
	ok(setxattr("other", "user.kept", value, sizeof(value), 0));
	ok(setxattr("other", "user.gone", value, 1, 0));
	for (int i = 0; i < 8; i++)
		ok(mkdir(numbered("d", i), 0755));
	for (size_t i = 0; i < COUNT(lens); i++) {
		for (int side = 0; side < 2; side++)
			snprintf(names[i][side], sizeof(names[i][side]), "%0*d", lens[i], side);
		close(create(names[i][0]));
	}
	fill_device("filler");

	for (int round = 0; round < 100; round++) {
		for (size_t i = 0; i < COUNT(lens); i++) {
			use_up_names(lens[i]);
			ok(rename(names[i][round % 2], names[i][!(round % 2)]));
		}
		ok(renameat2(AT_FDCWD, names[0][!(round % 2)], AT_FDCWD, "doomed", RENAME_EXCHANGE));
	}
	check_eq(space_now().f_bfree, 0);
	ok(rename(names[0][0], "doomed"));
	ok(rename(names[1][0], "short"));
	ok(rename("short", names[2][1]));
	ok(removexattr("other", "user.gone"));
	ok(setxattr("other", "user.kept", value, sizeof(value), XATTR_REPLACE));
}

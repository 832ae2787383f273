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

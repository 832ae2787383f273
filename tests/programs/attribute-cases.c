// SPDX-License-Identifier: GPL-2.0
/* Extended attributes, times and the file system's own ioctls. */
#include <limits.h>
#include <linux/fs.h>
#include <sys/xattr.h>
#include <time.h>

#include "cases.h"

static char value[XATTR_SIZE_MAX + 1];

static int set_filled(const char *name, char byte, long len, int flags)
{
	return setxattr("file", name, memset(value, byte, len), len, flags);
}

CASE(xattrs)
{
	static const char names[] = "user.a\0trusted.b\0security.c";
	const long lens[] = { XATTR_SIZE_MAX, 0, 100 };
	const char *name = names;

	close(create("file"));
	check_errno(set_filled("user.a", 'x', 1, XATTR_REPLACE), ENODATA);
	for (size_t i = 0; i < COUNT(lens); i++, name += strlen(name) + 1) {
		ok(set_filled(name, 'x', 7, XATTR_CREATE));
		check_errno(set_filled(name, 'x', 1, XATTR_CREATE), EEXIST);
		ok(set_filled(name, 'a' + i, lens[i], XATTR_REPLACE));
	}
	ok(set_filled("user.gone", 'x', 1, 0));
	ok(removexattr("file", "user.gone"));
	check_errno(removexattr("file", "user.gone"), ENODATA);
	check_errno(set_filled("other.a", 'x', 1, 0), EOPNOTSUPP);

	cycle_mount();
	name = names;
	for (size_t i = 0; i < COUNT(lens); i++, name += strlen(name) + 1) {
		check_eq(getxattr("file", name, NULL, 0), lens[i]);
		check_eq(getxattr("file", name, value, XATTR_SIZE_MAX), lens[i]);
		check_memory(value, 'a' + i, lens[i]);
	}
	check_errno(getxattr("file", "security.c", value, 99), ERANGE);
	check_eq(listxattr("file", value, sizeof(names)), sizeof(names));
	check_errno(listxattr("file", value, sizeof(names) - 1), ERANGE);
	ok(seteuid(1));
	check_eq(listxattr("file", NULL, 0), sizeof(names) - sizeof("trusted.b"));
}

static long long change_time(void)
{
	struct stat status;

	ok(stat("file", &status));
	return status.st_ctim.tv_sec * 1000000000LL + status.st_ctim.tv_nsec;
}

CASE(same_xattr)
{
	long long before;

	close(create("file"));
	ok(set_filled("user.a", 'x', 7, 0));
	before = change_time();
	ok(set_filled("user.a", 'x', 7, 0));
	check_errno(set_filled("user.a", 'x', 7, XATTR_CREATE), EEXIST);
	ok(removexattr("file", "system.posix_acl_access"));
	check_eq(change_time(), before);
	cycle_mount();
	check_eq(change_time(), before);
	ok(set_filled("user.a", 'y', 7, 0));
	check(change_time() > before);
}

CASE(xattr_limits)
{
	char name[XATTR_NAME_MAX + 2] = "user.";

	close(create("file"));
	memset(name + 5, 'n', XATTR_NAME_MAX - 4);
	check_errno(set_filled(name, 'a', 1, 0), ERANGE);
	name[XATTR_NAME_MAX] = 0;
	ok(set_filled(name, 'a', 1, 0));
	check_errno(set_filled("user.long", 'a', XATTR_SIZE_MAX + 1, 0), E2BIG);
	for (int i = 0; i < 3; i++)
		ok(set_filled(numbered("user.", i), 'a', XATTR_SIZE_MAX, 0));
	check_errno(set_filled("user.3", 'a', XATTR_SIZE_MAX, 0), ENOSPC);
	check_errno(getxattr("file", "user.3", NULL, 0), ENODATA);
	check_eq(getxattr("file", name, NULL, 0), 1);
}

static struct statx extended_status(const char *name)
{
	struct statx result;

	ok(statx(AT_FDCWD, name, 0, STATX_BASIC_STATS | STATX_BTIME, &result));
	return result;
}

CASE(times)
{
	const struct timespec set[2] = { { -2000000000, 123456789 }, { 1LL << 33, 999999999 } };
	time_t start = time(NULL);
	struct statx born, now;

	close(create("file"));
	born = extended_status("file");
	check(born.stx_mask & STATX_BTIME);
	check(born.stx_btime.tv_sec >= start && born.stx_btime.tv_sec <= time(NULL) + 1);
	check(born.stx_attributes & born.stx_attributes_mask & STATX_ATTR_DAX);
	ok(utimensat(AT_FDCWD, "file", set, 0));

	cycle_mount();
	now = extended_status("file");
	check(!memcmp(&now.stx_btime, &born.stx_btime, sizeof(now.stx_btime)));
	check_eq(nanoseconds(status_of("file").st_atim), nanoseconds(set[0]));
	check_eq(nanoseconds(status_of("file").st_mtim), nanoseconds(set[1]));
}

static void set_flags(int fd, int flags)
{
	ok(ioctl(fd, FS_IOC_SETFLAGS, &flags));
}

CASE(protected)
{
	int fd = create_filled("immutable", 'a', PAGE), none = 0;
	char *memory = map(fd, PAGE, MAP_SHARED);
	struct stat before;

	*memory = 'a';
	ok(fchown(fd, 1, 1));
	set_flags(fd, FS_IMMUTABLE_FL);
	before = status(fd);
	/* As on ext4, the flag also binds those who have the file open. */
	check_errno(write(fd, "b", 1), EPERM);
	check_errno(ftruncate(fd, 0), EPERM);
	check_errno(fallocate(fd, PUNCH_HOLE, 0, 1), EPERM);
	check_errno(read(ok(open("/dev/zero", O_RDONLY)), memory, 1), EFAULT);
	check_memory(memory, 'a', PAGE);
	check_eq(nanoseconds(status(fd).st_mtim), nanoseconds(before.st_mtim));
	check_eq(nanoseconds(status(fd).st_ctim), nanoseconds(before.st_ctim));
	ok(munmap(memory, PAGE));
	set_flags(create("log"), FS_APPEND_FL);

	cycle_mount();
	check(extended_status("immutable").stx_attributes & STATX_ATTR_IMMUTABLE);
	check(extended_status("log").stx_attributes & STATX_ATTR_APPEND);
	check_errno(open("immutable", O_WRONLY | O_APPEND), EPERM);
	check_errno(unlink("immutable"), EPERM);
	check_errno(open("log", O_WRONLY), EPERM);
	check_errno(rename("log", "other"), EPERM);
	check_eq(write(ok(open("log", O_WRONLY | O_APPEND)), "a", 1), 1);

	fd = ok(open("immutable", O_RDONLY));
	check_eq(join(in_child(ok(setuid(1)); check_errno(ioctl(fd, FS_IOC_SETFLAGS, &none), EPERM))), 0);
	set_flags(fd, 0);
	ok(unlink("immutable"));
}

/* Prints the UUID as hexadecimal digits. The headers may predate this ioctl. */
CASE(print_uuid)
{
	struct {
		uint8_t len, bytes[16];
	} uuid;

	ok(ioctl(ok(open(".", O_RDONLY)), _IOR(0x15, 0, uuid), &uuid));
	for (int i = 0; i < uuid.len; i++)
		printf("%02x", uuid.bytes[i]);
}

CASE(frozen)
{
	int fd = create_filled("file", 'a', PAGE);
	char *memory = map(fd, PAGE, MAP_SHARED);
	pid_t writers[3];
	bool blocked = true;

	memory[0] = 'b';
	ok(ioctl(fd, FIFREEZE, 0));
	check_errno(ioctl(fd, FIFREEZE, 0), EBUSY);
	check_file(fd, 'b', 0, 1);
	ok(fsync(fd));
	writers[0] = in_child(memory[1] = 'c');
	writers[1] = in_child(fill(fd, 'c', 2, 1));
	writers[2] = in_child(ok(mkdir("directory", 0755)));
	for (size_t i = 0; i < COUNT(writers); i++)
		blocked &= is_blocked(writers[i]);
	ok(ioctl(fd, FITHAW, 0));
	check(blocked);
	for (size_t i = 0; i < COUNT(writers); i++)
		check_eq(join(writers[i]), 0);
	check_file(fd, 'c', 1, 2);
}

// SPDX-License-Identifier: GPL-2.0
/*
 * Copies each image to a device, mounts it, reads and changes all that it can, and unmounts it.
 * The images are damaged, so most errors are expected; the kernel's log is the real verdict.
 *
 * usage: use-images DEVICE MOUNTPOINT IMAGE...
 */
#include <dirent.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

enum {
	PAGE = 4096,
	MAPPED = 3 * PAGE,
	LARGEST_IMAGE = 4 << 20,
	/* No sample is deeper, so beyond this the walk is in a loop that the kernel should refuse. */
	DEEPEST = 16,
	MOST_NAMES = 1000,
	ERROR_COUNT_OFFSET = 2112,
};

static char buffer[LARGEST_IMAGE] __attribute__((aligned(PAGE)));
/* They last until the unmount, so that two files that share a page both have it mapped. */
static char *mappings[2 * MOST_NAMES];
static int mapped, met_damage, names;

static long seen(long result)
{
	met_damage |= result < 0 && errno == EUCLEAN;
	return result;
}

static void use_file(int dir, const char *name, int change)
{
	int fd = seen(openat(dir, name, change ? O_RDWR : O_RDONLY));
	off_t at = 0;
	char *map;

	if (fd < 0)
		return;
	for (int extents = 0; extents < 8; extents++) {
		at = seen(lseek(fd, at, SEEK_DATA));
		if (at < 0 || seen(pread(fd, buffer, 4 * PAGE, at)) <= 0)
			break;
		at += 4 * PAGE;
	}
	seen(flistxattr(fd, buffer, PAGE));
	seen(fgetxattr(fd, "user.large", buffer, 2 * PAGE));
	/* This faults the pages in, and gives an error where a load or store would give SIGBUS. */
	map = mmap(NULL, MAPPED, PROT_READ | (change ? PROT_WRITE : 0), MAP_SHARED, fd, 0);
	if (map != MAP_FAILED) {
		madvise(map, MAPPED, change ? MADV_POPULATE_WRITE : MADV_POPULATE_READ);
		mappings[mapped++] = map;
	}
	if (change) {
		seen(pwrite(fd, buffer, PAGE + 1, 5 * PAGE - 1));
		seen(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, PAGE, PAGE));
		seen(fsetxattr(fd, "user.new", "value", 5, 0));
		seen(ftruncate(fd, names % 2 * 100));
		seen(fsync(fd));
	}
	close(fd);
}

static void use_directory(int parent, const char *name, int change, int depth)
{
	int fd = seen(openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW));
	DIR *dir = fd < 0 ? NULL : fdopendir(fd);
	struct dirent *entry;
	struct stat about;

	if (!dir)
		return;
	if (depth > DEEPEST)
		errx(1, "a directory contains itself");
	while (errno = 0, entry = readdir(dir)) {
		const char *child = entry->d_name;

		if (child[0] == '.')
			continue;
		if (++names > MOST_NAMES)
			errx(1, "a listing does not end");
		if (seen(fstatat(fd, child, &about, AT_SYMLINK_NOFOLLOW)) < 0)
			continue;
		if (S_ISDIR(about.st_mode))
			use_directory(fd, child, change, depth + 1);
		else if (S_ISREG(about.st_mode))
			use_file(fd, child, change);
		else if (S_ISLNK(about.st_mode))
			seen(readlinkat(fd, child, buffer, PAGE));
		if (change && names % 3 == 0 && seen(renameat(fd, child, fd, ".moved")) == 0)
			child = ".moved";
		if (change)
			seen(unlinkat(fd, child, S_ISDIR(about.st_mode) ? AT_REMOVEDIR : 0));
	}
	seen(errno ? -1 : 0);
	if (change && seen(mkdirat(fd, ".new", 0700)) == 0)
		seen(unlinkat(fd, ".new", AT_REMOVEDIR));
	closedir(dir);
}

static void copy_image(const char *image, const char *device)
{
	int from = open(image, O_RDONLY), to = open(device, O_WRONLY | O_DIRECT | O_EXCL);
	ssize_t len = read(from, buffer, sizeof(buffer));

	if (len <= 0 || write(to, buffer, len) != len || fsync(to) < 0)
		err(1, "copying %s", image);
	close(from);
	close(to);
}

static int has_recorded_errors(const char *device)
{
	int fd = open(device, O_RDONLY | O_DIRECT);

	if (read(fd, buffer, PAGE) != PAGE)
		err(1, "reading %s", device);
	close(fd);
	return *(unsigned long *)(buffer + ERROR_COUNT_OFFSET) != 0;
}

int main(int argc, char **argv)
{
	int refused = 0, damaged = 0, unnoticed = 0;

	if (argc < 4)
		errx(2, "usage: use-images DEVICE MOUNTPOINT IMAGE...");
	for (int index = 3; index < argc; index++) {
		const char *options = index % 2 ? "errors=continue" : "errors=remount-ro";

		warnx("%s, %s", argv[index], options);
		copy_image(argv[index], argv[1]);
		if (mount(argv[1], argv[2], "pmfs_rs", 0, options) < 0) {
			if (errno != EUCLEAN && errno != EINVAL && errno != EROFS)
				err(1, "mount");
			refused++;
			continue;
		}
		met_damage = 0;
		for (int change = 0; change <= 1; change++) {
			names = 0;
			use_directory(AT_FDCWD, argv[2], change, 0);
		}
		while (mapped > 0)
			munmap(mappings[--mapped], MAPPED);
		if (umount(argv[2]) < 0)
			err(1, "umount");
		if (met_damage && !has_recorded_errors(argv[1]))
			errx(1, "EUCLEAN was returned and not recorded");
		damaged += met_damage;
		unnoticed += !met_damage;
	}
	printf("%d refused, %d gave EUCLEAN, %d unnoticed\n", refused, damaged, unnoticed);
	return 0;
}

// SPDX-License-Identifier: GPL-2.0
/*
 * Makes one kind of change to many names in the current directory, with no
 * process to start for each.
 *
 * usage: churn-names create|mkdir|link|symlink|chmod|rename|unlink|rmdir COUNT
 *
 * rename moves the files that create made, and unlink removes what it moved.
 */
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static int change(const char *kind, int number)
{
	char file[32], moved[32], own[32];

	snprintf(file, sizeof(file), "create-%d", number);
	snprintf(moved, sizeof(moved), "rename-%d", number);
	snprintf(own, sizeof(own), "%.8s-%d", strcmp(kind, "rmdir") ? kind : "mkdir", number);

	if (!strcmp(kind, "create")) {
		int fd = open(file, O_CREAT | O_EXCL | O_WRONLY, 0644);

		return fd < 0 ? fd : close(fd);
	}
	if (!strcmp(kind, "mkdir"))
		return mkdir(own, 0755);
	if (!strcmp(kind, "link"))
		return link(file, own);
	if (!strcmp(kind, "symlink"))
		return symlink(file, own);
	if (!strcmp(kind, "chmod"))
		return chmod(file, 0600);
	if (!strcmp(kind, "rename"))
		return rename(file, moved);
	if (!strcmp(kind, "unlink"))
		return unlink(moved);
	if (!strcmp(kind, "rmdir"))
		return rmdir(own);
	errx(2, "no such kind of change: %s", kind);
}

int main(int argc, char **argv)
{
	if (argc != 3)
		errx(2, "usage: churn-names KIND COUNT");
	for (int number = 0; number < atoi(argv[2]); number++)
		if (change(argv[1], number))
			err(1, "%s %d", argv[1], number);
	return 0;
}

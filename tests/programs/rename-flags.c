// SPDX-License-Identifier: GPL-2.0
/* usage: rename-flags FLAGS FROM TO, where FLAGS is a number for renameat2(2) */
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
	if (argc != 4)
		errx(2, "usage: rename-flags FLAGS FROM TO");
	if (renameat2(AT_FDCWD, argv[2], AT_FDCWD, argv[3], atoi(argv[1])))
		err(1, "%s", argv[2]);
	return 0;
}

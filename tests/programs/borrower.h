/* SPDX-License-Identifier: GPL-2.0 */
/* For cases that run under `pmfs run --eager`, in an empty coffer. */
#ifndef BORROWER_H
#define BORROWER_H

#include <sys/syscall.h>

#include "cases.h"

/* Whether the library has the file's offset: the kernel's is then far beyond any real one. */
static inline bool is_served(int fd)
{
	FILE *info = fopen(numbered("/proc/self/fdinfo/", fd), "r");
	long long position;

	check_eq(fscanf(info, "pos: %lld", &position), 1);
	fclose(info);
	return position > 1LL << 60;
}

/* Waits until the coffer is lent again, which it is not just after a recall for another process. */
static inline int served(int fd)
{
	for (int tries = 0; status(fd), !is_served(fd); tries++) {
		check(tries < 2000);
		usleep(10000);
	}
	return fd;
}

static inline int begin_file(const char *name, const char *text)
{
	int fd = served(create(name));

	check_eq(write(fd, text, strlen(text)), strlen(text));
	return fd;
}

static inline void check_text(int fd, const char *text)
{
	char found[100] = "";

	ok(pread(fd, found, sizeof(found) - 1, 0));
	if (strcmp(found, text))
		fail("the file has \"%s\", not \"%s\"", found, text);
}

static inline void recall(void)
{
	ok(syscall(SYS_faccessat, AT_FDCWD, ".", F_OK));
}

/* Makes the kernel's allocation number `nth` fail, or none. Tells whether the last such has failed. */
static inline bool fail_allocation(int nth)
{
	static int knob;
	char text[16] = "";
	bool has_fired;

	knob = knob ?: ok(open("/proc/self/fail-nth", O_RDWR));
	has_fired = syscall(SYS_pread64, knob, text, sizeof(text) - 1, 0) > 0 && !atoi(text);
	sprintf(text, "%d", nth);
	while (syscall(SYS_write, knob, text, strlen(text)) < 0)
		;
	return has_fired;
}

/* Tells the script, which waits for a line. */
static inline void stop(void)
{
	puts("ready");
	raise(SIGSTOP);
}

#endif

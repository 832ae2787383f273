// SPDX-License-Identifier: GPL-2.0
/*
 * Faults on each page of two files of 2 MiB at the same instant, from two processes, and prints how
 * many of the faults gave SIGBUS.
 * usage: twin-faults FILE FILE
 */
#include <fcntl.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PAGE = 4096, PAGES = 512 };

static sigjmp_buf after_the_fault;
static struct {
	atomic_int arrivals, refusals;
} *shared;

static void give_up(int signal)
{
	siglongjmp(after_the_fault, signal);
}

static void race_for(int fd, int page)
{
	volatile char *memory = mmap(NULL, PAGE, PROT_READ, MAP_SHARED, fd, page * PAGE);

	if (sigsetjmp(after_the_fault, 1)) {
		shared->refusals++;
		return;
	}
	for (shared->arrivals++; shared->arrivals < 2 * (page + 1);)
		;
	(void)*memory;
}

int main(int argc, char **argv)
{
	pid_t child;
	int fd;

	if (argc != 3)
		return 2;
	shared = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	signal(SIGBUS, give_up);
	child = fork();
	fd = open(argv[child ? 1 : 2], O_RDONLY);
	for (int page = 0; page < PAGES; page++)
		race_for(fd, page);
	if (child && wait(NULL) == child)
		printf("%d\n", shared->refusals);
	return 0;
}

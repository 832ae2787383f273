// SPDX-License-Identifier: GPL-2.0
/* Races, which the scheduler's real-time policies force to go one way. */
#include <linux/fs.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <sys/uio.h>

#include "cases.h"

#define SECOND 1000000000L

static void write_text(const char *path, const char *text)
{
	int fd = ok(open(path, O_WRONLY));

	check_eq(write(fd, text, strlen(text)), strlen(text));
	close(fd);
}

/* Waits until one of the task's files in /proc starts like this. */
static void await(pid_t task, const char *file, const char *start)
{
	char path[64], text[128];

	snprintf(path, sizeof(path), "/proc/%d/%s", task, file);
	for (int tries = 0; tries < 3000; tries++) {
		int fd = ok(open(path, O_RDONLY));

		text[ok(read(fd, text, sizeof(text) - 1))] = 0;
		close(fd);
		if (!strncmp(text, start, strlen(start)))
			return;
		usleep(10000);
	}
	fail("%s has %s, not %s", path, text, start);
}

/* If the caller wakes later than a second from now, it gets no CPU until let_run(). */
static void stall_after_a_second(void)
{
	struct sched_attr policy = {
		.size = sizeof(policy),
		.sched_policy = SCHED_DEADLINE,
		.sched_runtime = SECOND / 2,
		.sched_deadline = SECOND,
	};

	write_text("/proc/sys/kernel/sched_deadline_period_max_us", "1000000000");
	/* The first period must begin before it is made long, or it would count from the boot. */
	ok(syscall(SYS_sched_setattr, 0, &policy, 0));
	policy.sched_period = 1000 * SECOND;
	ok(syscall(SYS_sched_setattr, 0, &policy, 0));
}

static void let_run(pid_t task)
{
	ok(sched_setscheduler(task, SCHED_OTHER, &(struct sched_param){ 0 }));
}

/* Returns the only end of a pipe that holds on to the page, as a device does during DMA. */
static int pin(char *page)
{
	int ends[2];

	ok(pipe(ends));
	check_eq(vmsplice(ends[1], &(struct iovec){ page, PAGE }, 1, 0), PAGE);
	close(ends[1]);
	return ends[0];
}

/* The environment names the driver's file, UNBIND, and what to write to it, NAMESPACE. */
static pid_t start_removal(void)
{
	pid_t remover = in_child(closefrom(STDERR_FILENO + 1);
				 write_text(getenv("UNBIND"), getenv("NAMESPACE")));

	await(remover, "wchan", "dax_break_layout_final");
	return remover;
}

/* I/O that has pinned one page may have to fault on the next before it lets go. */
CASE(fault_during_removal)
{
	char *memory = map(create_filled("file", 'a', 2 * PAGE), 2 * PAGE, MAP_SHARED);
	int holder = pin(memory);
	pid_t remover = start_removal();

	/* This ends the process, and so releases the page, if the fault waits for the removal. */
	alarm(10);
	check_eq(join(in_child(close(holder); (void)*(volatile char *)(memory + PAGE))), SIGBUS);
	alarm(0);
	check(is_blocked(remover));
	close(holder);
	check_eq(join(remover), 0);
}

/* When the truncate wakes, it looks at the page's struct page, which goes with the device. */
CASE(truncate_during_removal)
{
	int fd = create_filled("file", 'a', PAGE), holder = pin(map(fd, PAGE, MAP_SHARED));
	pid_t truncater, remover;
	bool waited = true;

	truncater = in_child(close(holder); stall_after_a_second();
			     check_errno(ftruncate(fd, 0), EIO));
	await(truncater, "syscall", numbered("", SYS_ftruncate));
	usleep(1100000);
	remover = start_removal();

	close(holder);
	for (int looks = 0; looks < 7 && waited; looks++)
		waited = is_blocked(remover);
	check(is_blocked(truncater));
	let_run(truncater);
	check(waited);
	check_eq(join(truncater), 0);
	check_eq(join(remover), 0);
}

static void set_priority(int priority)
{
	ok(sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ priority }));
}

struct reader {
	volatile char *memory;
	int timer;
	long delay;
	volatile bool done;
};

static void *set_timer_and_load(void *argument)
{
	struct reader *reader = argument;
	struct itimerspec once = { .it_value.tv_nsec = reader->delay };

	set_priority(1);
	ok(timerfd_settime(reader->timer, 0, &once, NULL));
	(void)*reader->memory;
	reader->done = true;
	return NULL;
}

/*
 * While frozen, a last page with stale bytes past the end is shown as a copy. This thaws and stores
 * so many nanoseconds into the fault that asks for one. It tells whether that was still under way.
 */
static bool thaw_during_fault(long delay)
{
	int fd = create_filled("file", 'a', PAGE);
	volatile char *stored = map(fd, PAGE, MAP_SHARED);
	struct reader reader = {
		.memory = map(fd, PAGE, MAP_SHARED),
		.timer = ok(timerfd_create(CLOCK_MONOTONIC, 0)),
		.delay = delay,
	};
	pthread_t thread;
	uint64_t expiries;
	bool interrupted;

	ok(ftruncate(fd, 1));
	ok(ioctl(fd, FIFREEZE, 0));
	check_eq(pthread_create(&thread, NULL, set_timer_and_load, &reader), 0);
	ok(read(reader.timer, &expiries, sizeof(expiries)));
	interrupted = !reader.done;
	ok(ioctl(fd, FITHAW, 0));
	*stored = 'b';
	check_eq(pthread_join(thread, NULL), 0);

	/* This store needs no fault, so nothing would take away a copy that is still there. */
	*stored = 'c';
	if (*reader.memory != 'c')
		fail("a thaw after %ld ns leaves '%c' mapped", delay, *reader.memory);
	check_memory((char *)reader.memory + 1, 0, PAGE - 1);
	ok(munmap((char *)stored, PAGE));
	ok(munmap((char *)reader.memory, PAGE));
	close(reader.timer);
	close(fd);
	ok(unlink("file"));
	return interrupted;
}

/* On one CPU whose clock counts instructions, the delays step through the whole fault. */
CASE(thaw)
{
	int rounds = 0;
	long delay = 1000;

	set_priority(2);
	for (; thaw_during_fault(delay); delay += delay / 32)
		rounds++;
	printf("%d thaws within a fault of %ld ns\n", rounds, delay);
	check(rounds >= 32);
}

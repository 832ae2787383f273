// SPDX-License-Identifier: GPL-2.0
/* Many processes at once. */
#include <time.h>

#include "cases.h"

enum { MOST_WORKERS = 16 };

static void run_workers(int count, void (*work)(int))
{
	pid_t workers[MOST_WORKERS];

	for (int i = 0; i < count; i++)
		workers[i] = in_child(srandom(i + 1); work(i));
	for (int i = 0; i < count; i++)
		check_eq(join(workers[i]), 0);
}

enum { QUARTERS = 4, BLOCKS = 32 * MIB / PAGE, QUARTER = BLOCKS / QUARTERS };

/* The byte that each block was last filled with, shared among the workers. */
static char *last_written;

/* Half of the workers write through a mapping, so that faults race with write(). */
static void write_quarter(int quarter)
{
	int fd = reopen("file");
	char *memory = map(fd, BLOCKS * PAGE, MAP_SHARED);

	for (int step = 0; step < QUARTER; step++) {
		long block = quarter * QUARTER + random() % QUARTER;
		char byte = last_written[block] = 1 + step % 100;

		if (quarter % 2)
			memset(memory + block * PAGE, byte, PAGE);
		else
			fill(fd, byte, block * PAGE, PAGE);
	}
}

static void check_blocks(void)
{
	int fd = reopen("file");

	for (long block = 0; block < BLOCKS; block++)
		check_file(fd, last_written[block], block * PAGE, PAGE);
}

CASE(quarters)
{
	last_written = map(-1, BLOCKS, MAP_SHARED | MAP_ANONYMOUS);
	create_sparse("file", BLOCKS * PAGE);
	run_workers(QUARTERS, write_quarter);
	check_blocks();
	cycle_mount();
	check_blocks();
}

static long memory_figure(const char *key)
{
	char text[PAGE] = { 0 };
	int fd = ok(open("/proc/meminfo", O_RDONLY));

	ok(read(fd, text, sizeof(text) - 1));
	close(fd);
	return atol(strstr(text, key) + strlen(key)) * KIB;
}

static long unreclaimable_memory(void)
{
	return memory_figure("SUnreclaim:") + memory_figure("VmallocUsed:");
}

static time_t deadline;

static void churn_files(int worker)
{
	for (long step = 0; time(NULL) < deadline; step++) {
		const char *name = numbered("file", step * MOST_WORKERS + worker);
		long len = 1 + random() % (3 * PAGE);
		int fd = create_filled(name, step, len);

		ok(fsync(fd));
		check_file(fd, step, 0, len);
		close(fd);
		ok(unlink(name));
	}
}

/* Runs for CHURN_SECONDS. The first of its rounds brings the caches to their size. */
CASE(churn)
{
	enum { ROUNDS = 3, MOST_GROWTH = 8 * MIB };
	long empty = free_pages(), settled = 0;

	for (int round = 0; round < ROUNDS; round++) {
		deadline = time(NULL) + atoi(getenv("CHURN_SECONDS")) / ROUNDS;
		run_workers(MOST_WORKERS, churn_files);
		check_eq(free_pages(), empty);
		settled = settled ?: unreclaimable_memory();
		printf("round %d: %ld KiB unreclaimable\n", round, unreclaimable_memory() / KIB);
		check(unreclaimable_memory() < settled + MOST_GROWTH);
	}
}

enum { CROWD = 200000 };

static void create_crowd(int worker)
{
	for (long i = 0; i < CROWD; i++)
		close(create(numbered("file", worker * CROWD + i)));
}

static void unlink_crowd(int worker)
{
	for (long i = 0; i < CROWD; i++)
		ok(unlink(numbered("file", worker * CROWD + i)));
}

CASE(crowd)
{
	run_workers(4, create_crowd);
	run_workers(4, unlink_crowd);
}

// SPDX-License-Identifier: GPL-2.0
/* Mappings of files. */
#include <sched.h>
#include <sys/resource.h>
#include <sys/uio.h>

#include "cases.h"

CASE(shared)
{
	int fd = create_filled("file", 'a', 2 * PAGE + 10);
	char *one = map(fd, 3 * PAGE, MAP_SHARED), *other = map(fd, 3 * PAGE, MAP_SHARED);
	struct timespec long_ago[2] = { { .tv_sec = 1 }, { .tv_sec = 1 } };

	check_memory(one, 'a', 2 * PAGE + 10);
	check_memory(one + 2 * PAGE + 10, 0, PAGE - 10);
	ok(futimens(fd, long_ago));
	memset(one, 'b', PAGE);
	check_memory(other, 'b', PAGE);
	check_file(fd, 'b', 0, PAGE);
	fill(fd, 'c', PAGE, PAGE);
	check_memory(one + PAGE, 'c', PAGE);
	ok(munmap(one, 3 * PAGE));
	ok(munmap(other, 3 * PAGE));

	cycle_mount();
	fd = reopen("file");
	check_file(fd, 'b', 0, PAGE);
	check(status(fd).st_mtime > 1);
}

CASE(private)
{
	int fd = create_filled("file", 'a', 2 * PAGE);
	char *memory;

	ok(ftruncate(fd, 3 * PAGE));
	memory = map(fd, 3 * PAGE, MAP_PRIVATE);
	memory[0] = memory[2 * PAGE] = 'b';
	check_memory(memory + 1, 'a', 2 * PAGE - 1);
	check_memory(memory + 2 * PAGE + 1, 0, PAGE - 1);
	ok(msync(memory, 3 * PAGE, MS_SYNC));
	check_file(fd, 'a', 0, 2 * PAGE);
	check_eq(lseek(fd, 0, SEEK_HOLE), 2 * PAGE);
	fill(fd, 'c', 0, 2 * PAGE);
	check_eq(memory[0], 'b');
	check_memory(memory + PAGE, 'c', PAGE);
}

/* Stores into a hole of a new file, calls persist, and loses all that is not durable. */
static void check_store_survives(int flags, void (*persist)(char *))
{
	int fd = create_sparse("file", 3 * PAGE);
	char *memory = map(fd, 3 * PAGE, flags);

	memory[PAGE] = 'a';
	persist(memory + PAGE);
	shut_down(fd);
	ok(munmap(memory, 3 * PAGE));

	cycle_mount();
	fd = reopen("file");
	check_file(fd, 0, 0, PAGE);
	check_file(fd, 'a', PAGE, 1);
	check_file(fd, 0, PAGE + 1, 2 * PAGE - 1);
}

static void persist_by_msync(char *page)
{
	ok(msync(page, PAGE, MS_SYNC));
}

static void persist_by_flush(char *line)
{
#ifdef __x86_64__
	asm volatile("clflush (%0); sfence" : : "r"(line) : "memory");
#else
	asm volatile("dc cvac, %0; dsb sy" : : "r"(line) : "memory");
#endif
}

CASE(msync_is_durable)
{
	check_store_survives(MAP_SHARED, persist_by_msync);
}

CASE(map_sync_is_durable)
{
	check_store_survives(MAP_SHARED_VALIDATE | MAP_SYNC, persist_by_flush);
}

CASE(map_sync_is_refused)
{
	int fd = create_sparse("file", PAGE);

	check_errno(mmap(NULL, PAGE, PROT_WRITE, MAP_SHARED_VALIDATE | MAP_SYNC, fd, 0), EOPNOTSUPP);
}

static long faults(void)
{
	struct rusage usage;

	ok(getrusage(RUSAGE_SELF, &usage));
	return usage.ru_minflt + usage.ru_majflt;
}

/* Flushing a dirty page also protects it, so that the next store faults. */
static bool was_flushed(volatile char *page)
{
	long before = faults();

	(*page)++;
	return faults() > before;
}

CASE(flushed)
{
	int fd = create_filled("file", 'a', PAGE);
	char *memory = map(fd, PAGE, MAP_SHARED);

	close(create("old"));
	*memory = 'b';
	check(!was_flushed(memory));
	ok(msync(memory, PAGE, MS_SYNC));
	check(was_flushed(memory));
	ok(fsync(fd));
	check(was_flushed(memory));
	ok(fdatasync(fd));
	check(was_flushed(memory));
	ok(rename("file", "old"));
	check(was_flushed(memory));
	close(create("other"));
	check(!was_flushed(memory));
	ok(renameat2(AT_FDCWD, "other", AT_FDCWD, "old", RENAME_EXCHANGE));
	check(was_flushed(memory));
}

#define LARGE (64 * MIB)

static void check_huge_faults(int fd, const char *what)
{
	char *memory = map(fd, LARGE, MAP_SHARED);
	long before = faults(), taken;

	for (long at = 0; at < LARGE; at += PAGE)
		memory[at] = 1;
	taken = faults() - before;
	printf("%s: %ld faults\n", what, taken);
	/* A single fallback to small pages would add 511. */
	if (taken > LARGE / HUGE_PAGE + 4)
		fail("%s: %ld faults for %ld large pages", what, taken, LARGE / HUGE_PAGE);
	ok(munmap(memory, LARGE));
	close(fd);
	ok(unlink(what));
	/* There is room for only one such file, and large ones are freed in the background. */
	sync();
}

CASE(huge)
{
	int fd = create("allocated");

	ok(fallocate(fd, 0, 0, LARGE));
	check_huge_faults(fd, "allocated");
	check_huge_faults(create_sparse("sparse", LARGE), "sparse");
	check_huge_faults(create_filled("written", 'a', LARGE), "written");
}

/* The scheduler may do this at any time. It remains free to move the caller again. */
static void move_to_another_cpu(void)
{
	cpu_set_t all, others;

	ok(sched_getaffinity(0, sizeof(all), &all));
	others = all;
	CPU_CLR(ok(sched_getcpu()), &others);
	if (CPU_COUNT(&others))
		ok(sched_setaffinity(0, sizeof(others), &others));
	ok(sched_setaffinity(0, sizeof(all), &all));
}

/* Writes, in small files, about twice what a file system of 128 MiB holds. A few files stay. */
CASE(age)
{
	enum { PLACES = 1000, STEPS = 8000, MOST_BYTES = 64 * KIB, SYNC_EVERY = 200 };

	for (int step = 0; step < STEPS; step++) {
		const char *name = numbered("small", random() % PLACES);

		unlink(name);
		close(create_filled(name, 'a', 1 + random() % MOST_BYTES));
		if (step % SYNC_EVERY == 0)
			sync();
		if (step == STEPS / 2)
			move_to_another_cpu();
	}
	for (int place = 0; place < PLACES; place++)
		if (place % 4)
			unlink(numbered("small", place));
	sync();
}

static void check_hole_filled_then_dropped(long size)
{
	int fd = create_sparse(numbered("file", size), size);
	char *memory = map(fd, size, MAP_SHARED);

	check_memory(memory, 0, size);
	fill(fd, 'a', PAGE + 1, 100);
	check_memory(memory + PAGE + 1, 'a', 100);
	check_memory(memory, 0, PAGE + 1);
	ok(ftruncate(fd, 0));
	sync();
	close(create_filled(numbered("heir", size), 'x', size));
	check_eq(signal_from_load(memory + PAGE), SIGBUS);
	ok(ftruncate(fd, size));
	check_memory(memory, 0, size);
}

CASE(coherent)
{
	check_hole_filled_then_dropped(3 * PAGE);
	check_hole_filled_then_dropped(2 * HUGE_PAGE);
}

CASE(punched)
{
	const int modes[] = { PUNCH_HOLE, FALLOC_FL_ZERO_RANGE };
	const long size = 2 * HUGE_PAGE, start = PAGE + 7, len = 3 * PAGE;

	for (size_t i = 0; i < COUNT(modes); i++) {
		int fd = create_sparse(numbered("file", i), size), heir;
		char *memory = memset(map(fd, size, MAP_SHARED), 'a', size);

		ok(fallocate(fd, modes[i], start, len));
		sync();
		heir = create_filled(numbered("heir", i), 'x', len);
		check_memory(memory, 'a', start);
		check_memory(memory + start, 0, len);
		check_memory(memory + start + len, 'a', size - start - len);
		memset(memory + start, 'b', len);
		check_file(fd, 'b', start, len);
		check_file(heir, 'x', 0, len);
	}
}

/* A pipe holds on to the pages that vmsplice() gives it, as a device does during DMA. */
CASE(pinned)
{
	for (int punch = 0; punch < 2; punch++) {
		int fd = create_filled(numbered("file", punch), 'a', PAGE), pipe_ends[2];
		struct iovec page = { map(fd, PAGE, MAP_SHARED), PAGE };
		char bytes[PAGE];
		pid_t child;

		ok(pipe(pipe_ends));
		check_eq(vmsplice(pipe_ends[1], &page, 1, 0), PAGE);
		child = in_child(ok(punch ? fallocate(fd, PUNCH_HOLE, 0, PAGE) : ftruncate(fd, 0)));
		check(is_blocked(child));
		check_eq(read(pipe_ends[0], bytes, PAGE), PAGE);
		check_memory(bytes, 'a', PAGE);
		check_eq(join(child), 0);
		check_eq(status(fd).st_blocks, 0);
	}
}

enum growth { BY_TRUNCATE, BY_FALLOCATE, BY_WRITE, GROWTHS };

/* Makes the file MIB + 1 bytes long, and writes nothing but a zero. */
static void grow(int fd, enum growth how)
{
	if (how == BY_TRUNCATE)
		ok(ftruncate(fd, MIB + 1));
	else if (how == BY_FALLOCATE)
		ok(fallocate(fd, 0, 0, MIB + 1));
	else
		fill(fd, 0, MIB, 1);
}

static void check_zeros_after(const char *name, long kept)
{
	int fd = reopen(name);
	char *memory = map(fd, MIB + 1, MAP_SHARED);

	check_memory(memory, 'a', kept);
	check_memory(memory + kept, 0, MIB + PAGE - kept);
	check_file(fd, 0, kept, MIB + 1 - kept);
	ok(munmap(memory, MIB + 1));
}

CASE(regrown)
{
	const long sizes[] = { 0, 7, PAGE + 1 }, files = COUNT(sizes) * GROWTHS;

	for (long i = 0; i < files; i++) {
		int fd = create_filled(numbered("file", i), 'a', 3 * PAGE);

		ok(ftruncate(fd, sizes[i / GROWTHS]));
		grow(fd, i % GROWTHS);
		check_zeros_after(numbered("file", i), sizes[i / GROWTHS]);
	}
	cycle_mount();
	for (long i = 0; i < files; i++)
		check_zeros_after(numbered("file", i), sizes[i / GROWTHS]);
}

CASE(stored_past_the_end)
{
	for (int how = 0; how < GROWTHS; how++) {
		int fd = create_filled(numbered("file", how), 'a', 10);
		char *memory = map(fd, 2 * PAGE, MAP_SHARED);

		memset(memory + 10, 'x', PAGE - 10);
		check_eq(signal_from_load(memory + PAGE), SIGBUS);
		grow(fd, how);
		check_zeros_after(numbered("file", how), 10);
	}
}

/* The copy faults on the very file that the call has locked. */
CASE(own_buffer)
{
	int fd = create_filled("file", 'a', PAGE);
	char *memory;

	ok(ftruncate(fd, 6 * PAGE));
	memory = map(fd, 6 * PAGE, MAP_SHARED);
	check_eq(pwrite(fd, memory, PAGE, PAGE), PAGE);
	check_eq(pread(fd, memory + 2 * PAGE, 2 * PAGE, 0), 2 * PAGE);
	check_eq(pwrite(fd, memory + 4 * PAGE, PAGE, 4 * PAGE), PAGE);
	check_eq(pread(fd, memory + 5 * PAGE, PAGE, 5 * PAGE), PAGE);
	check_file(fd, 'a', 0, 4 * PAGE);
	check_file(fd, 0, 4 * PAGE, 2 * PAGE);
}

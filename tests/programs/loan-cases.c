// SPDX-License-Identifier: GPL-2.0
/* What ends a loan under `pmfs run --eager`, and what does not. The current directory is an empty coffer. */
#include <pthread.h>
#include <sys/uio.h>

#include "borrower.h"

#define THREADS 8
#define ROUNDS 1500

CASE(stop_after_its_own_syncs)
{
	int fd = begin_file("first", "kept");

	sync();
	check(is_served(fd));
	begin_file("second", "kept");
	ok(syncfs(fd));
	check(is_served(fd));
	stop();
}

CASE(stop_with_calls_in_the_log)
{
	begin_file("first", "kept");
	sync();
	begin_file("second", "kept");
	stop();
}

CASE(a_sync_gives_back_what_was_freed)
{
	int fd = begin_file("small", "");
	long before = free_pages();

	ok(close(create_filled("large", 'x', 20 * MIB)));
	check(free_pages() < before - 16 * MIB / PAGE);
	check(is_served(fd));
	ok(unlink("large"));
	check(free_pages() > before - 4 * MIB / PAGE);
}

static void *append_through_copies(void *)
{
	int fd = ok(open("log", O_WRONLY | O_APPEND));

	for (int round = 0; round < ROUNDS; round++) {
		int copy = ok(dup(fd));

		check_eq(write(copy, "a", 1), 1);
		ok(close(copy));
		check_eq(write(fd, "b", 1), 1);
		ok(close(reopen("log")));
	}
	return NULL;
}

CASE(threads_copy_and_close_descriptors)
{
	int fd = begin_file("log", "");
	pthread_t threads[THREADS];

	for (int number = 0; number < THREADS; number++)
		check_eq(pthread_create(&threads[number], NULL, append_through_copies, NULL), 0);
	for (int number = 0; number < THREADS; number++)
		pthread_join(threads[number], NULL);
	check_eq(status(fd).st_size, 2 * THREADS * ROUNDS);
}

/* There are more of them than slots. */
CASE(files_that_are_closed_unseen_give_their_slots_back)
{
	int fd = begin_file("file", "");

	for (int round = 0; round < 3000; round++) {
		int other = reopen("file");

		ok(round % 3 ? syscall(SYS_close, other) : close(other));
	}
	check(is_served(fd));
}

CASE(each_change_shows_through_recalls)
{
	int fd = begin_file("file", "a");
	long long last = 0;

	for (int round = 0; round < 300; round++) {
		for (int change = 0; change <= round % 3; change++) {
			long long time;

			if (round % 5 == change)
				check_eq(syscall(SYS_pwrite64, fd, "b", 1, 0), 1);
			else
				check_eq(pwrite(fd, "b", 1, 0), 1);
			time = nanoseconds(status(fd).st_mtim);
			check(time > last);
			last = time;
		}
		recall();
	}
}

CASE(a_sync_gives_back_an_orphan_from_before_the_loan)
{
	long before = free_pages();
	int fd = create_filled("large", 'x', 20 * MIB);

	ok(unlink("large"));
	check(free_pages() < before - 16 * MIB / PAGE);
	ok(close(served(fd)));
	check(free_pages() > before - 4 * MIB / PAGE);
}

CASE(append_after_a_stop)
{
	int fd = begin_file("file", "a");

	sync();
	stop();
	check_eq(write(fd, "b", 1), 1);
	raise(SIGSTOP);
}

/* The tracer looks at what follows getppid. */
CASE(files_that_had_copies_take_turns)
{
	int fds[] = { begin_file("one", ""), begin_file("other", "") };

	for (size_t at = 0; at < COUNT(fds); at++)
		ok(close(ok(dup(fds[at]))));
	getppid();
	for (int round = 0; round < 1000; round++)
		check_eq(lseek(fds[round % 2], 0, SEEK_CUR), 0);
}

CASE(reads_fill_their_buffers_and_no_more)
{
	static char wanted[3 * PAGE], found[3 * PAGE];
	const size_t lengths[] = { 0, 2 * KIB - 9, 2 * PAGE - 9 };
	int fd = begin_file("file", "");

	for (size_t at = 0; at < sizeof(wanted); at++)
		wanted[at] = 1 + at % 251;
	check_eq(write(fd, wanted, sizeof(wanted)), sizeof(wanted));
	for (size_t round = 0; round < COUNT(lengths) * 18 * 9; round++) {
		size_t len = lengths[round / 9 / 18] + round / 9 % 18, from = round % 9, to = round % 5;
		struct iovec only = { (char *)memset(found, 0, sizeof(found)) + to, len };

		check_eq(round % 2 ? preadv(fd, &only, 1, from) : pread(fd, only.iov_base, len, from), len);
		check_memory(found, 0, to);
		check(!memcmp(found + to, wanted + from, len));
		check_memory(found + to + len, 0, 16);
	}
	check(is_served(fd));
}

/* A stat is not told of the umask, and must not keep the next call from learning of it. */
CASE(a_umask_from_before_a_stat_holds)
{
	int fd = begin_file("file", "");

	for (int mask = 0; mask <= 077; mask += 7) {
		const char *name = strdup(numbered("", mask));

		umask(mask);
		status_of("file");
		ok(mask % 2 ? mkdir(name, 0777) : close(ok(open(name, O_CREAT | O_WRONLY, 0777))));
		check_eq(status_of(name).st_mode & 0777, 0777 & ~mask);
	}
	check(is_served(fd));
}

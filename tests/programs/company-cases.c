// SPDX-License-Identifier: GPL-2.0
/* What else a program does while the library serves it: signals, other threads, new credentials, the loader. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <sys/time.h>

#include "borrower.h"

static atomic_bool is_over;

static void recall_in_handler(int)
{
	int before = errno;

	recall();
	errno = before;
}

CASE(an_open_that_is_cut_short_keeps_the_locks)
{
	const struct itimerval often = { { 0, 40000 }, { 0, 40000 } };
	int fd = served(create("file"));

	signal(SIGALRM, recall_in_handler);
	ok(setitimer(ITIMER_REAL, &often, NULL));
	for (time_t end = time(NULL) + 10; time(NULL) < end;) {
		struct flock lock = { .l_type = F_WRLCK };
		int other;

		ok(fcntl(fd, F_SETLK, &lock));
		other = ok(open("file", O_RDONLY));
		ok(fcntl(fd, F_OFD_GETLK, &lock));
		check_eq(lock.l_type, F_WRLCK);
		close(other);
	}
}

static void *open_and_close(void *)
{
	while (!is_over)
		close(ok(open("file", O_RDWR)));
	return NULL;
}

static void *write_to_new_numbers(void *)
{
	while (!is_over) {
		uint64_t one = 1;
		int fd = ok(eventfd(0, 0));

		check_eq(write(fd, &one, sizeof(one)), sizeof(one));
		close(fd);
	}
	return NULL;
}

CASE(a_number_that_is_being_closed_reaches_its_new_file)
{
	int fd = served(create("file"));
	pthread_t threads[6];

	for (size_t i = 0; i < COUNT(threads); i++)
		check_eq(pthread_create(&threads[i], NULL,
					i % 2 ? open_and_close : write_to_new_numbers, NULL), 0);
	sleep(8);
	is_over = true;
	for (size_t i = 0; i < COUNT(threads); i++)
		pthread_join(threads[i], NULL);
	check_eq(status(fd).st_size, 0);
}

static void *move_about(void *)
{
	for (int turn = 0; !is_over; turn++)
		ok(syscall(SYS_chdir, turn % 2 ? "/" : "/usr"));
	return NULL;
}

/* The name exists only in the coffer, which another thread leaves for good. */
CASE(the_working_directory_changes_under_a_call)
{
	int home = ok(open(".", O_RDONLY)), fd = begin_file("only here", "abc");
	pthread_t thread;
	struct stat found;

	for (int round = 0; round < 20; round++) {
		is_over = false;
		served(fd);
		check_eq(pthread_create(&thread, NULL, move_about, NULL), 0);
		for (int call = 0, has_left = 0; call < 300 || !has_left; call++) {
			if (stat("only here", &found)) {
				check_eq(errno, ENOENT);
				has_left = 1;
			} else {
				check(!has_left && found.st_size == 3);
			}
		}
		is_over = true;
		pthread_join(thread, NULL);
		ok(fchdir(home));
	}
}

CASE(writes_stay_whole_under_new_credentials)
{
	static char bytes[1000001];

	for (int appends = 0; appends < 2; appends++) {
		int fd = ok(open(appends ? "log" : "file", O_RDWR | O_CREAT | (appends ? O_APPEND : 0), 0600));

		for (int round = 0; round < 12; round++) {
			check_eq(write(served(fd), "a", 1), 1);
			ok(setgid(getgid()));
			check_eq(write(fd, memset(bytes, 'b', sizeof(bytes)), sizeof(bytes)), sizeof(bytes));
		}
		check_eq(lseek(fd, 0, SEEK_CUR), 12 * (sizeof(bytes) + 1));
		for (int round = 0; round < 12; round++) {
			check_eq(pread(fd, bytes, sizeof(bytes), round * (sizeof(bytes) + 1) + 1), sizeof(bytes));
			check_memory(bytes, 'b', sizeof(bytes));
		}
	}
}

/* For a coffer of 4 MiB, so that each append ends short and is taken back. */
CASE(a_short_append_finds_no_memory)
{
	static char bytes[8 << 20];
	int nth = 0, fd = ok(open("log", O_WRONLY | O_CREAT | O_APPEND, 0600));
	bool has_fired;

	do {
		long written;

		nth += 1 + nth / 12;
		ok(ftruncate(fd, 0));
		served(fd);
		fail_allocation(nth);
		written = write(fd, bytes, sizeof(bytes));
		has_fired = fail_allocation(0);
		check_eq(status(fd).st_size, written < 0 ? 0 : written);
	} while (has_fired);
	check(nth > 10);
}

CASE(file_calls_leave_the_loader_alone)
{
	check(!dlopen("/no/such.so", RTLD_NOW));
	check_errno(faccessat(AT_FDCWD, "/no/such.so", F_OK, 0), ENOENT);
	check_errno(lockf(-1, F_TEST, 0), EBADF);
	check(dlerror());
}

static void note_signal(int)
{
	is_over = true;
}

CASE(a_directory_that_is_watched_from_now_on_gives_its_signal)
{
	int dir = ok(open(".", O_RDONLY));

	served(create("file"));
	signal(SIGIO, note_signal);
	ok(fcntl(dir, F_NOTIFY, DN_CREATE));
	ok(mkdir("new", 0700));
	check(is_over);
}

static void *look_at(void *path)
{
	struct stat found;

	stat(path, &found);
	return NULL;
}

static void *ask_status(void *fd)
{
	while (!is_over)
		status(*(int *)fd);
	return NULL;
}

CASE(flags_that_a_duplicate_gets_hold_for_the_original)
{
	int fd = begin_file("file", "a");
	pthread_t thread;
	long size = 1;

	check_eq(pthread_create(&thread, NULL, ask_status, &fd), 0);
	for (time_t end = time(NULL) + 8; time(NULL) < end;) {
		int twin = ok(dup(fd));

		ok(fcntl(twin, F_SETFL, O_APPEND));
		ok(lseek(fd, 0, SEEK_SET));
		check_eq(write(fd, "b", 1), 1);
		check_eq(status(fd).st_size, ++size);
		ok(fcntl(twin, F_SETFL, 0));
		close(twin);
	}
	is_over = true;
	pthread_join(thread, NULL);
}

CASE(a_path_that_has_ended_a_loan_is_served_in_the_next)
{
	int fd = served(create("file"));
	char path[4096];

	check(getcwd(path, sizeof(path) - 8));
	strcat(path, "/file");
	status_of(path);
	served(fd);
	status_of(path);
	check(is_served(fd));
}

/* SLOW names a path whose file system does not answer. */
CASE(a_slow_file_system_holds_no_other_thread_up)
{
	pthread_t thread;

	if (getenv("LENT"))
		served(create("first"));
	check_eq(pthread_create(&thread, NULL, look_at, getenv("SLOW")), 0);
	sleep(1);
	alarm(20);
	recall();
	status_of("/etc");
	check_text(begin_file("file", "a"), "a");
	check_eq(pthread_tryjoin_np(thread, NULL), EBUSY);
	stop();
}

// SPDX-License-Identifier: GPL-2.0
/* What a program sees under `pmfs run --eager`. The current directory is an empty coffer. */
#include <dirent.h>
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/inotify.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>

#include "borrower.h"
#include "loan.h"

#define RECORD 100
#define THREADS 3

static int log_fd;

/* Where the loan is mapped, or null. */
static char *find_loan(void)
{
	FILE *maps = fopen("/proc/self/maps", "r");
	char line[256], *found = NULL;

	while (fgets(line, sizeof(line), maps)) {
		if (strstr(line, "[pmfs_rs loan]"))
			found = (char *)strtoul(line, NULL, 16);
	}
	fclose(maps);
	return found;
}

static long long now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return nanoseconds(time);
}

static void *shared_memory(void)
{
	return map(-1, PAGE, MAP_SHARED | MAP_ANONYMOUS);
}

CASE(no_system_calls)
{
	int fd = served(create("file"));
	char page[PAGE];

	/* This marks the start for strace. */
	getppid();
	for (int number = 0; number < 2000; number++) {
		check_eq(write(fd, memset(page, number, PAGE), PAGE), PAGE);
		check_eq(pwrite(fd, page, 10, 0), 10);
		ok(lseek(fd, -PAGE, SEEK_CUR));
		check_eq(read(fd, memset(page, ~number, PAGE), PAGE), PAGE);
		check_memory(page, number, PAGE);
		check_eq(status(fd).st_size, (number + 1) * PAGE);
		if (number % 100 == 0)
			ok(fsync(fd));
	}
	_exit(0);
}

CASE(offsets_are_shared)
{
	int fd = begin_file("file", "a"), copy = ok(dup(fd));
	char command[32];

	check_eq(write(copy, "b", 1), 1);
	check(is_served(copy));
	join(in_child(check_eq(write(fd, "c", 1), 1)));
	check_eq(write(served(fd), "d", 1), 1);
	sprintf(command, "printf e >&%d", fd);
	check_eq(system(command), 0);
	check_eq(write(served(copy), "f", 1), 1);
	check_eq(syscall(SYS_write, fd, "g", 1), 1);
	check_eq(write(served(fd), "h", 1), 1);
	check_text(fd, "abcdefgh");
	sprintf(command, "printf i >&%d; cat file", fd);
	ok(execlp("sh", "sh", "-c", command, NULL));
}

CASE(a_descriptor_is_passed_on)
{
	union {
		struct cmsghdr header;
		char room[CMSG_SPACE(sizeof(int))];
	} control = { .header = { CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS } };
	struct msghdr message = { .msg_control = &control, .msg_controllen = sizeof(control) };
	int ends[2], fd, *passed = (int *)CMSG_DATA(&control.header);
	pid_t child;

	ok(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends));
	child = in_child(ok(recvmsg(ends[1], &message, 0)); check_eq(write(*passed, "b", 1), 1));
	*passed = fd = begin_file("file", "a");
	ok(sendmsg(ends[0], &message, 0));
	join(child);
	check_eq(write(served(fd), "c", 1), 1);
	check_text(fd, "abc");
}

CASE(raw_calls_are_noticed)
{
	int fd = begin_file("one", "abcdef"), other = begin_file("two", "x"), ends[2];
	char bytes[8] = "";
	int left;

	ok(lseek(served(fd), 2, SEEK_SET));
	check_eq(syscall(SYS_read, fd, bytes, 1), 1);
	check_eq(bytes[0], 'c');
	check_eq(copy_file_range(served(fd), NULL, served(other), NULL, 2, 0), 2);
	check_eq(sendfile(served(other), served(fd), NULL, 100), 1);
	check_text(other, "xdef");
	ok(lseek(served(fd), 1, SEEK_SET));
	ok(ioctl(fd, FIONREAD, &left));
	check_eq(left, 5);

	/* The offset that the kernel has meanwhile is past the largest size of most file systems. */
	check(sendfile(ok(open("/proc/self/comm", O_WRONLY)), served(fd), NULL, 0) == 0 ||
	      errno != EOVERFLOW);

	ok(pipe(ends));
	ok(syscall(SYS_dup3, ends[1], served(fd), 0));
	check_eq(write(fd, "pipe", 4), 4);
	check_eq(read(ends[0], bytes, sizeof(bytes)), 4);
	ok(syscall(SYS_close, served(other)));
	check_errno(write(other, "y", 1), EBADF);
	check_text(reopen("one"), "abcdef");
}

CASE(raw_flags_are_noticed)
{
	int fd = begin_file("file", "abc");

	ok(lseek(fd, 0, SEEK_SET));
	ok(syscall(SYS_fcntl, served(fd), F_SETFL, O_APPEND));
	check_eq(write(fd, "d", 1), 1);
	check_text(fd, "abcd");
}

CASE(the_program_closes_everything)
{
	begin_file("one", "a");
	closefrom(STDERR_FILENO + 1);
	check_text(served(reopen("one")), "a");
	/* Also with files of its own where the loan's was. */
	for (int fd = 1000; fd < 1020; fd++)
		ok(dup2(STDERR_FILENO, fd));
	check_text(begin_file("two", "b"), "b");
	for (int fd = 1000; fd < 1020; fd++)
		ok(fcntl(fd, F_GETFD));
}

CASE(mappings_and_watches_see_each_write)
{
	int fd = begin_file("file", "a"), watcher = ok(inotify_init1(IN_NONBLOCK)), watch;
	char *memory = map(fd, PAGE, MAP_SHARED), events[100];

	check_eq(write(fd, "b", 1), 1);
	check_eq(memory[1], 'b');
	memory[0] = 'c';
	check_text(fd, "cb");
	ok(ftruncate(fd, 0));
	check_eq(signal_from_load(memory), SIGBUS);
	ok(munmap(memory, PAGE));

	served(fd);
	watch = ok(inotify_add_watch(watcher, "file", IN_MODIFY));
	check_eq(write(fd, "d", 1), 1);
	check_eq(read(watcher, events, sizeof(events)), sizeof(struct inotify_event));
	ok(inotify_rm_watch(watcher, watch));
	served(fd);
}

CASE(locks_hold)
{
	struct flock lock = { .l_type = F_WRLCK, .l_whence = SEEK_CUR, .l_len = 1 };
	int fd = begin_file("file", "abc");

	ok(fcntl(fd, F_SETLK, &lock));
	lock = (struct flock){ .l_type = F_WRLCK, .l_start = 10, .l_len = 1 };
	ok(fcntl(served(fd), F_SETLK, &lock));
	check(is_served(fd));
	join(in_child({
		int own = reopen("file");

		check_errno(fcntl(own, F_SETLK, &lock), EAGAIN);
		lock.l_start = 3;
		check_errno(fcntl(own, F_SETLK, &lock), EAGAIN);
		lock.l_start = 2;
		ok(fcntl(own, F_SETLK, &lock));
	}));
}

static void append_record(char byte)
{
	char record[RECORD];

	check_eq(write(log_fd, memset(record, byte, RECORD), RECORD), RECORD);
}

/* How many whole records of this byte the log has. */
static long count_records(char byte)
{
	long size = status(log_fd).st_size, count = 0;
	char *all = malloc(size);

	check_eq(pread(log_fd, all, size, 0), size);
	for (char *record = all; record < all + size; record += RECORD) {
		check_memory(record, *record, RECORD);
		count += *record == byte;
	}
	return count;
}

static void *work(void *number)
{
	char name[] = { 'a' + (long)number, 0 }, other[] = { 'A' + (long)number, 0 };

	for (int round = 0; round < 500; round++) {
		int fd = create_filled(name, *name, round + 1);

		append_record(*name);
		ok(rename(name, other));
		check_file(fd, *name, 0, round + 1);
		check_eq(status_of(other).st_size, round + 1);
		ok(close(fd));
		if (!number && round % 50 == 0)
			recall();
	}
	return NULL;
}

CASE(threads_work_through_recalls)
{
	pthread_t threads[THREADS];

	log_fd = served(create("log"));
	for (long number = 0; number < THREADS; number++)
		check_eq(pthread_create(&threads[number], NULL, work, (void *)number), 0);
	for (long number = 0; number < THREADS; number++)
		pthread_join(threads[number], NULL);
	for (long number = 0; number < THREADS; number++)
		check_eq(count_records('a' + number), 500);
}

static volatile sig_atomic_t signals;

static void on_signal(int)
{
	append_record('s');
	signals++;
}

static void write_beside_a_handler(int flags)
{
	long own = 0;

	log_fd = served(ok(open("log", O_RDWR | O_CREAT | flags, 0644)));
	signal(SIGALRM, on_signal);
	for (int round = 0; round < 40; round++) {
		served(log_fd);
		ualarm(200 + 37 * round, 0);
		for (; signals == round; own++)
			append_record('m');
	}
	check_eq(count_records('m'), own);
	check_eq(count_records('s'), signals);
}

CASE(a_signal_handler_appends)
{
	write_beside_a_handler(O_APPEND);
}

CASE(a_signal_handler_writes)
{
	write_beside_a_handler(0);
}

CASE(a_refused_open_makes_no_file)
{
	int fd = served(create("first"));

	ok(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ fd + 1, 1024 }));
	check_errno(open("second", O_RDWR | O_CREAT, 0644), EMFILE);
	check_errno(access("second", F_OK), ENOENT);
}

CASE(a_size_limit_holds)
{
	int fd = begin_file("file", "a");

	signal(SIGXFSZ, SIG_IGN);
	ok(setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 3, RLIM_INFINITY }));
	check_eq(write(fd, "bcde", 4), 2);
	check_errno(write(fd, "f", 1), EFBIG);
}

CASE(an_unlinked_file_outlives_loans)
{
	int fd = begin_file("file", "kept");

	ok(unlink("file"));
	for (int round = 0; round < 3; round++) {
		recall();
		check_text(fd, "kept");
		ok(close(create_filled(numbered("other", round), 'x', 3 * PAGE)));
		check_eq(status(served(fd)).st_nlink, 0);
		free_pages();
	}
	check_text(fd, "kept");
}

CASE(paths_follow_what_happens_outside)
{
	char *coffer = getcwd(NULL, 0), *path;

	ok(asprintf(&path, "%s/file", coffer));
	ok(chdir(".."));
	ok(close(begin_file(path, "inside")));
	ok(syscall(SYS_renameat2, AT_FDCWD, coffer, AT_FDCWD, "moved", 0));
	ok(mkdir(coffer, 0755));
	check_errno(access(path, F_OK), ENOENT);
	check_text(served(reopen("moved/file")), "inside");
	ok(syscall(SYS_chdir, "moved"));
	check_text(served(reopen("file")), "inside");
	ok(syscall(SYS_chdir, coffer));
	check_errno(access("file", F_OK), ENOENT);
	ok(rmdir(coffer));
}

CASE(a_symlink_to_the_coffer_stays_a_symlink)
{
	char target[100];

	ok(symlink(getcwd(NULL, 0), "../link"));
	ok(chdir(".."));
	for (int round = 0; round < 3; round++) {
		served(ok(open("link/file", O_RDWR | O_CREAT, 0644)));
		check(S_ISLNK(status_of("link").st_mode));
		check(S_ISDIR(status_of("link/").st_mode));
		ok(readlink("link", target, sizeof(target)));
		check_errno(open("link", O_RDONLY | O_NOFOLLOW), ELOOP);
	}
}

static void *write_for_ever(void *)
{
	for (;;)
		pwrite(log_fd, "a", 1, 0);
	return NULL;
}

static void *stat_with_a_cancel_pending(void *)
{
	pthread_cancel(pthread_self());
	for (int round = 0; round < 300; round++)
		status_of("/");
	closedir(opendir("/"));
	closedir(opendir("."));
	return NULL;
}

CASE(threads_are_cancelled_where_they_should_be)
{
	pthread_t thread;
	void *result;

	check_eq(pthread_create(&thread, NULL, stat_with_a_cancel_pending, NULL), 0);
	pthread_join(thread, &result);
	check(!result);
	log_fd = served(create("log"));
	check_eq(pthread_create(&thread, NULL, write_for_ever, NULL), 0);
	usleep(100000);
	pthread_cancel(thread);
	pthread_join(thread, &result);
	check(result == PTHREAD_CANCELED);
	check(is_served(log_fd));
}

CASE(the_child_of_a_vfork_leaves_no_trace)
{
	int fd = begin_file("file", "a"), other = create("other");

	for (volatile int round = 0; round < 40; round++) {
		if (round % 2)
			recall();
		if (!vfork())
			_exit(dup2(fd, other) < 0 || write(other, "", 0) || access("file", F_OK));
		ok(wait(NULL));
		check_eq(pwrite(other, "b", 1, 0), 1);
		check_text(fd, "a");
	}
	served(fd);
}

CASE(a_number_that_was_a_directory_is_reused)
{
	int kept = served(create("kept")), dir = ok(open(".", O_RDONLY));

	ok(syscall(SYS_close, dir));
	check_eq(syscall(SYS_dup, kept), dir);
	ok(fsync(dir));
}

/* The dcache has these under names that the borrower has changed, or keeps them for a mapping. */
CASE(what_the_kernel_remembers_keeps_no_space)
{
	long before = free_pages();
	int fd = create_filled("mapped", 'x', 20 * MIB);
	char *memory = map(fd, PAGE, MAP_SHARED);

	*memory = 'y';
	ok(munmap(memory, PAGE));
	ok(close(fd));
	ok(close(served(create_filled("old", 'x', 20 * MIB))));
	ok(rename("old", "new"));
	ok(unlink("mapped"));
	ok(syscall(SYS_unlinkat, AT_FDCWD, "new", 0));
	check(free_pages() > before - 8 * MIB / PAGE);
}

CASE(a_listing_outlives_loans)
{
	int fd = served(create("0")), seen[3000] = { 0 }, count = 0;
	DIR *dir;

	for (size_t number = 1; number < COUNT(seen); number++)
		ok(close(create(numbered("", number))));
	dir = opendir(".");
	for (struct dirent *entry; (entry = readdir(dir));) {
		if (entry->d_name[0] != '.')
			check_eq(++seen[atoi(entry->d_name)], 1);
		if (++count == 1000)
			ok(inotify_add_watch(ok(inotify_init()), ".", IN_CREATE));
	}
	check_eq(count, COUNT(seen) + 2);
	check(!is_served(fd));
}

CASE(a_new_namespace_can_be_entered)
{
	int fd = begin_file("file", "a");

	ok(unshare(CLONE_NEWUSER));
	check_eq(write(fd, "b", 1), 1);
	check_text(reopen("file"), "ab");
}

CASE(lost_rights_are_lost)
{
	int fd = begin_file("file", "a");

	ok(chmod(".", 0700));
	served(fd);
	ok(setuid(1234));
	check_errno(fchmod(fd, 0777), EPERM);
	check_errno(open("file", O_RDONLY), EACCES);
	check_errno(unlink("file"), EACCES);
}

CASE(handles_outlive_loans_and_mounts)
{
	struct file_handle *live, *directory, *dead;
	char path[PATH_MAX] = "";
	int fd;

	ok(mkdir("p", 0755));
	ok(mkdir("p/q", 0755));
	ok(close(begin_file("p/q/live", "a")));
	fd = begin_file("dead", "b");
	live = handle_of("p/q/live");
	directory = handle_of("p/q");
	dead = handle_of("dead");
	ok(close(served(fd)));
	ok(unlink("dead"));
	ok(chdir(".."));
	for (int round = 0; round < 2; round++) {
		check_errno(open_handle(dead), ESTALE);
		check_text(fd = ok(open_handle(live)), "a");
		ok(readlink(numbered("/proc/self/fd/", ok(open_handle(directory))), path, PATH_MAX));
		check(strstr(path, "/coffer/p/q"));
		served(reopen("coffer/p/q/live"));
		check_text(served(fd), "a");
		cycle_mount();
	}
}

/* The same knob fails copies from and to user space. */
static void check_starved(long result)
{
	check(result >= 0 || errno == ENOMEM || errno == EFAULT);
}

CASE(a_recall_finds_no_memory)
{
	int nth = 0, fd = create("log");
	bool has_fired;

	do {
		nth += 1 + nth / 40;
		check_eq(pwrite(served(fd), "a", 1, nth), 1);
		ok(mkdir(numbered("", nth), 0755));
		fail_allocation(nth);
		check_starved(syscall(SYS_faccessat, AT_FDCWD, "log", F_OK));
		has_fired = fail_allocation(0);
		ok(syscall(SYS_faccessat, AT_FDCWD, numbered("", nth), F_OK));
		check_eq(syscall(SYS_lseek, fd, 0, SEEK_END), nth + 1);
	} while (has_fired);
	check(nth > 10);
}

CASE(a_loan_finds_no_memory)
{
	int nth = 0, fd;
	bool has_fired;

	do {
		nth += 1 + nth / 10;
		recall();
		fail_allocation(nth);
		check_starved(fd = open(numbered("", nth), O_RDWR | O_CREAT | O_EXCL, 0644));
		has_fired = fail_allocation(0);
		/* If it has failed, it has made no file. */
		fd = fd < 0 ? create(numbered("", nth)) : fd;
		fill(fd, 'x', 0, 10);
		check_eq(syscall(SYS_lseek, fd, 0, SEEK_END), 10);
		ok(close(fd));
	} while (has_fired);
	check(nth > 10);
}

CASE(sync_until_it_fails)
{
	int fd = begin_file("file", "kept");

	ok(fsync(fd));
	puts("ready");
	while (pwrite(fd, "kept", 4, 0) == 4 && !fsync(fd))
		;
	check_eq(errno, EIO);
}

static void exit_if_key(int, siginfo_t *info, void *)
{
	_exit(info->si_code != SEGV_PKUERR);
}

CASE(stray_writes_fault)
{
	long places[] = { 0, LOAN_LOG_AT, LOAN_VAULT_AT, LOAN_VAULT_AT + HUGE_PAGE };

	for (size_t index = 0; index < COUNT(places); index++) {
		join(in_child({
			int fd = begin_file(numbered("file", index), "a");
			char *target = find_loan() + places[index];

			sigaction(SIGSEGV, &(struct sigaction){ .sa_sigaction = exit_if_key,
								.sa_flags = SA_SIGINFO }, NULL);
			*(volatile char *)target = fd;
			fail("the store to %p has not faulted", target);
		}));
		check_eq(syscall(SYS_faccessat, AT_FDCWD, numbered("file", index), F_OK), 0);
	}
}

CASE(a_buffer_in_the_coffer_is_refused)
{
	int fd = begin_file("file", "abc");

	check_errno(pread(fd, find_loan() + LOAN_VAULT_AT, 3, 0), EFAULT);
	check_text(fd, "abc");
}

/* Round N leaves the file N with N + 1 bytes, and a record in the log. Counts each call. */
static void make_rounds(atomic_long *calls)
{
	log_fd = served(ok(open("log", O_RDWR | O_CREAT | O_APPEND, 0644)));
	for (long round = 0;; round++) {
		int fd = create("new");

		++*calls;
		fill(fd, 1 + round % 200, 0, round + 1);
		++*calls;
		ok(rename("new", numbered("", round)));
		++*calls;
		append_record('r');
		++*calls;
		ok(close(fd));
	}
}

/* The call after those that have returned may have happened too. */
static void check_rounds(long calls)
{
	long rounds = calls / 4, records;

	log_fd = reopen("log");
	records = count_records('r');
	check(records == rounds || (records == rounds + 1 && calls % 4 == 3));
	for (long round = 0; round < rounds + (calls % 4 == 3); round++) {
		int fd = reopen(numbered("", round));

		check_eq(status(fd).st_size, round + 1);
		check_file(fd, 1 + round % 200, 0, round + 1);
		ok(close(fd));
	}
	if (calls % 4 == 1)
		ok(access("new", F_OK));
	if (calls % 4 == 2)
		check_eq(status_of(access("new", F_OK) ? numbered("", rounds) : "new").st_size, rounds + 1);
}

static pid_t start_rounds(const char *dir, atomic_long *calls, long least)
{
	pid_t child;

	*calls = 0;
	child = in_child(ok(mkdir(dir, 0755)); ok(chdir(dir)); make_rounds(calls));
	while (*calls < least) {
		check_eq(waitpid(child, NULL, WNOHANG), 0);
		usleep(100);
	}
	return child;
}

CASE(death_loses_nothing)
{
	atomic_long *calls = shared_memory();

	for (int death = 0; death < 30; death++) {
		const char *dir = strdup(numbered("death", death));
		pid_t child = start_rounds(dir, calls, 1 + death * death);

		ok(kill(child, SIGKILL));
		check_eq(join(child), SIGKILL);
		join(in_child(ok(chdir(dir)); check_rounds(*calls)));
	}
}

/* The buffer's last page is missing, so the process dies when most of it is in the file. */
CASE(death_takes_an_append_back)
{
	size_t len = 3 * HUGE_PAGE;
	char *buffer = mmap(NULL, len, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	ok(mprotect(buffer + len - PAGE, PAGE, PROT_NONE));
	check_eq(join(in_child({
			 log_fd = served(ok(open("log", O_RDWR | O_CREAT | O_APPEND, 0644)));
			 append_record('r');
			 fail("the write has returned %zd", write(log_fd, buffer, len));
		 })),
		 SIGSEGV);
	check_eq(status_of("log").st_size, RECORD);
}

/* Prints the longest time that a look into the coffer has taken, in milliseconds. */
CASE(a_stopped_borrower_goes_on)
{
	atomic_long *calls = shared_memory();
	long long longest = 0, start;

	for (int round = 0; round < 12; round++) {
		const char *dir = strdup(numbered("stop", round));
		pid_t child = start_rounds(dir, calls, 1 + 20 * round);
		long before;

		/* The coffer does not rest for longer each time if its loans last. */
		ok(kill(child, SIGSTOP));
		ok(waitpid(child, NULL, WUNTRACED));
		usleep(1000000);
		start = now();
		recall();
		longest = longest > now() - start ? longest : now() - start;
		before = *calls;
		ok(kill(child, SIGCONT));
		while (*calls < before + 20) {
			check_eq(waitpid(child, NULL, WNOHANG), 0);
			usleep(100);
		}
		ok(kill(child, SIGKILL));
		check_eq(join(child), SIGKILL);
		join(in_child(ok(chdir(dir)); check_rounds(*calls)));
	}
	printf("%lld\n", longest / 1000000);
}

CASE(two_processes_take_turns)
{
	pid_t children[2];

	ok(close(ok(syscall(SYS_openat, AT_FDCWD, "log", O_CREAT, 0644))));
	for (long number = 0; number < 2; number++)
		children[number] = in_child(log_fd = ok(open("log", O_WRONLY | O_APPEND));
					    work((void *)number + 1));
	for (long number = 0; number < 2; number++)
		join(children[number]);
	log_fd = reopen("log");
	check_eq(count_records('b'), 500);
	check_eq(count_records('c'), 500);
}

/* Prints how many mebibytes the coffer has taken. */
CASE(a_full_coffer_says_so)
{
	int fd = served(create("big")), small = create_filled("small", 's', PAGE);
	static char block[MIB];
	long written, total = 0;

	while ((written = write(fd, memset(block, 'x', MIB), MIB)) > 0)
		total += written;
	check_eq(errno, ENOSPC);
	check_eq(status(fd).st_size, total);
	check_file(fd, 'x', 0, total);
	fill(small, 't', 0, PAGE);
	ok(fsync(small));
	ok(close(fd));
	ok(unlink("big"));
	check_file(create_filled("again", 'y', total / 2), 'y', 0, total / 2);
	printf("%ld\n", total / MIB);
}

/* Each leaves a loan in this state, says so, and stops. */
CASE(stop_after_an_fsync)
{
	ok(fsync(begin_file("synced", "kept")));
	begin_file("unsynced", "perhaps");
	stop();
}

CASE(stop_and_go_on)
{
	int fd = begin_file("file", "a");

	stop();
	check_eq(write(fd, "b", 1), 1);
	check_text(fd, "ab");
}

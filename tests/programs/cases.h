/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What the *-cases programs share. Each runs the case that its argument names, in the current
 * directory, which is the root of an empty file system. The first check that fails ends it.
 */
#ifndef CASES_H
#define CASES_H

#include <errno.h>
#include <fcntl.h>
#include <mntent.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/wait.h>
#include <unistd.h>

#define KIB 1024L
#define MIB (KIB * KIB)
#define PAGE (4 * KIB)
#define HUGE_PAGE (2 * MIB)
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

#define PUNCH_HOLE (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE)
#define SHUTDOWN _IOR('X', 125, uint32_t)
#define SHUTDOWN_WITHOUT_SYNC 2
/* How long a call must make no progress to count as blocked. */
#define BLOCKED_MICROSECONDS 300000

#define fail(format, ...)                                                              \
	do {                                                                           \
		fprintf(stderr, "%s:%d: " format "\n", __FILE__, __LINE__, __VA_ARGS__); \
		_exit(1);                                                              \
	} while (0)

#define check(condition)                                          \
	do {                                                      \
		if (!(condition))                                 \
			fail("not true: %s (%m)", #condition);    \
	} while (0)

#define check_eq(actual, expected)                                                \
	do {                                                                      \
		long long got_ = (actual), want_ = (expected);                    \
		if (got_ != want_)                                                \
			fail("%s is %lld, not %lld (%m)", #actual, got_, want_);  \
	} while (0)

/* The value of a system call that must succeed. */
#define ok(call)                                  \
	({                                        \
		long result_ = (long)(call);      \
		if (result_ == -1)                \
			fail("%s: %m", #call);    \
		result_;                          \
	})

#define check_errno(call, expected)                                  \
	do {                                                         \
		errno = 0;                                           \
		if ((long)(call) != -1 || errno != (expected))       \
			fail("%s: %m, not %s", #call, #expected);    \
	} while (0)

/* Both name the first byte that differs. */
#define check_memory(memory, byte, len) check_eq(span(memory, byte, len), len)
#define check_file(fd, byte, pos, len) check_eq(file_span(fd, byte, pos, len), len)

/* How many of the first len bytes equal byte. */
static inline long span(const void *memory, char byte, long len)
{
	long done = 0;

	while (done < len && ((const char *)memory)[done] == byte)
		done++;
	return done;
}

static inline long file_span(int fd, char byte, off_t pos, long len)
{
	char *buffer = malloc(len);
	long same = span(buffer, byte, ok(pread(fd, buffer, len, pos)));

	free(buffer);
	return same;
}

static inline void fill(int fd, char byte, off_t pos, long len)
{
	char *buffer = memset(malloc(len), byte, len);

	check_eq(pwrite(fd, buffer, len, pos), len);
	free(buffer);
}

static inline int create(const char *name)
{
	return ok(open(name, O_RDWR | O_CREAT | O_EXCL, 0644));
}

static inline int create_filled(const char *name, char byte, long len)
{
	int fd = create(name);

	fill(fd, byte, 0, len);
	return fd;
}

static inline int create_sparse(const char *name, off_t size)
{
	int fd = create(name);

	ok(ftruncate(fd, size));
	return fd;
}

static inline int reopen(const char *name)
{
	return ok(open(name, O_RDWR));
}

static inline struct stat status(int fd)
{
	struct stat result;

	ok(fstat(fd, &result));
	return result;
}

static inline struct stat status_of(const char *name)
{
	struct stat result;

	ok(lstat(name, &result));
	return result;
}

static inline long long nanoseconds(struct timespec time)
{
	return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static inline char *map(int fd, long len, int flags)
{
	return (char *)ok(mmap(NULL, len, PROT_READ | PROT_WRITE, flags, fd, 0));
}

static inline struct file_handle *handle_of(const char *name)
{
	struct file_handle *handle = malloc(sizeof(*handle) + MAX_HANDLE_SZ);
	int mount_id;

	handle->handle_bytes = MAX_HANDLE_SZ;
	ok(name_to_handle_at(AT_FDCWD, name, handle, &mount_id, 0));
	return handle;
}

static inline int open_handle(struct file_handle *handle)
{
	return open_by_handle_at(AT_FDCWD, handle, O_RDONLY);
}

/* The name for a number. It lasts until the thread's next call. */
static inline const char *numbered(const char *prefix, long number)
{
	static __thread char name[64];

	snprintf(name, sizeof(name), "%s%ld", prefix, number);
	return name;
}

/* Runs the statement in a child, and gives its process id. */
#define in_child(statement)              \
	({                               \
		pid_t child_ = ok(fork()); \
		if (!child_) {           \
			statement;       \
			_exit(0);        \
		}                        \
		child_;                  \
	})

/* Gives the signal that ended the child, or 0. Any other failure is the caller's too. */
static inline int join(pid_t child)
{
	int state;

	ok(waitpid(child, &state, 0));
	if (WIFSIGNALED(state))
		return WTERMSIG(state);
	check_eq(WEXITSTATUS(state), 0);
	return 0;
}

static inline bool is_blocked(pid_t child)
{
	usleep(BLOCKED_MICROSECONDS);
	return ok(waitpid(child, NULL, WNOHANG)) == 0;
}

static inline int signal_from_load(volatile char *address)
{
	return join(in_child((void)*address));
}

/* The free pages, once all that is queued has been done. */
static inline long free_pages(void)
{
	int root = ok(open(".", O_RDONLY));
	struct statvfs space;

	ok(syncfs(root));
	ok(fstatvfs(root, &space));
	close(root);
	return space.f_bfree;
}

static inline void drop_caches(void)
{
	int knob = ok(open("/proc/sys/vm/drop_caches", O_WRONLY));

	ok(write(knob, "2", 1));
	close(knob);
}

/* Closes every file, unmounts and mounts again. The caller has unmapped what it mapped. */
static inline void cycle_mount(void)
{
	char *point = getcwd(NULL, 0);
	FILE *table = setmntent("/proc/self/mounts", "r");
	struct mntent *entry;

	do
		check((entry = getmntent(table)));
	while (strcmp(entry->mnt_dir, point));
	endmntent(table);
	closefrom(STDERR_FILENO + 1);
	ok(chdir("/"));
	ok(umount(point));
	ok(mount(entry->mnt_fsname, point, entry->mnt_type, 0, getenv("FS_OPTIONS")));
	ok(chdir(point));
	free(point);
}

/* Drops all that the file system has not yet made durable. cycle_mount() then recovers. */
static inline void shut_down(int fd)
{
	uint32_t how = SHUTDOWN_WITHOUT_SYNC;

	ok(ioctl(fd, SHUTDOWN, &how));
}

struct test_case {
	const char *name;
	void (*run)(void);
};

/* Begins a case. The linker gathers them in one section. */
#define CASE(name)                                                                      \
	static void name(void);                                                         \
	static const struct test_case case_##name __attribute__((used, section("cases"))) = { \
		#name, name                                                             \
	};                                                                              \
	static void name(void)

int main(int argc, char **argv)
{
	extern const struct test_case __start_cases[], __stop_cases[];

	setlinebuf(stdout);
	for (const struct test_case *each = __start_cases; each < __stop_cases; each++) {
		if (argc == 2 && !strcmp(argv[1], each->name)) {
			each->run();
			return 0;
		}
	}
	fprintf(stderr, "usage: %s CASE, where CASE is one of:\n", argv[0]);
	for (const struct test_case *each = __start_cases; each < __stop_cases; each++)
		fprintf(stderr, "  %s\n", each->name);
	return 2;
}

#endif

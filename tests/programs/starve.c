// SPDX-License-Identifier: GPL-2.0
/*
 * Makes each allocation of a system call fail in turn, through /proc/self/fail-nth.
 *
 *   starve prepare DIR        makes a copy of a small tree for each attempt
 *   starve calls DIR          after a remount, so that each attempt must read its inodes too
 *   starve mounts DIR DEVICE  mounts and unmounts
 *   starve ioctls DIR COMMAND NUMBER STRIDE
 *                             the argument starts with NUMBER, which rises by STRIDE each time;
 *                             prints how many calls met a failure
 *
 * A call that fails must say ENOMEM, change nothing, and work when it is repeated. The same knob
 * also fails copies from and to user space, which give EFAULT.
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

#define COPIES 500
#define FILE_SIZE 5000
#define MUST(call) ({ long result_ = (call); if (result_ < 0) err(1, "%s", #call); result_; })

static char buffer[8192];
static int knob;
static const char *device, *top;

/* Runs `call` with its allocation number `nth` failing. Tells whether it made that many. */
static bool starved(long (*call)(void), int nth, int *error)
{
	char text[16] = "";

	MUST(dprintf(knob, "%d", nth));
	*error = call() < 0 ? errno : 0;
	/* If the failure is still to come, it may hit this read. */
	bool fired = pread(knob, text, sizeof(text) - 1, 0) > 0 && atoi(text) == 0;

	while (write(knob, "0", 1) < 0)
		;
	if (*error && (!fired || (*error != ENOMEM && *error != EFAULT)))
		errx(1, "allocation %d: %s", nth, strerror(*error));
	return fired;
}

static long closed(long fd)
{
	return fd < 0 ? fd : close(fd);
}

/* Evaluates `call` with `fd` open on `path`. */
#define WITH(path, flags, call) ({ int fd = open(path, flags, 0600); long r = fd < 0 ? -1 : (call); \
	int saved = errno; closed(fd); errno = saved; r; })

#define CALLS(X) \
	X(stat, access("f", F_OK)) \
	X(create, closed(open("n", O_CREAT | O_EXCL | O_WRONLY, 0600))) \
	X(tmpfile, closed(open(".", O_TMPFILE | O_WRONLY, 0600))) \
	X(mkdir, mkdir("n", 0700)) \
	X(mknod, mkfifo("n", 0600)) \
	X(symlink, symlink("f", "n")) \
	X(readlink, readlink("s", buffer, sizeof(buffer))) \
	X(link, link("f", "n")) \
	X(unlink, unlink("f")) \
	X(rmdir, rmdir("d")) \
	X(rename, rename("f", "s")) \
	X(exchange, renameat2(AT_FDCWD, "f", AT_FDCWD, "d", RENAME_EXCHANGE)) \
	X(whiteout, renameat2(AT_FDCWD, "f", AT_FDCWD, "d/n", RENAME_WHITEOUT)) \
	X(readdir, WITH(".", O_RDONLY, syscall(SYS_getdents64, fd, buffer, sizeof(buffer)))) \
	X(read, WITH("f", O_RDONLY, read(fd, buffer, sizeof(buffer)))) \
	X(write, WITH("f", O_WRONLY, pwrite(fd, buffer, 100, 1 << 30))) \
	X(truncate, truncate("f", 7)) \
	X(empty, truncate("f", 0)) \
	X(fallocate, WITH("f", O_WRONLY, fallocate(fd, 0, 0, 20000))) \
	X(chmod, chmod("f", 0400)) \
	X(setxattr, setxattr("f", "user.b", buffer, 5000, 0)) \
	X(getxattr, getxattr("f", "user.a", buffer, sizeof(buffer))) \
	X(listxattr, listxattr("f", buffer, sizeof(buffer))) \
	X(removexattr, removexattr("f", "user.a")) \
	X(fsync, WITH("f", O_RDONLY, fsync(fd)))

#define DEFINE(name, call) static long call_##name(void) { return call; }
CALLS(DEFINE)

#define ENTRY(name, call) { #name, call_##name },
static const struct {
	const char *name;
	long (*call)(void);
} calls[] = { CALLS(ENTRY) };

static void enter_copy(int number, bool make)
{
	char path[4096];

	snprintf(path, sizeof(path), "%s/%d", top, number);
	if (make)
		MUST(mkdir(path, 0700));
	MUST(chdir(path));
}

static void prepare(void)
{
	for (int number = 0; number < COPIES; number++) {
		enter_copy(number, true);
		MUST(mkdir("d", 0700));
		MUST(symlink("f", "s"));
		int fd = MUST(creat("f", 0600));

		MUST(write(fd, buffer, FILE_SIZE));
		MUST(fsetxattr(fd, "user.a", "a", 1, 0));
		close(fd);
	}
}

static bool is_untouched(void)
{
	struct stat f, d, s, n;

	return !lstat("f", &f) && f.st_mode == (S_IFREG | 0600) && f.st_nlink == 1 &&
	       f.st_size == FILE_SIZE && listxattr("f", NULL, 0) == sizeof("user.a") &&
	       !lstat("d", &d) && S_ISDIR(d.st_mode) && !lstat("s", &s) && S_ISLNK(s.st_mode) &&
	       lstat("n", &n) && lstat("d/n", &n);
}

static void starve_calls(void)
{
	int copy = 0;

	for (size_t i = 0; i < sizeof(calls) / sizeof(*calls); i++) {
		int nth = 0, refusals = 0, error;
		bool fired;

		printf("%s: ", calls[i].name);
		fflush(stdout);
		do {
			enter_copy(copy++, false);
			fired = starved(calls[i].call, ++nth, &error);
			if (!error)
				continue;
			refusals += error == ENOMEM;
			if (!is_untouched())
				errx(1, "allocation %d: the call failed, and changed something", nth);
			MUST(calls[i].call());
		} while (fired);
		printf("%d faults, %d gave ENOMEM\n", nth - 1, refusals);
		if (!refusals)
			errx(1, "no allocation failed");
	}
}

static long call_mount(void)
{
	return mount(device, top, "pmfs_rs", 0, NULL);
}

static long call_umount(void)
{
	return umount(top);
}

static void starve_mounts(void)
{
	int nth = 0, error;
	bool fired;

	do {
		fired = starved(call_mount, ++nth, &error);
		if (!error)
			MUST(call_umount());
	} while (fired);
	printf("mount: %d faults\n", nth - 1);
	if (nth == 1)
		errx(1, "no allocation failed");

	nth = 0;
	do {
		MUST(call_mount());
		/* A large deleted file gives the unmount work to do. */
		MUST(WITH(top, O_TMPFILE | O_WRONLY, fallocate(fd, 0, 0, 32 << 20)));
		fired = starved(call_umount, ++nth, &error);
		if (error)
			MUST(call_umount());
	} while (fired);
	printf("umount: %d faults\n", nth - 1);
}

static int target;
static unsigned int request;
static unsigned long argument[1024];

static long call_ioctl(void)
{
	return ioctl(target, request, argument);
}

/* Most calls get over their failure, since kvmalloc has a second way. */
static void starve_ioctls(char **words)
{
	unsigned long number = strtoul(words[1], NULL, 0), stride = strtoul(words[2], NULL, 0);
	int nth = 0, error;

	request = strtoul(words[0], NULL, 0);
	target = MUST(open(top, O_RDONLY));
	do {
		memset(argument, 0, sizeof(argument));
		argument[0] = number + ++nth * stride;
	} while (starved(call_ioctl, nth, &error));
	printf("%d\n", nth - 1);
}

int main(int argc, char **argv)
{
	if (argc < 3)
		errx(2, "usage: starve prepare|calls|mounts|ioctls DIR [ARGUMENT...]");
	top = argv[2];
	device = argv[3];
	knob = MUST(open("/proc/self/fail-nth", O_RDWR));
	if (!strcmp(argv[1], "prepare"))
		prepare();
	else if (!strcmp(argv[1], "calls"))
		starve_calls();
	else if (!strcmp(argv[1], "mounts") && device)
		starve_mounts();
	else if (!strcmp(argv[1], "ioctls") && argc == 6)
		starve_ioctls(argv + 3);
	else
		errx(2, "no such command");
	return 0;
}

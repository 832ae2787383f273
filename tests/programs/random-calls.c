// SPDX-License-Identifier: GPL-2.0
/*
 * Makes seeded calls of the C library below the current directory, and prints what each has given.
 * Two runs print the same wherever they work. So many in a thousand go behind the library's back.
 * usage: random-calls SEED STEPS UNSEEN
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define SLOTS 6
#define MOST_BYTES 20000
#define ONE_OF(...)                                            \
	({                                                     \
		const __auto_type all_ = (long[]){ __VA_ARGS__ }; \
		all_[below(sizeof((long[]){ __VA_ARGS__ }) / sizeof(long))]; \
	})
#define show(call)                                                          \
	({                                                                  \
		long result_ = (call);                                      \
		printf("%s = %ld %s\n", #call, result_,                     \
		       result_ < 0 ? strerrorname_np(errno) : "");          \
		result_;                                                    \
	})

static char root[PATH_MAX], data[MOST_BYTES];
/* Slot 0 is the root, and the others hold what has been opened. */
static int fds[SLOTS];
static struct stat last_seen[SLOTS];

static long below(long bound)
{
	return lrand48() % bound;
}

/* No path leads above the root: it goes up only from a name that is never a symlink's. */
static const char *any_path(bool for_symlink)
{
	static char paths[2][2 * PATH_MAX];
	static int turn;
	char *path = paths[turn ^= 1], *end = path;
	bool is_absolute = below(4) == 0;

	if (is_absolute)
		end += sprintf(end, "%s/", root);
	for (int depth = ONE_OF(0, 0, 0, 1, 1, 2); depth; depth--)
		end += sprintf(end, "%s/", (char *)ONE_OF((long)"d", (long)"d", (long)"d", (long)"e",
							   (long)"e", (long)".", (long)"l", (long)"a"));
	if (below(60) == 0)
		end += sprintf(end, "d/../");
	end += sprintf(end, "%c", for_symlink ? 'l' : "aabbcddel"[below(9)]);
	if (below(40) == 0)
		strcpy(end, (char *)ONE_OF((long)"/", (long)"/.", (long)"//"));
	printf("%s%s: ", is_absolute ? "ROOT" : "", path + (is_absolute ? strlen(root) : 0));
	return path;
}

static uint32_t digest(const void *bytes, long len)
{
	uint32_t sum = 0;

	for (long at = 0; at < len; at++)
		sum = sum * 31 + ((const unsigned char *)bytes)[at];
	return sum;
}

static void show_bytes(long len)
{
	if (len > 0)
		printf("  bytes %x\n", digest(data, len));
}

static void describe(const struct stat *it)
{
	printf("  mode %o, %ld links, owner %d, size %ld", it->st_mode, (long)it->st_nlink,
	       it->st_uid, S_ISDIR(it->st_mode) ? 0 : it->st_size);
	printf(", mtime %ld\n", it->st_mtime < 1000000 ? it->st_mtime : -1);
}

static bool is_later(struct timespec one, struct timespec other)
{
	return one.tv_sec != other.tv_sec ? one.tv_sec > other.tv_sec : one.tv_nsec > other.tv_nsec;
}

static void describe_slot(int slot)
{
	struct stat it, *old = &last_seen[slot];

	if (show(fstat(fds[slot], &it)))
		return;
	describe(&it);
	printf("  changed: %d %d\n", !!memcmp(&it.st_mtim, &old->st_mtim, sizeof(it.st_mtim)),
	       !!memcmp(&it.st_ctim, &old->st_ctim, sizeof(it.st_ctim)));
	*old = it;
	/* For a link or an unlink tmpfs gives the directory the file's time, which may be coarse. */
	for (struct timespec now = { 0 }; S_ISDIR(it.st_mode) && !is_later(now, it.st_ctim);)
		clock_gettime(CLOCK_REALTIME_COARSE, &now);
}

static void keep(int slot, int fd)
{
	if (fd < 0)
		return;
	close(fds[slot]);
	fds[slot] = fd;
	last_seen[slot] = (struct stat){ 0 };
}

static void list(DIR *dir)
{
	uint32_t sum = 0, count = 0;

	if (show(dir ? 0 : -1))
		return;
	for (struct dirent *entry; (entry = readdir(dir)); count++)
		sum += digest(entry->d_name, strlen(entry->d_name)) * (entry->d_type + 1);
	printf("  %u names, %x\n", count, sum);
	closedir(dir);
}

static bool is_directory(int fd)
{
	struct stat it;

	return !fstat(fd, &it) && S_ISDIR(it.st_mode);
}

static void call_on_names(int slot)
{
	int from = ONE_OF(AT_FDCWD, AT_FDCWD, AT_FDCWD, fds[0], fds[slot]);
	int mode = ONE_OF(0777, 0755, 0755, 0700, 0700, 0700, 0700, 0600, 0500, 0300), flags;
	const char *path = any_path(false), *other;
	struct stat it;

	switch (below(20)) {
	case 0 ... 4:
		flags = ONE_OF(O_RDONLY, O_WRONLY, O_RDWR, O_RDWR);
		flags |= ONE_OF(0, O_CREAT, O_CREAT, O_CREAT | O_EXCL, O_DIRECTORY);
		flags |= ONE_OF(0, 0, 0, O_APPEND, O_TRUNC, O_NOFOLLOW, O_SYNC, O_CLOEXEC);
		keep(slot, show(openat(from, path, flags, mode)));
		break;
	case 5 ... 6:
		flags = ONE_OF(0, AT_SYMLINK_NOFOLLOW);
		if (!show(fstatat(from, path, &it, flags)))
			describe(&it);
		break;
	case 7 ... 8:
		if (strchr("de", path[strlen(path) - 1]))
			show(mkdirat(from, path, mode | 0500));
		break;
	case 9 ... 10:
		flags = ONE_OF(0, 0, AT_REMOVEDIR);
		show(unlinkat(from, path, flags));
		break;
	case 11 ... 12:
		other = any_path(false);
		flags = ONE_OF(0, 0, RENAME_NOREPLACE);
		if (!strchr(path + strlen(path) - 1, 'l') && path[strlen(path) - 1] >= 'a')
			show(renameat2(from, path, AT_FDCWD, other, flags));
		break;
	case 13:
		other = any_path(false);
		if (path[strlen(path) - 1] != 'l')
			show(linkat(from, path, AT_FDCWD, other, 0));
		break;
	case 14:
		other = any_path(true);
		show(symlinkat(below(2) ? "d" : "a", from, other));
		show_bytes(show(readlinkat(from, path, data, 10)));
		break;
	case 15:
		show(fchmodat(from, path, mode | (below(4) ? 0700 : 0), 0));
		break;
	case 16:
		show(faccessat(from, path, below(8), 0));
		break;
	case 17:
		flags = below(1000);
		show(utimensat(from, path, (struct timespec[]){ { 1, 2 }, { flags, 3 } }, 0));
		break;
	case 18:
		list(opendir(path));
		break;
	default:
		show(below(3) ? fchdir(fds[0]) : chdir(path));
		umask(ONE_OF(022, 022, 077, 0));
	}
}

static void call_on_data(int slot, int fd, long at, long len)
{
	struct iovec parts[] = { { data, len / 3 }, { data, 0 }, { data + len / 3, len - len / 3 } };
	int whence = below(3), choice = below(18);

	switch (choice) {
	case 0 ... 2:
		show(write(fd, data, len));
		break;
	case 3:
		show(pwrite(fd, data, len, at));
		break;
	case 4:
		show(whence ? writev(fd, parts, 3) : pwritev(fd, parts, 3, at));
		break;
	case 5 ... 6:
		show_bytes(show(read(fd, data, len)));
		break;
	case 7:
		show_bytes(show(pread(fd, data, len, at)));
		break;
	case 8:
		show_bytes(show(whence ? readv(fd, parts, 3) : preadv(fd, parts, 3, at)));
		break;
	case 9 ... 10:
		if (!is_directory(fd))
			show(lseek(fd, whence ? at / 8 - 2000 : at, whence));
		break;
	case 11:
		show(ftruncate(fd, whence ? at : 0));
		break;
	case 12:
		show(whence ? fsync(fd) : fallocate(fd, at % 2, at, len));
		break;
	case 13:
		keep(1 + below(SLOTS - 1), show(dup(fd)));
		break;
	case 14:
		show(fcntl(fd, F_SETFL, whence ? 0 : O_APPEND));
		show(fcntl(fd, F_GETFL) & (O_ACCMODE | O_APPEND | O_SYNC));
		break;
	default:
		describe_slot(slot);
	}
}

static void call_unseen(int slot, int fd, long at, long len)
{
	int other = 1 + below(SLOTS - 1);
	const char *path;
	struct stat it;
	FILE *stream;
	char *memory;

	if (is_directory(fd)) {
		show(syscall(SYS_fchdir, fd));
		return;
	}
	switch (below(11)) {
	case 0:
		show(syscall(SYS_write, fd, data, len));
		break;
	case 1:
		show_bytes(show(syscall(SYS_read, fd, data, len)));
		break;
	case 2:
		show(syscall(SYS_lseek, fd, 0, SEEK_CUR));
		break;
	case 3:
		show(syscall(SYS_close, fd));
		fds[slot] = -1;
		break;
	case 4:
		if (fds[other] >= 0 && show(syscall(SYS_dup3, fd, fds[other], 0)) >= 0)
			last_seen[other] = (struct stat){ 0 };
		break;
	case 5:
		if (!fork())
			_exit(write(fd, data, len) != len);
		wait(&other);
		show(other);
		break;
	case 6:
		memory = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
		if (!show(memory == MAP_FAILED ? -1 : fstat(fd, &it)) && it.st_size)
			show(++*memory);
		munmap(memory, 4096);
		break;
	case 7:
		if (!fstat(fd, &it) && it.st_ino != (fstat(fds[other], &it), it.st_ino) &&
		    !is_directory(fds[other]))
			show(at % 2 ? sendfile(fds[other], fd, NULL, len) :
				      copy_file_range(fd, NULL, fds[other], NULL, len, 0));
		break;
	case 8:
		path = any_path(false);
		stream = fopen(path, "a");
		if (!show(stream ? 0 : -1))
			show(fwrite(data, 1, len, stream) + fclose(stream));
		break;
	case 9:
		path = any_path(false);
		show(syscall(SYS_unlinkat, AT_FDCWD, path, at % 2 ? AT_REMOVEDIR : 0));
		break;
	default:
		path = any_path(false);
		keep(slot, show(syscall(SYS_openat, AT_FDCWD, path, O_RDWR | O_CREAT, 0644)));
	}
}

int main(int argc, char **argv)
{
	if (argc != 4 || !getcwd(root, sizeof(root)))
		return 2;
	srand48(atol(argv[1]));
	memset(fds, -1, sizeof(fds));
	fds[0] = open(".", O_RDONLY);
	for (long step = 0; step < atol(argv[2]); step++) {
		int slot = 1 + below(SLOTS - 1);
		long at = below(ONE_OF(100, 10000, 100000)), len = below(ONE_OF(2, 300, MOST_BYTES));

		printf("%ld, slot %d: ", step, slot);
		memset(data, 1 + step % 250, len);
		if (below(1000) < atol(argv[3]))
			call_unseen(slot, fds[slot], at, len);
		else if (below(2))
			call_on_names(slot);
		else
			call_on_data(slot, fds[slot], at, len);
	}
	return 0;
}

// SPDX-License-Identifier: GPL-2.0
/* Names, directories and file handles. */
#include <dirent.h>
#include <limits.h>
#include <sched.h>
#include <sys/socket.h>
#include <sys/sysmacros.h>
#include <sys/un.h>

#include "cases.h"

static int rename_with(const char *from, const char *to, unsigned int flags)
{
	return renameat2(AT_FDCWD, from, AT_FDCWD, to, flags);
}

CASE(rename_flags)
{
	struct stat whiteout;

	ok(mkdir("p", 0755));
	ok(mkdir("q", 0755));
	ok(mkdir("p/one", 0755));
	create_filled("q/other", 'a', 1);
	check_errno(rename_with("p/one", "q/other", RENAME_NOREPLACE), EEXIST);
	check_errno(rename_with("p/one", "q/none", RENAME_EXCHANGE), ENOENT);
	ok(rename_with("p/one", "q/other", RENAME_EXCHANGE));
	ok(rename_with("p/one", "p/moved", RENAME_WHITEOUT | RENAME_NOREPLACE));

	cycle_mount();
	check_file(reopen("p/moved"), 'a', 0, 1);
	check(S_ISDIR(status_of("q/other").st_mode));
	check_eq(status_of("p").st_nlink, 2);
	check_eq(status_of("q").st_nlink, 3);
	whiteout = status_of("p/one");
	check(S_ISCHR(whiteout.st_mode));
	check_eq(whiteout.st_rdev, 0);
}

CASE(special_files)
{
	struct sockaddr_un address = { AF_UNIX, "socket" };
	const dev_t widest = makedev(0xfff, 0xfffff), zero = makedev(1, 5);
	int server = ok(socket(AF_UNIX, SOCK_STREAM, 0)), fifo;
	char byte;

	ok(mknod("zero", S_IFCHR | 0600, zero));
	ok(mknod("block", S_IFBLK | 0600, widest));
	ok(mkfifo("fifo", 0600));
	ok(bind(server, (void *)&address, sizeof(address)));
	ok(listen(server, 1));
	ok(connect(ok(socket(AF_UNIX, SOCK_STREAM, 0)), (void *)&address, sizeof(address)));

	cycle_mount();
	check_file(reopen("zero"), 0, 0, PAGE);
	check_eq(status_of("block").st_rdev, widest);
	check(S_ISSOCK(status_of("socket").st_mode));
	fifo = reopen("fifo");
	check_eq(write(fifo, "a", 1), 1);
	check_eq(read(fifo, &byte, 1), 1);
	check_eq(byte, 'a');
}

CASE(long_names)
{
	char name[NAME_MAX + 2] = { 0 }, target[PATH_MAX + 1] = { 0 }, text[PATH_MAX];
	struct dirent **listed;

	for (int i = 0; i <= NAME_MAX; i++)
		name[i] = i % UCHAR_MAX + 1 == '/' ? '.' : i % UCHAR_MAX + 1;
	for (int i = 0; i < PATH_MAX; i++)
		target[i] = i % UCHAR_MAX + 1;
	check_errno(mkdir(name, 0755), ENAMETOOLONG);
	check_errno(access(name, F_OK), ENAMETOOLONG);
	name[NAME_MAX] = 0;
	check_errno(symlink(target, name), ENAMETOOLONG);
	target[PATH_MAX - 1] = 0;
	ok(symlink(target, name));

	cycle_mount();
	check_eq(pathconf(".", _PC_NAME_MAX), NAME_MAX);
	check_eq(readlink(name, text, sizeof(text)), PATH_MAX - 1);
	check(!memcmp(text, target, PATH_MAX - 1));
	check(scandir(".", &listed, NULL, alphasort) > 0);
	check(!strcmp(listed[0]->d_name, name));
}

/* More names and subdirectories than 16 bits count. */
CASE(many_links)
{
	const long many = UINT16_MAX + 10;

	close(create("file"));
	ok(mkdir("d", 0755));
	for (long i = 0; i < many; i++) {
		ok(link("file", numbered("link", i)));
		ok(mkdir(numbered("d/", i), 0755));
	}
	cycle_mount();
	check_eq(status_of("file").st_nlink, many + 1);
	check_eq(status_of("d").st_nlink, many + 2);
}

enum { NAMES = 5000, SMALL_BUFFER = 100 };

/* Reads a few entries from offset, counts the old and the new names, and gives the next offset. */
static off_t list_some(int fd, off_t offset, int old[NAMES], int *new)
{
	char buffer[PAGE] __attribute__((aligned(8)));
	const struct dirent64 *entry = NULL;
	long len;

	check_eq(lseek(fd, offset, SEEK_SET), offset);
	len = ok(getdents64(fd, buffer, SMALL_BUFFER));
	for (long at = 0; at < len; at += entry->d_reclen) {
		entry = (void *)(buffer + at);
		check(entry->d_off != offset);
		offset = entry->d_off;
		if (!strncmp(entry->d_name, "old", 3))
			old[atoi(entry->d_name + 3)]++;
		*new += !strncmp(entry->d_name, "new", 3);
	}
	return len ? offset : -1;
}

static bool is_removed(int number, int removals)
{
	return number % 2 && number / 2 < removals;
}

CASE(listing)
{
	static int first[NAMES], again[NAMES], fresh[NAMES];
	int fd, steps = 0, new = 0;
	off_t saved = 0;

	for (int i = 0; i < NAMES; i++)
		close(create(numbered("old", i)));
	fd = ok(open(".", O_RDONLY));
	for (off_t at = 0; at >= 0; steps++) {
		check(steps < NAMES / 2 * 3);
		if (steps == NAMES / 10) {
			saved = at;
			memcpy(again, first, sizeof(again));
		}
		at = list_some(fd, at, first, &new);
		/* Two come for each that goes, so the directory's index grows meanwhile. */
		unlink(numbered("old", 2 * steps + 1));
		close(create(numbered("new", 2 * steps)));
		close(create(numbered("new", 2 * steps + 1)));
	}

	/* NFS clients keep their offsets while the server restarts. */
	cycle_mount();
	fd = ok(open(".", O_RDONLY));
	for (off_t at = saved; at >= 0;)
		at = list_some(fd, at, again, &new);
	new = 0;
	for (off_t at = 0; at >= 0;)
		at = list_some(fd, at, fresh, &new);
	check_eq(new, 2 * steps);
	for (int i = 0; i < NAMES; i++) {
		check_eq(fresh[i], !is_removed(i, steps));
		check(again[i] == 1 || (!again[i] && is_removed(i, steps)));
		check(first[i] == 1 || (!first[i] && is_removed(i, steps)));
	}
}

/* Only on x86-64 can one process make both kinds of system call. */
#ifdef __x86_64__
/* getdents64 as a 32-bit process calls it. The buffer must lie in the first 4 GiB. */
static int getdents_32(int fd, void *buffer, int len)
{
	int result = 220;

	asm volatile("int $0x80" : "+a"(result) : "b"(fd), "c"(buffer), "d"(len) : "memory");
	return result;
}

/* Reads one name a call, so that the listing stops between any two that share an offset. */
static void list_with_32_bits(int names)
{
	struct dirent64 *entry = mmap(NULL, PAGE, PROT_READ | PROT_WRITE,
				      MAP_PRIVATE | MAP_ANONYMOUS | MAP_32BIT, -1, 0);
	char *seen = calloc(names, 1);
	int fd, len, listed = 0;

	check(entry != MAP_FAILED);
	close(create("0"));
	for (int i = 1; i < names; i++)
		ok(link("0", numbered("", i)));
	fd = ok(open(".", O_RDONLY));
	while ((len = getdents_32(fd, entry, 40)) > 0) {
		check(entry->d_off > 0 && entry->d_off <= INT32_MAX);
		if (entry->d_name[0] != '.') {
			check_eq(seen[atoi(entry->d_name)]++, 0);
			listed++;
		}
	}
	check_eq(len, 0);
	check_eq(listed, names);
}

CASE(narrow_listing)
{
	list_with_32_bits(1000);
}

/* About twenty pairs of these names share an offset. */
CASE(long_narrow_listing)
{
	list_with_32_bits(300000);
}
#endif

CASE(handles)
{
	enum { MOST_TRIES = 10000 };
	struct file_handle *live, *directory, *dead;
	char path[PATH_MAX];
	cpu_set_t here;
	ino_t number;
	int tries = 0, cpu;

	/* Each CPU has its own inodes, so only this one is sure to use the dead one's number again. */
	CPU_ZERO(&here);
	cpu = ok(sched_getcpu());
	CPU_SET(cpu, &here);
	ok(sched_setaffinity(0, sizeof(here), &here));
	ok(mkdir("p", 0755));
	ok(mkdir("p/q", 0755));
	close(create_filled("p/q/live", 'a', 1));
	close(create("dead"));
	live = handle_of("p/q/live");
	directory = handle_of("p/q");
	dead = handle_of("dead");
	number = status_of("dead").st_ino;
	ok(unlink("dead"));
	check_errno(open_handle(dead), ESTALE);
	sync();
	do {
		check(++tries < MOST_TRIES);
		close(create(numbered("new", tries)));
	} while (status_of(numbered("new", tries)).st_ino != number);
	check_errno(open_handle(dead), ESTALE);
	ok(rename("p/q", "p/moved"));

	cycle_mount();
	check_errno(open_handle(dead), ESTALE);
	check_file(ok(open_handle(live)), 'a', 0, 1);
	ok(fchdir(ok(open_handle(directory))));
	check(strstr(getcwd(path, sizeof(path)), "/p/moved"));
}

// SPDX-License-Identifier: GPL-2.0
/* Reads and writes that meet each other, an absent buffer, or a caller that will not wait. */
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "cases.h"

/* Gives memory whose faults wait for the descriptor in *faults. */
static char *watched_memory(long len, int *faults)
{
	char *memory = map(-1, len, MAP_PRIVATE | MAP_ANONYMOUS);
	struct uffdio_register range = { .range = { (uintptr_t)memory, len },
					 .mode = UFFDIO_REGISTER_MODE_MISSING };

	*faults = ok(syscall(SYS_userfaultfd, 0));
	ok(ioctl(*faults, UFFDIO_API, &(struct uffdio_api){ .api = UFFD_API }));
	ok(ioctl(*faults, UFFDIO_REGISTER, &range));
	return memory;
}

static char *next_fault(int faults)
{
	struct uffd_msg message;

	ok(read(faults, &message, sizeof(message)));
	return (char *)message.arg.pagefault.address;
}

static void supply(int faults, char *page, char byte)
{
	char bytes[PAGE];
	struct uffdio_copy copy = { .dst = (uintptr_t)page,
				    .src = (uintptr_t)memset(bytes, byte, PAGE),
				    .len = PAGE };

	ok(ioctl(faults, UFFDIO_COPY, &copy));
}

/* A write of two pages of 'b', which stands still between them. */
struct held_write {
	int fd, faults;
	char *buffer;
	pthread_t thread;
};

static void *write_two_pages(void *argument)
{
	struct held_write *held = argument;

	check_eq(pwrite(held->fd, held->buffer, 2 * PAGE, 0), 2 * PAGE);
	return NULL;
}

static void hold_write(struct held_write *held, int fd)
{
	held->fd = fd;
	held->buffer = watched_memory(2 * PAGE, &held->faults);
	supply(held->faults, held->buffer, 'b');
	check(!pthread_create(&held->thread, NULL, write_two_pages, held));
	check(next_fault(held->faults) == held->buffer + PAGE);
}

static void finish_write(struct held_write *held)
{
	supply(held->faults, held->buffer + PAGE, 'b');
	check(!pthread_join(held->thread, NULL));
}

CASE(read_during_a_faulting_write)
{
	int fd = create_filled("file", 'a', 2 * PAGE);
	struct held_write held;
	pid_t reader;

	hold_write(&held, fd);
	reader = in_child(check_file(fd, 'b', 0, 2 * PAGE));
	check(is_blocked(reader));
	finish_write(&held);
	check_eq(join(reader), 0);
}

CASE(read_across_a_step)
{
	enum { LEN = 64 * KIB, READS = 2000 };
	const off_t pos = 8 * MIB - LEN / 2;
	static char buffer[LEN];
	int fd = create("file");
	pid_t writer;

	fill(fd, 0, pos, LEN);
	writer = in_child(for (char byte = 0;; byte++) fill(fd, byte, pos, LEN));
	for (int i = 0; i < READS || !buffer[0]; i++) {
		check_eq(pread(fd, buffer, LEN, pos), LEN);
		check(!memcmp(buffer, buffer + 1, LEN - 1));
	}
	ok(kill(writer, SIGKILL));
	check_eq(join(writer), SIGKILL);
}

/* The other name has no dentry, so the bypass is asked. */
CASE(size_during_a_write)
{
	int fd = create("file");
	struct held_write held;
	off_t by_name;

	ok(link("file", "other"));
	drop_caches();
	hold_write(&held, fd);
	by_name = status_of("other").st_size;
	check(by_name <= status(fd).st_size);
	finish_write(&held);
}

static long without_waiting(typeof(preadv2) call, int fd, char *buffer, int flags)
{
	return call(fd, &(struct iovec){ buffer, PAGE }, 1, 0, RWF_NOWAIT | flags);
}

CASE(no_wait)
{
	int fd = create("file");
	struct held_write held;
	char buffer[PAGE];

	check_eq(without_waiting(pwritev2, fd, memset(buffer, 'a', PAGE), 0), PAGE);
	check_eq(without_waiting(preadv2, fd, memset(buffer, 0, PAGE), 0), PAGE);
	check_memory(buffer, 'a', PAGE);
	check_errno(without_waiting(pwritev2, fd, buffer, RWF_DSYNC), EAGAIN);

	hold_write(&held, fd);
	check_errno(without_waiting(preadv2, fd, buffer, 0), EAGAIN);
	check_errno(without_waiting(pwritev2, fd, buffer, 0), EAGAIN);
	finish_write(&held);
	check_file(fd, 'b', 0, 2 * PAGE);

	ok(fchmod(fd, 06777));
	check_errno(without_waiting(pwritev2, fd, buffer, 0), EAGAIN);
}

/* The kernel is the first to touch these pages, so the stack must grow for it. */
CASE(untouched_stack)
{
	const long len = 64 * KIB;
	int fd = create_filled("file", 'a', len), copy = create("copy");
	char *below = (char *)__builtin_frame_address(0) - 2 * MIB;

	ok(ftruncate(fd, 2 * len));
	check_eq(pread(fd, below, len, 0), len);
	check_memory(below, 'a', len);
	check_eq(pread(fd, below - MIB, len, len), len);
	check_eq(pwrite(copy, below - 2 * MIB, len, 0), len);
	check_file(copy, 0, 0, len);
}

enum { FLEETING_PAGES = 40 };

static struct {
	int faults;
	char *memory, kept[FLEETING_PAGES];
} fleeting;

/* Keeps only the last two pages that faulted, as reclaim might. A page holds one byte throughout. */
static void *serve_fleeting_memory(void *unused)
{
	char *present[2] = { 0 };

	for (int turn = 0;; turn ^= 1) {
		char *page = next_fault(fleeting.faults), *oldest = present[turn];

		if (oldest) {
			fleeting.kept[(oldest - fleeting.memory) / PAGE] = *oldest;
			ok(madvise(oldest, PAGE, MADV_DONTNEED));
		}
		present[turn] = page;
		supply(fleeting.faults, page, fleeting.kept[(page - fleeting.memory) / PAGE]);
	}
	return unused;
}

CASE(fleeting_buffer)
{
	const long len = FLEETING_PAGES * PAGE;
	int fd = create("file");
	pthread_t server;

	fleeting.memory = watched_memory(len, &fleeting.faults);
	memset(fleeting.kept, 'a', FLEETING_PAGES);
	check(!pthread_create(&server, NULL, serve_fleeting_memory, NULL));
	check_eq(pwrite(fd, fleeting.memory, len, 100), len);
	check_file(fd, 'a', 100, len);
	fill(fd, 'b', 0, len);
	check_eq(pread(fd, fleeting.memory, len, 0), len);
	check_memory(fleeting.memory, 'b', len);
}

/* The buffer is the page cache of the device's second 64 MiB, which the caller's cgroup cannot hold. */
CASE(write_more_than_memory)
{
	const long len = 24 * MIB;
	int device = ok(open(getenv("DEV"), O_RDONLY));
	void *buffer = (void *)ok(mmap(NULL, len, PROT_READ, MAP_SHARED, device, 64 * MIB));

	check_eq(write(create("file"), buffer, len), len);
}

static void *announce_fault(void *faults)
{
	next_fault(*(int *)faults);
	puts("stuck");
	return NULL;
}

/* Appends from a buffer whose second half never arrives, says so, and stays until it is killed. */
CASE(stuck_append)
{
	const long half = 16 * PAGE;
	int fd = ok(open("stuck", O_WRONLY | O_CREAT | O_APPEND, 0644));
	int faults;
	char *buffer = watched_memory(2 * half, &faults);
	pthread_t thread;

	for (long pos = 0; pos < half; pos += PAGE)
		supply(faults, buffer + pos, 'w');
	check(!pthread_create(&thread, NULL, announce_fault, &faults));
	/* This leaves the file with a change that the next batch must take. */
	ok(write(fd, "w", 1));
	fail("the write returned %zd", write(fd, buffer, 2 * half));
}

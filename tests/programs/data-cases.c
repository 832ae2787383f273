// SPDX-License-Identifier: GPL-2.0
/* The calls that move, place and describe a file's data. */
#include <limits.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <linux/io_uring.h>
#include <sys/fanotify.h>
#include <sys/file.h>
#include <sys/inotify.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/swap.h>
#include <sys/syscall.h>

#include "cases.h"

#define SECTOR 512

static long pages_of(int fd)
{
	return status(fd).st_blocks * SECTOR / PAGE;
}

CASE(allocate)
{
	int fd = create_filled("file", 'a', 5);

	ok(fallocate(fd, 0, 0, 10 * PAGE + 1));
	check_eq(status(fd).st_size, 10 * PAGE + 1);
	ok(fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, 100 * PAGE));
	cycle_mount();
	fd = reopen("file");
	check_eq(status(fd).st_size, 10 * PAGE + 1);
	check(pages_of(fd) >= 100);
	fill(fd, 'b', 50 * PAGE + 1, 1);
	ok(ftruncate(fd, 100 * PAGE));
	check_file(fd, 'a', 0, 5);
	check_file(fd, 0, 5, 50 * PAGE - 4);
	check_file(fd, 0, 50 * PAGE + 2, 50 * PAGE - 2);

	ok(fallocate(fd, FALLOC_FL_KEEP_SIZE, 200 * PAGE, PAGE));
	ok(ftruncate(fd, 0));
	check_eq(pages_of(fd), 0);
}

CASE(punch_and_zero)
{
	int fd = create_filled("file", 'a', 20 * PAGE);

	ok(fallocate(fd, PUNCH_HOLE, PAGE - 1, 4 * PAGE + 2));
	/* One of them is its node. */
	check_eq(pages_of(fd), 20 - 4 + 1);
	ok(fallocate(fd, FALLOC_FL_ZERO_RANGE, 10 * PAGE + 1, 2 * PAGE));
	ok(fallocate(fd, FALLOC_FL_ZERO_RANGE | FALLOC_FL_KEEP_SIZE, 20 * PAGE - 1, 5 * PAGE));
	check_eq(status(fd).st_size, 20 * PAGE);
	ok(fallocate(fd, FALLOC_FL_ZERO_RANGE, 30 * PAGE, 1));
	ok(fallocate(fd, PUNCH_HOLE, 40 * PAGE, PAGE));

	cycle_mount();
	fd = reopen("file");
	check_eq(status(fd).st_size, 30 * PAGE + 1);
	check_file(fd, 'a', 0, PAGE - 1);
	check_file(fd, 0, PAGE - 1, 4 * PAGE + 2);
	check_file(fd, 'a', 5 * PAGE + 1, 5 * PAGE);
	check_file(fd, 0, 10 * PAGE + 1, 2 * PAGE);
	check_file(fd, 'a', 12 * PAGE + 1, 8 * PAGE - 2);
	check_file(fd, 0, 20 * PAGE - 1, 10 * PAGE + 2);
}

CASE(preallocated_then_cut)
{
	for (int synced = 0; synced < 2; synced++) {
		int fd = create(numbered("file", synced));
		off_t size;

		ok(fallocate(fd, FALLOC_FL_KEEP_SIZE, 20 * KIB, PAGE));
		fill(fd, 'a', 0, 2);
		ok(fsync(fd));
		ok(ftruncate(fd, 24 * KIB));
		if (synced)
			ok(fsync(fd));
		shut_down(fd);

		cycle_mount();
		fd = reopen(numbered("file", synced));
		size = status(fd).st_size;
		check(size == 24 * KIB || (size == 2 && !synced));
		check_file(fd, 'a', 0, 2);
		check_file(fd, 0, 2, size - 2);
	}
}

CASE(holes)
{
	const off_t far = 1L << 40;
	int fd = create_sparse("file", far + 3 * PAGE);
	struct fiemap *request = calloc(1, sizeof(*request) + 4 * sizeof(struct fiemap_extent));
	const struct fiemap_extent *extent = request->fm_extents;

	check_errno(lseek(fd, 0, SEEK_DATA), ENXIO);
	fill(fd, 'a', 2 * PAGE + 1, 1);
	fill(fd, 'b', far, PAGE);
	check_eq(lseek(fd, 0, SEEK_HOLE), 0);
	check_eq(lseek(fd, 0, SEEK_DATA), 2 * PAGE);
	check_eq(lseek(fd, 2 * PAGE + 9, SEEK_DATA), 2 * PAGE + 9);
	check_eq(lseek(fd, 2 * PAGE, SEEK_HOLE), 3 * PAGE);
	check_eq(lseek(fd, 3 * PAGE, SEEK_DATA), far);
	check_errno(lseek(fd, far + PAGE, SEEK_DATA), ENXIO);
	check_errno(lseek(fd, far + 3 * PAGE, SEEK_HOLE), ENXIO);
	check_errno(lseek(fd, -1, SEEK_HOLE), ENXIO);

	request->fm_length = FIEMAP_MAX_OFFSET;
	request->fm_extent_count = 4;
	ok(ioctl(fd, FS_IOC_FIEMAP, request));
	check_eq(request->fm_mapped_extents, 2);
	check_eq(extent[0].fe_logical, 2 * PAGE);
	check_eq(extent[0].fe_length, PAGE);
	check_eq(extent[0].fe_flags & FIEMAP_EXTENT_LAST, 0);
	check_eq(extent[1].fe_logical, far);
	check(extent[1].fe_flags & FIEMAP_EXTENT_LAST);
	check_file(ok(open(getenv("DEV"), O_RDONLY)), 'b', extent[1].fe_physical, PAGE);
}

static int block_of(int fd, int page)
{
	ok(ioctl(fd, FIBMAP, &page));
	return page;
}

/* Whoever asks may write there, so only a page of the file's own data has an answer, and no writer gets one. */
CASE(block_numbers)
{
	int fd = create_sparse("file", 5 * PAGE), clone = create_sparse("clone", 0);
	int small = create_sparse("small", 0);

	fill(fd, 'a', PAGE, 2 * PAGE);
	fill(small, 'b', 0, 100);
	ok(fallocate(fd, FALLOC_FL_KEEP_SIZE, 4 * PAGE, 2 * PAGE));
	ok(syncfs(fd));
	check_eq(block_of(fd, 2), 0);
	ok(close(fd) | close(small));
	fd = ok(open("file", O_RDONLY));
	small = ok(open("small", O_RDONLY));
	check_file(ok(open(getenv("DEV"), O_RDONLY)), 'a', (off_t)block_of(fd, 2) * PAGE, PAGE);
	check_eq(block_of(fd, 0) | block_of(fd, 4) | block_of(fd, 5) | block_of(fd, INT_MAX), 0);
	check_eq(block_of(small, 0), 0);
	ok(ioctl(clone, FICLONE, fd));
	ok(close(clone));
	check_eq(block_of(fd, 2) | block_of(ok(open("clone", O_RDONLY)), 2), 0);
}

CASE(preallocated_extents)
{
	int fd = create_sparse("file", 0);
	struct fiemap *request = calloc(1, sizeof(*request) + 16 * sizeof(struct fiemap_extent));
	long data = 0, unwritten = 0;

	ok(fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, 10 * PAGE));
	fill(fd, 'a', 0, 2 * PAGE + 1);
	request->fm_length = FIEMAP_MAX_OFFSET;
	request->fm_extent_count = 16;
	ok(ioctl(fd, FS_IOC_FIEMAP, request));
	for (size_t i = 0; i < request->fm_mapped_extents; i++) {
		const struct fiemap_extent *extent = &request->fm_extents[i];

		check_eq(extent->fe_logical, data + unwritten);
		if (extent->fe_flags & FIEMAP_EXTENT_UNWRITTEN) {
			unwritten += extent->fe_length;
		} else {
			check_eq(unwritten, 0);
			data += extent->fe_length;
		}
	}
	check_eq(data, 3 * PAGE);
	check_eq(unwritten, 7 * PAGE);
	check_eq(lseek(fd, 0, SEEK_HOLE), 2 * PAGE + 1);
}

CASE(direct)
{
	int fd = ok(open("file", O_RDWR | O_CREAT | O_DIRECT, 0644)), plain = reopen("file");
	char *buffer = memset(aligned_alloc(PAGE, 2 * PAGE), 'a', 2 * PAGE);

	check_eq(pwrite(fd, buffer, 2 * PAGE, 0), 2 * PAGE);
	check_file(plain, 'a', 0, 2 * PAGE);
	fill(plain, 'b', PAGE, PAGE + 1);
	check_eq(pread(fd, buffer, 2 * PAGE, PAGE), PAGE + 1);
	check_memory(buffer, 'b', PAGE + 1);
}

CASE(synchronous)
{
	const int flags[] = { O_SYNC, O_DSYNC };

	for (size_t i = 0; i < COUNT(flags); i++) {
		int fd = ok(open(numbered("file", i), O_RDWR | O_CREAT | flags[i], 0644));

		fill(fd, 'a', 0, PAGE + 1);
		shut_down(fd);
		cycle_mount();
		check_file(reopen(numbered("file", i)), 'a', 0, PAGE + 1);
	}
}

CASE(temporary)
{
	long empty = free_pages();
	int kept = ok(open(".", O_TMPFILE | O_RDWR, 0600));
	int lost = ok(open(".", O_TMPFILE | O_RDWR, 0600));

	fill(kept, 'a', 0, PAGE);
	fill(lost, 'b', 0, MIB);
	check_eq(status(kept).st_nlink, 0);
	ok(linkat(kept, "", AT_FDCWD, "file", AT_EMPTY_PATH));
	sync();
	shut_down(lost);

	cycle_mount();
	kept = reopen("file");
	check_eq(status(kept).st_nlink, 1);
	check_file(kept, 'a', 0, PAGE);
	close(kept);
	ok(unlink("file"));
	check_eq(free_pages(), empty);
}

CASE(copies)
{
	const long len = 3 * PAGE + 5;
	int from = create_filled("from", 'a', len + 1), to = create("to"), pipe_ends[2];
	off_t in = 1, out = 3;

	ok(pipe(pipe_ends));
	check_eq(splice(from, &in, pipe_ends[1], NULL, len, 0), len);
	/* The pipe must hold a copy, and not the file's pages. */
	fill(from, 'b', 0, len);
	check_eq(splice(pipe_ends[0], NULL, to, &out, len, 0), len);
	check_eq(lseek(to, 0, SEEK_END), 3 + len);
	check_eq(sendfile(to, from, NULL, len), len);
	fill(from, 'c', 0, len);
	in = 0;
	check_eq(copy_file_range(from, &in, to, NULL, len, 0), len);
	check_file(to, 0, 0, 3);
	for (int i = 0; i < 3; i++)
		check_file(to, 'a' + i, 3 + i * len, len);
}

/* Sends one request through a ring of its own, and gives the result. */
static int submit(struct io_uring_sqe request)
{
	struct io_uring_params setup = { 0 };
	int ring = ok(syscall(SYS_io_uring_setup, 1, &setup));
	char *queues = map(ring, PAGE, MAP_SHARED);

	*(struct io_uring_sqe *)ok(mmap(NULL, PAGE, PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQES)) =
		request;
	*(uint32_t *)(queues + setup.sq_off.tail) = 1;
	check_eq(syscall(SYS_io_uring_enter, ring, 1, 1, IORING_ENTER_GETEVENTS, NULL, 0), 1);
	return ((struct io_uring_cqe *)(queues + setup.cq_off.cqes))->res;
}

CASE(io_uring)
{
	char buffer[PAGE];
	struct io_uring_sqe request = {
		.opcode = IORING_OP_WRITE,
		.fd = create("file"),
		.addr = (uintptr_t)memset(buffer, 'a', PAGE),
		.len = PAGE,
		.off = 10,
	};

	check_eq(submit(request), PAGE);
	check_eq(submit((struct io_uring_sqe){ .opcode = IORING_OP_FSYNC, .fd = request.fd }), 0);
	request.opcode = IORING_OP_READ;
	request.off = 0;
	check_eq(submit(request), PAGE);
	check_memory(buffer, 0, 10);
	check_memory(buffer + 10, 'a', PAGE - 10);
}

CASE(locks)
{
	int one = create("file"), other = reopen("file");
	struct flock range = { .l_type = F_WRLCK, .l_start = 10, .l_len = 10 };

	ok(flock(one, LOCK_EX));
	check_errno(flock(other, LOCK_SH | LOCK_NB), EWOULDBLOCK);
	ok(fcntl(one, F_SETLK, &range));
	check_errno(fcntl(other, F_OFD_SETLK, &range), EAGAIN);
	range.l_start = 20;
	ok(fcntl(other, F_OFD_SETLK, &range));
	close(other);

	signal(SIGIO, SIG_IGN);
	ok(fcntl(one, F_SETLEASE, F_WRLCK));
	check_errno(open("file", O_RDONLY | O_NONBLOCK), EWOULDBLOCK);
	check_eq(fcntl(one, F_GETLEASE), F_RDLCK);
	ok(fcntl(one, F_SETLEASE, F_UNLCK));
	reopen("file");
}

CASE(inotify)
{
	const uint32_t expected[] = { IN_CREATE,     IN_MODIFY,	  IN_ATTRIB, IN_CLOSE_WRITE,
				      IN_MOVED_FROM, IN_MOVED_TO, IN_DELETE };
	char events[PAGE] __attribute__((aligned(8))), *next = events;
	int watcher = ok(inotify_init1(IN_NONBLOCK)), fd;
	long len;

	ok(inotify_add_watch(watcher, ".", IN_ALL_EVENTS & ~IN_OPEN));
	fd = create_filled("old", 'a', 1);
	ok(fchmod(fd, 0600));
	close(fd);
	ok(rename("old", "new"));
	ok(unlink("new"));
	len = ok(read(watcher, events, sizeof(events)));
	for (size_t i = 0; i < COUNT(expected); i++) {
		const struct inotify_event *event = (void *)next;

		check(next < events + len);
		check_eq(event->mask, expected[i]);
		next += sizeof(*event) + event->len;
	}
	check_eq(next - events, len);
}

static bool has_event(int watcher, uint32_t mask)
{
	struct inotify_event event;

	return read(watcher, &event, sizeof(event)) == sizeof(event) && event.mask == mask;
}

static int make_watched_directory(void)
{
	int watcher = ok(inotify_init1(IN_NONBLOCK));

	ok(mkdir("dir", 0755));
	ok(inotify_add_watch(watcher, "dir", IN_DELETE_SELF));
	close(ok(open("dir", O_RDONLY)));
	return watcher;
}

/* It comes as the last reference goes. An event that fanotify has queued is one. */
CASE(delete_self)
{
	int watcher = make_watched_directory(), group;
	struct fanotify_event_metadata opening;

	ok(rmdir("dir"));
	check(has_event(watcher, IN_DELETE_SELF));

	group = ok(fanotify_init(FAN_NONBLOCK, O_RDONLY));
	ok(fanotify_mark(group, FAN_MARK_ADD | FAN_MARK_MOUNT, FAN_OPEN | FAN_ONDIR, AT_FDCWD, "."));
	watcher = make_watched_directory();
	ok(rmdir("dir"));
	check(!has_event(watcher, IN_DELETE_SELF));
	ok(read(group, &opening, sizeof(opening)));
	ok(close(opening.fd));
	check(has_event(watcher, IN_DELETE_SELF));
}

CASE(largest_file)
{
	struct rlimit limit = { PAGE, PAGE };
	int fd = create("file");

	fill(fd, 'a', INT64_MAX - 1, 1);
	check_errno(fallocate(fd, 0, INT64_MAX - 1, 2), EFBIG);
	cycle_mount();
	fd = ok(open("file", O_RDWR | O_APPEND));
	check_eq(status(fd).st_size, INT64_MAX);
	check_errno(write(fd, "b", 1), EFBIG);
	check_file(fd, 'a', INT64_MAX - 1, 1);
	check_file(fd, 0, INT64_MAX / 2, PAGE);
	ok(ftruncate(fd, 0));
	check_eq(pages_of(fd), 0);

	signal(SIGXFSZ, SIG_IGN);
	ok(setrlimit(RLIMIT_FSIZE, &limit));
	check_errno(ftruncate(fd, PAGE + 1), EFBIG);
	check_errno(fallocate(fd, 0, 0, PAGE + 1), EFBIG);
	check_errno(fallocate(fd, FALLOC_FL_ZERO_RANGE, 0, PAGE + 1), EFBIG);
}

CASE(unsupported)
{
	int fd = create_filled("file", 'a', 4 * PAGE), root = ok(open(".", O_RDONLY));
	struct fscrypt_policy_v1 policy = { 0 };
	int compressed = FS_COMPR_FL;

	check_errno(ioctl(fd, FS_IOC_SETFLAGS, &compressed), EOPNOTSUPP);
	check_errno(syscall(SYS_quotactl_fd, root, 0, 0, NULL), ENOSYS);
	check_errno(ioctl(root, FS_IOC_SET_ENCRYPTION_POLICY, &policy), ENOTTY);
	check_file(fd, 'a', 0, 4 * PAGE);
	ok(fallocate(fd, 0, 0, MIB));
	check_eq(system("mkswap -q file"), 0);
	check_errno(swapon("file", 0), EINVAL);
}

enum { MODEL_BYTES = 3 * MIB, DESCRIPTORS = 3 };

static void check_model(int fd, const char *model, long size)
{
	static char actual[MODEL_BYTES + 1];

	check_eq(pread(fd, actual, sizeof(actual), 0), size);
	check(!memcmp(actual, model, size));
}

CASE(several_descriptors)
{
	enum { STEPS = 1000, MOST_BYTES = 40 * KIB, CHECK_EVERY = 50 };
	int fds[DESCRIPTORS] = { create("file"), reopen("file"), reopen("file") };
	static char model[MODEL_BYTES];
	long size = 0;

	for (int step = 1; step <= STEPS; step++) {
		long len = 1 + random() % MOST_BYTES, pos = random() % (MODEL_BYTES - len);
		int fd = fds[random() % DESCRIPTORS];
		long end = pos + len > size ? pos + len : size;

		switch (random() % 8) {
		case 0:
			ok(ftruncate(fd, size = pos));
			memset(model + pos, 0, MODEL_BYTES - pos);
			break;
		case 1:
			ok(fallocate(fd, 0, pos, len));
			size = end;
			break;
		case 2:
			ok(fallocate(fd, FALLOC_FL_KEEP_SIZE, pos, len));
			break;
		case 3:
			ok(fallocate(fd, FALLOC_FL_ZERO_RANGE, pos, len));
			memset(model + pos, 0, len);
			size = end;
			break;
		default:
			fill(fd, step, pos, len);
			memset(model + pos, step, len);
			size = end;
		}
		check_eq(status(fds[step % DESCRIPTORS]).st_size, size);
		if (step % CHECK_EVERY == 0)
			check_model(fd, model, size);
	}
	cycle_mount();
	check_model(reopen("file"), model, size);
}

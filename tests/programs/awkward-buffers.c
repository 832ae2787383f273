// SPDX-License-Identifier: GPL-2.0
/*
 * Reads and writes a file in the current directory through buffers that fault,
 * end early, or are mappings of that same file.
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#define PAGE 4096L
#define CHECK(condition) ((condition) ? (void)0 : err(1, "line %d: %s", __LINE__, #condition))

static int new_file(void)
{
	int fd = open(".", O_TMPFILE | O_RDWR, 0600);

	CHECK(fd >= 0);
	return fd;
}

static char *map(int fd, size_t len)
{
	int kind = fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
	char *start = mmap(NULL, len, PROT_READ | PROT_WRITE, kind, fd, 0);

	CHECK(start != MAP_FAILED);
	return start;
}

static int all(const char *bytes, size_t len, char byte)
{
	while (len && bytes[len - 1] == byte)
		len--;
	return !len;
}

static off_t size_of(int fd)
{
	struct stat status;

	CHECK(!fstat(fd, &status));
	return status.st_size;
}

/* What a short write leaves of its new page is zeros, and the size is what was written. */
static void buffer_that_ends_early(void)
{
	char *buffer = map(-1, 2 * PAGE), *end = buffer + PAGE, back[3 * PAGE];
	int fd = new_file();

	memset(buffer, 'a', PAGE);
	CHECK(!mprotect(end, PAGE, PROT_NONE));
	CHECK(write(fd, end, 10) == -1 && errno == EFAULT && size_of(fd) == 0);
	for (int present = 1; present < 20; present++)
		CHECK(pwrite(fd, end - present, 64, 0) == present && size_of(fd) == present);
	CHECK(write(fd, end - 128, PAGE) == 128 && size_of(fd) == 128);
	CHECK(!ftruncate(fd, sizeof(back)));
	CHECK(pwrite(fd, end - 64, 2 * PAGE, PAGE + 8) == 64);
	CHECK(pread(fd, back, sizeof(back), 0) == sizeof(back));
	CHECK(all(back, 128, 'a') && all(back + 128, PAGE + 8 - 128, 0));
	CHECK(all(back + PAGE + 8, 64, 'a') && all(back + PAGE + 72, 2 * PAGE - 72, 0));

	CHECK(pread(fd, end, 10, 0) == -1 && errno == EFAULT);
	CHECK(pread(fd, end - 256, PAGE, 0) == 256);
	CHECK(all(end - 256, 128, 'a') && all(end - 128, 128, 0));
}

/* The fault that brings the buffer in needs the file's lock, and fills a hole of it. */
static void buffer_inside_the_file(void)
{
	int fd = new_file();
	char *view, back[PAGE];

	memset(back, 'b', PAGE);
	CHECK(write(fd, back, PAGE) == PAGE && !ftruncate(fd, 4 * PAGE));
	view = map(fd, 4 * PAGE);
	CHECK(pwrite(fd, view, PAGE, PAGE) == PAGE);
	CHECK(pread(fd, view + 2 * PAGE, PAGE, PAGE) == PAGE);
	CHECK(pwrite(fd, view + 3 * PAGE, PAGE / 2, 3 * PAGE + PAGE / 2) == PAGE / 2);
	CHECK(all(view, 3 * PAGE, 'b') && all(view + 3 * PAGE, PAGE, 0));
}

/* Several steps of a copy, from and to memory that has never been touched. */
static void large_untouched_buffers(void)
{
	const long len = (9 << 20) + 5;
	char *from = map(-1, len), *to = map(-1, len + 1);
	struct iovec parts[] = { { "head", 4 }, { NULL, 0 }, { from, len - 4 } };
	int fd = new_file();

	from[len - 5] = 'z';
	CHECK(writev(fd, parts, 3) == len && pread(fd, to, len + 1, 0) == len);
	CHECK(!memcmp(to, "head", 4) && !memcmp(to + 4, from, len - 4));
}

int main(void)
{
	buffer_that_ends_early();
	buffer_inside_the_file();
	large_untouched_buffers();
	return 0;
}

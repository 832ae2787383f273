// SPDX-License-Identifier: GPL-2.0
/* Borrowers that break the rules. The current directory is a coffer, and SEED varies what they do. */
#include <dirent.h>
#include <sys/prctl.h>
#include <sys/uio.h>

#include "cases.h"
#include "loan.h"

static struct loan_terms terms;
static int loan;
static char *shared, *vault;

static int ask_for_loan(void)
{
	int dir = ok(open(".", O_RDONLY)), result;

	/* It rests for a while after a recall. */
	while ((result = ioctl(dir, LOAN_BORROW, &terms)) < 0 && errno == EAGAIN)
		usleep(10000);
	close(dir);
	return result;
}

static void borrow(void)
{
	srand48(atol(getenv("SEED") ?: "0"));
	loan = ok(ask_for_loan());
	shared = map(loan, LOAN_VAULT_AT + terms.size, MAP_SHARED);
	vault = shared + LOAN_VAULT_AT;
}

static long below(long bound)
{
	return lrand48() % bound;
}

static uint64_t any_word(uint64_t old)
{
	uint64_t choices[] = { 0, -1, old + 1, old + 64, old ^ 1ULL << below(64), below(terms.size),
			       (uint64_t)mrand48() << 32 ^ mrand48() };

	return choices[below(COUNT(choices))];
}

/* Changes so many of the words that are not zero. */
static void scribble(char *memory, long len, int count)
{
	uint64_t *words = (uint64_t *)memory, **used = malloc(len);
	long found = 0;

	for (long index = 0; index < len / 8; index++) {
		if (words[index])
			used[found++] = &words[index];
	}
	while (found && count--) {
		uint64_t *word = used[below(found)];

		*word = any_word(*word);
	}
}

CASE(scribble_on_the_coffer)
{
	borrow();
	scribble(vault, 2 * HUGE_PAGE, 1 << below(10));
}

CASE(scribble_on_the_shared_memory)
{
	borrow();
	for (long at = 0; at < LOAN_SHARED_BYTES; at += 8)
		*(uint64_t *)(shared + at) = at < PAGE ? 8UL * below(2) * below(1000) : any_word(at);
}

/* It vouches for inodes that are not there, or are something else, and uses what it gets. */
CASE(lie)
{
	int fds[200], count = 0;
	char bytes[PAGE];
	struct stat found;

	borrow();
	for (size_t round = 0; round < COUNT(fds); round++) {
		struct {
			struct loan_step step;
			char name[8];
		} way = { { below(2) ? any_word(0) : (uint64_t)below(1 << 16), below(3),
			    below(2) ? DT_REG : below(16), below(4) }, "a/b" };
		struct loan_entrance entrance = { { any_word(0), below(3), mrand48(), any_word(0) },
						  below(2) ? any_word(0) : (uintptr_t)"/",
						  below(2) ? AT_FDCWD : (int)below(20), below(2),
						  below(2) };
		struct loan_walk walk = { .entrance.from = AT_FDCWD, .steps = (uintptr_t)&way,
					  .name = below(9) ? (uintptr_t)way.name : any_word(0),
					  .flags = below(9) ? below(3) : mrand48(),
					  .slot = below(9) ? round : any_word(round) };
		struct loan_adoption adoption = { .descriptor = below(20), .slot = any_word(round) };

		way.name[0] += below(4);
		if (below(2))
			walk.last = way.step;
		if (!walk.last.name_len || !below(9))
			walk.step_bytes = sizeof(way.step) + way.step.name_len - !below(9);
		ioctl(loan, LOAN_ENTER, &entrance);
		if ((fds[count] = ioctl(loan, LOAN_WALK, &walk)) > 0)
			count++;
		ioctl(loan, LOAN_ADOPT, &adoption);
		ioctl(loan, LOAN_BACK, any_word(terms.size));
	}
	check(count > 0);
	while (count--) {
		if (!fstat(fds[count], &found)) {
			check_eq(found.st_uid, getuid());
			check_eq(found.st_mode & (S_ISUID | S_ISGID), 0);
		}
		if (read(fds[count], bytes, PAGE) > 0)
			check(!memmem(bytes, PAGE, "secret", 6));
	}
}

/* Each request is cut off by a page that cannot be read, or lies among the kernel's addresses. */
CASE(ask_from_bad_addresses)
{
	char *pages = map(-1, 2 * PAGE, MAP_PRIVATE | MAP_ANONYMOUS), *end = pages + PAGE;
	struct loan_entrance entrance = { .from = AT_FDCWD };

	borrow();
	ok(mprotect(end, PAGE, PROT_NONE));
	ok(ioctl(loan, LOAN_ENTER, memcpy(end - sizeof(entrance), &entrance, sizeof(entrance))));
	for (size_t len = 0; len < sizeof(struct loan_walk); len++) {
		check_errno(ioctl(loan, LOAN_WALK, end - len), EFAULT);
		if (len < sizeof(entrance))
			check_errno(ioctl(loan, LOAN_ENTER, end - len), EFAULT);
	}
	for (int bits = 3; bits < 64; bits++)
		check_errno(ioctl(loan, LOAN_ENTER, -1UL << bits), EFAULT);
}

/* Prints the mebibytes that it has got. The device is stained with 0xee, and files outside say "secret". */
CASE(take_and_read_all)
{
	long chunks = 0;

	borrow();
	for (uint64_t at = 0; at < 2 * terms.size; at += HUGE_PAGE)
		chunks += !ioctl(loan, LOAN_BACK, at);
	for (char *page = shared; page < vault + terms.size; page += PAGE) {
		check(!memmem(page, PAGE, "secret", 6));
		check(!memmem(page, PAGE, "\xee\xee\xee\xee\xee\xee\xee\xee", 8));
	}
	/* Past the end of the vault there is only the scratch page. */
	check_memory(map(loan, LOAN_VAULT_AT + 2 * terms.size, MAP_SHARED) + terms.size + LOAN_VAULT_AT,
		     0, terms.size);
	printf("%ld\n", chunks * HUGE_PAGE / MIB);
}

CASE(try_to_keep_the_pages)
{
	int ends[2];

	borrow();
	check(memmem(vault, PAGE, "PMFS", 4));
	ok(pipe(ends));
	check_errno(vmsplice(ends[1], &(struct iovec){ vault, PAGE }, 1, 0), EFAULT);
	check_errno(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, loan, LOAN_VAULT_AT), EINVAL);
	check_eq(signal_from_load(vault), SIGSEGV);
	ok(ioctl(loan, LOAN_RETURN, 0));
	check(!memmem(vault, PAGE, "PMFS", 4));
	memset(vault, 0x77, 2 * HUGE_PAGE);
	check_errno(ioctl(loan, LOAN_BACK, 0), ESTALE);
}

/* It claims to be in a call for ever, and keeps faulting pages in. */
CASE(never_give_back)
{
	borrow();
	puts("ready");
	for (;;) {
		*(volatile uint64_t *)(shared + LOAN_BUSY) = 1;
		(void)*(volatile char *)(vault + below(terms.size));
	}
}

/* Prints why it gets no loan. */
CASE(ask)
{
	puts(ask_for_loan() < 0 ? strerrorname_np(errno) : "lent");
}

CASE(hold_only_the_loan)
{
	borrow();
	ok(chdir("/"));
	puts("ready");
	for (;;)
		(void)*(volatile char *)(vault + below(terms.size));
}

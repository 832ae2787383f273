// SPDX-License-Identifier: GPL-2.0
/* The ledger in a libpmemobj pool, which must be mapped with MAP_SYNC. */
#include <libpmemobj.h>

#include "ledger.h"

#define POOL_BYTES (256 << 20)
#define MOST_RECORDS 40000

struct root {
	size_t count;
	PMEMoid records[MOST_RECORDS];
};

static PMEMobjpool *pool;
static struct root *root;

static void open_ledger(void)
{
	pool = pmemobj_open("pool", "ledger") ?: pmemobj_create("pool", "ledger", POOL_BYTES, 0644);
	if (!pool)
		errx(1, "%s", pmemobj_errormsg());
	/* Without the flag the library falls back to msync(), and says nothing. */
	if (system("grep -q '^VmFlags:.* sf' /proc/$PPID/smaps"))
		errx(1, "the pool is mapped without MAP_SYNC");
	root = pmemobj_direct(pmemobj_root(pool, sizeof(*root)));
}

static void append(size_t number, const char *record)
{
	if (number >= MOST_RECORDS)
		errx(1, "the ledger is full");
	TX_BEGIN(pool) {
		pmemobj_tx_add_range_direct(&root->count, sizeof(root->count));
		pmemobj_tx_add_range_direct(&root->records[number], sizeof(PMEMoid));
		root->records[number] = pmemobj_tx_alloc(RECORD_BYTES, 0);
		memcpy(pmemobj_direct(root->records[number]), record, RECORD_BYTES);
		root->count++;
	} TX_ONABORT {
		errx(1, "%s", pmemobj_errormsg());
	} TX_END
}

static size_t count(void)
{
	return root->count;
}

static const char *fetch(size_t number)
{
	return pmemobj_direct(root->records[number]);
}

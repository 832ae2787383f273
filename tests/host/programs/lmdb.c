// SPDX-License-Identifier: GPL-2.0
/* The ledger in LMDB, which writes with pwrite() and reads through a mapping. */
#include <lmdb.h>

#include "ledger.h"

#define MAP_BYTES (512 << 20)

static MDB_env *environment;
static MDB_dbi table;

static void must(int status)
{
	if (status)
		errx(1, "%s", mdb_strerror(status));
}

static MDB_txn *begin(unsigned int flags)
{
	MDB_txn *transaction;

	must(mdb_txn_begin(environment, NULL, flags, &transaction));
	must(mdb_dbi_open(transaction, NULL, MDB_INTEGERKEY, &table));
	return transaction;
}

static void open_ledger(void)
{
	must(mdb_env_create(&environment));
	must(mdb_env_set_mapsize(environment, MAP_BYTES));
	must(mdb_env_open(environment, ".", 0, 0644));
}

static void append(size_t number, const char *record)
{
	MDB_val key = { sizeof(number), &number }, value = { RECORD_BYTES, (void *)record };
	MDB_txn *transaction = begin(0);

	must(mdb_put(transaction, table, &key, &value, MDB_NOOVERWRITE));
	must(mdb_txn_commit(transaction));
}

static size_t count(void)
{
	MDB_stat totals;

	must(mdb_env_stat(environment, &totals));
	return totals.ms_entries;
}

static const char *fetch(size_t number)
{
	static MDB_txn *reader;
	MDB_val key = { sizeof(number), &number }, value;

	reader = reader ?: begin(MDB_RDONLY);
	must(mdb_get(reader, table, &key, &value));
	return value.mv_data;
}

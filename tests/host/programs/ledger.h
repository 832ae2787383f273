/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A ledger in a database that has only a C interface. With FIRST and LAST, the program appends
 * those records; with no argument it checks them all and prints their count.
 */
#ifndef LEDGER_H
#define LEDGER_H

#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define RECORD_BYTES 5000

static void open_ledger(void);
static void append(size_t number, const char *record);
static size_t count(void);
static const char *fetch(size_t number);

static const char *record_for(size_t number)
{
	static char record[RECORD_BYTES];

	return memset(record, 1 + number % 251, sizeof(record));
}

int main(int argc, char **argv)
{
	open_ledger();
	setlinebuf(stdout);
	if (argc == 3) {
		for (size_t number = atol(argv[1]); number <= (size_t)atol(argv[2]); number++) {
			append(number, record_for(number));
			printf("%zu\n", number);
		}
		return 0;
	}
	for (size_t number = count(); number; number--)
		if (memcmp(fetch(number), record_for(number), RECORD_BYTES))
			errx(1, "record %zu is wrong", number);
	printf("%zu\n", count());
	return 0;
}

#endif

# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# slow: real databases, which `make programs` installs
# timeout: 3600

# across_a_power_cut DATABASE
across_a_power_cut() {
	export PMEM=device PMEM_SIZE=1G TIMEOUT=1800
	guest_until_reset "/src/tests/host/programs/ledger $1 before_the_cut"
	guest "/src/tests/host/programs/ledger $1 after_the_cut"
}

test_sqlite_in_wal_mode() {
	across_a_power_cut sqlite
}

test_lmdb() {
	across_a_power_cut lmdb
}

test_postgresql_under_pgbench() {
	across_a_power_cut postgresql
}

test_postgresql_is_restored_from_a_snapshot() {
	PMEM_SIZE=1G TIMEOUT=1800 guest '/src/tests/host/programs/ledger postgresql from_a_snapshot'
}

test_a_pmdk_pool_with_map_sync() {
	across_a_power_cut pmemobj
}

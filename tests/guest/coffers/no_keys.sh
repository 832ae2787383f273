# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# A CPU without protection keys.
# boot: MEM=1G PMEM_SIZE=64M APPEND=nopku
# shellcheck source=lib.sh
. "${BASH_SOURCE[0]%/*}/lib.sh"

test_every_call_goes_through_the_kernel() {
	enter_new_coffer
	assert_contains "$(served cp /src/README.md file 2>&1)" 'no protection keys'
	PMFS_EAGER=1 LD_PRELOAD=$(dirname "$(type -P pmfs)")/libpmfs_preload.so cmp coffer/file /src/README.md
	assert_eq "$(counter coffer_loans)" 0
}

# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# slow: minutes of load, and 800,000 files in 1 GiB of memory
# boot: MEM=1G PMEM_SIZE=1G CPUS=4
# timeout: 3600
# shellcheck source=lib.sh
. "${BASH_SOURCE[0]%/*}/lib.sh"

test_minutes_of_churn_leave_memory_and_space_as_they_were() {
	CHURN_SECONDS=180 run_cases load churn
}

test_more_files_than_memory_can_cache() {
	run_cases load crowd
	assert_eq "$(grep oom_kill /proc/vmstat)" 'oom_kill 0'
}

test_link_counts_pass_sixteen_bits() {
	run_cases name many_links
}

test_a_32_bit_process_lists_names_that_share_an_offset_once_each() {
	[[ $HOSTTYPE == x86_64 ]] || skip "the test makes the 32-bit calls of x86"
	run_cases name long_narrow_listing
}

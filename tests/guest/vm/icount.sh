# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# With ICOUNT=1 the guest's clock counts instructions.
# boot: ICOUNT=1 PMEM_SIZE=256M

microseconds_for_a_loop() {
	local start=${EPOCHREALTIME/./} i
	for ((i = 0; i < 5000; i++)); do :; done
	echo $((${EPOCHREALTIME/./} - start))
}

test_the_same_work_takes_the_same_time() {
	local first second
	assert_eq "$(nproc)" 1
	first=$(microseconds_for_a_loop) second=$(microseconds_for_a_loop)
	assert_that "100 * ($first - $second) < $first && 100 * ($second - $first) < $first"
}

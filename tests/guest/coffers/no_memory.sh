# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The kernel's allocations for a loan and for its recall fail in turn.
# boot: MEM=1G PMEM_SIZE=256M
# kernels: debug
# shellcheck source=lib.sh
. "${BASH_SOURCE[0]%/*}/lib.sh"

test_a_recall_loses_nothing() {
	allow_failures
	borrower_cases a_recall_finds_no_memory
}

test_a_loan_leaves_the_call_to_the_kernel() {
	allow_failures
	borrower_cases a_loan_finds_no_memory
}

test_an_append_is_never_made_twice() {
	allow_failures
	enter_new_coffer --limit 4M
	served company-cases a_short_append_finds_no_memory
	leave_sound_fs
}

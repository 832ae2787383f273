# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Times under `pmfs run`. The clock counts instructions, so that several loans fit in one of its ticks.
# boot: MEM=1G PMEM_SIZE=64M ICOUNT=1
# architectures: amd64
# shellcheck source=lib.sh
. "${BASH_SOURCE[0]%/*}/lib.sh"

test_a_change_shows_in_the_times_whichever_loan_makes_it() {
	enter_new_coffer
	served loan-cases each_change_shows_through_recalls
	leave_sound_fs
}

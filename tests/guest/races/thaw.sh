# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# With ICOUNT=1 a timer interrupts a task at a chosen instruction.
# boot: ICOUNT=1 PMEM_SIZE=256M
# shellcheck source=../../lib/fs.sh
. "$CHECKOUT/tests/lib/fs.sh"

test_no_copy_of_a_last_page_outlives_a_thaw_during_its_fault() {
	stop_the_timer
	enter_new_fs 32M
	race-cases thaw
	leave_sound_fs
}

# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The device is removed while one of its pages is pinned.
# boot: PMEM_SIZE=256M MEM=1G
# timeout: 120
# shellcheck source=../../lib/fs.sh
. "$CHECKOUT/tests/lib/fs.sh"

# remove_device_in CASE: runs a case of tests/programs/race-cases.c, and brings the device back.
remove_device_in() {
	local device driver status=0
	device=$(realpath "/sys/block/${DEV##*/}/device")
	driver=$(realpath "$device/driver")
	enter_new_fs 32M
	UNBIND=$driver/unbind NAMESPACE=${device##*/} race-cases "$1" || status=$?
	leave_fs
	[[ -e $device/driver ]] || echo "${device##*/}" >"$driver/bind"
	until [[ -b $DEV ]]; do sleep 0.05; done
	assert_eq "$status" 0 "the status of the case"
	enter_fs
	leave_sound_fs
}

test_a_removal_that_waits_for_a_pinned_page_holds_up_no_fault() {
	remove_device_in fault_during_removal
}

test_a_removal_waits_for_a_truncate_that_waited_for_a_pinned_page() {
	remove_device_in truncate_during_removal
}

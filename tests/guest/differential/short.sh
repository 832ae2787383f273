# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# pmfs_rs gives a program the same answers as ext4 on DAX.
# boot: MEM=1G PMEM_SIZE=512M
# shellcheck source=lib.sh
. "${BASH_SOURCE[0]%/*}/lib.sh"

test_with_room() {
	mount_both 128
	differ --steps 800 --remount "$REMOUNT"
	unmount_both
}

test_on_a_nearly_full_device() {
	mount_both 48
	differ --kind full --seed 101 --steps 400 --remount "$REMOUNT"
	unmount_both
}

test_with_processes_that_run_at_once() {
	mount_both 128
	differ --seed 201 --scripts 3 --jobs 3 --steps 150
	differ --kind races --steps 60
	unmount_both
}

test_a_difference_fails_the_run_and_can_be_replayed() {
	local output replay
	mount_both 48
	mount -o remount,strictatime "$OURS"
	if output=$(differ --skip Statfs 2>&1); then fail "strictatime passed for relatime"; fi
	assert_matches "$output" '^seed 1: step [0-9]+, .*atime[^:]*: the time of step [0-9]+, but the reference has'
	replay=$(sed -n 's/^replay: //p' <<<"$output")
	assert_fails "${output%%$'\n'replay: *}" bash -c "$replay"
}

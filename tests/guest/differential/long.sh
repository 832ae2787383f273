# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Many more scripts than in short.sh, and other mount options.
# slow: nearly 200,000 calls on each file system
# boot: MEM=1G PMEM_SIZE=512M
# timeout: 3600
# shellcheck source=lib.sh
. "${BASH_SOURCE[0]%/*}/lib.sh"

# The one allowed difference that needs a full device.
readonly WHEN_FULL='times: what a lack of space leaves'

test_with_room_and_each_allowed_difference_is_still_needed() {
	local tally
	mount_both 240
	tally=$(differ --seed 1000 --scripts 40 --steps 2500 --remount "$REMOUNT")
	echo "$tally"
	tally=$(grep -vF "$WHEN_FULL" <<<"$tally")
	assert_eq "$(grep -E '^allowed 0 times|: 0 succeeded' <<<"$tally" || true)" "" "what never happened"
	unmount_both
}

test_with_other_mount_options() {
	local options seed=2000
	for options in strictatime noatime nodiratime,lazytime sync,dirsync; do
		mount_both 128 "$options"
		differ --seed $((seed += 100)) --scripts 5 --steps 1500 --remount "$REMOUNT"
		unmount_both
	done
}

test_on_a_nearly_full_device() {
	local tally
	# ext4 must not run out first, although its copies share nothing.
	mount_both 48 defaults 96
	tally=$(differ --kind full --seed 3000 --scripts 12 --steps 1600 --remount "$REMOUNT")
	echo "$tally"
	assert_matches "$tally" "allowed [1-9][0-9]* $WHEN_FULL"
	unmount_both
}

test_with_processes_that_run_at_once() {
	mount_both 240
	differ --seed 4000 --scripts 24 --jobs 4 --steps 1500
	differ --kind races --seed 5000 --scripts 4 --steps 1500
	unmount_both
}

# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Each allocation of the ioctls fails in turn.
# kernels: debug
# shellcheck source=lib.sh
. "${BASH_SOURCE[0]%/*}/lib.sh"

# starved COMMAND NUMBER STRIDE: repeats the ioctl, and prints how many calls met a failure.
starved() {
	starve ioctls "$MNT" "$@"
}

test_a_growth_that_finds_no_memory_can_be_repeated() {
	allow_failures
	use_partition 16
	enter_new_fs
	enlarge_partition 2048
	assert_that "$(starved 0xc00870c0 $((16 << 20)) $((2 << 20))) > 20" 'the calls that met a failure'
	assert_eq "$(health state)" ok
	pmfs grow "$MNT"
	fallocate -l 1900M file
	leave_sound_fs
}

test_a_scrub_that_finds_no_memory_records_nothing() {
	allow_failures
	FS_OPTIONS=coffers enter_new_fs 32M
	pmfs coffer new coffer
	cp /src/LICENSE coffer
	set -- "$(stat -c %i coffer)"
	FS_OPTIONS=coffers reenter_fs
	assert_that "$(starved 0xc4d870c1 0 0) > 3" 'the calls that met a failure'
	assert_that "$(starved 0xc4d870c1 "$1" 0) > 3" 'those in the coffer'
	pmfs scrub "$MNT"
	assert_eq "$(health state)" ok
	leave_sound_fs
}

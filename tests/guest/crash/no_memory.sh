# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Each allocation of each call fails in turn; tests/programs/starve.c makes the calls.
# boot: PMEM_SIZE=256M MEM=2G
# kernels: debug

test_a_call_that_finds_no_memory_fails_cleanly_and_works_when_repeated() {
	allow_failures
	fresh_fs
	starve prepare "$MNT"
	cycle_mount
	starve calls "$MNT"
	umount "$MNT"
	fsck.pmfs_rs -f -n "$DEV"
}

test_a_mount_or_an_unmount_that_finds_no_memory_leaves_the_device_sound() {
	allow_failures
	fresh_fs
	cp /src/LICENSE "$MNT"
	umount "$MNT"
	starve mounts "$MNT" "$DEV"
	fsck.pmfs_rs -f -n "$DEV"
	mount -t pmfs_rs "$DEV" "$MNT"
	cmp /src/LICENSE "$MNT/LICENSE"
	umount "$MNT"
	# A reference that a failed mount had kept would pin it.
	rmmod pmfs_rs
}

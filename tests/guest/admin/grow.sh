# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Growing while mounted.
# shellcheck source=lib.sh
. "${BASH_SOURCE[0]%/*}/lib.sh"
# shellcheck source=../../lib/fuse.sh
. "${BASH_SOURCE[0]%/*}/../../lib/fuse.sh"

readonly MIB=$((1 << 20)) SECTORS_IN_MIB=2048

size_in_mib() {
	echo $(($(pmfs info --json "$DEV" | grep -oP '"size_bytes":\K\d+') / MIB))
}

# Writes to the end of the device by calls and through a mapping, and reads it all back.
assert_usable_to_the_end() {
	xfs_io -f -c 'falloc 0 4m' -c 'mmap -w 0 4m' -c 'mwrite -S 0x61 0 4m' -c 'msync -s 0 4m' mapped
	assert_fails 'No space left' dd if=/dev/zero of=filler bs=1M
	assert_that "$(stat -c %s filler) > $1 * $MIB" 'the bytes that were written'
	reenter_sound_fs
	cmp -n "$(stat -c %s filler)" filler /dev/zero
	assert_eq "$(tr -d a <mapped | wc -c)" 0 'the bytes that are not as stored'
}

test_a_full_file_system_grows_by_its_mount_point_and_by_its_device() {
	stain_device
	enter_new_fs 10000K
	assert_fails 'No space left' dd if=/dev/zero of=first bs=1M
	assert_matches "$(pmfs grow --json "$MNT" 20M)" "\"size_bytes\":$((20 * MIB))\\b"
	fallocate -l 8M second
	pmfs grow "$DEV" 40M
	assert_contains "$(pmfs grow "$DEV" 40M 2>&1)" 'nothing to do'
	assert_usable_to_the_end 16
}

test_the_new_size_and_its_files_survive_a_crash_beside_busy_neighbours() {
	local size
	stop_the_timer
	enter_new_fs 64M
	start_load 3
	for size in 65540K 100M 1G 1048700K 1030M ''; do
		pmfs grow "$MNT" $size >/dev/null
	done
	fallocate -l 2G large
	sync large
	stop_load
	lose_unsynced_work
	assert_eq "$(size_in_mib)" $(($(blockdev --getsize64 "$DEV") / MIB))
	assert_eq "$(stat -c %s large)" $((2048 * MIB))
	verify_load
	leave_sound_fs
}

test_each_refusal_says_why() {
	enter_new_fs 16M
	assert_fails 'cannot shrink' pmfs grow "$MNT" 8M
	assert_fails 'the device is smaller' pmfs grow "$MNT" 1T
	assert_fails 'the maximum size is 64' pmfs grow "$MNT" 65T
	assert_fails 'needs CAP_SYS_ADMIN' as_user 1000 pmfs grow "$MNT"
	mount --bind -o ro "$MNT" "$TMP"
	assert_fails 'mounted read-only' pmfs grow "$TMP"
	umount "$TMP"
	mount -o remount,ro "$MNT"
	assert_fails 'mounted read-only' pmfs grow "$DEV"
	leave_fs
	printf '\1' | dd of="$DEV" bs=1 seek=$((0x840)) conv=notrunc,fsync status=none
	enter_fs
	assert_fails 'recorded errors' pmfs grow "$MNT"
	assert_eq "$(size_in_mib)" 16
	leave_fs
	serve_new 8M
	assert_fails 'through FUSE; unmount it first' pmfs grow "$MNT" 16M
	assert_fails 'through FUSE; unmount it first' pmfs grow "$IMAGE" 16M
	end_sound
}

test_a_frozen_file_system_grows_once_it_is_thawed() {
	enter_new_fs 16M
	fsfreeze -f "$MNT"
	pmfs grow "$MNT" 32M &
	sleep 0.5
	size_in_mib >"$TMP/size"
	fsfreeze -u "$MNT"
	wait $!
	assert_eq "$(<"$TMP/size") $(size_in_mib)" '16 32'
}

test_poison_in_the_way_of_the_new_marks_leaves_the_mount_as_it_was() {
	enter_new_fs 16M
	poison $((1024 * MIB + 4096))
	# The emulator cannot clear it.
	assert_fails 'the device has failed' pmfs grow "$MNT"
	assert_eq "$(size_in_mib) $(health state)" '16 ok'
	pmfs grow "$MNT" 1G
	fallocate -l 900M file
}

test_a_partition_that_is_enlarged_under_the_mount_is_taken_in() {
	use_partition 16
	enter_new_fs
	enlarge_partition 48
	pmfs grow "$MNT"
	assert_usable_to_the_end 36
}

# load_legs START:MIB...: gives the volume those parts of the namespace `below`.
load_legs() {
	local leg at=0
	for leg; do
		echo "$((at * SECTORS_IN_MIB)) $((${leg#*:} * SECTORS_IN_MIB)) linear $below $((${leg%:*} * SECTORS_IN_MIB))"
		((at += ${leg#*:}))
	done | dmsetup load volume
	dmsetup resume --noudevsync --nolockfs volume
}

test_a_logical_volume_that_gains_legs_under_load_is_taken_in() {
	local below=$DEV
	dmsetup create volume --noudevsync --table "0 $((64 * SECTORS_IN_MIB)) linear $DEV $((128 * SECTORS_IN_MIB))"
	trap 'cd /; umount -ql "$MNT" || :; dmsetup remove --noudevsync --deferred volume' EXIT
	DEV=/dev/$(dmsetup info -c --noheadings -o blkdevname volume)
	enter_new_fs
	start_load 2
	load_legs 128:72
	pmfs grow "$MNT"
	load_legs 128:72 0:16
	pmfs grow "$MNT"
	load_legs 128:72 0:16 64:24
	pmfs grow "$DEV"
	stop_load
	assert_eq "$(size_in_mib)" 112
	assert_usable_to_the_end 64
	verify_load
}

test_a_coffer_gets_the_new_space() {
	FS_OPTIONS=coffers enter_new_fs 16M
	pmfs coffer new --limit 64M coffer
	assert_fails 'No space left' fallocate -l 24M coffer/file
	pmfs grow "$MNT" 64M
	env -C coffer pmfs run --eager dd if=/dev/zero of=file bs=1M count=24
	leave_sound_fs
}

test_a_device_of_version_1_grows_during_its_upgrade() {
	local before
	zstd -dcq /src/tests/format/v1/cut.img.zst | dd of="$DEV" bs=1M conv=fsync status=none
	enter_fs
	before=$(find . -type f -exec cksum {} + | sort)
	pmfs grow "$MNT"
	fallocate -l 2G "$MNT/large"
	rm large
	reenter_sound_fs
	assert_eq "$(find . -type f -exec cksum {} + | sort)" "$before"
}

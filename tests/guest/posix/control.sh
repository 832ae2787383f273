# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# What an administrator does to a mounted file system.
# shellcheck source=lib.sh
. "${BASH_SOURCE[0]%/*}/lib.sh"

test_a_freeze_holds_writers_until_the_thaw() {
	run_cases attribute frozen
}

test_a_frozen_device_is_a_whole_and_steady_image() {
	stop_the_timer
	stain_device
	enter_new_fs 16M
	echo unsynced >file
	fallocate -l 8M doomed
	exec 3<doomed
	sleep 1000 &
	exec 3<&-
	rm doomed
	fsfreeze -f "$MNT"
	dd if="$DEV" of="$TMP/image" bs=1M count=16 iflag=direct status=none
	cat file >/dev/null
	# A mapping shows zeros past the end, though the device has none there yet.
	assert_matches "$(xfs_io -r -c 'mmap -r 0 4k' -c 'mread -v 8 4' file)" ' 0a 00 00 00 '
	# The last close of a deleted file must leave the device alone too.
	kill $!
	sleep 1
	dd if="$DEV" of="$TMP/later" bs=1M count=16 iflag=direct status=none
	fsfreeze -u "$MNT"
	wait
	cmp "$TMP/image" "$TMP/later"
	assert_eq "$(pmfs cat "$TMP/image" /file)" unsynced
	leave_sound_fs
}

test_a_copy_through_the_block_cache_is_whole_once_writing_has_stopped() {
	local step=0 stop
	enter_new_fs 16M
	for stop in 'fsfreeze -f;fsfreeze -u' 'mount -o remount,ro;mount -o remount,rw'; do
		head -c 16M "$DEV" >/dev/null
		step=$((step + 1))
		echo "$stop" >"$step"
		${stop%;*} "$MNT"
		head -c 16M "$DEV" >"$TMP/image"
		${stop#*;} "$MNT"
		assert_eq "$(pmfs cat "$TMP/image" "/$step")" "$stop"
	done
	leave_sound_fs
}

test_after_a_shutdown_changes_fail_and_what_was_synced_stays() {
	stop_the_timer
	enter_new_fs
	assert_fails 'not permitted' as_user 1000 xfs_io -r -x -c shutdown "$MNT"
	echo logged >file
	xfs_io -x -c 'shutdown -f' "$MNT"
	assert_fails 'Input/output error' mkdir directory
	assert_fails 'Input/output error' dd if=/dev/zero of=file count=1 conv=notrunc
	assert_fails 'Input/output error' sync file
	reenter_fs
	assert_eq "$(ls)$(<file)" filelogged
	leave_sound_fs
}

test_the_label_and_the_uuid() {
	local uuid=01234567-89ab-4def-8123-456789abcdef longest
	stop_the_timer
	printf -v longest %064d 0
	enter_new_fs -L first -U "$uuid"
	assert_eq "$(attribute-cases print_uuid)" "${uuid//-/}"
	assert_eq "$(xfs_io -c label .)" 'label = "first"'
	assert_fails 'not permitted' as_user 1000 xfs_io -r -c 'label -s mine' .
	assert_fails 'Invalid argument' xfs_io -c "label -s ${longest}0" .
	xfs_io -c "label -s $longest" .
	lose_unsynced_work
	assert_eq "$(xfs_io -c label .)" "label = \"$longest\""
	leave_sound_fs
}

test_sync_and_dirsync_make_each_call_durable() {
	stop_the_timer
	enter_new_fs
	reenter_fs dirsync
	mkdir old
	mv old new
	lose_unsynced_work
	assert_eq "$(ls)" new
	reenter_fs sync
	echo written >file
	lose_unsynced_work
	assert_eq "$(<file)" written
	reenter_fs sync
	chmod 600 file
	lose_unsynced_work
	assert_eq "$(stat -c %a file)" 600
	leave_sound_fs
}

test_a_read_only_mount_writes_nothing() {
	enter_new_fs 16M
	echo text >file
	leave_fs
	dd if="$DEV" of=before bs=1M count=16 iflag=direct status=none
	enter_fs ro,strictatime
	xfs_io -r -c 'mmap -r 0 4k' -c 'mread 0 5' -c 'pread -q 0 5' -c fsync file
	assert_fails 'Read-only file system' touch file
	assert_fails 'Read-only file system' xfs_io -r -c 'label -s new' .
	dd if="$DEV" bs=1M count=16 iflag=direct status=none | cmp - "$TMP/before"
	mount -o remount,rw "$MNT"
	echo more >>file
	leave_sound_fs
}

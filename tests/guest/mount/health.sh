# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# What a mount does when it meets damage.
# boot: PMEM_SIZE=256M

# shellcheck source=lib.sh
. "${BASH_SOURCE[0]%/*}/lib.sh"

# Makes a device with a file "sound" and a file "damaged", whose inode is overwritten, and sets
# `offset` to where that lies.
make_damage() {
	enter_new_fs
	echo text >sound
	echo text >damaged
	offset=$(($(stat -c %i damaged) * 256))
	leave_sound_fs
	head -c 192 /dev/urandom | dd of="$DEV" bs=192 seek=$((offset + 64))B conv=fsync status=none
}

meet_damage() {
	mount -t pmfs_rs ${1:+-o "$1"} "$DEV" "$MNT"
	assert_fails 'Structure needs cleaning' cat "$MNT/damaged"
	assert_eq "$(<"$MNT/sound")" text
}

test_a_sound_mount_reports_nothing() {
	enter_new_fs
	assert_eq "$(health state) $(health errors_count) $(health last_error)" "ok 0 none"
	xfs_io -x -c shutdown .
	assert_eq "$(health state) $(health errors_count)" "shutdown 0"
	assert_fails 'Input/output error' mkdir dir
}

test_damage_is_logged_and_recorded_and_stops_changes() {
	local offset said
	make_damage
	meet_damage
	said=$(health first_error)
	assert_matches "$said" "^damaged inode at offset $(printf %#x $((offset / 256)))[0-9a-f]{2};"
	assert_contains "$(dmesg)" "$said"
	assert_eq "$(health state)" emergency_ro
	assert_contains "$(options)" ,emergency_ro,
	assert_fails 'Read-only file system' mkdir "$MNT/dir"
	assert_fails 'Read-only file system' tee -a "$MNT/sound" <<<more
	mount -o remount,ro "$MNT"
	assert_fails 'run fsck.pmfs_rs' mount -o remount,rw "$MNT"

	cycle_mount
	assert_contains "$(dmesg)" 'errors on record'
	assert_eq "$(health state) $(health errors_since_mount) $(health first_error)" "errors 0 $said"
	assert_that "$(health errors_count) > 0 && $EPOCHSECONDS - $(health last_error_time) < 1000"
	umount "$MNT"
	fsck.pmfs_rs -y "$DEV" || (($? == 1))
	mount -t pmfs_rs "$DEV" "$MNT"
	assert_eq "$(health state) $(<"$MNT/sound")" "ok text"
}

test_errors_continue_keeps_it_writable() {
	local offset
	make_damage
	meet_damage errors=continue
	mkdir "$MNT/dir"
	assert_eq "$(health state)" errors
}

test_a_read_only_mount_records_nothing() {
	local offset before
	make_damage
	before=$(device_digest)
	meet_damage ro
	assert_that "$(health errors_since_mount) > 0 && $(health errors_count) == 0"
	umount "$MNT"
	assert_eq "$(device_digest)" "$before"
}

# first_page FILE: its number on the device.
first_page() {
	xfs_io -c fiemap "$1" | awk -F '[][ .:]+' 'NR == 2 { print $4 / 8 }'
}

# Makes a file "original", and sets `twin` to the name of one that has the same 2 MiB.
make_twins() {
	local page sum
	twin=0
	enter_new_fs 32M
	dd if="$DEV" of="$TMP/empty" bs=2M count=1 iflag=direct status=none
	xfs_io -f -c 'pwrite -q -b 2m 0 2m' original
	page=$(first_page original)
	leave_sound_fs
	# A page's mark is its byte in the map that follows the first page.
	dd if=/dev/zero of="$DEV" bs=512 count=1 seek=$((4096 + page))B conv=fsync status=none
	# The sum of those marks must agree.
	sum=$((0x1fe000 / 8 + (page >> 9)))
	dd if="$TMP/empty" of="$DEV" bs=8 count=1 skip="$sum" seek="$sum" conv=fsync status=none
	enter_fs errors=continue
	while ((++twin)) && xfs_io -f -c 'pwrite -q -b 2m 0 2m' "$twin"; (($(first_page "$twin") != page)); do :; done
}

# The kernel would warn, and later mistake the page's owner.
test_a_page_that_two_files_hold_is_mapped_for_one_only() {
	local twin huge status mappings=('1m 4k' '0 2m')
	make_twins
	# The original has one page in the middle mapped, and then all of them as one.
	for huge in 0 1; do
		reenter_fs errors=continue
		xfs_io -c "mmap -r ${mappings[huge]}" -c 'mread 1m 1' original
		assert_eq "$(counter huge_faults) $(health errors_since_mount)" "$huge 0"
		status=0
		xfs_io -c 'mmap -r 0 2m' -c 'mread 1m 1' "$twin" || status=$?
		assert_eq "$(kill -l "$status")" BUS
		assert_that "$(health errors_since_mount) > 0"
		assert_matches "$(health last_error)" '^damaged file map'
	done
}

test_of_two_faults_on_such_a_page_at_once_one_is_refused() {
	local twin
	(($(nproc) > 1)) || skip "needs two CPUs"
	make_twins
	assert_eq "$(twin-faults original "$twin")" 512 "the refusals"
}

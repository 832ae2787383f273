# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The data and the attributes of files.
# boot: PMEM_SIZE=256M

# shellcheck source=lib.sh
. "${BASH_SOURCE[0]%/*}/lib.sh"

test_writes_at_odd_places_match_tmpfs() {
	local file offset commands=()
	stain_device 0x5a
	enter_new_fs
	for offset in 0 1 7 63 4095 4096 8191 20000 2097151 3000001; do
		commands+=(-c "pwrite -q -S $((offset % 200 + 1)) $offset $((offset % 5000 + 3))")
	done
	for file in file "$TMP/file"; do
		xfs_io -f "${commands[@]}" -c 'truncate 2097153' -c 'truncate 2500000' "$file"
		echo appended >>"$file"
	done
	cmp file "$TMP/file"
	reenter_sound_fs
	cmp file "$TMP/file"
}

test_a_hole_takes_no_space_and_reads_as_zeros() {
	stain_device 0x5a
	enter_new_fs
	xfs_io -f -c 'pwrite -q -S 1 1t 1' sparse
	reenter_sound_fs
	assert_eq "$(stat -c %s sparse)" $((2 ** 40 + 1))
	assert_that "$(stat -c %b sparse) <= 8 * 8" "blocks"
	cmp -i $((2 ** 40 - 20000)):0 -n 20000 sparse /dev/zero
	assert_eq "$(xfs_io -c 'seek -d 0' sparse | xargs)" "Whence Result DATA $((2 ** 40))"
}

test_the_largest_file_ends_at_the_largest_offset() {
	local last=$((2 ** 63 - 2))
	enter_new_fs
	printf x | dd of=file bs=1 seek=$last status=none
	reenter_sound_fs
	assert_eq "$(stat -c %s file) $(tail -c 1 file)" "$((last + 1)) x"
	assert_fails 'File too large' dd if=/dev/zero of=file bs=1 count=1 oflag=append conv=notrunc
}

test_buffers_that_fault_neither_deadlock_nor_leak() {
	stain_device 0x5a
	enter_new_fs
	awkward-buffers
	leave_sound_fs
}

test_a_program_runs_from_it() {
	enter_new_fs
	cp /usr/bin/basename .
	assert_eq "$(./basename /a/b)" b
}

test_owner_mode_and_times_survive_a_cycle() {
	local format='%a %u:%g %.9X %.9Y' wanted='2751 12:4000000000 -86400.000000000 4102444800.123456789'
	enter_new_fs
	mkdir dir
	: >file
	chown 12:4000000000 dir file
	chmod 2751 dir file
	touch -a -d @-86400 dir file
	touch -m -d @4102444800.123456789 dir file
	reenter_sound_fs
	assert_eq "$(stat -c "$format" dir)" "$wanted"
	assert_eq "$(stat -c "$format" file)" "$wanted"
}

test_changes_move_the_times_that_they_should() {
	local change
	enter_new_fs
	mkdir dir
	echo text >dir/file
	for change in 'echo more >>dir/file' 'truncate -s 2 dir/file' ': >dir/file'; do
		touch -d @1000 dir dir/file
		eval "$change"
		assert_matches "$(stat -c %Y dir dir/file | xargs)" '^1000 [0-9]{10}$'
	done
	for change in 'ln dir/file dir/link' 'mv dir/link dir/moved' 'rm dir/moved'; do
		touch -d @1000 dir dir/file
		eval "$change"
		assert_matches "$(stat -c %Y dir dir/file | xargs)" '^[0-9]{10} 1000$'
	done
	echo text >dir/file
	touch -a -d @1000 dir/file
	cat dir/file
	assert_that "$(stat -c %X dir/file) > 1000" "the atime after a read"
}

test_statfs_follows_what_is_used() {
	local empty
	enter_new_fs
	empty=$(free_pages)
	assert_eq "$(stat -f -c '%t %S %l' .)" "504d5253 4096 255"
	assert_that "$(stat -f -c %b .) * 4096 <= $(blockdev --getsize64 "$DEV")" "the size"
	head -c 4M /dev/zero >file
	assert_that "$empty - $(free_pages) >= 1024 && $empty - $(free_pages) < 1040" "pages used"
	assert_eq "$(($(stat -f -c '%c - %d' .)))" 2 "inodes"
	rm file
	assert_eq "$(free_pages)" "$empty"
}

# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The calls that move, place and describe a file's data.
# shellcheck source=lib.sh
. "${BASH_SOURCE[0]%/*}/lib.sh"

test_fallocate_in_each_mode() {
	stop_the_timer
	stain_device
	run_cases data allocate punch_and_zero preallocated_then_cut
}

test_seek_and_fiemap_find_the_holes() {
	run_cases data holes preallocated_extents
}

test_fibmap_gives_only_a_files_own_pages() {
	run_cases data block_numbers
}

test_fiemap_shows_where_the_attributes_start() {
	local name sector
	enter_new_fs
	mkdir dir
	echo text >file
	for name in dir file; do
		assert_eq "$(xfs_io -r -c 'fiemap -a' "$name")" "$name:"
		setfattr -n user.a -v "value of $name" "$name"
		sync -f .
		sector=$(xfs_io -r -c 'fiemap -a' "$name" | awk -F '[][ .:]+' 'NR == 2 { print $4 }')
		dd if="$DEV" iflag=direct skip="$sector" count=1 status=none | grep -qa "value of $name"
	done
}

test_direct_and_synchronous_writes() {
	stop_the_timer
	run_cases data direct synchronous
}

test_a_temporary_file_is_linked_or_leaves_nothing() {
	stop_the_timer
	run_cases data temporary
}

test_splice_sendfile_copy_file_range_and_io_uring() {
	run_cases data copies io_uring
}

test_locks_leases_and_inotify() {
	run_cases data locks inotify delete_self
}

test_three_descriptors_agree_with_a_model() {
	stain_device
	run_cases data several_descriptors
}

test_a_read_sees_all_of_a_write_or_none() {
	run_cases transfer read_during_a_faulting_write read_across_a_step
}

test_a_call_that_may_not_wait_works_or_says_so() {
	run_cases transfer no_wait
}

test_a_buffer_need_not_be_in_memory_or_stay_there() {
	run_cases transfer untouched_stack fleeting_buffer
}

test_the_largest_file() {
	run_cases data largest_file
}

test_what_is_unsupported_is_refused() {
	run_cases data unsupported
}

test_a_file_can_back_a_loop_device() {
	enter_new_fs
	truncate -s 16M image
	mkfs.ext4 -q image
	mount -o loop image "$TMP"
	echo kept >"$TMP/file"
	umount "$TMP"
	reenter_fs
	assert_eq "$(debugfs -R 'cat file' image 2>/dev/null)" kept
	leave_sound_fs
}

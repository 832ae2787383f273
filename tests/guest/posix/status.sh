# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# What stat and its relatives say.
# shellcheck source=lib.sh
. "${BASH_SOURCE[0]%/*}/lib.sh"

test_a_change_just_after_a_stat_moves_the_times() {
	run_cases status change_after_stat
}

# With no dentry and no inode between the calls, vfs_bypass answers the stat.
test_a_change_moves_the_times_of_an_inode_that_was_not_in_memory() {
	FS_OPTIONS=transient_dentries run_cases status change_after_stat
}

test_no_stat_shows_a_size_that_a_later_one_lacks() {
	run_cases transfer size_during_a_write
}

test_blocks_count_data_and_attributes() {
	run_cases status blocks
}

test_a_directory_has_a_size_and_an_extent() {
	run_cases status directory
	enter_fs
	assert_eq "$(filefrag directory)" 'directory: 1 extent found'
}

test_generations_can_be_read_and_not_guessed() {
	run_cases status generations
	enter_fs
	assert_matches "$(lsattr -v file0)" '^[1-9][0-9]* '
}

test_a_file_takes_no_more_attributes_than_can_be_listed() {
	run_cases status most_xattr_names
}

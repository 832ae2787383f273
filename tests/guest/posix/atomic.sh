# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Writes with RWF_ATOMIC.
# shellcheck source=lib.sh
. "${BASH_SOURCE[0]%/*}/lib.sh"

test_the_limits_are_reported_and_kept() {
	run_cases atomic limits
}

test_a_write_replaces_its_range_alone() {
	stain_device
	run_cases atomic each_length_over_each_kind_of_space mappings_follow
}

test_a_failure_changes_nothing() {
	run_cases atomic a_failure_changes_nothing
}

test_scattered_free_space_will_do() {
	run_cases atomic scattered_free_space_will_do
}

test_readers_see_whole_writes() {
	stop_the_timer
	run_cases atomic readers_see_whole_writes
}

test_they_work_in_a_coffer() {
	local name
	FS_OPTIONS=coffers enter_new_fs
	for name in limits mappings_follow readers_see_whole_writes; do
		pmfs coffer new "$name"
		env -C "$name" pmfs run --eager atomic-cases "$name"
	done
	leave_sound_fs
}

test_fuse_refuses_them() {
	pmfs mkfs -q image 32M
	mkdir fuse
	pmfs mount image fuse
	env -C fuse atomic-cases refused
	umount fuse
}

# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Files are mapped straight onto the device.
# shellcheck source=lib.sh
. "${BASH_SOURCE[0]%/*}/lib.sh"

test_shared_and_private_mappings() {
	run_cases mmap shared private
}

test_a_store_is_durable_after_msync_or_with_map_sync() {
	stop_the_timer
	run_cases mmap msync_is_durable map_sync_is_durable
}

test_syncs_and_replacing_renames_flush_what_was_stored() {
	run_cases mmap flushed
}

test_large_files_get_large_mappings_also_after_ageing() {
	enter_new_fs 128M
	mmap-cases huge
	mmap-cases age
	mmap-cases huge
	reenter_fs
	mmap-cases huge
	leave_sound_fs
}

test_a_mapping_follows_writes_truncates_and_punches() {
	run_cases mmap coherent punched
}

test_truncate_and_punch_wait_for_pinned_pages() {
	run_cases mmap pinned
}

test_what_was_dropped_or_skipped_maps_as_zeros() {
	stain_device
	run_cases mmap regrown stored_past_the_end
}

test_a_file_can_be_its_own_buffer() {
	run_cases mmap own_buffer
}

test_programs_run_also_from_a_read_only_mount() {
	stain_device
	enter_new_fs 32M
	cp /usr/bin/echo one
	cp /usr/bin/echo other
	assert_eq "$(./one hello)" hello
	reenter_fs ro
	assert_eq "$(./other again)" again
	leave_sound_fs
}

# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# A full device.
# shellcheck source=lib.sh
. "${BASH_SOURCE[0]%/*}/lib.sh"

# fill_and_empty CASE: after the case, deleting everything must give all the space back.
fill_and_empty() {
	local empty
	enter_new_fs 32M
	empty=$(free_pages)
	space-cases "$1"
	leave_sound_fs
	enter_fs
	rm -rf ./*
	assert_eq "$(free_pages)" "$empty" "the free pages"
	leave_sound_fs
}

test_each_call_is_made_in_full_or_refused() {
	fill_and_empty nearly_full
}

test_deleted_space_can_be_used_at_once() {
	stop_the_timer
	fill_and_empty refilled
}

test_df_shows_deleted_space_at_once() {
	stop_the_timer
	fill_and_empty freed_at_once
}

test_no_call_is_refused_while_space_is_on_its_way_back() {
	fill_and_empty contended
}

test_a_full_device_still_renames_and_drops_attributes() {
	fill_and_empty changes_that_need_no_more_room
}

test_only_a_store_into_a_hole_gets_sigbus() {
	fill_and_empty mapped_and_full
}

test_the_reserve_is_for_root() {
	enter_new_fs -m 25% 16M
	chmod 777 .
	assert_fails 'No space left' as_user 1000 dd if=/dev/zero of=user bs=64k
	assert_eq "$(stat -f -c %a .)" 0 "the pages left to users"
	dd if=/dev/zero of=root bs=1M count=3 status=none
	as_user 1000 rm user
	leave_sound_fs
}

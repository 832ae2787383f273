# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Names, directories and file handles.
# shellcheck source=lib.sh
. "${BASH_SOURCE[0]%/*}/lib.sh"

test_rename_with_each_flag() {
	run_cases name rename_flags
}

test_devices_fifos_and_sockets() {
	run_cases name special_files
}

test_the_longest_name_and_symlink_take_any_bytes() {
	run_cases name long_names
}

test_a_listing_resumes_while_names_come_and_go() {
	run_cases name listing
}

test_a_32_bit_process_can_list() {
	[[ $HOSTTYPE == x86_64 ]] || skip "the test makes the 32-bit calls of x86"
	run_cases name narrow_listing
}

test_a_handle_outlasts_a_mount_but_not_its_file() {
	run_cases name handles
}

test_it_is_an_upper_layer_for_overlayfs() {
	local options="lowerdir=$TMP/lower,upperdir=$MNT/upper,workdir=$MNT/work,redirect_dir=on"
	mkdir -p lower/{moved,emptied} merged
	echo old | tee lower/{changed,removed,renamed,moved/file,emptied/file} >/dev/null
	enter_new_fs
	mkdir upper work
	mount -t overlay -o "$options" overlay "$TMP/merged"
	(
		cd "$TMP/merged" || exit
		echo new >>changed
		rm -r removed emptied
		mkdir emptied
		mv renamed name
		mv moved place
	)
	umount "$TMP/merged"
	reenter_fs
	mount -t overlay -o "$options" overlay "$TMP/merged"
	assert_eq "$(cd "$TMP/merged" && grep -r . | sort | xargs)" 'changed:new changed:old name:old place/file:old'
	assert_eq "$(stat -c '%F %t' upper/renamed)" 'character special file 0'
	# It complains of each feature that an upper layer lacks.
	assert_eq "$(dmesg | grep overlayfs: || true)" ''
	umount "$TMP/merged"
	leave_sound_fs
}

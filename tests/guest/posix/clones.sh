# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Files that share pages.
# shellcheck source=lib.sh
. "${BASH_SOURCE[0]%/*}/lib.sh"
# shellcheck source=../../lib/fuse.sh
. "${BASH_SOURCE[0]%/*}/../../lib/fuse.sh"

test_space_is_shared_and_comes_back() {
	run_cases clone space_is_shared_and_comes_back past_the_most_owners_a_clone_copies
}

test_no_change_shows_on_the_other_side() {
	stain_device
	run_cases clone no_change_shows_on_the_other_side a_mapping_of_the_source_lets_go
}

test_stores_race_with_clones() {
	run_cases clone stores_race_with_clones a_held_page_is_waited_for_only_until_it_is_let_go
}

test_a_failure_loses_nothing() {
	run_cases clone a_full_device_loses_nothing bad_ranges_are_refused
}

test_a_coffer_and_fuse_refuse_them() {
	FS_OPTIONS=coffers enter_new_fs
	pmfs coffer new coffer
	env -C coffer clone-cases refused
	cp coffer/file outside
	cp outside coffer/again
	cmp coffer/{file,again}
	leave_sound_fs
	pmfs mkfs -q image 32M
	mkdir fuse
	pmfs mount image fuse
	env -C fuse clone-cases refused
	umount fuse
}

test_fuse_keeps_the_clones_of_the_kernel_apart() {
	enter_new_fs
	head -c 3M /dev/urandom | tee "$TMP/bytes" >file
	cp --reflink=always file twin
	leave_sound_fs
	IMAGE=$DEV serve
	xfs_io -c 'pwrite -q 10 1m' -c 'truncate 2000k' -c 'truncate 3m' "$MNT/twin"
	cmp "$TMP/bytes" "$MNT/file"
	rm "$MNT/twin"
	cmp "$TMP/bytes" "$MNT/file"
	IMAGE=$DEV end_sound
}

test_another_file_system_gets_a_copy_and_no_clone() {
	local part
	sfdisk -q --wipe always "$DEV" <<<$'start=2MiB, size=16MiB\nsize=16MiB'
	trap 'umount -q "$TMP"/p[12] || :; sfdisk -q --delete "$DEV"; wipefs -qa "$DEV"' EXIT
	for part in p1 p2; do
		mkfs.pmfs_rs -fq "$DEV$part"
		mount --mkdir -t pmfs_rs "$DEV$part" "$TMP/$part"
	done
	head -c 3000000 /dev/urandom >"$TMP/p1/file"
	assert_fails 'cross-device' cp --reflink=always "$TMP"/p{1,2}/file
	xfs_io -f -c "copy_range $TMP/p1/file" "$TMP/p2/file"
	cmp "$TMP"/p{1,2}/file
	umount "$TMP/p2"
	fsck.pmfs_rs -nf "${DEV}p2"
}

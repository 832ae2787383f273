# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Quotas, through the tools that administrators have.
# shellcheck source=lib.sh
. "${BASH_SOURCE[0]%/*}/lib.sh"
# shellcheck source=../../lib/fuse.sh
. "${BASH_SOURCE[0]%/*}/../../lib/fuse.sh"

readonly OVER='Disk quota exceeded'

enter_fs_with_quotas() {
	enter_new_fs -O quota,project "${1:-64M}"
	chmod 777 .
}

# reported -u|-g ID: the KiB, their soft and hard limits, the inodes and their hard limit.
reported() {
	repquota -nv -O csv "$1" "$MNT" | awk -F, -v id="#$2" '$1 == id { print $4, $5, $6, $8, $10 }'
}

project_of() {
	lsattr -dp "$1" | awk '{ print $1 }'
}

# fill UID FILE KIB
fill() {
	as_user "$1" dd if=/dev/zero of="$2" bs="$3K" count=1 status=none
}

test_users_and_groups_are_held_to_what_setquota_sets() {
	enter_fs_with_quotas
	setquota -u 1000 0 100 0 2 "$MNT"
	setquota -g 1001 0 40 0 0 "$MNT"
	assert_fails "$OVER" fill 1000 a 200
	assert_fails "$OVER" fill 1001 b 200
	as_user 1000 touch empty
	assert_fails "$OVER" as_user 1000 mkdir third
	assert_fails "$OVER" as_user 1000 fallocate -l 4K empty
	assert_contains "$(as_user 1000 xfs_io -d -c 'pwrite -A -V 1 0 4k' empty 2>&1 || :)" "$OVER"
	assert_eq "$(reported -u 1000)/$(reported -g 1001)" '100 0 100 2 2/40 0 40 1 0'
	chown 1001 a
	quotaoff "$MNT"
	fill 1001 c 8
	quotaon "$MNT"
	assert_fails "$OVER" fill 1001 d 8
	quotaoff -g "$MNT"
	mount -o remount,noatime "$MNT"
	fill 1001 d 8
	truncate -s 0 d
	mount -o remount,ro "$MNT"
	assert_fails Read-only setquota -u 1000 0 0 0 0 "$MNT"
	reenter_sound_fs usrquota
	assert_eq "$(reported -u 1000)/$(reported -u 1001)" '0 0 100 1 2/148 0 0 4 0'
	leave_sound_fs
}

test_names_count_for_the_owner_of_their_directory() {
	local number
	enter_fs_with_quotas
	mkdir -m 777 other
	setquota -u 1000 0 2 0 0 "$MNT"
	as_user 1000 mkdir own
	as_user 1000 touch other/file own/{1..24}
	# There is room for the name or for the ACL that the directory inherits, and not for both.
	setfacl -d -m u:5:r own
	assert_fails "$OVER" as_user 1000 mkdir own/directory
	setfacl -k own
	for number in {25..32}; do as_user 1000 ln other/file "own/$number"; done
	assert_fails "$OVER" as_user 1000 ln other/file own/link
	assert_fails "$OVER" as_user 1000 mv other/file own
	assert_fails "$OVER" as_user 1000 touch own/file
	as_user 1000 mv own/{1,renamed}
	as_user 1000 mv other/file own/2
	reenter_sound_fs
	assert_eq "$(reported -u 1000)" '2 0 2 25 0'
	rm own/*
	assert_eq "$(reported -u 1000)" '0 0 2 1 0'
	leave_sound_fs
}

test_a_soft_limit_holds_after_its_grace() {
	enter_fs_with_quotas
	setquota -u 1000 8 0 0 0 "$MNT"
	xfs_quota -f -x -c 'timer -g 2days' "$MNT"
	assert_contains "$(repquota -g "$MNT")" 'Block grace time: 2days; Inode grace time: 2days'
	setquota -t 1 1 "$MNT"
	fill 1000 a 16
	sleep 1.1
	reenter_fs
	assert_fails "$OVER" fill 1000 b 4
	rm a
	fill 1000 b 16
	leave_sound_fs
}

test_a_project_is_inherited_limited_and_kept_apart() {
	enter_fs_with_quotas
	mkdir -m 777 work
	touch outside
	chattr +P -p 7 work
	xfs_quota -f -x -c 'limit -p bhard=1m ihard=5 7' "$MNT"
	# So that the names below are changed with no dentry, where the kernel can do that.
	reenter_fs
	assert_fails 'cross-device' python3 -c 'import os; os.rename("outside", "work/in")'
	assert_fails 'cross-device' ln outside work/in
	as_user 1000 mkdir work/{a,b,c}
	assert_fails "$OVER" fill 1000 work/a/file 2048
	assert_fails "$OVER" as_user 1000 mkdir work/d
	assert_eq "$(project_of work/a/file)" 7
	assert_eq "$(df --output=size,avail,itotal,iavail work/b | tail -n 1 | xargs)" '1024 0 5 0'
	assert_that "$(df --output=size . | tail -n 1) > 60000"
	mv work/a/file .
	chattr -p 0 file
	assert_matches "$(xfs_quota -f -x -c 'report -pnNi' "$MNT")" '#7 +4 +0 +5 '
	mkfs.pmfs_rs -q --like "$MNT" -d "$MNT" "$TMP/copy"
	assert_matches "$(pmfs info "$TMP/copy")" 'Features:? +quota'
	fsck.pmfs_rs -n -f "$TMP/copy"
	pmfs extract "$TMP/copy" again
	assert_matches "$(lsattr -dp again/work/b)" '^ *7 -*P-* '
	leave_sound_fs
}

test_a_file_with_a_name_outside_the_extracted_tree_keeps_its_project_and_flags() {
	enter_fs_with_quotas
	mkdir work
	chattr +P -p 7 work
	echo kept >work/file
	ln work/file outside
	chattr +di work/file
	mkfs.pmfs_rs -q --like "$MNT" -d "$MNT" "$TMP/copy"
	pmfs extract "$TMP/copy" again /work
	assert_matches "$(lsattr -p again/file)" '^ *7 -*i-*d-* '
	assert_eq "$(ls -A again) $(stat -c %h again/file)" 'file 1'
	leave_sound_fs
}

test_a_coffer_counts_for_its_owner() {
	FS_OPTIONS=coffers enter_fs_with_quotas
	setquota -u 1000 0 9000 0 0 "$MNT"
	as_user 1000 pmfs coffer new --limit 32M coffer
	assert_fails "$OVER" as_user 1000 fallocate -l 20M coffer/file
	assert_fails "$OVER" as_user 1000 env -C coffer pmfs run --eager fallocate -l 20M served
	assert_eq "$(stat -c '%s %b' coffer/{file,served} | xargs)" '0 0 0 0'
	assert_fails "$OVER" fill 1000 coffer/file 16384
	assert_fails "$OVER" as_user 1000 env -C coffer pmfs run --eager dd if=/dev/zero of=more bs=1M count=9
	chown 1001 coffer
	assert_eq "$(reported -u 1000)" '0 0 9000 0 0'
	assert_that "$(reported -u 1001 | cut -d ' ' -f 1) > 4096"
	leave_sound_fs
}

test_the_use_is_exact_after_a_crash_under_load() {
	enter_fs_with_quotas 512M
	setquota -u 1000 0 400 0 0 "$MNT"
	start_load 2
	assert_fails "$OVER" fill 1000 file 800
	pmfs scrub "$MNT"
	sync file
	stop_load
	xfs_io -x -c shutdown "$MNT"
	reenter_fs
	assert_eq "$(reported -u 1000)" '400 0 400 1 0'
	verify_load
	leave_sound_fs
}

test_quotas_are_turned_on_and_off_and_hold_through_fuse() {
	enter_new_fs 16M
	chmod 777 .
	fill 1000 old 40
	assert_fails 'no quotas' mount -o remount,usrquota "$MNT"
	leave_fs
	pmfs tune -O quota "$DEV"
	enter_fs
	setquota -u 1000 0 100 0 0 "$MNT"
	leave_fs
	IMAGE=$DEV serve
	assert_fails "$OVER" fill 1000 new 200
	rm new
	sync .
	as_user 1000 truncate -s 200K new
	assert_contains "$(as_user 1000 xfs_io -c 'mmap -w 0 200k' -c 'mwrite 0 200k' -c fsync new 2>&1 || :)" "$OVER"
	IMAGE=$DEV end_sound
	enter_fs
	assert_eq "$(reported -u 1000)" '100 0 100 2 0'
	leave_fs
	pmfs tune -O ^quota "$DEV"
	enter_fs
	fill 1000 new 200
	leave_sound_fs
}

test_a_clone_counts_in_full_for_its_owner() {
	enter_fs_with_quotas
	head -c 3M /dev/zero >large
	head -c 40K /dev/zero >small
	setquota -u 1000 0 100 0 0 "$MNT"
	as_user 1000 cp --reflink=always small first
	as_user 1000 touch second
	assert_contains "$(as_user 1000 xfs_io -c 'reflink large' second 2>&1 || :)" "$OVER"
	assert_eq "$(stat -c %s second) $(reported -u 1000)" '0 40 0 100 2 0'
	rm small
	lose_unsynced_work
	leave_sound_fs
}

# copy UID SOURCE TARGET BYTES: prints what one copy_file_range counts.
copy() {
	as_user "$1" python3 -c 'import os, sys
print(os.copy_file_range(os.open(sys.argv[1], os.O_RDONLY), os.open(sys.argv[2], os.O_RDWR | os.O_CREAT), int(sys.argv[3])))' "${@:2}"
}

test_a_copy_that_meets_a_limit_counts_all_that_it_has_changed() {
	enter_fs_with_quotas
	xfs_io -f -c 'pwrite -q 10m 1m' sparse
	xfs_io -f -c 'pwrite -q -S 0x6e 0 4k' -c 'pwrite -q 8k 4k' new
	xfs_io -f -c 'pwrite -q -S 0x6f 0 4k' -c 'pwrite -q 12k 4k' old
	chmod 644 sparse new
	chown 1001 old
	setquota -u 1000 0 100 0 0 "$MNT"
	setquota -u 1001 0 4 0 0 "$MNT"
	assert_eq "$(copy 1000 sparse short $((11 << 20)))" "$(stat -c %s short)"
	assert_eq "$(copy 1001 new old 12288) $(head -c 4 old)" '8192 nnnn'
	leave_sound_fs
}

test_through_fuse_df_in_a_coffer_shows_its_project() {
	FS_OPTIONS=coffers enter_fs_with_quotas
	mkdir work
	chattr +P -p 7 work
	xfs_quota -f -x -c 'limit -p bhard=20m 7' "$MNT"
	pmfs coffer new work/coffer
	mkdir work/coffer/below
	leave_fs
	IMAGE=$DEV serve
	assert_eq "$(df --output=size work/coffer{,/below} | tail -n 2 | xargs)" '20480 20480'
	IMAGE=$DEV end_sound
}

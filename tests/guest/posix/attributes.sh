# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Extended attributes, permissions, flags and times.
# shellcheck source=lib.sh
. "${BASH_SOURCE[0]%/*}/lib.sh"

test_extended_attributes_and_their_limits() {
	run_cases attribute xattrs xattr_limits
}

test_an_attribute_that_is_set_to_its_own_value_changes_nothing() {
	run_cases attribute same_xattr
}

test_birth_time_dax_and_distant_times() {
	run_cases attribute times
}

test_immutable_and_append_only_files() {
	run_cases attribute protected
}

test_acls_are_enforced_inherited_and_kept() {
	enter_new_fs
	mkdir shared
	setfacl -d -m u:1000:rw,o::- shared
	(umask 077 && echo secret >shared/file && mkdir shared/inner && touch plain)
	reenter_fs
	assert_eq "$(stat -c %a shared/file plain | xargs)" '660 600'
	assert_contains "$(getfacl -n shared/inner)" default:user:1000:rw-
	assert_eq "$(as_user 1000 cat shared/file)" secret
	assert_fails 'Permission denied' as_user 1001 cat shared/file
	chmod g= shared/file
	setfacl -m u::rwx,g::r,o::- plain
	reenter_fs
	assert_fails 'Permission denied' as_user 1000 cat shared/file
	assert_contains "$(getfacl -n shared/file)" mask::---
	assert_eq "$(stat -c %a plain)$(getfattr -m - plain)" 740 "an ACL that the mode can say"
	leave_sound_fs
}

test_an_idmapped_mount_shifts_owners() {
	mkdir view
	enter_new_fs
	install -d -o 1000 -g 1000 home
	mount --bind -o X-mount.idmap=b:1000:2000:2 "$MNT" "$TMP/view"
	as_user 2000 touch "$TMP/view/home/"{made,given}
	chown 2001:2001 "$TMP/view/home/given"
	setfacl -m u:2001:r "$TMP/view/home/made"
	assert_eq "$(stat -c %u:%g "$TMP/view/home/made")" 2000:2000
	umount "$TMP/view"
	reenter_fs
	assert_eq "$(stat -c %u:%g home/made home/given | xargs)" '1000:1000 1001:1001'
	assert_contains "$(getfacl -n home/made)" user:1001:r--
	leave_sound_fs
}

test_a_write_drops_privileges() {
	enter_new_fs
	install -m 6777 /dev/null written
	install -m 6777 /dev/null allocated
	as_user 1000 sh -c 'echo >>written; fallocate -l 1 allocated'
	reenter_fs
	assert_eq "$(stat -c %a written allocated | xargs)" '777 777'
	leave_sound_fs
}

# moved_atimes OPTIONS: reads a file whose atime is before its mtime, one whose atime is after it,
# and a directory. Prints those whose atime has moved, as seen by the next mount.
moved_atimes() {
	local future=$((EPOCHSECONDS + 1000))
	reenter_fs "$1"
	touch -a -d @1 stale directory
	touch -a -d "@$future" recent
	cat stale recent >/dev/null
	ls directory
	reenter_fs noatime
	stat -c '%n %X' stale recent directory | awk -v "future=$future" '$2 != 1 && $2 != future { printf "%s ", $1 }'
}

test_the_atime_options() {
	local row
	enter_new_fs
	mkdir directory
	echo text | tee stale >recent
	for row in 'relatime:stale directory ' 'strictatime:stale recent directory ' 'noatime:' \
		'nodiratime:stale ' 'lazytime,strictatime:stale recent directory '; do
		moved_atimes "${row%:*}" >"$TMP/moved"
		assert_eq "$(<"$TMP/moved")" "${row#*:}" "${row%:*}"
	done
	leave_sound_fs
}

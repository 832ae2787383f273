# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# What `make run` promises of the guest.

test_the_promised_programs_are_on_the_path() {
	local program
	for program in bash sha256sum findmnt lsmod tar awk getfacl getfattr mkfs.ext4 mkfs.xfs fio ndctl pjdfstest fsx; do
		type -P "$program" || fail "$program is missing"
	done
}

test_the_modules_are_loaded_and_kunit_has_not_run() {
	local expected='pmfs_rs vfs_bypass'
	grep -qw vfs_lookup_register /proc/kallsyms || expected=pmfs_rs
	assert_eq "$(awk '$NF ~ /^\(O/ { print $1 }' /proc/modules | sort | xargs)" "$expected" "out-of-tree modules"
	assert_fails 'No such file' cat /sys/kernel/debug/kunit/pmfs_rs/results
}

test_the_device_is_blank_and_in_fsdax_mode() {
	assert_contains "$(ndctl list -n namespace0.0)" '"mode":"fsdax"'
	assert_eq "$(cat /sys/block/pmem0/queue/dax)" 1
	assert_eq "$(wipefs "$DEV")" ""
	assert_that "$(blockdev --getsize64 "$DEV") > 4000 * 1024 * 1024"
}

test_ext4_and_xfs_mount_with_dax() {
	local mkfs
	for mkfs in 'mkfs.ext4 -qF -E nodiscard,lazy_journal_init' 'mkfs.xfs -qfK'; do
		$mkfs "$DEV"
		mount -o dax=always "$DEV" "$MNT"
		assert_contains "$(findmnt -no OPTIONS "$MNT")" dax=always
		echo kept >"$MNT/file"
		umount "$MNT"
	done
}

test_the_usual_places_are_writable_and_the_checkout_is_not() {
	touch {/tmp,/etc,/var/tmp,/run,/root,/dev/shm,}/written
	assert_fails 'Read-only file system' touch /src/written
}

# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The commands that work on a mounted file system.
# The guest's kernel otherwise lets nothing write to a mounted device.
# boot: APPEND=bdev_allow_write_mounted=1
# shellcheck source=../tools/lib.sh
. "${BASH_SOURCE[0]%/*}/../tools/lib.sh"

test_info_and_tune_take_a_mount_point() {
	local place=$TMP/a\ b
	mkdir "$place"
	pmfs mkfs -qf -L old "$DEV"
	assert_fails 'no pmfs_rs is mounted on this directory' pmfs info "$place"
	mount -t pmfs_rs "$DEV" "$place"
	mkdir "$place/inner"
	assert_matches "$(pmfs info 'a b/')" "Label: +old.*Mounted on: +$place"
	assert_matches "$(pmfs tune -L new "$place")" 'Label: +new'
	assert_eq "$(xfs_io -c label "$place")" 'label = "new"'
	assert_fails 'no pmfs_rs is mounted on this directory' pmfs tune -L wrong "$place/inner"
	assert_fails 'unmount it first' pmfs tune -L wrong -m 1 "$place"
	pmfs tune -L last "$DEV"
	mount -o remount,ro "$place"
	assert_fails 'Read-only file system' pmfs tune -L wrong "$place"
	umount "$place"
	assert_matches "$(pmfs info "$DEV")" 'Label: +last'
}

# Makes a file system that can be a root, with the files `kept` and `victim`.
make_root() {
	mkdir -p tree/{usr,dev,proc,sys,tools}
	cp -P /bin /sbin /lib /lib64 tree
	echo kept | tee tree/kept >tree/victim
	pmfs mkfs -qf -d tree "$DEV" 16M
}

mount_root() {
	local dir
	mount -t pmfs_rs -o "$1" "$DEV" "$MNT"
	for dir in usr dev proc sys; do mount --bind "/$dir" "$MNT/$dir"; done
	mount --bind "$(dirname "$(command -v pmfs)")" "$MNT/tools"
}

# boot_fsck OPTION...: prints the status of fsck(8), run as a boot script runs it.
boot_fsck() {
	PATH=/tools:/usr/sbin:/usr/bin status chroot "$MNT" fsck -t pmfs_rs "$@" "$DEV"
}

digest() {
	dd if="$DEV" bs=1M count=16 iflag=direct status=none | cksum
}

test_a_sound_root_is_checked_and_not_written_even_after_a_power_cut() {
	local before
	make_root
	mount -t pmfs_rs "$DEV" "$MNT"
	echo synced >"$MNT/new"
	sync
	xfs_io -x -c shutdown "$MNT"
	umount "$MNT"
	mount_root ro
	before=$(digest)
	assert_eq "$(boot_fsck -a) $(boot_fsck -C0 -f -a) $(boot_fsck -y) $(boot_fsck -n)" '0 0 0 0'
	assert_eq "$(digest)" "$before"
	mount -o remount,rw "$MNT"
	assert_eq "$(<"$MNT/new")" synced
	assert_eq "$(boot_fsck -y)" 8 'once it is writable'
	mount -o remount,bind,ro "$MNT"
	assert_eq "$(boot_fsck -y)" 8 'when only this mount is read-only'
}

test_a_root_that_was_repaired_asks_for_a_reboot_and_stays_read_only() {
	make_root
	destroy_inode "$(pmfs ls --json "$DEV" victim | grep -oP '"inode":\K\d+')"
	mount_root ro
	trap 'blockdev --setrw "$DEV"' EXIT
	assert_eq "$(status fsck.pmfs_rs -n "$MNT")" 4 'checked where it is not the root'
	assert_eq "$(status fsck.pmfs_rs -y "$DEV")" 8 'repaired where it is not the root'
	assert_eq "$(boot_fsck -f -a)" 4 'when the repair would lose a file'
	assert_eq "$(boot_fsck -y)" 3
	assert_fails 'write-protected' mount -o remount,rw "$MNT"
	assert_eq "$(<"$MNT/kept")" kept
	umount -R "$MNT"
	blockdev --setrw "$DEV"
	pmfs check -n "$DEV"
}

test_an_error_on_record_that_proves_harmless_is_cleared_with_no_reboot() {
	make_root
	printf '\1' | dd of="$DEV" bs=1 seek=$((0x840)) conv=notrunc,fsync status=none
	mount_root ro
	assert_eq "$(boot_fsck -a)" 0
	assert_matches "$(pmfs info "$MNT")" 'Errors: +0'
	mount -o remount,rw "$MNT"
}

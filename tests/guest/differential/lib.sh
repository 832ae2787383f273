# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Sets pmfs_rs and ext4 on DAX side by side, on two partitions of DEV.

readonly OURS=/tmp/pmfs_rs THEIRS=/tmp/ext4
# shellcheck disable=SC2016 # fs-differ gives this to a shell, with the directory.
export REMOUNT='set -- "$1" $(findmnt -no SOURCE,FSTYPE,OPTIONS "$1"); umount "$1"; mount -t "$3" -o "$4" "$2" "$1"'

# mount_both MIB [MOUNT OPTIONS [EXT4'S MIB]]: makes two file systems of that size.
mount_both() {
	local options=${2:-defaults}
	sfdisk -q --wipe always --wipe-partitions never "$DEV" <<<"start=2MiB, size=$1MiB"$'\n'"size=${3:-$1}MiB" &>/dev/null
	mkfs.pmfs_rs -fq "${DEV}p1"
	# With these features ext4 too has project ids, and attributes larger than a block.
	mkfs.ext4 -qF -b 4096 -I 256 -m 0 -O project,ea_inode -E nodiscard "${DEV}p2"
	mkdir -p "$OURS" "$THEIRS"
	mount -t pmfs_rs -o "$options" "${DEV}p1" "$OURS"
	mount -t ext4 -o "dax=always,$options" "${DEV}p2" "$THEIRS"
}

# differ ARGUMENT...: runs fs-differ on the two.
differ() {
	fs-differ "$OURS" "$THEIRS" "$@"
}

# Fails unless fsck finds nothing.
unmount_both() {
	umount "$OURS" "$THEIRS"
	fsck.pmfs_rs -n -f "${DEV}p1"
}

# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# What the lookup hook's tests share.

readonly DEBUGFS=/sys/kernel/debug/vfs_bypass
# What lookup-check must see the bypass answer.
answers=

# load [PARAMETER...]: reloads vfs_bypass.
load() {
	[[ ! -d /sys/module/vfs_bypass ]] || rmmod vfs_bypass
	modprobe vfs_bypass "$@"
}

# use pmfs_rs|ext4|tmpfs [MOUNT OPTIONS]: mounts a new file system on MNT, and shortens the period
# so that pivots come soon. No name gets a dentry for being asked about often, which would take it
# out of the bypass. Following a symlink must not change what is compared, hence noatime.
use() {
	local options=noatime${2:+,$2}
	load period_ms=400 pool_size=64 cache_after=0
	case $1 in
	pmfs_rs) fresh_fs "$options" && answers=stat,access,xattr,absent,cached,change ;;
	ext4) mkfs.ext4 -q -F -b 4096 "$DEV" 200M && mount -t ext4 -o "$options" "$DEV" "$MNT" ;;
	tmpfs) mount -t tmpfs -o "$options" tmpfs "$MNT" ;;
	esac
}

# check GROUP...: runs lookup-check in MNT, in both kinds of walk unless told otherwise.
check() {
	lookup-check "$MNT" ${answers:+--answers "$answers"} "$@"
}

# Mounts MNT again with the users' ids swapped for others, and prints where.
idmapped() {
	mkdir mapped
	mount --bind -o 'X-mount.idmap=b:0:0:1 b:1000:11000:2000 b:11000:1000:2000' "$MNT" mapped
	echo "$PWD/mapped"
}

# counter NAME
counter() {
	awk -v "name=$1" '$1 == name { print $2; found = 1 } END { exit !found }' "$DEBUGFS/counters"
}

# said_once TEXT: the kernel has logged TEXT once since boot. dmesg omits what was cleared.
said_once() {
	assert_eq "$(dd if=/dev/kmsg iflag=nonblock bs=8k 2>/dev/null | grep -acF -- "$1")" 1 "lines with '$1'"
}

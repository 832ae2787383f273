# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# A device-mapper device, which tells a mount nothing when its memory moves or goes.
# boot: PMEM_SIZE=256M

# shellcheck source=lib.sh
. "${BASH_SOURCE[0]%/*}/lib.sh"

readonly SECTORS=65536

# Mounts a linear device over the front of the namespace, with one synced file on it.
start_stacked() {
	dmsetup create stacked --noudevsync --table "0 $SECTORS linear $DEV 0"
	trap 'cd / && umount -q "$MNT" || :; dmsetup remove --noudevsync stacked' EXIT
	below=$DEV DEV=/dev/$(dmsetup info -c --noheadings -o blkdevname stacked)
	stop_the_timer
	enter_new_fs
	echo text >file
	sync file
}

# load_table SECTORS OFFSET
load_table() {
	dmsetup load stacked --table "0 $1 linear $below $2"
	dmsetup resume --noudevsync stacked
}

test_a_table_may_grow_but_a_move_stops_the_mount() {
	local below before
	start_stacked
	load_table $((2 * SECTORS)) 0
	echo more >>file
	assert_eq "$(health state)" ok
	load_table $SECTORS $SECTORS
	assert_eq "$(health state)" removed
	before=$(DEV=$below device_digest)
	assert_fails 'Input/output error' mkdir dir
	cd "$TMP" || return
	umount "$MNT"
	assert_eq "$(DEV=$below device_digest)" "$before" "the memory that was moved from"
	load_table $SECTORS 0
	mount -t pmfs_rs "$DEV" "$MNT"
	assert_eq "$(xargs <"$MNT/file")" "text more"
}

test_removing_the_namespace_below_commits_and_then_stops_the_mount() {
	local below driver=/sys/bus/nd/drivers/nd_pmem namespace
	start_stacked
	namespace=$(basename "$(realpath "/sys/block/${below##*/}/device")")
	xfs_io -c 'mmap 0 4k' -c 'mwrite -S 0x54 0 1' file
	mkdir queued
	echo "$namespace" >"$driver/unbind"
	assert_eq "$(health state)" removed
	assert_fails 'Input/output error' cat file
	cd "$TMP" || return
	umount "$MNT"
	dmsetup remove --noudevsync stacked
	trap - EXIT
	echo "$namespace" >"$driver/bind"
	mount -t pmfs_rs "$below" "$MNT"
	assert_eq "$(cat "$MNT/file") $(stat -c %F "$MNT/queued")" "Text directory"
}

# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# What the mount tests share.

# With this option only a call, never the clock, starts a batch.
export NO_TIMER=persist_ms=86400000

# start [MOUNT OPTIONS]: formats and mounts the device, and enters it.
# shellcheck disable=SC2120 # The options are optional.
start() {
	fresh_fs "$@"
	cd "$MNT" || return
}

# cycle [MOUNT OPTIONS]: unmounts, checks and mounts the device, and enters it again.
# shellcheck disable=SC2120 # The options are optional.
cycle() {
	finish
	mount -t pmfs_rs ${1:+-o "$1"} "$DEV" "$MNT"
	cd "$MNT" || return
}

# Unmounts the device, in which fsck must find nothing.
finish() {
	cd "$TMP" || return
	umount "$MNT"
	fsck.pmfs_rs -n -f "$DEV"
}

# Drops all that is not yet durable, as a power cut would, and mounts again.
crash() {
	xfs_io -x -c shutdown "$MNT"
	cd "$TMP" || return
	cycle_mount "$NO_TIMER"
	cd "$MNT" || return
}

# counter NAME
counter() {
	local name value
	while read -r name value; do
		[[ $name != "$1" ]] || { echo "$value" && return; }
	done <<<"$(<"/sys/kernel/debug/pmfs_rs/${DEV##*/}/counters")"
	fail "no counter $1"
}

# health FILE
health() {
	echo "$(<"/sys/fs/pmfs_rs/${DEV##*/}/$1")"
}

# The options that the kernel shows for the mount, with a comma at each end.
options() {
	echo ",$(findmnt -no OPTIONS "$MNT"),"
}

free_pages() {
	sync -f "$MNT"
	stat -f -c %f "$MNT"
}

# A digest of the front of the device: the superblocks, the log and the first of the pool.
device_digest() {
	dd if="$DEV" iflag=direct bs=1M count=8 status=none | md5sum
}

# fill_device BYTE: overwrites the front of the device, so that stale bytes show.
fill_device() {
	xfs_io -d -c "pwrite -q -b 1m -S $1 0 32m" "$DEV"
}

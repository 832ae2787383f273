# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# For guest tests that work inside a mounted pmfs_rs. FS_OPTIONS holds options for every mount.
# shellcheck disable=SC2120 # The arguments are optional.

# With this option only a call, never the clock, starts a batch.
export NO_TIMER=persist_ms=86400000

# From the next mount on, what is durable is so because a call asked for it.
stop_the_timer() {
	export FS_OPTIONS=$NO_TIMER
}

# enter_new_fs [MKFS ARGUMENT...]: formats DEV, mounts it and goes there.
enter_new_fs() {
	mkfs.pmfs_rs -fq "$DEV" "$@"
	enter_fs
}

# enter_fs [MOUNT OPTIONS]
enter_fs() {
	mount -t pmfs_rs -o "${FS_OPTIONS:-defaults}${1:+,$1}" "$DEV" "$MNT"
	cd "$MNT" || return
}

leave_fs() {
	cd "$TMP" || return
	umount "$MNT"
}

# Unmounts, and fails unless fsck finds nothing.
leave_sound_fs() {
	leave_fs
	fsck.pmfs_rs -n -f "$DEV"
}

# reenter_fs [MOUNT OPTIONS]
reenter_fs() {
	leave_fs
	enter_fs "$@"
}

# reenter_sound_fs [MOUNT OPTIONS]
reenter_sound_fs() {
	leave_sound_fs
	enter_fs "$@"
}

# Drops all that is not yet durable, as a power cut would, and mounts again.
lose_unsynced_work() {
	xfs_io -x -c shutdown "$MNT"
	reenter_fs
}

free_pages() {
	sync -f "$MNT"
	stat -f -c %f "$MNT"
}

# stain_device [BYTE]: covers the start of DEV, by default with a byte that no test writes, so that a
# leak of old data shows.
stain_device() {
	xfs_io -d -c "pwrite -q -S ${1:-0xee} -b 1m 0 32m" "$DEV"
}

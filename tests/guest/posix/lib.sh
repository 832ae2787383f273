# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# What the tests of file system behaviour share.
# shellcheck disable=SC2120 # The arguments are optional.

# From now on the persister has no timer, so what is durable is so because a call asked for it.
stop_the_timer() {
	export FS_OPTIONS=persist_ms=86400000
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

# reenter_fs [MOUNT OPTIONS]
reenter_fs() {
	leave_fs
	enter_fs "$@"
}

# Unmounts, and fails unless fsck finds nothing.
leave_sound_fs() {
	leave_fs
	fsck.pmfs_rs -n "$DEV"
}

# Covers the start of DEV with a byte that no test writes, so that a leak of old data shows.
stain_device() {
	xfs_io -d -c 'pwrite -q -S 0xee -b 1m 0 32m' "$DEV"
}

# run_case PROGRAM CASE: runs a case of tests/programs/PROGRAM-cases.c, which may unmount MNT.
run_case() {
	cd "$TMP" || return
	env -C "$MNT" "$1-cases" "$2"
	cd "$MNT" || return
}

# run_cases PROGRAM CASE...: gives each case a new file system.
run_cases() {
	local name
	for name in "${@:2}"; do
		enter_new_fs
		run_case "$1" "$name"
		leave_sound_fs
	done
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

# as_user ID COMMAND...
as_user() {
	setpriv --reuid "$1" --regid "$1" --clear-groups "${@:2}"
}

# run_fsx OPERATIONS SEED
run_fsx() {
	assert_contains "$(fsx -f "${BASH_SOURCE[0]%/*}/fsx.toml" -N "$1" -S "$2" -P "$TMP" "fsx$2")" A-OK
}

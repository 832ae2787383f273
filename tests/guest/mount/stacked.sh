# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# A device-mapper device, which tells a mount nothing when its memory moves or goes.
# boot: PMEM_SIZE=256M

# shellcheck source=lib.sh
. "${BASH_SOURCE[0]%/*}/lib.sh"

SECTORS=65536

# remove_stacked NAME...: also after a failure, which may have left the lowest suspended.
remove_stacked() {
	cd /
	dmsetup resume --noudevsync stacked
	umount -q "$MNT" || :
	dmsetup remove --noudevsync "$@"
}

# Mounts a linear device over the front of the namespace, with one synced file on it.
start_stacked() {
	dmsetup create stacked --noudevsync --table "0 $SECTORS linear $DEV 0"
	trap 'remove_stacked stacked' EXIT
	below=$DEV DEV=/dev/$(dmsetup info -c --noheadings -o blkdevname stacked)
	stop_the_timer
	enter_new_fs
	echo text >file
	sync file
}

# load_table SECTORS OFFSET [OPTION]
load_table() {
	dmsetup load stacked --table "0 $1 linear $below $2"
	dmsetup resume --noudevsync "${@:3}" stacked
}

# copy_volume FROM TO: both are in sectors.
copy_volume() {
	dd if="$below" of="$below" bs=1M iflag=direct,skip_bytes,count_bytes oflag=direct,seek_bytes \
		skip=$(($1 * 512)) seek=$(($2 * 512)) count=$((SECTORS * 512)) status=none
}

# The memory that the volume has left is put to another use.
reuse_the_front() {
	xfs_io -d -c "pwrite -q -S 0xee -b 1m 0 $((SECTORS * 512))" "$below"
}

# assert_moved TEXT: the mount goes on, `file` holds TEXT, and the memory that it left is left alone.
assert_moved() {
	echo last >>file
	sync file
	assert_eq "$(health state)" ok
	reenter_sound_fs
	assert_eq "$(xargs <file)" "$1 last"
	assert_eq "$(dd if="$below" bs=1M count=$((SECTORS >> 11)) iflag=direct status=none | tr -d '\356' | wc -c)" 0 \
		"the bytes changed in the old memory"
}

test_a_table_may_grow() {
	local below
	start_stacked
	load_table $((2 * SECTORS)) 0
	echo more >>file
	reenter_sound_fs
	assert_eq "$(xargs <file)" "text more"
}

# move_with [OPTION]
move_with() {
	local below
	start_stacked
	echo queued >>file
	dmsetup suspend "$@" stacked
	copy_volume 0 $SECTORS
	load_table $SECTORS $SECTORS "$@"
	# This waits for a comparison of the two, if the suspension came right after a store.
	cat file >/dev/null
	reuse_the_front
	assert_moved 'text queued'
}

test_a_mount_follows_a_move() {
	move_with
}

test_a_mount_follows_a_move_that_does_not_freeze_it() {
	move_with --nolockfs
}

test_calls_wait_out_a_suspension_that_does_not_freeze() {
	local below
	start_stacked
	dmsetup suspend --nolockfs stacked
	copy_volume 0 $SECTORS
	{ echo during >>file && sync file; } &
	sleep 0.5
	kill -0 $!
	load_table $SECTORS $SECTORS --nolockfs
	wait $!
	reuse_the_front
	assert_moved 'text during'
}

test_a_new_name_that_waits_for_the_resume_holds_up_no_stat() {
	local below
	start_stacked
	cd "$TMP" || return
	dmsetup suspend --nolockfs stacked
	mkdir "$MNT/new" &
	sleep 1
	kill -0 $!
	stat "$MNT" >status &
	for _ in {1..100}; do [[ -s status ]] || sleep 0.1; done
	assert_contains "$(<status)" directory
	dmsetup resume --noudevsync stacked
	wait
	[[ -d $MNT/new ]] || fail "the name was not made"
}

test_a_mount_follows_a_move_of_the_device_below_its_own() {
	local below
	start_stacked
	leave_fs
	dmsetup create upper --noudevsync --table "0 $SECTORS linear $DEV 0"
	trap 'remove_stacked upper stacked' EXIT
	DEV=/dev/$(dmsetup info -c --noheadings -o blkdevname upper)
	enter_fs
	echo queued >>file
	dmsetup suspend stacked
	copy_volume 0 $SECTORS
	load_table $SECTORS $SECTORS
	cat file >/dev/null
	reuse_the_front
	assert_moved 'text queued'
}

test_a_mount_follows_one_leg_of_a_stripe_at_once() {
	local below leg=$((SECTORS / 4)) round table
	start_stacked
	leave_fs
	table="0 $SECTORS striped 4 128 $below 0 $below $leg $below $((2 * leg)) $below"
	dmsetup load stacked --table "$table $((3 * leg))"
	dmsetup resume --noudevsync stacked
	enter_new_fs
	for round in 3 4 5 6; do
		dmsetup suspend --nolockfs stacked
		SECTORS=$leg copy_volume $((round * leg)) $((round * leg + leg))
		dmsetup load stacked --table "$table $((round * leg + leg))"
		dmsetup resume --noudevsync stacked
		xfs_io -f -c 'pwrite -q -S 0x61 0 512k' -c fsync "$round"
	done
	assert_eq "$(health state)" ok
	reenter_sound_fs
	assert_eq "$(cat 3 4 5 6 | tr -cd a | wc -c)" $((2 << 20))
}

# tell_mapper COMMAND...: has the xfs_io that maps `file` run these, and prints what it says.
tell_mapper() {
	local line
	printf '%s\n' "$@" 'the-end' >&"${COPROC[1]}"
	# It complains of the command that it does not know.
	while read -r line <&"${COPROC[0]}" && [[ $line != *the-end* ]]; do echo "${line#xfs_io> }"; done
}

start_mapper() {
	coproc stdbuf -oL xfs_io file 2>&1
	tell_mapper 'mmap 0 4k' 'mwrite -S 0x54 0 1'
}

stop_mapper() {
	echo quit >&"${COPROC[1]}"
	wait "$COPROC_PID" || :
}

test_a_mapping_follows_a_move() {
	local below
	start_stacked
	start_mapper
	dmsetup suspend stacked
	copy_volume 0 $SECTORS
	load_table $SECTORS $SECTORS
	reuse_the_front
	tell_mapper 'mread -v 0 2' 'mwrite -S 0x45 1 1' 'msync -s 0 4k' >"$TMP/said"
	assert_matches "$(<"$TMP/said")" '^[^:]*: +54 65 +Te$'
	stop_mapper
	assert_moved TExt
}

test_msync_fails_if_a_store_may_have_missed_the_copy() {
	local below
	start_stacked
	start_mapper
	# The fault has stored to the device. Until that is confirmed, a copy that differs stops the mount.
	sleep 2
	dmsetup suspend --nolockfs stacked
	copy_volume 0 $SECTORS
	tell_mapper 'mwrite -S 0x45 1 1'
	load_table $SECTORS $SECTORS --nolockfs
	tell_mapper 'msync -s 0 4k' >"$TMP/said"
	assert_contains "$(<"$TMP/said")" 'Input/output error'
	tell_mapper 'mwrite -S 0x45 1 1' 'msync -s 0 4k' >"$TMP/said"
	assert_eq "$(<"$TMP/said")" ''
	stop_mapper
	reuse_the_front
	assert_moved TExt
}

test_a_busy_mount_moves_or_stops_and_keeps_what_was_synced() {
	local below worker
	start_stacked
	(for ((count = 0; ; count++)); do
		xfs_io -f -c 'pwrite -q 0 9k' -c fsync "$count" && echo "$count" >>"$TMP/synced" || exit 0
	done) &
	worker=$!
	# The worker may be stopped with the directory locked, and a shell looks at its own.
	cd "$TMP" || return
	until [[ -s $TMP/synced ]]; do sleep 0.05; done
	dmsetup suspend --nolockfs stacked
	copy_volume 0 $SECTORS
	load_table $SECTORS $SECTORS --nolockfs
	sleep 1
	kill "$worker" 2>/dev/null || assert_eq "$(health state)" removed
	wait
	until umount -q "$MNT"; do sleep 0.1; done
	enter_fs
	assert_eq "$(xargs stat -c %s <"$TMP/synced" | sort -u)" 9216
	leave_sound_fs
}

test_a_table_that_is_too_short_stops_the_mount() {
	local below
	start_stacked
	dmsetup load stacked --table "0 $((SECTORS / 2)) linear $below 0"
	dmsetup resume --noudevsync stacked
	assert_fails 'Input/output error' mkdir dir
	assert_eq "$(health state)" removed
	leave_fs
	load_table $SECTORS 0
	enter_fs
	assert_eq "$(<file)" text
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

# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Mounting, remounting and unmounting, and what is refused.
# boot: PMEM_SIZE=256M

# shellcheck source=lib.sh
. "${BASH_SOURCE[0]%/*}/lib.sh"

# refused MESSAGE [MOUNT OPTIONS]: the mount fails, says why once in the log, and writes nothing.
refused() {
	local before
	before=$(device_digest)
	dmesg -C
	assert_fails "$1" mount -t pmfs_rs ${2:+-o "$2"} "$DEV" "$MNT"
	assert_eq "$(dmesg | grep -cF -- "$1")" 1 "lines in the kernel log"
	assert_eq "$(device_digest)" "$before" "the device"
}

# partition SFDISK LINE...: makes partitions that last until the test ends.
partition() {
	printf '%s\n' "$@" | sfdisk -q --wipe always "$DEV"
	trap 'umount -q /dev/pmem0p* || :; sfdisk -q --delete /dev/pmem0; wipefs -qa /dev/pmem0' EXIT
}

# Scenario M1.
test_a_blank_or_foreign_device_is_refused() {
	stain_device 0
	refused 'no pmfs_rs file system'
	head -c 4M /dev/urandom | dd of="$DEV" bs=1M iflag=fullblock oflag=direct status=none
	refused 'no pmfs_rs file system'
	mkfs.ext4 -q -F "$DEV" 16m
	refused 'mkfs.pmfs_rs formats it'
	assert_eq "$(pgrep -c pmfs_rs/ || :)" 0 "threads"
	rmmod pmfs_rs
}

test_an_image_longer_than_its_device_is_refused() {
	truncate -s 512M image
	mkfs.pmfs_rs image
	dd if=image of="$DEV" bs=1M count=8 oflag=direct status=none
	refused 'needs 536870912 bytes'
}

# Scenario M2.
test_a_device_without_dax_is_refused() {
	local DEV
	truncate -s 16M image
	mkfs.pmfs_rs image
	DEV=$(losetup -f --show image)
	refused 'no DAX; use persistent memory in fsdax mode'
	losetup -d "$DEV"
}

test_a_raw_or_sector_namespace_is_refused_with_the_command_that_converts_it() {
	local DEV mode
	trap 'ndctl create-namespace --force --reconfig=namespace0.0 --mode=fsdax' EXIT
	for mode in raw sector; do
		ndctl create-namespace --force --reconfig=namespace0.0 --mode=$mode
		DEV=$(echo /dev/pmem0*)
		mkfs.pmfs_rs -f "$DEV"
		refused 'ndctl create-namespace --force --reconfig=<namespace> --mode=fsdax'
	done
}

test_bad_options_are_refused_by_name() {
	mkfs.pmfs_rs -f "$DEV"
	refused "option 'discard': unknown option; the options are" discard
	refused "option 'dax=never': DAX is always on" dax=never
	refused "option 'persist_ms=0': give milliseconds" persist_ms=0
	refused "option 'errors=%s\\x1b': give continue" $'errors=%s\e'
}

test_options_show_and_a_remount_changes_them() {
	local option
	enter_new_fs
	for option in defaults dax dax=always; do
		reenter_sound_fs "$option"
		assert_contains "$(options)" ,dax=always,persist_ms=1000,errors=remount-ro,
	done
	mount -o remount,persist_ms=250,errors=continue "$MNT"
	mount --options-mode ignore -o remount,noatime "$MNT"
	assert_contains "$(options)" ,noatime,dax=always,persist_ms=250,errors=continue,
	assert_fails 'a remount cannot' mount -o remount,transient_dentries,persist_ms=5 "$MNT"
	assert_contains "$(options)" ,persist_ms=250,
}

test_a_read_only_mount_writes_nothing_even_after_a_crash() {
	local before
	enter_new_fs
	echo text >file
	xfs_io -x -c 'shutdown -f' .
	cd "$TMP" || return
	umount "$MNT"
	before=$(device_digest)
	mount -t pmfs_rs -o ro "$DEV" "$MNT"
	assert_eq "$(<"$MNT/file")" text
	assert_fails 'Read-only file system' touch "$MNT/file"
	umount "$MNT"
	assert_fails 'norecovery needs ro' mount -t pmfs_rs -o norecovery "$DEV" "$MNT"
	mount -t pmfs_rs -o ro,norecovery "$DEV" "$MNT"
	assert_eq "$(<"$MNT/file")" text
	umount "$MNT"
	assert_eq "$(device_digest)" "$before"
}

test_a_remount_to_read_only_leaves_a_clean_device_and_can_be_undone() {
	local before
	stop_the_timer
	enter_new_fs
	echo one >file
	mount -o remount,ro "$MNT"
	assert_eq "$(counter queue_depth)" 0
	before=$(device_digest)
	sync
	assert_eq "$(<file) $(device_digest)" "one $before"
	mount -o remount,rw "$MNT"
	echo two >>file
	reenter_sound_fs
	assert_eq "$(xargs <file)" "one two"
}

# The bytes after the end of a file are not zeroed until they are mapped, which a read-only mount
# cannot do in place.
test_a_read_only_mapping_shows_zeros_past_the_end_and_follows_later_changes() {
	local change
	for change in 'pwrite -q -S 0x62 1 1' 'mmap 0 4k;mwrite -S 0x62 1 1'; do
		stain_device 0x5a
		enter_new_fs
		printf aaa >file
		cp /usr/bin/basename .
		reenter_sound_fs ro
		assert_eq "$(./basename /a/b)" b
		mkfifo "$TMP/commands"
		stdbuf -oL xfs_io -r file <"$TMP/commands" >"$TMP/seen" &
		exec 3>"$TMP/commands"
		printf 'mmap -r 0 4k\nmread -v 0 5\n' >&3
		until grep -q '^.*00000000:' "$TMP/seen"; do sleep 0.05; done
		mount -o remount,rw "$MNT"
		xfs_io file <<<"${change//;/$'\n'}"
		echo 'mread -v 0 5' >&3
		exec 3>&-
		wait $!
		assert_matches "$(<"$TMP/seen")" '61 61 61 00 00 .*61 62 61 00 00 '
		rm "$TMP/commands"
		leave_sound_fs
	done
}

# Scenario M3.
test_two_partitions_of_one_device_keep_apart() {
	local number
	partition start=2MiB,size=64MiB size=64MiB
	for number in 1 2; do
		mkdir "$number"
		mkfs.pmfs_rs -f "${DEV}p$number"
		mount -t pmfs_rs "${DEV}p$number" "$number"
		assert_that "$(stat -f -c %b "$number") <= 64 * 256" "pages"
		assert_fails 'No space left' xfs_io -f -c "pwrite -q -b 1m -S $number 0 64m" \
			-c 'pwrite 63m 1m' "$number/file"
	done
	for number in 1 2; do
		assert_eq "$(xfs_io -c 'mmap 0 4k' -c 'mread -v 0 1' -c 'pread -qv 60m 1' "$number/file" |
			grep -c ":  0$number ")" 2
		umount "$number"
		fsck.pmfs_rs -n -f "${DEV}p$number"
	done
}

test_mount_loads_the_module_and_its_users_hold_it() {
	mkfs.pmfs_rs -f "$DEV"
	rmmod pmfs_rs
	mount -t pmfs_rs "$DEV" "$MNT"
	assert_fails 'in use' rmmod pmfs_rs
	assert_eq "$(pgrep -c "pmfs_rs/${DEV##*/}")" 1 "persisters"
	assert_eq "$(ps -o ni= -p "$(pgrep -d, "^pmfs_(rs|reap)/${DEV##*/}")" | xargs)" "-20 -20"
	exec 3<"/sys/kernel/debug/pmfs_rs/${DEV##*/}/counters"
	umount "$MNT"
	assert_fails 'in use' rmmod pmfs_rs
	exec 3<&-
	assert_eq "$(find /sys/fs/pmfs_rs /sys/kernel/debug/pmfs_rs -mindepth 1)" ""
	rmmod pmfs_rs
}

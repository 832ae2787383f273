# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The pmfs command on a block device, and together with the modules.

# shellcheck source=../tools/lib.sh
. "${BASH_SOURCE[0]%/*}/../tools/lib.sh"

test_a_mounted_device_is_refused_but_described() {
	fresh_fs
	local command
	for command in 'mkfs -f' 'check -n' 'check -p' 'check -y' 'tune -L x -U random' ls; do
		# shellcheck disable=SC2086 # The command has options.
		assert_fails "mounted on $MNT" pmfs $command "$DEV"
	done
	head -c 1M /dev/zero >"$MNT/file"
	sync
	assert_matches "$(pmfs info "$DEV")" 'Used: +1\.0. MiB.*State: +mounted'
	umount "$MNT"
	mkfs.ext4 -qF "$DEV" 16M
	assert_eq "$(status fsck.pmfs_rs -y "$DEV")" 8
	mount "$DEV" "$MNT"
	assert_fails "mounted on $MNT" mkfs.pmfs_rs -f "$DEV"
}

test_a_failed_copy_leaves_a_device_that_does_not_mount() {
	mkdir tree
	seq 2000000 >tree/big
	pmfs mkfs -qf "$DEV"
	assert_fails 'no space left' pmfs mkfs -f -d tree "$DEV" 8M
	assert_fails 'no pmfs_rs file system' mount -t pmfs_rs "$DEV" "$MNT"
	assert_eq "$(status fsck.pmfs_rs -y "$DEV")" 8
	assert_contains "$(pmfs doctor)" "$DEV: holds data of an unknown kind"
}

test_an_image_behind_a_loop_device_is_refused() {
	local loop
	pmfs mkfs -q img 8M
	loop=$(losetup -f --show img)
	assert_fails "$loop" pmfs mkfs -f img
	assert_contains "$(pmfs mkfs -f "$loop" 2>&1)" 'no DAX'
	losetup -d "$loop"
	assert_fails 'no such device' pmfs mkfs /dev/pmem9 8M
}

test_fsck_at_boot_acts_on_what_a_mount_recorded() {
	fresh_fs
	echo kept >"$MNT/kept"
	touch "$MNT/victim"
	local victim
	victim=$(stat -c %i "$MNT/victim")
	umount "$MNT"
	destroy_inode "$victim"
	assert_eq "$(status fsck -t pmfs_rs -a "$DEV")" 0 'with no error recorded'
	mount -t pmfs_rs "$DEV" "$MNT"
	assert_fails 'Structure needs cleaning' cat "$MNT/victim"
	umount "$MNT"
	assert_matches "$(pmfs info "$DEV")" "has errors.*First error: .* inode at offset $(printf %#x "$victim").."
	assert_eq "$(status fsck -t pmfs_rs -a "$DEV")" 4 'when the repair would lose a file'
	assert_eq "$(status fsck -t pmfs_rs -y "$DEV")" 1
	assert_eq "$(status fsck -t pmfs_rs -n "$DEV")" 0
	mount -t pmfs_rs "$DEV" "$MNT"
	assert_eq "$(ls "$MNT") $(<"$MNT/kept")" 'kept kept'
}

test_sectors_that_always_fail_are_stepped_over() {
	local sector data table
	mkdir tree
	for sector in {1..9}; do echo "$sector" >"tree/$sector"; done
	seq 10000 >tree/long
	# The search below must not find what an earlier test left in free space.
	dd if=/dev/zero of="$DEV" bs=1M count=16 oflag=direct status=none
	pmfs mkfs -qf -d tree "$DEV" 16M
	sector=$(($(pmfs ls --json "$DEV" 5 | grep -oP '"inode":\K\d+') / 2))
	data=$(($(grep -abom 1 '^5000$' "$DEV" | cut -d: -f1) / 512))
	((sector < data)) || fail "the inodes are expected before the data"
	printf -v table '%s\n' "0 $sector linear $DEV 0" "$sector 1 error" \
		"$((sector + 1)) $((data - sector - 1)) linear $DEV $((sector + 1))" "$data 1 error" \
		"$((data + 1)) $((32767 - data)) linear $DEV $((data + 1))"
	dmsetup create --noudevsync worn <<<"$table"
	trap 'dmsetup remove --noudevsync --retry worn' EXIT
	dmsetup mknodes

	assert_fails 'a sector cannot be read' pmfs check -n /dev/mapper/worn
	assert_eq "$(status pmfs check -y /dev/mapper/worn)" 4
	# The kernel would refuse the whole page, so its other inodes are out of a mount's reach.
	assert_fails '/1: the kernel refuses its page' pmfs check -n /dev/mapper/worn
	assert_fails 'long: zeros stand for what cannot be read' pmfs extract /dev/mapper/worn out
	# A sector holds two inodes, and a read that fails costs one page.
	assert_eq "$(cat out/? | wc -l)" 7
	assert_eq "$(cmp -l tree/long out/long | wc -l)" 4096
}

test_a_file_system_grows_into_its_device() {
	pmfs mkfs -qf "$DEV" 16M
	mount -t pmfs_rs "$DEV" "$MNT"
	assert_fails 'No space left' fallocate -l 32M "$MNT/file"
	umount "$MNT"
	pmfs grow "$DEV"
	mount -t pmfs_rs "$DEV" "$MNT"
	fallocate -l 32M "$MNT/file"
	umount "$MNT"
	pmfs check -n "$DEV"
}

test_stats_shows_the_counters_rise() {
	fresh_fs
	touch "$MNT/file"
	sync
	assert_matches "$(pmfs stats --json)" '"pmfs_rs/pmem0".*"batches":[1-9]'
	assert_matches "$(pmfs stats 0.1 2)" 'batches .*batches/s .*queue_depth'
	[[ ! -d /sys/module/vfs_bypass ]] || assert_contains "$(pmfs stats)" vfs_bypass
}

test_doctor_finds_the_guest_ready() {
	pmfs mkfs -qf "$DEV"
	assert_matches "$(pmfs doctor)" 'ok +pmfs_rs: loaded.*ok +namespace0.0: .* fsdax .*ok +/dev/pmem0: holds a pmfs_rs.* region0: persistence domain: '
}

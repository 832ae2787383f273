# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# A /dev/daxN.M, which is how CXL memory appears. The tests run in this order.
# boot: MEM=1G PMEM_SIZE=192M
# shellcheck source=../posix/lib.sh
. "${BASH_SOURCE[0]%/*}/../posix/lib.sh"

readonly NAME=dax0.0 DRIVER=/sys/bus/dax/drivers/fsdev_dax
DEV=/dev/$NAME

make_devdax() {
	[[ ! -e /sys/bus/dax/devices/$NAME ]] || return 0
	# Both modes keep the bytes in the same place.
	mkfs.ext4 -qF /dev/pmem0
	# They may be built in.
	modprobe -qa dax_pmem device_dax || :
	ndctl create-namespace -f -e namespace0.0 -m devdax >/dev/null
}

# The manual's command.
bind_device() {
	make_devdax
	[[ -e $DRIVER/$NAME ]] || bash -c "$(grep "^daxctl disable-device $NAME" "$CHECKOUT/docs/mounting.md")"
}

test_until_it_is_bound_each_tool_says_so_and_the_doctors_command_binds_it() {
	local fix
	make_devdax
	assert_fails 'not bound to fsdev_dax; run: daxctl' mkfs.pmfs_rs "$DEV"
	assert_fails 'bound to fsdev_dax' mount -t pmfs_rs "$DEV" "$MNT"
	assert_fails 'bound to fsdev_dax' mount -t pmfs_rs /dev/null "$MNT"
	assert_fails 'neither a block device' mkfs.pmfs_rs /dev/null
	fix=$(pmfs doctor | sed -n 's/^ *run: \(daxctl\)/\1/p') || :
	bash -c "$fix"
	pmfs doctor >said
	assert_matches "$(<said)" "bound to fsdev_dax.*$DEV: holds a signature of ext4"
	assert_eq "$(grep -c volatile said)" 0 "the lines that call it volatile"
}

test_mkfs_keeps_off_another_file_system_unless_forced() {
	bind_device
	assert_fails 'signature of ext4' mkfs.pmfs_rs "$DEV"
	mkfs.pmfs_rs -fq "$DEV"
	fsck.pmfs_rs -n -f "$DEV"
}

test_files_and_mappings_work_up_to_its_last_page() {
	bind_device
	enter_new_fs
	assert_eq "$(pmfs info --json "$MNT" | grep -c "\"size_bytes\":$(<"/sys/bus/dax/devices/$NAME/size")\b")" 1 "the size"
	run_case transfer no_wait
	rm -r "${MNT:?}"/*
	run_case mmap map_sync_is_durable
	mmap-cases huge
	run_fsx 200 1
	assert_fails 'No space left' fio --name=fill --size=1g --bs=1m --rw=write --fallocate=none
	rm fill*
	leave_sound_fs
}

test_one_mount_or_one_tool_has_it_at_a_time() {
	bind_device
	enter_new_fs
	assert_fails "mounted on $MNT" mkfs.pmfs_rs -f "$DEV"
	assert_fails "mounted on $MNT" fsck.pmfs_rs -y "$DEV"
	mkdir "$TMP/again"
	assert_fails 'ro or rw would change' mount -t pmfs_rs -o ro "$DEV" "$TMP/again"
	mount -t pmfs_rs "$DEV" "$TMP/again"
	assert_eq "$(stat -c %d "$TMP/again")" "$(stat -c %d .)" "the device of a second mount"
	pmfs tune -L memory "$MNT"
	umount "$TMP/again"
	leave_sound_fs
	assert_contains "$(pmfs info "$DEV")" memory
	assert_fails 'signature of pmfs_rs' mkfs.pmfs_rs "$DEV"
}

test_fsck_repairs_it() {
	local status=0
	bind_device
	mkfs.pmfs_rs -fq "$DEV"
	FS_OPTIONS=$NO_TIMER enter_fs
	echo kept >file
	exec 8<>orphan
	rm orphan
	sync file
	xfs_io -x -c shutdown .
	exec 8>&-
	leave_fs
	fsck.pmfs_rs -fy "$DEV" || status=$?
	assert_that "$status <= 1" "the status of fsck"
	assert_contains "$(pmfs info "$DEV")" clean
	assert_eq "$(pmfs cat "$DEV" /file)" kept
}

test_an_unbinding_commits_and_then_stops_the_mount() {
	bind_device
	stop_the_timer
	enter_new_fs
	echo text >file
	mkdir queued
	xfs_io -c 'mmap 0 4k' -c 'mwrite -S 0x54 0 1' file
	exec 8<file
	echo "$NAME" >"$DRIVER/unbind"
	assert_eq "$(<"/sys/fs/pmfs_rs/$NAME/state")" removed
	assert_fails 'Input/output error' cat file
	echo "$NAME" >"$DRIVER/bind"
	assert_fails 'first unmount the removed device' mount -t pmfs_rs "$DEV" "$TMP"
	exec 8<&-
	reenter_sound_fs
	assert_eq "$(<file) $(stat -c %F queued)" "Text directory"
	leave_fs
}

test_an_unbinding_does_not_wait_for_a_tool_and_stops_its_writes() {
	bind_device
	# shellcheck disable=SC2016 # Perl expands these.
	timeout 60 perl -e 'use Errno;
		my ($path, $name, $driver) = @ARGV;
		open my $device, "+<", $path or die $!;
		open my $control, "+<", "/dev/pmfs_rs" or die $!;
		my $argument = pack "Q", fileno $device;
		ioctl $control, 0xc00870a1, $argument or die $!;
		close $device;
		sysread $control, my $page, 4096 or die $!;
		for my $step ("unbind", "bind") {
			system("echo $name >$driver/$step") == 0 or die $step;
			die "it wrote after the $step" if defined syswrite($control, $page) || !$!{ENXIO};
		}' "$DEV" "$NAME" "$DRIVER"
	fsck.pmfs_rs -nf "$DEV"
}

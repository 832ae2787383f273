# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Starting and ending a server, and keeping others off its device.
# shellcheck source=../../lib/fuse.sh
. "${BASH_SOURCE[0]%/*}/../../lib/fuse.sh"
# shellcheck source=../posix/lib.sh
. "${BASH_SOURCE[0]%/*}/../posix/lib.sh"

readonly NOBODY=65534

test_the_readmes_example_works_for_a_user() {
	chmod 666 /dev/fuse
	chmod 755 "$TMP" "${TMP%/*}"
	chown "$NOBODY" .
	as_user "$NOBODY" bash -ec "$(sed -n '/^pmfs mkfs /,/^fusermount3 /p' /src/README.md)"
	assert_eq "$(pmfs cat try.img /greeting)" hello
	fsck.pmfs_rs -n -f try.img
}

test_a_name_is_never_taken_for_options() {
	local image=$'a,allow_other,b\\ \xff%.img'
	chmod 666 /dev/fuse
	chmod 755 "$TMP" "${TMP%/*}"
	mkfs.pmfs_rs -q "$image" 8M
	mkdir dir
	chown "$NOBODY" "$image" dir
	as_user "$NOBODY" pmfs mount "$image" dir
	assert_fails 'Permission denied' ls dir
	assert_fails "it is mounted on $TMP/dir" fsck.pmfs_rs -n "$image"
	as_user "$NOBODY" fusermount3 -u dir
}

test_an_fstab_line_works() {
	mkfs.pmfs_rs -q "$IMAGE" 8M
	echo "$IMAGE $MNT fuse.pmfs defaults,nofail,noatime,x-systemd.automount 0 0" >fstab
	mount -a -T fstab
	mount -a -T fstab
	assert_eq "$(findmnt -rno SOURCE,FSTYPE,VFS-OPTIONS "$MNT")" "$IMAGE fuse.pmfs rw,noatime"
	echo kept >"$MNT/file"
	end_sound
	assert_eq "$(pmfs cat "$IMAGE" /file)" kept
}

test_mistakes_are_named_and_leave_the_image_clean() {
	mkfs.pmfs_rs -q "$IMAGE" 8M
	head -c 8M /dev/zero >blank
	assert_fails 'No such file' pmfs mount missing "$MNT"
	assert_fails 'missing: No such file' pmfs mount "$IMAGE" missing
	assert_fails 'not a directory' pmfs mount "$MNT" "$IMAGE"
	assert_fails 'pmfs_rs' pmfs mount blank "$MNT"
	assert_fails "option 'discard'" pmfs mount -o discard "$IMAGE" "$MNT"
	assert_fails 'install fuse3' unshare -m sh -c "mount -t tmpfs none /dev && pmfs mount $IMAGE $MNT"
	assert_contains "$(pmfs info "$IMAGE")" clean
}

test_a_read_only_mount_writes_nothing_and_may_be_shared() {
	serve_new 8M
	echo kept >file
	sync .
	kill_server
	cp "$IMAGE" before
	mkdir second
	serve ro
	pmfs mount -r "$IMAGE" "$TMP/second"
	assert_eq "$(cat file "$TMP/second/file")" $'kept\nkept'
	assert_fails 'Read-only' touch new
	assert_fails 'it is mounted on' pmfs tune -L new "$IMAGE"
	cd "$TMP" || return
	umount "$MNT" second
	cmp "$IMAGE" before
}

test_an_image_has_one_user_at_a_time() {
	local loop
	serve_new 8M
	assert_fails "it is mounted on $MNT" pmfs mount "$IMAGE" "$TMP"
	assert_fails "it is mounted on $MNT" pmfs mount -r "$IMAGE" "$TMP"
	assert_fails "it is mounted on $MNT" fsck.pmfs_rs -y "$IMAGE"
	assert_fails "it is mounted on $MNT" mkfs.pmfs_rs -f "$IMAGE"
	end_sound
	assert_fails 'it is busy' flock -s "$IMAGE" pmfs mount "$IMAGE" "$MNT"
	loop=$(losetup --show -f "$IMAGE")
	assert_fails "mounted through $loop" pmfs mount "$IMAGE" "$MNT"
	pmfs mount "$loop" "$MNT"
	assert_fails "mounted through $loop" fsck.pmfs_rs -y "$IMAGE"
	umount "$MNT"
	fsck.pmfs_rs -n -f "$loop"
	losetup -d "$loop"
}

test_the_server_and_the_module_take_turns_on_a_device() {
	IMAGE=$DEV
	enter_new_fs
	cp -a /src/docs by-module
	assert_fails "it is mounted on $MNT" pmfs mount "$DEV" "$TMP"
	assert_fails "it is mounted on $MNT" pmfs mount -r "$DEV" "$TMP"
	leave_fs
	serve
	diff -r /src/docs by-module
	cp -a /src/docs by-server
	assert_fails "Can't open blockdev" mount -t pmfs_rs "$DEV" "$TMP"
	assert_fails "it is mounted on $MNT" mkfs.pmfs_rs -f "$DEV"
	end_sound
	enter_fs
	diff -r /src/docs by-server
	echo again >by-server/format.md
	leave_fs
	serve ro
	assert_eq "$(<by-server/format.md)" again
	assert_fails "Can't open blockdev" mount -t pmfs_rs "$DEV" "$TMP"
	end_sound
}

test_a_tool_waits_for_a_server_that_is_leaving() {
	local pid
	serve_new 8M "$NO_TIMER"
	echo kept >file
	pid=$(server_pid)
	cd "$TMP" || return
	kill -STOP "$pid"
	umount -c "$MNT"
	(sleep 2 && kill -CONT "$pid") &
	assert_eq "$(pmfs cat "$IMAGE" /file)" kept
}

test_a_request_to_end_loses_nothing() {
	serve_new 8M "$NO_TIMER"
	echo first >file
	kill -TERM "$(server_pid)"
	while findmnt "$MNT" >/dev/null; do sleep 0.05; done
	echo second >>file
	cd "$TMP" || return
	assert_eq "$(pmfs cat "$IMAGE" /file)" $'first\nsecond'
	assert_contains "$(pmfs info "$IMAGE")" clean
}

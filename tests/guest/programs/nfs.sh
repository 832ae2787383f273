# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# slow: needs the NFS server, which `make programs` installs
# timeout: 1800
# shellcheck source=../posix/lib.sh
. "${BASH_SOURCE[0]%/*}/../posix/lib.sh"

start_server() {
	exportfs -o rw,sync,no_root_squash,subtree_check,fsid=1 "127.0.0.1:$MNT"
	rpc.nfsd -H 127.0.0.1 2
}

start_version_4() {
	exportfs -o rw,sync,no_root_squash,fsid=0 "127.0.0.1:$MNT"
	rpc.nfsd -H 127.0.0.1 -N 3 --grace-time 10 2
}

stop_server() {
	rpc.nfsd 0
	exportfs -ua
	exportfs -f
}

# Mounts a new file system, and starts what the server needs.
prepare_server() {
	mkdir -p "$client" /run/rpcbind
	enter_new_fs
	cd "$TMP" || return
	mount -t nfsd nfsd /proc/fs/nfsd
	rpcbind -f -h 127.0.0.1 &
	until rpcinfo -p 127.0.0.1 &>/dev/null; do sleep 0.2; done
	rpc.mountd -F &
	until rpcinfo -t 127.0.0.1 mountd &>/dev/null; do sleep 0.2; done
}

# The server then writes through a file with FMODE_NOCMTIME.
test_the_times_stand_still_while_a_client_keeps_them() {
	local client=$TMP/client before
	prepare_server
	start_version_4
	mount -t nfs -o vers=4.2,soft 127.0.0.1:/ "$client"
	# A delegation that comes with the first open replaces it, and the server then writes through
	# another file. A local writer holds the delegation back until the second open.
	exec 4>"$MNT/file" 5<"$client/file"
	exec 4>&-
	exec 3<>"$client/file"
	assert_matches "$(cat /proc/fs/nfsd/clients/*/states)" 'type: deleg, access: r?w'
	before=$(stat -c '%.9Y %.9Z' "$MNT/file")
	sleep 0.1
	xfs_io -c 'pwrite -q 0 9k' -c 'falloc 0 20k' -c fsync "$client/file"
	assert_eq "$(stat -c '%s %.9Y %.9Z' "$MNT/file")" "20480 $before"
	exec 3>&- 5<&-
	umount "$client"
	assert_that "$(stat -c %.9Y "$MNT/file" | tr -d .) > $(tr -d . <<<"${before% *}")" "the mtime that came back"
	stop_server
	leave_sound_fs
}

test_a_client_works_on_across_a_crash_of_the_server() {
	local client=$TMP/client
	stop_the_timer
	prepare_server
	start_server
	mount -t nfs -o vers=3,nolock,soft "127.0.0.1:$MNT" "$client"

	cd "$client" || return
	cp -r /src/rust tree
	mkdir -p deep/er
	touch deep/er/{1..500}
	echo kept >deep/er/file
	exec 3<deep/er/file
	mkdir last

	# The server has answered, so all of that must be durable. xfs_io looks at every mount, and
	# would wait for a server that has stopped.
	xfs_io -x -c shutdown "$MNT"
	stop_server
	reenter_fs
	start_server
	echo 3 >/proc/sys/vm/drop_caches
	assert_eq "$(cat <&3)" kept
	exec 3<&-
	diff -r /src/rust "$client/tree"
	assert_eq "$(find "$client/deep/er" -type f | sort -u | wc -l)" 501
	rmdir "$client/last"
	umount "$client"
	stop_server
	leave_sound_fs
}

test_version_4_2_copies_clones_and_keeps_holes_across_a_crash_of_the_server() {
	local client=$TMP/client before name
	stop_the_timer
	prepare_server
	start_version_4
	mount -t nfs -o vers=4.2 127.0.0.1:/ "$client"
	head -c 20M /dev/urandom | tee "$TMP/bytes" >"$client/file"
	sync "$client/file"
	before=$(free_pages)
	cp --reflink=always "$client/file" "$client/clone"
	xfs_io -f -c "copy_range $client/file" -c fsync "$client/copy"
	assert_that "$before - $(stat -f -c %f "$MNT") < 100" 'the pages that the server has taken'
	xfs_io -f -c 'pwrite -q 0 3m' -c 'fpunch 1m 1m' -c 'falloc 4m 1m' -c 'truncate 1g' -c fsync "$client/sparse"
	xfs_io -c 'pwrite -q 0 9' -c fsync "$client/file"
	exec 3<"$client/clone"

	xfs_io -x -c shutdown "$MNT"
	stop_server
	reenter_fs
	start_version_4
	echo 3 >/proc/sys/vm/drop_caches
	cmp "$TMP/bytes" - <&3
	exec 3<&-
	for name in "$client/copy" "$MNT/copy" "$MNT/clone"; do cmp "$TMP/bytes" "$name"; done
	assert_fails differ cmp "$TMP/bytes" "$client/file"
	assert_eq "$(xfs_io -r -c 'seek -a -r 0' "$client/sparse" | xargs)" \
		'Whence Result DATA 0 HOLE 1048576 DATA 2097152 HOLE 3145728'
	umount "$client"
	stop_server
	leave_sound_fs
}

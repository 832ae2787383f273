# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Coffers, which the module makes and the server shows as ordinary directories.
# shellcheck source=../../lib/fuse.sh
. "${BASH_SOURCE[0]%/*}/../../lib/fuse.sh"
# shellcheck source=../posix/lib.sh
. "${BASH_SOURCE[0]%/*}/../posix/lib.sh"

# Serves a file system whose only name is the empty coffer `box`.
serve_a_coffer() {
	fresh_fs coffers
	pmfs coffer new "$MNT/box"
	umount "$MNT"
	IMAGE=$DEV
	serve
}

test_a_coffer_is_an_ordinary_directory() {
	serve_a_coffer
	assert_eq "$(ls -A box)" ''
	head -c 5M /dev/urandom >"$TMP/big"
	mkdir box/sub
	cp "$TMP/big" box/new
	mv box/new box/sub/big
	ln box/sub/big box/twin
	ln -s sub/big box/link
	setfattr -n user.note -v kept box/twin
	end_sound
	serve
	assert_eq "$(find box | sort | xargs)" 'box box/link box/sub box/sub/big box/twin'
	cmp box/link "$TMP/big"
	[[ box/twin -ef box/sub/big && box/sub/.. -ef box ]]
	assert_eq "$(getfattr --only-values -n user.note box/sub/big)" kept
	assert_fails 'not empty' rmdir box
	exec 3<box/twin
	rm -r box
	cmp - "$TMP/big" <&3
	exec 3<&-
	end_sound
	assert_eq "$(pmfs ls "$IMAGE")" ''
}

test_the_module_reads_what_the_server_wrote_in_a_coffer() {
	serve_a_coffer
	cp /src/LICENSE box/file
	end_sound
	mount -t pmfs_rs "$DEV" "$MNT"
	cmp "$MNT/box/file" /src/LICENSE
}

test_a_coffer_has_one_owner_and_grants_no_privilege() {
	serve_a_coffer
	touch box/file outside
	mkdir dir
	assert_fails 'not permitted' mknod box/null c 1 3
	assert_fails 'not permitted' chmod u+s box/file
	assert_fails 'not permitted' chown 5 box/file
	assert_fails 'not supported' setfattr -n trusted.x -v y box/file
	assert_fails 'not supported' setfacl -m u:5:r box/file
	assert_fails 'not supported' setfacl -d -m u:5:r box
	assert_fails 'cross-device' ln outside box/inside
	assert_fails 'busy' mv -T dir box
	assert_eq "$(stat -c %u:%g box/file)" 0:0
	chown 5:6 box
	assert_eq "$(stat -c %u:%g box/file)" 5:6
	end_sound
}

test_the_timer_and_each_kind_of_sync_reach_into_a_coffer() {
	serve_a_coffer
	echo timer >box/timer
	sleep 3
	kill_server
	serve "$NO_TIMER"
	echo all >box/all
	sync .
	kill_server
	serve "$NO_TIMER"
	mv box moved
	echo one | dd of=moved/one conv=fsync status=none
	kill_server
	serve "$NO_TIMER"
	echo unmount >moved/unmount
	end_sound
	assert_eq "$(pmfs cat "$IMAGE" moved/{timer,all,one,unmount} | xargs)" 'timer all one unmount'
}

test_a_coffer_gives_back_the_space_of_deleted_files() {
	local free
	serve_a_coffer
	free=$(stat -fc %f .)
	head -c 16M /dev/zero >box/file
	assert_that "$(stat -fc %f .) <= $free - 4096" 'free pages'
	rm box/file
	# The kernel forgets the inode a moment later.
	until sync . && (($(stat -fc %f .) > free - 512)); do sleep 0.1; done
	end_sound
}

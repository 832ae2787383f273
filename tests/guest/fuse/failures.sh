# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The death of the server, and storage that is full, failing or damaged.
# shellcheck source=../../lib/fuse.sh
. "${BASH_SOURCE[0]%/*}/../../lib/fuse.sh"
# shellcheck source=../posix/lib.sh
. "${BASH_SOURCE[0]%/*}/../posix/lib.sh"
# shellcheck source=../../lib/load.sh
. "${BASH_SOURCE[0]%/*}/../../lib/load.sh"

test_killing_the_server_under_load_loses_nothing_that_was_acknowledged() {
	local round claims=0
	serve_new 128M
	for round in 1 2 3 4; do
		start_load "load$round" "$TMP/$round" "$round"
		sleep "0.$((round * 23))"
		kill -0 "${load_pids[@]}"
		kill_server
		wait "${load_pids[@]}" || :
		fsck.pmfs_rs -n -f "$IMAGE"
		serve
		claims=$((claims + $(verify_load "load$round" "$TMP/$round" | paste -sd+)))
	done
	assert_that "$claims >= 16" "acknowledged names"
	end_sound
}

test_the_timer_and_each_kind_of_sync_make_a_change_durable() {
	serve_new 16M
	echo timer >timer
	sleep 3
	kill_server
	serve "$NO_TIMER"
	echo old | tee overwritten >lost
	sync .
	echo new | dd of=overwritten conv=notrunc,fdatasync status=none
	rm lost
	kill_server
	serve "$NO_TIMER,dirsync"
	assert_eq "$(cat timer overwritten lost)" $'timer\nnew\nold'
	mkdir made
	kill_server
	serve
	[[ -d made ]]
	end_sound
}

test_a_file_that_replaces_another_has_what_was_stored_through_a_mapping() {
	local commands
	serve_new 16M "$NO_TIMER"
	echo old >name
	exec {commands}> >(xfs_io -f new)
	printf '%s\n' 'truncate 8k' 'mmap -w 0 8k' 'mwrite -S 0x78' "open -f $TMP/stored" >&"$commands"
	until [[ -e $TMP/stored ]]; do sleep 0.05; done
	mv new name
	sync .
	kill_server
	exec {commands}>&-
	assert_eq "$(pmfs cat "$IMAGE" /name | tr -cd x | wc -c)" 8192
}

test_a_full_host_is_an_error_and_nothing_is_lost() {
	mkdir host
	mount -t tmpfs -o size=12M none host
	IMAGE=$TMP/host/image
	serve_new 64M
	cp /src/LICENSE kept
	sync .
	assert_fails 'No space' dd if=/dev/zero of=filler bs=64k
	# shellcheck disable=SC2016 # The inner shell expands this.
	assert_fails 'No space' bash -ec 'for ((i = 0; ; i++)); do : >$i; done'
	sync .
	mount -o remount,size=32M "$TMP/host"
	cp /src/LICENSE later
	end_sound
	pmfs cat "$IMAGE" /kept | cmp - /src/LICENSE
	pmfs cat "$IMAGE" /later | cmp - /src/LICENSE
}

# map_device TARGET
map_device() {
	dmsetup load failing --table "0 65536 $1"
	dmsetup resume failing
}

test_a_failing_disk_is_an_error_and_nothing_synced_is_lost() {
	local loop
	truncate -s 32M backing
	loop=$(losetup --show -f backing)
	dmsetup create failing --table "0 65536 linear $loop 0"
	dmsetup mknodes failing
	IMAGE=/dev/mapper/failing
	serve_new 32M "$NO_TIMER"
	cp /src/LICENSE kept
	sync .
	echo unsynced >new
	map_device error
	assert_fails 'Input/output error' sync new
	echo 3 >/proc/sys/vm/drop_caches
	assert_fails 'Input/output error' cat kept
	map_device "linear $loop 0"
	assert_fails 'Input/output error' sync .
	assert_fails 'Input/output error' cat new
	assert_fails 'Read-only' touch other
	end_sound
	pmfs cat "$IMAGE" /kept | cmp - /src/LICENSE
	dmsetup remove failing
	losetup -d "$loop"
}

test_damage_is_an_error_and_is_recorded() {
	local ino
	serve_new 16M
	touch good bad
	ino=$(stat -c %i bad)
	end_sound
	dd if=/dev/zero of="$IMAGE" bs=256 seek="$ino" count=1 conv=notrunc status=none
	serve
	assert_eq "$(echo *)" 'bad good'
	assert_fails 'needs cleaning' stat bad
	assert_fails 'Read-only' touch new
	cat good
	cd "$TMP" || return
	umount "$MNT"
	assert_fails 'recorded errors' pmfs tune -L new "$IMAGE"
}

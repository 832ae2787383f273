# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Coffers as the kernel serves them, to programs without the library.
# boot: MEM=1G PMEM_SIZE=256M
# shellcheck source=lib.sh
. "${BASH_SOURCE[0]%/*}/lib.sh"

test_it_is_an_ordinary_directory_with_and_without_the_option() {
	cp -a /src/docs /src/tools "$TMP"
	chown -R 0:0 "$TMP"/{docs,tools}
	enter_new_coffer
	cp -a "$TMP/docs" coffer
	ln coffer/docs/format.md coffer/link
	ln -s link coffer/symlink
	mkfifo coffer/fifo
	setfattr -n user.colour -v blue coffer/link
	FS_OPTIONS=defaults reenter_sound_fs
	cp -a "$TMP/tools" coffer/docs
	mv coffer/docs/tools coffer
	reenter_sound_fs
	diff -r "$TMP/docs" coffer/docs
	diff -r "$TMP/tools" coffer/tools
	cmp coffer/symlink "$TMP/docs/format.md"
	assert_eq "$(getfattr --only-values -n user.colour coffer/docs/format.md)" blue
	assert_eq "$(stat -c %i coffer/..) $(stat -c %i coffer/docs/..)" "$(stat -c %i .) $(stat -c %i coffer)"
	assert_eq "$(find . -printf '%D %i\n' | sort | uniq -d | wc -l)" 1 "the inodes with two names"
	assert_eq "$(counter coffer_loans)" 0
	leave_sound_fs
}

test_none_is_made_or_lent_without_the_option() {
	enter_new_coffer
	FS_OPTIONS=defaults reenter_fs
	assert_fails "mount -o remount,coffers" pmfs coffer new other
	[[ ! -e other ]] || fail "the directory is left"
	assert_eq "$(env -C coffer rogue-cases ask)" EOPNOTSUPP
	served sh -c 'echo text >file'
	assert_eq "$(<coffer/file)" text
	mount -o remount,coffers "$MNT"
	assert_contains "$(options)" ,coffers,
	assert_eq "$(env -C coffer rogue-cases ask)" lent
}

test_the_command_makes_lists_and_removes() {
	local before name=$'odd\nname '
	enter_new_fs
	mkdir plain
	before=$(free_pages)
	pmfs coffer new --limit '20 MiB' plain/one/
	pmfs coffer new "$name"
	assert_fails "another coffer" pmfs coffer new plain/one/nested
	assert_fails "File exists" pmfs coffer new plain
	assert_fails "from 4" pmfs coffer new --limit 1M small
	assert_fails "not on a pmfs_rs" pmfs coffer new "$TMP/elsewhere"
	assert_fails "not a coffer" pmfs coffer remove plain
	assert_matches "$(pmfs coffer list plain)" $'\n +4[.0-9]* MiB +20[.0]* MiB +0 +ok +plain/one$'
	assert_contains "$(pmfs coffer list --json)" '"./odd\nname "'
	assert_eq "$(pmfs coffer list | wc -l)" 3

	head -c 10M /dev/urandom >plain/one/file
	assert_fails "not empty" pmfs coffer remove plain/one
	assert_fails "not empty" rmdir plain/one
	assert_fails "not permitted" as_owner pmfs coffer remove --force plain/one
	exec 3<plain/one/file
	pmfs coffer remove --force plain/one
	assert_eq "$(wc -c <&3)" $((10 << 20)) "what a file that is still open holds"
	exec 3<&-
	rmdir "$name"
	assert_eq "$(find . -mindepth 1)" ./plain
	await_free_pages $((before - 4))
	reenter_sound_fs
	assert_that "$(free_pages) >= $before - 4" "the free pages"
}

test_what_was_open_with_no_name_at_a_power_cut_is_freed() {
	local before tries=0
	enter_new_coffer
	before=$(free_pages)
	exec 3>coffer/file
	head -c 20M /dev/zero >&3
	rm coffer/file
	sync -f .
	xfs_io -x -c shutdown "$MNT"
	exec 3>&-
	reenter_fs
	ls coffer
	# With no sync.
	until (($(stat -f -c %f .) >= before - 1100)); do
		((++tries < 40)) || fail 'the space has not come back'
		sleep 0.5
	done
	leave_sound_fs
}

test_nothing_in_it_grants_a_privilege() {
	enter_new_coffer
	chown "$OWNER:$OWNER" coffer
	touch coffer/file
	assert_eq "$(stat -c %u:%g coffer/file)" "$OWNER:$OWNER"
	assert_fails "not permitted" chown 0 coffer/file
	assert_fails "not permitted" chmod u+s coffer/file
	assert_fails "not permitted" chmod g+s coffer/file
	assert_fails "not permitted" mknod coffer/disk b 259 0
	assert_fails "not permitted" chattr +i coffer/file
	assert_fails "not supported" setfattr -n security.capability -v 0sAQAAAgAgAAAAAAAAAAAAAAAAAAA= coffer/file
	assert_fails "not supported" setfattr -n trusted.mark -v 1 coffer/file
	assert_fails "not supported" setfacl -m u:7:r coffer/file
	chown 1001:1002 coffer
	assert_eq "$(stat -c '%u:%g %a' coffer/file)" '1001:1002 644'
	assert_fails "denied" as_owner tee coffer/file </dev/null
	leave_sound_fs
}

test_nothing_crosses_its_boundary() {
	enter_new_coffer
	pmfs coffer new other
	echo out >outside
	echo in >coffer/inside
	assert_fails "cross-device" ln outside coffer/link
	assert_fails "cross-device" ln coffer/inside link
	assert_fails "cross-device" ln coffer/inside other/link
	assert_fails "cross-device" mv --no-copy coffer/inside other
	assert_fails "cross-device" mv --no-copy other coffer
	mkdir above
	mv --no-copy coffer above/renamed
	mv outside above/renamed
	reenter_sound_fs
	assert_eq "$(cat above/renamed/{inside,outside} | xargs)" 'in out'
}

test_it_keeps_to_its_limit_and_gives_space_back() {
	local before
	enter_new_coffer --limit 32M
	before=$(free_pages)
	assert_fails "No space" dd if=/dev/zero of=coffer/big bs=1M
	assert_that "$(stat -c %s coffer/big) >> 20 >= 26" "the mebibytes that fit"
	assert_that "$before - $(free_pages) <= 14 * (512 + 1) + 2" "the pages of 14 more chunks and their map"
	head -c 50M /dev/zero >outside
	rm outside coffer/big
	assert_that "$(free_pages) >= $before - 1040" "the free pages"
	leave_sound_fs
}

test_a_full_device_fails_the_call_and_nothing_else() {
	enter_new_coffer
	echo old >coffer/kept
	assert_fails "No space" dd if=/dev/zero of=ballast bs=1M
	assert_fails "No space" dd if=/dev/zero of=coffer/big bs=1M
	assert_fails "No space" served dd if=/dev/zero of=other bs=1M
	assert_fails "two free chunks" pmfs coffer new second
	served sh -c 'echo new | dd of=kept conv=notrunc,fsync status=none; rm big other'
	reenter_sound_fs
	assert_eq "$(<coffer/kept)" new
	rm ballast
	sync -f .
	served dd if=/dev/zero of=big bs=1M count=100 status=none
	leave_sound_fs
}

test_an_fsync_keeps_the_path_to_the_file() {
	local run
	export FS_OPTIONS=coffers,$NO_TIMER
	for run in env 'pmfs run --eager'; do
		enter_new_fs
		mkdir d
		pmfs coffer new d/coffer
		sync -f .
		mv d e
		$run dd if=/src/README.md of=e/coffer/file conv=fsync status=none
		lose_unsynced_work
		cmp e/coffer/file /src/README.md
		leave_sound_fs
	done
}

test_fsx() {
	stain_device
	enter_new_coffer
	cd coffer || return
	run_fsx 1000 1
	leave_sound_fs
}

test_a_read_only_mount_changes_nothing() {
	local before
	enter_new_coffer
	served sh -c 'echo text >file'
	leave_fs
	before=$(md5sum <"$DEV")
	enter_fs ro
	assert_eq "$(served cat file)" text
	assert_fails "Read-only" served touch file
	leave_fs
	assert_eq "$(md5sum <"$DEV")" "$before"
}

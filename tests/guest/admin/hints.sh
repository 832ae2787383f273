# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Extent size hints.
# shellcheck source=lib.sh
. "${BASH_SOURCE[0]%/*}/lib.sh"
# shellcheck source=../../lib/fuse.sh
. "${BASH_SOURCE[0]%/*}/../../lib/fuse.sh"

hint_of() {
	xfs_io -r -c extsize "$1" | tr -d '[]' | cut -d ' ' -f 1
}

# set_hint BYTES FILE: prints any error.
set_hint() {
	xfs_io -c "extsize $1" "$2" 2>&1 || :
}

# The KiB of data that a file has space for, written or not.
space_of() {
	xfs_io -r -c 'fiemap -l' "$1" | awk 'NR > 1 && !/hole/ { sum += $(NF - 1) } END { print sum / 2 }'
}

# shuffle_into FILE...: writes the same 8 MiB to each, in turns and in a random order.
shuffle_into() {
	python3 - "$@" <<-'END'
		import os, random, sys
		files = [os.open(name, os.O_RDWR | os.O_CREAT) for name in sys.argv[1:]]
		for position in random.Random(1).sample(range(0, 8 << 20, 1 << 15), 256):
		    for file in files:
		        os.pwrite(file, position.to_bytes(8) * 4096, position)
	END
}

large_mappings_of() {
	local before
	before=$(counter huge_faults)
	xfs_io -r -c 'mmap -r 0 8m' -c 'mread 0 8m' "$1"
	echo $(($(counter huge_faults) - before))
}

test_a_file_that_is_written_out_of_order_gets_large_mappings() {
	enter_new_fs 64M
	assert_matches "$(pmfs info "$DEV")" 'Features:? +none'
	mkdir hinted
	assert_eq "$(set_hint 2m hinted)" ''
	mkdir hinted/below
	shuffle_into plain hinted/below/file
	reenter_sound_fs
	assert_matches "$(pmfs info "$DEV")" 'Features:? +extent_hints'
	assert_eq "$(hint_of hinted/below/file) $(hint_of plain)" '2097152 0'
	assert_eq "$(large_mappings_of hinted/below/file) $(large_mappings_of plain)" '4 0'
	cmp plain hinted/below/file
	leave_sound_fs
}

test_writes_and_stores_take_whole_units_that_read_as_zeros() {
	stain_device
	enter_new_fs 32M
	set_hint 64k .
	printf x >small
	xfs_io -f -c 'pwrite -q 120k 16k' -c 'truncate 1m' across
	xfs_io -f -c 'truncate 200k' -c 'mmap -w 0 200k' -c 'mwrite 70k 1' -c 'mwrite 199k 1' mapped
	assert_eq "$(space_of small) $(space_of across) $(space_of mapped)" '64 128 72'
	assert_eq "$(stat -c %s small across mapped | xargs)" '1 1048576 204800'
	truncate -s 64K small
	reenter_sound_fs
	assert_eq "$(cat small across mapped | tr -d '\0' | wc -c)" $((1 + 16384 + 2))
	assert_contains "$(xfs_io -c 'pwrite -N -V 1 512k 4k' across 2>&1 || :)" 'temporarily unavailable'
	leave_sound_fs
}

test_a_hint_is_checked_and_outlasts_chattr_and_a_snapshot() {
	FS_OPTIONS=coffers enter_new_fs 64M
	mkdir tree
	touch tree/{file,locked}
	echo data >full
	chattr +i tree/locked
	pmfs coffer new coffer
	touch coffer/file
	assert_contains "$(set_hint 2k tree/file)" 'Invalid argument'
	assert_contains "$(set_hint 12k tree/file)" 'Invalid argument'
	assert_contains "$(set_hint 2m full)" 'Invalid argument'
	assert_contains "$(xfs_io -r -c 'extsize 2m' tree/locked 2>&1 || :)" 'not permitted'
	assert_contains "$(as_user 1000 xfs_io -r -c 'extsize 2m' tree/file 2>&1 || :)" 'not permitted'
	assert_contains "$(set_hint 2m coffer)" 'not supported'
	assert_contains "$(set_hint 2m coffer/file)" 'not supported'
	set_hint 1m tree/file
	echo data >tree/file
	chattr +A tree/file
	assert_eq "$(lsattr tree/file | tr -d -)" 'A tree/file'
	assert_contains "$(set_hint 0 tree/file)" 'Invalid argument'
	pmfs snapshot tree copy
	assert_eq "$(hint_of tree/file) $(hint_of copy/file) $(cat copy/file)" '1048576 1048576 data'
	: >tree/file
	set_hint 0 tree/file
	assert_eq "$(hint_of tree/file)" 0
	leave_sound_fs
}

test_a_unit_that_does_not_fit_refuses_no_write() {
	enter_new_fs -O quota 32M
	chmod 777 .
	mkdir huge
	set_hint 1g huge
	set_hint 2m .
	setquota -u 1000 0 1000 0 0 "$MNT"
	as_user 1000 dd if=/dev/zero of=limited bs=100K count=9 status=none
	head -c 8K /dev/zero >huge/file
	assert_eq "$(space_of limited) $(space_of huge/file)" '900 8'
	assert_fails 'No space left' dd if=/dev/zero of=fill bs=100K
	assert_that "$(free_pages) < 8"
	leave_sound_fs
}

test_a_small_file_that_gets_its_unit_late_shows_no_old_bytes() {
	stain_device
	enter_new_fs 32M
	touch late
	set_hint 16m late
	fallocate -l 20M filler
	printf x >late
	assert_that "$(stat -c %b late) < 8"
	rm filler
	sync -f .
	xfs_io -c 'pwrite -q -S 0x79 1700 1' late
	assert_eq "$(space_of late) $(tr -d '\0' <late)" '16384 xy'
	leave_sound_fs
}

test_a_unit_leaves_room_for_the_rest_of_its_write() {
	enter_new_fs -O quota 32M
	chmod 777 .
	set_hint 2m .
	setquota -u 1000 0 2048 0 0 "$MNT"
	as_user 1000 xfs_io -f -c 'pwrite -q -b 8k 2044k 8k' across
	assert_eq "$(stat -c %s across)" $((2052 * 1024))
	leave_sound_fs
}

test_fuse_follows_and_hands_down_a_hint() {
	enter_new_fs 32M
	set_hint 64k .
	leave_fs
	IMAGE=$DEV serve
	mkdir below
	printf x >below/file
	IMAGE=$DEV end_sound
	enter_fs
	assert_eq "$(hint_of below/file) $(space_of below/file)" '65536 64'
	leave_sound_fs
}

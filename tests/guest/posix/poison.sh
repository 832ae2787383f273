# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Memory that the driver knows to be bad. The emulator cannot raise a real machine check.
# shellcheck source=../posix/lib.sh
. "${BASH_SOURCE[0]%/*}/../posix/lib.sh"
# shellcheck source=../mount/lib.sh
. "${BASH_SOURCE[0]%/*}/../mount/lib.sh"

readonly PAGE=4096 SECTOR=512 INODE_SIZE=256

# Makes `file` of three pages and `other`, poisons the middle page, and mounts again.
poison_a_file() {
	local sector
	enter_new_fs 16M
	xfs_io -f -c 'pwrite -q -S 0x61 0 12k' -c fsync file
	echo sound >other
	sector=$(xfs_io -c 'fiemap 4k 4k' file | awk -F '[][ .:]+' 'NR == 2 { print $4 + 8 - $2 }')
	leave_fs
	poison $((sector * SECTOR))
	enter_fs
}

# Whatever is given out from now on must read back.
assert_all_space_is_usable() {
	assert_fails 'No space left' dd if=/dev/zero of=filler bs=64k
	reenter_fs
	cmp -n "$(stat -c %s filler)" filler /dev/zero
}

test_bad_data_gives_errors_until_it_is_punched_out() {
	local status=0
	poison_a_file
	assert_fails 'Input/output error' cat file
	xfs_io -c 'mmap -r 0 12k' -c 'mread 4k 1' file || status=$?
	assert_eq "$(kill -l "$status")" BUS
	assert_matches "$(dmesg)" "inode $(stat -c %i file)\\b"
	assert_eq "$(head -c 1 file)$(tail -c 1 file)$(<other)" aasound
	fallocate -p -o "$PAGE" -l "$PAGE" file
	cmp -i "$PAGE:0" -n "$PAGE" file /dev/zero
	xfs_io -c 'pwrite -q -S 0x61 4k 4k' file
	assert_all_space_is_usable
	assert_eq "$(tr -d a <file | wc -c)" 0 "the bytes that are not as written"
}

test_bad_data_that_is_shared_harms_nothing_else() {
	local change
	poison_a_file
	cp --reflink=always file copy
	xfs_io -f -c 'pwrite -q -S 0x61 0 12k' equal
	for change in 'pwrite 4k 4k' 'pwrite 5k 1' 'fzero 0 12k' 'fpunch 5k 1' 'funshare 0 12k' 'dedupe equal 0 0 12k'; do
		assert_contains "$(xfs_io -c "$change" copy 2>&1 || :)" 'Input/output error'
		assert_eq "$(health state)" ok "the state after $change"
	done
	xfs_io -c 'truncate 5k' -c 'mmap -r 0 8k' -c 'mread 4k 1' copy 2>/dev/null && fail 'the bad page was mapped'
	assert_fails 'Input/output error' truncate -s 12k copy
	xfs_io -c 'mmap -w 0 4k' -c 'mwrite -S 0x62 0 1' copy
	fallocate -p -o "$PAGE" -l "$PAGE" copy
	assert_eq "$(health state) $(tr -d '\0a' <copy)" 'ok b'
}

test_deleting_bad_data_heals_the_file_system() {
	poison_a_file
	rm file
	assert_all_space_is_usable
}

test_a_bad_inode_gives_errors_and_the_rest_stays_readable() {
	local number page
	enter_new_fs 16M
	echo sound | tee file{1..100} >/dev/null
	number=$(stat -c %i file50)
	leave_fs
	poison $((number * INODE_SIZE))
	enter_fs
	assert_fails 'Input/output error' cat file50
	printf -v page %#x $((number * INODE_SIZE / PAGE * PAGE))
	assert_contains "$(dmesg)" "inode $number: device error at offset $page"
	assert_eq "$(cat file1 file100 | xargs)" 'sound sound'
}

# With no dentry, vfs_bypass is asked.
test_a_stat_takes_note_of_a_block_that_has_just_gone_bad() {
	local number
	enter_new_fs 16M
	touch file{1..100}
	number=$(stat -c %i file50)
	reenter_fs noatime
	[[ -e file1 ]]
	poison $((number * INODE_SIZE))
	assert_fails 'Input/output error' stat file50
}

# assert_fsck_names PATH: the emulator cannot clear poison, so the repair may stay incomplete.
assert_fsck_names() {
	local report
	leave_fs
	report=$(fsck.pmfs_rs -y "$DEV") || assert_matches $? '^[14]$'
	assert_contains "$report" 'a sector cannot be read'
	assert_matches "$report" "Files that the damage touched:.*  $1"$'\n'
}

test_a_bad_file_map_gives_errors_and_fsck_names_the_file() {
	local number sector
	enter_new_fs 16M
	echo sound >other
	# With no hole, it would need no node.
	xfs_io -f -c 'pwrite -q -b 12k 4k 12k' -c fsync file
	number=$(stat -c %i file)
	sector=$(xfs_io -c fiemap file | awk -F '[][ .:]+' 'NR == 3 { print $4 }')
	leave_fs
	# A write takes its node just before its pages.
	poison $((sector * SECTOR - PAGE))
	enter_fs
	assert_fails 'Input/output error' cat file
	assert_contains "$(dmesg)" "inode $number: device error"
	assert_eq "$(<other)" sound
	assert_fsck_names /file
}

test_a_bad_entry_gives_errors_and_fsck_names_the_directory() {
	local name number
	enter_new_fs 16M
	mkdir dir
	echo sound >other
	# Entries of this length have a page to themselves.
	printf -v name 'long%0200d' 0
	touch "dir/$name"
	number=$(stat -c %i dir)
	leave_fs
	poison "$(head -c 16M "$DEV" | grep -abo "$name" | cut -d : -f 1)"
	enter_fs
	assert_fails 'Input/output error' ls dir
	assert_fails 'Input/output error' cat "dir/$name"
	assert_contains "$(dmesg)" "inode $number: device error"
	assert_eq "$(<other)" sound
	assert_fsck_names /dir
}

# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Names: creating, linking, listing, moving and removing them.
# boot: PMEM_SIZE=256M

# shellcheck source=lib.sh
. "${BASH_SOURCE[0]%/*}/lib.sh"

test_every_type_of_file_survives_a_cycle() {
	local before target
	enter_new_fs
	printf -v target '%4095s' ''
	mkdir -p dir/sub
	echo text >dir/file
	ln dir/file link
	ln -s dir/file symlink
	ln -s "${target// /x}" long-symlink
	mkfifo fifo
	mknod char c 4095 1048575
	mknod block b 8 300
	before=$(stat -c '%N %F %i %h %s %Hr:%Lr %w %y %z' ./* dir/*)
	reenter_sound_fs
	assert_eq "$(stat -c '%N %F %i %h %s %Hr:%Lr %w %y %z' ./* dir/*)" "$before"
	assert_eq "$(<symlink) $(stat -c '%h' link dir | xargs)" "text 2 3"
	assert_eq "$(stat -c %Hr:%Lr char block | xargs)" "4095:1048575 8:300"
	assert_eq "$(readlink long-symlink)" "${target// /x}"
}

test_a_name_is_up_to_255_bytes_of_anything() {
	local LC_ALL=C long odd=$'\x01\n%s\xff \\' names
	enter_new_fs
	printf -v long '%255s' ''
	: >"$long"
	: >"$odd"
	assert_fails 'File name too long' touch "x$long"
	assert_fails 'File name too long' stat "x$long"
	reenter_sound_fs
	names=(*)
	assert_eq "${names[*]@Q}" "${odd@Q} ${long@Q}"
}

test_bad_requests_get_the_usual_errors() {
	enter_new_fs
	mkdir -p full/inside empty
	: >file
	assert_fails 'File exists' mkdir file
	assert_fails 'Directory not empty' rmdir full
	assert_fails 'Directory not empty' rename-flags 0 empty full
	assert_fails 'Invalid argument' rename-flags 0 full full/inside/below
	assert_fails 'Is a directory' unlink empty
	assert_fails 'No such file' unlink absent
	assert_eq "$(echo ./* ./*/*)" "./empty ./file ./full ./full/inside"
	leave_sound_fs
}

test_link_counts_follow_directories_that_move() {
	enter_new_fs
	mkdir -p p/moved/child q/replaced
	mv -T p/moved q/replaced
	assert_eq "$(stat -c %h . p q q/replaced | xargs)" "4 2 3 3"
	rmdir p
	reenter_sound_fs
	assert_eq "$(stat -c %h . q q/replaced | xargs)" "3 3 3"
	assert_eq "$(stat -c %i q/replaced/..)" "$(stat -c %i q)"
}

# Scenario R3.
test_mv_and_every_flag_of_renameat2() {
	local noreplace=1 exchange=2 whiteout=4
	enter_new_fs
	mkdir p q
	echo a >p/a
	echo b >p/b
	echo c >q/c
	mv p/a q/free
	mv p/b q/c
	assert_fails 'File exists' rename-flags $noreplace q/free q/c
	assert_fails 'Invalid argument' rename-flags 8 q/free q/c
	rename-flags $noreplace q/free q/a
	mkdir p/dir
	rename-flags $exchange q/a p/dir
	rename-flags $whiteout q/c p/c
	reenter_sound_fs
	assert_eq "$(cat p/dir p/c | xargs)" "a b"
	assert_eq "$(stat -c '%n %F %h' p q q/* | xargs)" \
		"p directory 2 q directory 3 q/a directory 2 q/c character special file 1"
}

test_a_large_directory_lists_each_name_once() {
	local names
	enter_new_fs
	churn-names create 3000
	churn-names rename 1000
	churn-names unlink 500
	names=$({ seq -f create-%g 1000 2999 && seq -f rename-%g 500 999; } | sort)
	assert_eq "$(find . -mindepth 1 -printf '%f\n' | sort)" "$names"
	reenter_sound_fs
	assert_eq "$(find . -type f -printf '%f\n' | sort)" "$names"
}

test_an_unlinked_file_lasts_until_it_is_closed() {
	local empty
	enter_new_fs
	empty=$(free_pages)
	exec 3>file
	exec 4<file
	head -c 8M /dev/zero >&3
	rm file
	echo end >&3
	assert_that "$(free_pages) <= $empty - 2048" "free pages while it is open"
	assert_eq "$(tail -c 4 <&4) $(stat -L -c %h /dev/fd/4)" "end 0"
	exec 3>&- 4<&-
	assert_eq "$(free_pages)" "$empty"
	leave_sound_fs
}

test_a_file_that_was_open_at_a_crash_is_freed_at_the_next_mount() {
	local empty
	enter_new_fs
	empty=$(free_pages)
	exec 3>file
	head -c 1M /dev/zero >&3
	rm file
	xfs_io -x -c 'shutdown -f' .
	exec 3>&-
	stop_the_timer
	lose_unsynced_work
	assert_eq "$(free_pages)" "$empty"
	leave_sound_fs
}

test_transient_dentries_leave_only_directories_cached() {
	local kept dropped option
	for option in dax transient_dentries; do
		FS_OPTIONS="$option" enter_new_fs
		read -r kept _ </proc/sys/fs/dentry-state
		churn-names create 2000
		read -r dropped _ </proc/sys/fs/dentry-state
		if [[ $option == dax ]]; then
			assert_that "$dropped - $kept > 1800" "new dentries without the option"
		else
			assert_that "$dropped - $kept < 200" "new dentries"
			assert_contains "$(options)" ,transient_dentries,
			echo kept >create-7
			assert_eq "$(<create-7)" kept
		fi
		leave_sound_fs
	done
}

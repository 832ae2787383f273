# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Copies of a tree that is in use.
# shellcheck source=lib.sh
. "${BASH_SOURCE[0]%/*}/lib.sh"
# shellcheck source=../../lib/fuse.sh
. "${BASH_SOURCE[0]%/*}/../../lib/fuse.sh"

# described DIRECTORY: all that a copy must keep.
described() (
	cd "$1" || exit
	find . -printf '%p %y %m %U %G %n %T@ %l\n' | sort
	find . -type f -exec stat -c '%n %s' {} + -exec sha256sum {} + | sort
	find . -type f -exec lsattr -p {} + | sort
	find . -type b -exec stat -c '%n %t %T' {} +
	find . -print0 | sort -z | xargs -0 getfattr -hdm -
)

test_the_copy_has_everything_and_shares_the_data() {
	local before
	enter_new_fs -O quota,project 256M
	mkdir -p tree/a/b tree/empty
	head -c 100M /dev/urandom >tree/large
	xfs_io -f -c 'pwrite -q 3m 5000' -c 'falloc 4k 8k' -c 'truncate 5m' tree/sparse
	xfs_io -f -c 'pwrite -q 0 50' -c 'truncate 9000' tree/a/padded
	echo small | tee tree/a/b/small >'tree/odd
name'
	ln tree/a/b/small tree/link
	ln -s a/b tree/symlink
	mknod tree/device b 7 9
	mkfifo tree/pipe
	setfattr -n user.a -v value tree/a
	setfacl -m u:7:r,d:u:8:rx tree/a/b
	chown 1000:1001 tree/large
	chmod 4711 tree/large
	chattr -p 5 tree/a/padded
	chattr +di tree/a/padded
	before=$(free_pages)
	assert_contains "$(pmfs snapshot tree/ copy/ --json)" '"names":13'
	assert_that "$before - $(free_pages) < 100" 'the pages that the copy takes'
	described tree >"$TMP/expected"
	diff "$TMP/expected" <(described copy)
	assert_eq "$(stat -c %h . copy | xargs)" '4 4'
	echo later | tee -a tree/link | dd of=tree/large conv=notrunc status=none
	rm tree/sparse
	lose_unsynced_work
	diff "$TMP/expected" <(described copy)
	pmfs snapshot . tree/a/whole
	diff "$TMP/expected" <(described tree/a/whole/copy)
	assert_eq "$(ls -A tree/a/whole/tree/a)" $'b\npadded'
	pmfs scrub "$MNT"
	leave_sound_fs
}

# The writer counts in five places in turn, through write, a mapping and a name.
test_the_copy_is_of_one_instant() {
	local round writer first name
	enter_new_fs 64M
	mkdir tree
	python3 - <<-'END' &
		import itertools, mmap, os
		os.chdir("tree")
		files = [os.open(name, os.O_RDWR | os.O_CREAT) for name in "abcd"]
		for file in files:
		    os.write(file, b"0" * 8192)
		maps = [mmap.mmap(file, 8192) for file in files]
		words = [memoryview(each).cast("Q") for each in maps]
		for each in words:
		    each[0] = 0
		os.mkdir("n0")
		for number in itertools.count(1):
		    words[0][0] = number
		    os.pwrite(files[1], number.to_bytes(8, "little"), 0)
		    words[2][0] = number
		    words[3][0] = number
		    os.rename(f"n{number - 1}", f"n{number}")
	END
	writer=$!
	until compgen -G 'tree/n*' >/dev/null; do sleep 0.1; done
	for round in {1..20}; do
		pmfs snapshot tree "copy$round" >/dev/null
	done
	kill "$writer"
	wait "$writer" || true
	for round in {1..20}; do
		# shellcheck disable=SC2046 # These are several words.
		set -- $(for name in a b c d; do od -An -N8 -tu8 "copy$round/$name"; done) "$(basename "copy$round"/n* | tr -d n)"
		assert_that "$1 >= $2 && $2 >= $3 && $3 >= $4 && $4 >= $5 && $5 >= $1 - 1" "copy $round"
		((round > 1)) || first=$1
	done
	assert_that "$1 > $first" 'the progress of the writer'
	leave_sound_fs
}

test_a_load_goes_on_and_its_copy_is_sound() {
	enter_new_fs 256M
	start_load 2
	sleep 1
	pmfs snapshot . copy
	pmfs scrub "$MNT"
	stop_load
	verify_load
	assert_that "$(find copy -type f | wc -l) > 2" 'the files in the copy'
	leave_sound_fs
}

test_a_page_that_stays_held_ends_it_and_harms_nothing() {
	enter_new_fs 64M
	mkdir tree
	head -c 4M /dev/zero >tree/file
	python3 - <<-'END'
		import ctypes, mmap, os, subprocess
		mapping = mmap.mmap(os.open("tree/file", os.O_RDWR), 0)
		vector = (ctypes.c_size_t * 2)(ctypes.addressof(ctypes.c_char.from_buffer(mapping)), 1)
		ends = os.pipe()
		assert ctypes.CDLL(None).vmsplice(ends[1], vector, 1, 0) == 1
		said = subprocess.run(["pmfs", "snapshot", "tree", "copy"], capture_output=True).stderr
		assert b"try again" in said, said
		os.read(ends[0], 1)
		mapping[0] = 1
	END
	assert_eq "$(ls -A) $(health state)" 'tree ok'
	pmfs snapshot tree copy
	cmp {tree,copy}/file
	leave_sound_fs
}

test_a_splice_that_waits_for_data_holds_nobody_up() {
	local splicer
	enter_new_fs 32M
	mkdir tree
	mkfifo "$TMP/pipe"
	exec 5<>"$TMP/pipe"
	python3 -c 'import os; os.splice(0, os.open("log", os.O_WRONLY | os.O_CREAT), 4096)' <"$TMP/pipe" &
	splicer=$!
	until grep -q splice "/proc/$splicer/wchan" || grep -q pipe_wait "/proc/$splicer/wchan"; do sleep 0.1; done
	(sleep 20 && echo late >&5) &
	pmfs snapshot tree copy
	fsfreeze -f "$MNT"
	echo early >&5
	sleep 0.5
	assert_eq "$(cat log)" '' 'what was spliced during the freeze'
	fsfreeze -u "$MNT"
	wait "$splicer"
	assert_eq "$(cat log)" early
	kill $!
	exec 5>&-
}

test_it_takes_no_owner_past_a_limit_unless_forced() {
	enter_new_fs -O quota 64M
	mkdir db
	head -c 6M /dev/urandom >db/file
	chown -R 1000 db
	setquota -u 1000 0 10240 0 0 "$MNT"
	assert_fails 'past a limit' pmfs snapshot db copy
	assert_eq "$(ls -A)" db
	echo new | dd of=db/file conv=notrunc status=none
	pmfs snapshot --force db copy
	cmp {db,copy}/file
	leave_sound_fs
}

# Whoever may write to the copy's directory can replace the one in which it is made.
test_a_replaced_work_directory_leads_nowhere() {
	local pause home
	enter_new_fs 32M
	mkdir -p tree place
	mkdir -m 700 victim victim/copy
	touch tree/file victim/copy/kept
	chattr +i victim/copy/kept
	for pause in mkdirat:delay_exit renameat2:delay_enter; do
		strace -qo "$TMP/trace" -e "inject=$pause=4s" pmfs snapshot tree place/copy &
		until home=$(compgen -G 'place/.pmfs-snapshot-*') && [[ $pause == mkdirat* || -d $home/copy ]]; do sleep 0.1; done
		mv "$home" "moved-${pause%:*}"
		ln -s ../victim "$home"
		wait $! || [[ $pause == mkdirat* ]]
		assert_contains "$(lsattr victim/copy/kept)" '-i-'
		rm "$home"
	done
	assert_eq "$(ls -A place) $(ls place/copy)" 'copy file'
	leave_sound_fs
}

test_a_refusal_leaves_nothing() {
	FS_OPTIONS=coffers enter_new_fs 32M
	chmod 777 .
	mkdir tree tree/plain
	cp /src/LICENSE tree/plain
	assert_fails 'exists already' pmfs snapshot tree/plain tree
	assert_fails 'Not a directory' pmfs snapshot tree/plain/LICENSE copy
	assert_fails 'same mount' pmfs snapshot tree "$TMP/copy"
	assert_fails 'not on a kernel mount' pmfs snapshot "$TMP" "$TMP/copy"
	assert_fails CAP_SYS_ADMIN as_user 1000 pmfs snapshot tree copy
	pmfs coffer new tree/coffer
	assert_fails coffer pmfs snapshot tree copy
	mkdir tree/logs
	touch tree/log
	chattr +a tree/log tree/logs
	mv tree/coffer tree/logs
	assert_fails coffer pmfs snapshot tree copy
	assert_fails append-only pmfs snapshot tree/plain tree/logs/copy
	assert_eq "$(ls -A tree/logs)" coffer
	touch tree/plain/{1..500}
	fallocate -l $((($(free_pages) - 30) * 4096)) filler
	assert_fails 'No space' pmfs snapshot tree/plain copy
	mount -o remount,ro "$MNT"
	assert_fails Read-only pmfs snapshot tree/plain copy
	assert_eq "$(ls -A)" $'filler\ntree'
	leave_sound_fs
	serve_new 16M
	assert_fails 'not on a kernel mount' pmfs snapshot . copy
	end_sound
}

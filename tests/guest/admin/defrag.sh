# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Gathering the pages of files.
# shellcheck source=lib.sh
. "${BASH_SOURCE[0]%/*}/lib.sh"

extents() {
	xfs_io -r -c fiemap "$1" | tail -n +2 | grep -vc hole
}

# scatter FILE SIZE: makes a file, and rewrites a page in each 512 KiB while a clone shares it.
scatter() {
	head -c "$2" /dev/urandom >"$1"
	cp --reflink=always "$1" clone
	python3 - "$1" <<-'END'
		import os, sys
		file = os.open(sys.argv[1], os.O_RDWR)
		for position in range(4096, os.fstat(file).st_size - 4096, 512 << 10):
		    os.pwrite(file, os.urandom(4096), position)
	END
	rm clone
	sync -f .
}

described() {
	dd if="$1" iflag=noatime bs=1M status=none | sha256sum
	stat -c '%s %a %u %x %y %z' "$1"
}

test_a_scattered_file_keeps_its_contents_and_gets_large_pages_again() {
	local before free
	enter_new_fs 256M
	scatter 'a file' $((70 * 1024 * 1024 + 123))
	chmod 4755 'a file'
	before=$(described 'a file') free=$(free_pages)
	assert_that "$(extents 'a file') > 200"
	assert_contains "$(pmfs defrag -v 'a file')" 'a file: '
	lose_unsynced_work
	assert_eq "$(described 'a file')" "$before"
	assert_that "$(extents 'a file') <= 37" 'at most a run for each 2 MiB'
	assert_that "$(free_pages) >= $free"
	xfs_io -r -c 'mmap -r 0 70m' -c 'mread 0 70m' 'a file'
	assert_eq "$(counter huge_faults)" 35
	leave_sound_fs
}

test_holes_unwritten_space_and_shared_pages_stay() {
	local layout
	enter_new_fs 64M
	scatter shared 4M
	cp --reflink=always shared other
	xfs_io -f -c 'pwrite -q 1t 4k' -c 'pwrite -q 8k 4k' -c 'falloc 4k 4k' -c 'pwrite -q 0 4k' sparse
	echo small >small
	touch empty
	layout=$(xfs_io -r -c 'fiemap -v' shared sparse small)
	pmfs defrag shared sparse small empty
	assert_eq "$(xfs_io -r -c 'fiemap -v' shared sparse small)" "$layout"
	leave_sound_fs
}

test_no_write_is_lost_meanwhile() {
	local writer
	enter_new_fs 64M
	scatter file 4M
	python3 - <<-'END' &
		import mmap, os, random
		file = os.open("file", os.O_RDWR)
		wanted, mapped = bytearray(os.pread(file, 4 << 20, 0)), mmap.mmap(file, 0)
		for _ in range(150):
		    at, byte = random.randrange(len(wanted)), os.urandom(1)
		    wanted[at] = byte[0]
		    if at % 2:
		        os.pwrite(file, byte, at)
		    else:
		        mapped[at] = byte[0]
		    os.system("cp --reflink=always file clone" if at % 8 == 0 else "rm -f clone")
		assert os.pread(file, len(wanted), 0) == wanted
	END
	writer=$!
	while kill -0 "$writer" 2>/dev/null; do pmfs defrag -v file; done >"$TMP/log"
	wait "$writer"
	assert_that "$(awk '$5 < $2' "$TMP/log" | wc -l) > 1" 'the times that pages moved'
	leave_sound_fs
}

test_each_refusal_names_its_cause_and_the_other_files_are_done() {
	local before
	enter_new_fs 64M
	scatter file 4M
	scatter second 4M
	before=$(described file)
	mkfifo pipe
	assert_fails 'pipe: it is not a regular file' pmfs defrag pipe second
	assert_that "$(extents second) <= 2"
	assert_fails 'only its owner and root' setpriv --reuid 1000 pmfs defrag file
	cat /dev/zero >filler || true
	assert_fails 'No space left' pmfs defrag file
	assert_eq "$(described file)" "$before"
	leave_sound_fs
}

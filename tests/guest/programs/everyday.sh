# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# slow: real programs, which `make programs` installs
# timeout: 1800
# shellcheck source=../posix/lib.sh
. "${BASH_SOURCE[0]%/*}/../posix/lib.sh"

test_git_clones_collects_and_checks() {
	local round
	export GIT_{AUTHOR,COMMITTER}_{NAME=test,EMAIL=test@localhost}
	cp -r /src/rust origin
	git init -q origin
	for round in 1 2 3; do
		find origin -name '*.rs' -exec sed -i "${round}d" {} +
		git -C origin add -A
		git -C origin commit -qm "Round $round"
	done
	enter_new_fs
	git clone -q "$TMP/origin" clone
	git -C clone gc -q --aggressive --prune=now
	reenter_fs
	git -C clone fsck --full --strict
	assert_eq "$(git -C clone status --porcelain)" ''
	diff -r -x .git clone "$TMP/origin"
	leave_sound_fs
}

test_a_program_is_built_in_parallel_and_runs() {
	local part
	enter_new_fs
	for part in {1..12}; do
		echo "int sum$((part - 1))(void); int sum$part(void) { return sum$((part - 1))() + $part * $part; }" >"part$part.c"
	done
	cat >main.c <<-'EOF'
		#include <stdio.h>
		int sum12(void);
		int sum0(void) { return 0; }
		int main(void) { printf("%d\n", sum12()); }
	EOF
	echo main: part{1..12}.o >Makefile
	make -s -j 4
	assert_eq "$(./main)" 650
	reenter_fs
	make -q
	assert_eq "$(./main)" 650
	leave_sound_fs
}

test_rsync_copies_every_property() {
	cp -r /src/rust source
	(
		cd source || exit
		echo text >file
		ln file fs/link
		ln -s file symlink
		mkfifo fifo
		mknod null c 1 3
		truncate -s 10M sparse
		chown 1000:1001 file
		chmod 4750 file
		touch -d '1960-01-01 00:00:00.5' sparse
		setfacl -m u:1002:rx,d:g:1003:r fs
		setfattr -n user.colour -v blue file
		setfattr -hn trusted.mark -v 1 symlink
	)
	enter_new_fs
	rsync -aHAX "$TMP/source/" copy
	reenter_fs
	assert_eq "$(rsync -aHAXnci --delete --modify-window=-1 "$TMP/source/" copy)" '' "the differences"
	assert_eq "$(stat -c %h copy/file)" 2
	leave_sound_fs
}

test_fio_verifies_with_each_engine() {
	local engine job=(fio --size=16m --numjobs=2 --rw=randwrite --bsrange=4k-128k --fsync=32
		--fallocate=none --verify=crc32c --verify_fatal=1 --verify_state_save=0)
	enter_new_fs
	for engine in sync mmap io_uring; do
		"${job[@]}" --name="$engine" --ioengine="$engine" --iodepth=8
		reenter_fs
		"${job[@]}" --name="$engine" --ioengine="$engine" --iodepth=8 --verify_only
	done
	leave_sound_fs
}

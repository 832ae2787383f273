# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# What the server does that the VFS does for the module.
# shellcheck source=../../lib/fuse.sh
. "${BASH_SOURCE[0]%/*}/../../lib/fuse.sh"
# shellcheck source=../posix/lib.sh
. "${BASH_SOURCE[0]%/*}/../posix/lib.sh"

# Prints what a run of calls with ACLs, attributes and holes leaves in the working directory.
exercise() {
	umask 027
	mkdir shared
	chown :7 shared
	chmod g+s shared
	setfacl -m u:9:rwx,d:u:9:rw,d:o::r shared
	mkdir shared/dir plain
	touch shared/{file,changed,reset} plain/file
	mknod shared/node c 300 70000
	ln -s file shared/link
	chmod 604 shared/changed
	setfacl --set u::r,g::w,o::x shared/reset
	setfattr -n user.a -v 1 plain/file
	setfattr -n trusted.b -v 2 plain/file
	setfattr -n other.c -v 3 plain/file 2>&1 || :
	setfattr -x user.missing plain/file 2>&1 || :
	touch -d '1969-12-31 23:59:58.25 UTC' plain/early
	touch -d @-9223372036854775808 plain/earliest 2>/dev/null || :
	xfs_io -f -c 'pwrite -q 8k 4k' -c 'pwrite -q 1m 12k' -c 'fpunch 1028k 4k' -c 'truncate 2m' -c 'seek -ar 0' holes
	sync .
	echo 3 >/proc/sys/vm/drop_caches
	stat -c '%n %A %u %g %h %t:%T' shared shared/* plain plain/*
	stat -c %.9Y plain/earl*
	getfacl -n shared shared/*
	getfattr -d -m - plain/file
	chmod 755 plain && chmod 644 plain/file
	as_user 9 getfattr -m - plain/file
	as_user 9 touch shared/file
	as_user 10 touch shared/file 2>&1 || :
}

test_acls_attributes_times_and_holes_are_as_with_the_module() {
	enter_new_fs
	exercise >"$TMP/expected"
	leave_fs
	serve_new 16M
	exercise >"$TMP/seen"
	end_sound
	assert_contains "$(<expected)" $'-1.750000000\n'
	diff expected seen
}

test_the_flags_of_chattr_hold() {
	IMAGE=$DEV
	enter_new_fs
	mkdir fixed growing
	echo a | tee immutable log fixed/file growing/file >other
	chattr +i immutable fixed
	chattr +a log growing
	leave_fs
	serve
	local command
	for command in 'echo b >>immutable' 'rm -f immutable' 'mv other immutable' 'ln immutable new' 'chmod 0 immutable' \
		'setfattr -n user.a immutable' 'touch fixed/new' 'rm fixed/file' 'echo b >log' 'echo b 1<>log' \
		'fallocate -p -l 1 log' 'rm log' 'rm growing/file' 'mv growing/file new'; do
		assert_fails 'not permitted' bash -c "$command"
	done
	assert_fails 'not permitted' xfs_io -c 'mmap -w 0 1' immutable
	assert_contains "$(xfs_io -a -c 'mmap -w 0 1' log 2>&1 || :)" 'mmap: '
	echo b >>log
	mv other growing/
	assert_eq "$(cat immutable log)" $'a\na\nb'
	end_sound
}

test_a_deleted_file_lives_until_it_is_closed() {
	local empty file
	serve_new 32M
	sync .
	empty=$(stat -f -c %f .)
	head -c 20M /dev/urandom | tee "$TMP/copy" >file
	exec {file}<file
	rm file
	sync .
	echo 3 >/proc/sys/vm/drop_caches
	assert_fails 'No space' cp "$TMP/copy" second
	cmp "$TMP/copy" - <&"$file"
	exec {file}<&-
	rm second
	until sync . && (($(stat -f -c %f .) == empty)); do sleep 0.1; done
	end_sound
}

test_roots_reserve_is_kept_from_others() {
	mkfs.pmfs_rs -q -m 25 -E root_perms=777 "$IMAGE" 16M
	serve
	as_user 9 touch mapped
	assert_fails 'No space' as_user 9 dd if=/dev/zero of=filler bs=64k
	assert_eq "$(stat -f -c %a .)" 0
	assert_contains "$(as_user 9 xfs_io -f -c 'truncate 1m' -c 'mmap -w 0 1m' -c 'mwrite' -c 'msync -s' mapped 2>&1 || :)" 'No space'
	head -c 2M /dev/zero >roots
	end_sound
}

test_a_listing_gives_each_name_once_while_others_come_and_go() {
	serve_new 16M
	touch stays{1..1500}
	(for _ in 1 2 3; do touch goes{1..300} && rm goes*; done) &
	for _ in 1 2 3; do
		echo 2 >/proc/sys/vm/drop_caches
		assert_eq "$(find . -name 'stays*' | sort | uniq -u | wc -l)" 1500
	done
	wait $!
	end_sound
}

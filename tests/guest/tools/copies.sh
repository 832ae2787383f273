# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Whole trees in and out: mkfs -d, extract, and the recipes in docs/administration.md.

# Makes a tree in the current directory with everything that a copy could lose.
make_tree() {
	mkdir -p closed/inner shared
	seq 100000 >closed/inner/data
	ln closed/inner/data $'second\nname\xff'
	ln -s /nowhere symlink
	ln -P symlink shared/symlink
	mkfifo fifo
	mknod device b 259 70000
	echo start >sparse
	echo middle | dd of=sparse bs=1M seek=100 conv=notrunc status=none
	truncate -s 1G sparse
	cp /bin/true program
	chown -h 1234:5678 program symlink closed
	chmod 6751 program
	setfattr -n security.capability -v 0x0100000200200000000000000000000000000000 program
	setfattr -n user.binary -v 0x00ff00 sparse
	setfattr -n user.empty .
	setfattr -hn trusted.note -v text symlink
	setfacl -m u:77:rw sparse
	setfacl -m d:g:88:rx shared
	chmod 1777 shared
	chmod 0 closed
	touch -hd '1960-01-01 00:00:00.123456789' symlink closed fifo
	touch -d '2100-01-01 00:00:00.5' . program
}

# describe DIRECTORY: all that a copy must keep.
describe() (
	cd "$1" || exit
	mapfile -d '' paths < <(find . -name lost+found -prune -o -print0 | LC_ALL=C sort -z)
	stat -c '%N %F %a %u:%g %y %t:%T' "${paths[@]}"
	find "${paths[@]}" -maxdepth 0 ! -type d -printf '%p %n %s\n'
	getfattr -hdm - -e hex "${paths[@]}"
	cksum closed/inner/data program
	dd if=sparse bs=1M skip=100 count=1 status=none | cksum
	echo "sparse: $(($(stat -c %b sparse) < 1000))"
)

test_mkfs_d_the_module_and_extract_agree_on_every_attribute() {
	mkdir tree
	(cd tree && make_tree)
	chattr +d tree/program
	chattr +i tree/closed/inner/data
	pmfs mkfs -qf -d tree "$DEV"
	pmfs check -n "$DEV"
	pmfs extract "$DEV" out
	mount -t pmfs_rs "$DEV" "$MNT"
	local copy flags=''
	for copy in tree out "$MNT"; do
		flags+=$(lsattr "$copy"/{program,closed/inner/data} | cut -d ' ' -f 1 | tr -cd di)
		describe "$copy" >"${copy##*/}.txt"
		chattr -i "$copy/closed/inner/data"
	done
	assert_eq "$flags" dididi
	diff tree.txt out.txt
	diff tree.txt mnt.txt
}

test_extract_reads_what_the_module_wrote_before_a_power_cut() {
	mkfs.pmfs_rs -fq "$DEV" 64M
	mount -t pmfs_rs "$DEV" "$MNT"
	(cd "$MNT" && make_tree)
	describe "$MNT" >written
	sync
	dd if="$DEV" of=img bs=1M count=64 iflag=direct status=none
	assert_contains "$(pmfs info img)" 'not clean'
	pmfs extract img out
	diff written <(describe out)
}

test_a_tar_stream_keeps_every_attribute_with_no_privilege() {
	local options
	mkdir -m 777 tree images
	(cd tree && make_tree)
	setfacl -m u:daemon:r tree/fifo
	describe tree >before
	for options in --acls '--acls --numeric-owner' --no-acls; do
		# shellcheck disable=SC2086 # They are several.
		tar -C tree -S --xattrs --xattrs-include='*' $options -c . |
			env -C images setpriv --reuid 65534 --regid 65534 --clear-groups pmfs mkfs -q -d - img
		dd if=images/img of="$DEV" bs=1M oflag=direct status=none
		rm images/img
		mount -t pmfs_rs "$DEV" "$MNT"
		diff before <(describe "$MNT")
		umount "$MNT"
	done
	# Without --xattrs, an ACL comes only as text.
	tar -C tree -S --acls -c . | pmfs mkfs -qf -d - "$DEV"
	mount -t pmfs_rs "$DEV" "$MNT"
	diff <(cd tree && getfacl -n fifo sparse shared) <(cd "$MNT" && getfacl -n fifo sparse shared)
}

test_fakeroot_needs_no_privilege_either() {
	mkdir -m 777 images
	# fakeroot cannot set an ACL, so that one is real.
	env -C images setpriv --reuid 65534 --regid 65534 --clear-groups bash -ec '
		mkdir tree && echo data >tree/file && setfacl -m u:77:rw tree/file
		fakeroot bash -ec "mknod tree/device b 259 70000; chown 12:34 tree/file
			setfattr -n trusted.note -v text tree/file; pmfs mkfs -q -d tree img"'
	dd if=images/img of="$DEV" bs=1M oflag=direct status=none
	mount -t pmfs_rs "$DEV" "$MNT"
	assert_eq "$(stat -c '%F %u:%g %Hr,%Lr' "$MNT"/* | xargs)" 'block special file 0:0 259,70000 regular file 12:34 0,0'
	assert_eq "$(getfattr --only-values -n trusted.note "$MNT/file")" text
	assert_contains "$(getfacl -n "$MNT/file")" user:77:rw-
}

# recipe HEADING: runs the first block of commands under HEADING in the manual, as if it were
# pasted into a shell: a command that fails does not stop the next.
recipe() {
	local commands
	commands=$(awk -v heading="## $1" '$0 == heading { found = 1 } found && /^```/ { if (++fences == 2) exit; next } fences' \
		/src/docs/administration.md)
	[[ -n $commands ]] || fail "the manual has no commands under '$1'"
	bash -c "$commands"
}

# The recipes write to /backup. The harness takes it away with the test's other mounts.
make_backup_space() {
	mkdir -p /backup
	mount -t tmpfs -o size="$1" backup /backup
}

# Fills MNT with what only a mounted file system can hold, besides the usual tree.
fill_mount() (
	cd "$MNT" || exit
	make_tree
	perl -MIO::Socket::UNIX -e 'IO::Socket::UNIX->new(Local => "socket") or die'
	chattr -p 42 +A sparse
	chattr -p 7 +Dd shared
	chattr +aS program
	chattr +i closed/inner/data closed/inner
)

# Adds the flags, the projects and the label to what `describe` shows of MNT.
describe_mount() {
	describe "$MNT"
	lsattr -dp "$MNT"/{sparse,shared,program,closed/inner{,/data}} | awk '{ gsub(/[-e]/, "", $2); print }'
	xfs_io -r -c label "$MNT"
}

readonly UUID=c1b9d5a2-f162-41cf-9ece-0020afc76f16 LABEL='my "é" data'

test_the_manual_backs_up_and_restores() {
	make_backup_space 64M
	mkfs.pmfs_rs -fq -L "$LABEL" -U "$UUID" -m 1 "$DEV"
	mount -t pmfs_rs "$DEV" "$MNT"
	fill_mount
	describe_mount >before
	assert_matches "$(<before)" "42 A .*7 Dd .*label = \"$LABEL\""
	recipe 'Back up'
	assert_eq "$(stat -c %a /backup/*)" 600 "the backup's mode"
	assert_fails 'No such file' stat "$MNT/.snapshot"
	touch "$MNT/later"
	umount "$MNT"
	pmfs tune -L other -U random -m 9 "$DEV"
	recipe 'Restore'
	# The snapshot has changed the time of the top directory.
	diff <(sed '1s/ [0-9-]* [0-9:.]* +0000//' before) <(describe_mount | sed '1s/ [0-9-]* [0-9:.]* +0000//')
	assert_matches "$(pmfs info "$MNT")" "$UUID.*Kept for root: .*\(1\.0%\)"
}

mount_ext4() {
	mkfs.ext4 -qF -b 4096 -O project -L "$LABEL" -U "$UUID" "$DEV" 64M
	mount -o dax "$DEV" "$MNT"
	fill_mount
	describe_mount >before
}

test_the_manual_moves_from_ext4() {
	make_backup_space 64M
	mount_ext4
	recipe 'Move from ext4'
	assert_eq "$(findmnt -no FSTYPE "$MNT")" pmfs_rs
	assert_contains "$(pmfs info "$MNT")" "$UUID"
	diff before <(describe_mount)
}

test_no_recipe_erases_the_device_without_a_whole_backup() {
	make_backup_space 64k
	mount_ext4
	assert_fails 'No space left' recipe 'Move from ext4'
	umount "$MNT"
	assert_fails 'No such file' recipe 'Restore'
	mount "$DEV" "$MNT"
	diff before <(describe_mount)
}

test_clones_are_extracted_whole_and_never_restored_to_a_device_that_they_outgrow() {
	local part
	make_backup_space 64M
	mkfs.pmfs_rs -fq "$DEV" 16M
	mount -t pmfs_rs "$DEV" "$MNT"
	head -c 1M /dev/urandom >"$MNT/file"
	for part in {1..19}; do
		xfs_io -c "reflink $MNT/file 0 ${part}m 1m" "$MNT/file" >/dev/null
	done
	sha256sum <"$MNT/file" >before
	pmfs mkfs -q -d "$MNT" /backup/pmem0.img
	umount "$MNT"
	pmfs extract "$DEV" /backup/out
	diff before <(sha256sum </backup/out/file)
	rm -r /backup/out
	truncate -s "$(($(blockdev --getsize64 "$DEV") + 4096))" /backup/pmem0.img
	assert_fails 'larger than the device' recipe 'Restore'
	diff before <(pmfs cat "$DEV" /file | sha256sum)
}

test_the_manual_builds_an_image() {
	mkdir root
	(cd root && make_tree)
	recipe 'Build an image'
	mv root.img first.img
	recipe 'Build an image'
	cmp first.img root.img
	pmfs extract root.img out
	# Later times have become SOURCE_DATE_EPOCH.
	find root -newermt 1970-01-02 -exec touch -hd "$(stat -c %y out)" {} +
	diff <(describe root) <(describe out)
}

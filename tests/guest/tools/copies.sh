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

# recipe HEADING: runs the first block of commands under HEADING in the manual.
recipe() {
	local commands
	commands=$(awk -v heading="## $1" '$0 == heading { found = 1 } found && /^```/ { if (++fences == 2) exit; next } fences' \
		/src/docs/administration.md)
	[[ -n $commands ]] || fail "the manual has no commands under '$1'"
	bash -euo pipefail -c "${commands//\/backup/$TMP}"
}

test_the_manual_backs_up_and_restores() {
	fresh_fs
	(cd "$MNT" && make_tree)
	describe "$MNT" >before
	recipe 'Back up'
	umount "$MNT"
	recipe 'Restore'
	diff before <(describe "$MNT")
}

test_the_manual_moves_from_ext4() {
	mkfs.ext4 -qF -b 4096 "$DEV" 64M
	mount -o dax "$DEV" "$MNT"
	(cd "$MNT" && make_tree)
	describe "$MNT" >before
	local uuid
	uuid=$(blkid -po value -s UUID "$DEV")
	recipe 'Move from ext4'
	assert_eq "$(findmnt -no FSTYPE "$MNT")" pmfs_rs
	assert_contains "$(pmfs info "$DEV")" "$uuid"
	diff before <(describe "$MNT")
}

# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Checking while mounted.
# The damage is done under the mount, which the guest's kernel otherwise refuses.
# boot: APPEND=bdev_allow_write_mounted=1 PMEM_SIZE=256M
# shellcheck source=lib.sh
. "${BASH_SOURCE[0]%/*}/lib.sh"
# shellcheck source=../../lib/fuse.sh
. "${BASH_SOURCE[0]%/*}/../../lib/fuse.sh"

readonly PAGE=4096 INODE_SIZE=256

# scrub STATUS ARGUMENT...: sets `report`.
scrub() {
	local status=0
	report=$(pmfs scrub "${@:2}" 2>&1) || status=$?
	assert_eq "$status" "$1" "the status of the scrub that said '$report'"
}

# json EXPRESSION: what Python makes of the report, `it`.
json() {
	python3 -c "import json, sys; it = json.load(sys.stdin); print($1)" <<<"$report"
}

# zero OFFSET LENGTH: at most a sector, while nothing else changes that.
zero() {
	local sector=$(($1 / 512))
	dd if="$DEV" of="$TMP/sector" iflag=direct bs=512 skip="$sector" count=1 status=none
	dd if=/dev/zero of="$TMP/sector" bs=1 seek=$(($1 % 512)) count="$2" conv=notrunc status=none
	dd if="$TMP/sector" of="$DEV" oflag=direct bs=512 seek="$sector" status=none
}

# place_of TEXT: the first offset of the device that has it.
place_of() {
	dd if="$DEV" iflag=direct bs=1M count=32 status=none | grep -abo "$1" | awk -F : 'NR == 1 { print $1 }'
}

# A file system with nothing in its free space that `place_of` could find.
enter_blank_fs() {
	stain_device
	enter_new_fs 32M
}

test_a_sound_file_system_is_read_whole_and_left_as_it_was() {
	local before
	enter_new_fs
	mkdir dir
	touch dir/file{1..200}
	head -c 5M /dev/zero >data
	ln -s target link
	setfattr -n user.a -v value data
	scrub 0 --json "$MNT"
	assert_eq "$(json 'it["findings"], it["inodes"], it["data_bytes"] >> 20, it["totals_compared"]')" '[] 204 5 True'
	mount -o remount,ro "$MNT"
	before=$(device_digest)
	scrub 0 "$DEV"
	assert_eq "$report" "$MNT: no damage in 204 inodes and 5.00 MiB of data"
	assert_eq "$(device_digest)" "$before"
}

test_a_terminal_gets_a_progress_bar() {
	enter_new_fs
	head -c 64M /dev/zero >data
	assert_matches "$(TERM=xterm script -qec "stty cols 80; pmfs scrub $MNT" /dev/null)" 'Checking .* [0-9]+% .*no damage'
}

test_busy_neighbours_and_a_borrower_raise_no_alarm() {
	local borrower
	FS_OPTIONS=coffers,persist_ms=5 enter_new_fs
	pmfs coffer new coffer
	pmfs run --eager pmfs-load run "$MNT/coffer" "$TMP/borrowed" 9 &
	borrower=$!
	start_load 3
	loads+=("$borrower")
	while [[ ! -e $TMP/enough ]]; do
		pmfs coffer new brief
		echo text >brief/file
		pmfs coffer remove -f brief
	done &
	SECONDS=0
	while ((SECONDS < 6)); do
		scrub 0 --json "$MNT"
	done
	touch "$TMP/enough"
	wait $!
	scrub 0 --json "$MNT"
	stop_load
	assert_eq "$(json 'it["coffers"]') $(health state)" '1 ok'
	verify_load
	pmfs-load verify coffer "$TMP/borrowed"
	leave_sound_fs
}

test_each_damaged_file_is_named_and_the_next_fsck_looks() {
	local odd=$'dir/a\e[2J\xff' number part
	enter_blank_fs
	mkdir dir lists
	touch "$odd" lists/a-name-to-be-damaged attributes sound
	ln -s a-target-to-be-damaged dir/link
	setfattr -n user.a -v a-value-to-be-damaged attributes
	number=$(stat -c %i "$odd")
	reenter_fs errors=panic
	zero $((number * INODE_SIZE)) "$INODE_SIZE"
	for part in name target value; do zero "$(place_of "a-$part-to-be")" 1; done

	scrub 4 "$MNT"
	assert_contains "$report" '/dir/a\x1b[2J\xff: damaged inode'
	assert_contains "$report" 'The damage is recorded'
	scrub 4 --json "$MNT"
	assert_eq "$(json '*sorted(f.get("path_hex", f["path"]) for f in it["findings"]), it["recorded"]')" \
		'/attributes /dir/link /lists 2f6469722f611b5b324aff True'
	assert_contains "$(dmesg)" "scrub: inode $number: damaged inode"
	assert_eq "$(health state)" errors
	echo still-writable >sound
	leave_fs
	assert_fails 'the inode or its target is destroyed' fsck.pmfs_rs -p "$DEV"
	fsck.pmfs_rs -y "$DEV" || assert_eq $? 1
	enter_fs
	scrub 0 "$MNT"
}

test_damage_on_a_full_device_is_recorded_unless_the_mount_is_read_only() {
	enter_blank_fs
	assert_fails 'No space left' dd if=/dev/zero of=filler bs=1M
	reenter_fs ro
	# The marks of a chunk of its data.
	zero $((PAGE + 4 * 512)) 512
	scrub 4 "$MNT"
	assert_matches "$report" '/filler: damaged allocation mark.*Not all damage could be recorded'
	assert_eq "$(health errors_count)" 0
	mount -o remount,rw "$MNT"
	scrub 4 --all
	leave_fs
	fsck.pmfs_rs -p "$DEV" || assert_eq $? 1
	fsck.pmfs_rs -n "$DEV"
}

test_poison_is_found_in_data_and_in_a_coffer() {
	FS_OPTIONS=coffers enter_blank_fs
	pmfs coffer new coffer
	printf '%8192souter-%s%9000s' '' text '' >file
	printf '%4096sinner-%s%9000s' '' text '' >coffer/file
	sync -f .
	set -- "$(place_of outer-text)" "$(place_of inner-text)"
	poison "$1"
	poison $(($1 + PAGE))
	poison "$2"
	scrub 4 --json "$MNT"
	assert_eq "$(json '[(f["problem"], f["path"], f["position"], f["length"]) for f in it["findings"]]')" \
		"[('poison', '/file', 8192, 8192), ('poison', '/coffer/file', 4096, 4096)]"
	assert_eq "$(json 'it["needs_fsck"]') $(health state)" 'False ok'
	fallocate -p -o 8192 -l 8192 file
	rm coffer/file
	scrub 0 "$MNT"
}

test_the_files_of_a_poisoned_page_of_inodes_are_named() {
	enter_new_fs 16M
	touch file{1..100}
	sync -f .
	poison $(($(stat -c %i file50) * INODE_SIZE))
	scrub 4 "$MNT"
	assert_contains "$report" '/file50: unreadable metadata'
	assert_eq "$(grep -c '^/file' <<<"$report")" 15 'the files that are named'
}

test_damage_in_a_coffer_is_recorded_there() {
	export FS_OPTIONS=coffers
	enter_blank_fs
	pmfs coffer new coffer
	pmfs coffer new ruin
	mkdir coffer/dir
	ln -s a-target-to-be-damaged coffer/dir/link
	reenter_fs
	zero "$(place_of a-target-to-be)" 1
	scrub 4 --json "$MNT"
	assert_eq "$(json '[(f["path"], f["coffer"]) for f in it["findings"]], it["coffers"], it["recorded"]')" \
		"[('/coffer/dir/link', '/coffer')] 2 True"
	assert_eq "$(health state)" ok
	touch ruin/file
	# The count of used pages in its superblock.
	set -- $((($(stat -c %i ruin/file) >> 39 << 21) + 0x830))
	leave_fs
	assert_contains "$(fsck.pmfs_rs -p "$DEV")" /coffer/dir/link
	zero "$1" 8
	enter_fs
	scrub 4 "$MNT"
	assert_contains "$report" 'the coffer /ruin: the coffer is too damaged'
	assert_eq "$(health state)" ok
}

test_a_device_of_version_1_is_checked_before_and_during_its_upgrade() {
	zstd -dcq /src/tests/format/v1/cut.img.zst | dd of="$DEV" bs=1M conv=fsync status=none
	enter_fs ro
	scrub 0 "$MNT"
	mount -o remount,rw "$MNT"
	scrub 0 "$MNT"
}

test_a_frozen_file_system_is_checked() {
	enter_new_fs
	fsfreeze -f "$MNT"
	report=$(timeout 60 pmfs scrub "$MNT") || :
	fsfreeze -u "$MNT"
	assert_contains "$report" 'no damage'
}

test_damage_in_a_frozen_file_system_is_reported_without_a_thaw() {
	enter_blank_fs
	dd if=/dev/zero of=filler bs=1M status=none 2>/dev/null || :
	fsfreeze -f "$MNT"
	zero $((PAGE + 4 * 512)) 512
	(cd / && sleep 30 && fsfreeze -u "$MNT") &
	scrub 4 --json "$MNT"
	kill $!
	fsfreeze -u "$MNT"
	assert_eq "$(json 'it["recorded"]')" False
}

test_of_several_mounts_a_writable_directory_is_taken() {
	enter_blank_fs
	dd if=/dev/zero of=filler bs=1M count=20 status=none
	mkfifo pipe
	mkdir "$TMP/writable"
	touch "$TMP/pipe"
	mount --bind pipe "$TMP/pipe"
	mount --bind "$MNT" "$TMP/writable"
	sync
	mount -o remount,bind,ro "$MNT"
	zero $((PAGE + 4 * 512)) 512
	scrub 4 --json --all
	assert_eq "$(json 'it["recorded"]')" True
	scrub 4 --json "$DEV"
	assert_eq "$(json 'it["recorded"]')" True
}

test_each_refusal_says_why() {
	mkfs.pmfs_rs -fq "$DEV"
	scrub 8 "$DEV"
	assert_contains "$report" 'it is not mounted'
	scrub 16
	scrub 0 --all
	enter_fs
	assert_fails 'needs CAP_SYS_ADMIN' as_user 1000 pmfs scrub "$MNT"
	xfs_io -x -c shutdown "$MNT"
	scrub 8 "$DEV"
	assert_contains "$report" 'shut down'
	leave_fs
	serve_new 8M
	scrub 8 "$MNT"
	assert_contains "$report" 'through FUSE'
	end_sound
}

test_the_services_capabilities_are_enough() {
	local unit=/src/packaging/systemd/pmfs-scrub.service capabilities arguments
	capabilities=$(sed -n 's/^CapabilityBoundingSet=//p' "$unit" | sed 's/ *CAP_/,+/g')
	read -ra arguments < <(sed -n 's|^ExecStart=@BINDIR@/||p' "$unit")
	enter_new_fs
	chown 1000 . && chmod 700 .
	assert_contains "$(setpriv --bounding-set "-all${capabilities,,}" "${arguments[@]}")" "$MNT: no damage"
}

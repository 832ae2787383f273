# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# What clones, snapshots, atomic writes and scrubs cost. A nanosecond is an instruction here, and
# VERBOSE=1 shows the figures.
# slow: writes gibibytes and 100,000 files in a guest that counts instructions
# boot: MEM=2G PMEM_SIZE=2G ICOUNT=1
# kernels: fast
# timeout: 1800

# shellcheck source=lib.sh
. "${BASH_SOURCE[0]%/*}/lib.sh"
# shellcheck source=../../lib/costs.sh
. "${BASH_SOURCE[0]%/*}/../../lib/costs.sh"

# cost COMMAND...: prints its instructions.
cost() {
	local start=${EPOCHREALTIME/./}
	"$@" >&2
	echo $(((${EPOCHREALTIME/./} - start) * 1000))
}

# make_tree: 100,000 files of 4 KiB in 100 directories.
make_tree() {
	python3 - <<-'END'
		import os
		for directory in range(100):
		    os.makedirs(f"tree/{directory}")
		    for number in range(1000):
		        file = os.open(f"tree/{directory}/{number}", os.O_WRONLY | os.O_CREAT)
		        os.write(file, b"x" * 4096)
		        os.close(file)
	END
	sync -f .
}

# figure NAME FILE
figure() {
	sed -n "s/^$1 //p" "$2"
}

test_a_clone_costs_at_most_twice_what_it_does_on_xfs_and_a_write_to_it_less() {
	local name
	mkfs.xfs -qf "$DEV"
	costs xfs print_clone_costs >theirs
	mkfs.pmfs_rs -fq "$DEV"
	costs pmfs_rs print_clone_costs >ours
	mkfs.pmfs_rs -fq "$DEV"
	costs pmfs_rs print_large_costs >large
	paste theirs ours
	for name in clone clone-again; do
		assert_that "$(figure $name ours) <= 2 * $(figure $name theirs)" $name
	done
	# XFS has one extent for a GiB. We take a step for each 2 MiB, as fallocate does.
	assert_that "$(figure delete ours) <= 2 * $(figure fallocate large)" delete
	for name in first-write next-write; do
		assert_that "$(figure $name ours) <= $(figure $name theirs)" $name
	done
}

test_a_snapshot_holds_writers_for_less_than_cp_takes() {
	local held copied
	enter_new_fs
	make_tree
	reenter_fs
	held=$(pmfs snapshot tree copy --json | python3 -c 'import json; print(int(json.load(open(0))["held_seconds"] * 1e9))')
	copied=$(cost cp -a --reflink=always tree other)
	echo "snapshot $held cp $copied"
	assert_that "0 < $held && $held < $copied" 'the time for which writers wait'
	leave_sound_fs
}

test_a_scrub_costs_less_than_reading_every_file() {
	local scrubbed read
	enter_new_fs
	make_tree
	reenter_fs
	scrubbed=$(cost pmfs scrub "$MNT")
	read=$(cost find tree -type f -fprint0 "$TMP/names")
	((read += $(cost sh -c "xargs -0 cat <'$TMP/names' >/dev/null")))
	echo "scrub $scrubbed cat $read"
	assert_that "$scrubbed < $read" 'the cost of a scrub'
	leave_sound_fs
}

# store WAY: prints the instructions of a page, and the bytes that the whole run stores.
store() {
	local spent before
	before=$(($(counter caller_bytes_written) + $(counter persister_bytes_written)))
	read -r spent _ < <(page-store "$1" db)
	sync -f .
	echo "$spent $(($(counter caller_bytes_written) + $(counter persister_bytes_written) - before))"
}

test_atomic_writes_store_about_half_of_what_writing_twice_does() {
	local twice atomic
	mkfs.ext4 -qF -b 4096 -E lazy_itable_init=0 "$DEV"
	mount -o dax "$DEV" "$MNT"
	echo "ext4 $(page-store twice "$MNT/db")"
	leave_fs
	enter_new_fs
	head -c 32M /dev/zero >db
	twice=$(store twice)
	atomic=$(store atomic)
	echo "twice $twice atomic $atomic"
	assert_that "${atomic#* } * 100 < ${twice#* } * 55" 'the bytes stored'
	leave_sound_fs
}

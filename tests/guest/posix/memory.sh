# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Under a memory cgroup.
# shellcheck source=lib.sh
. "${BASH_SOURCE[0]%/*}/lib.sh"

readonly CGROUPS=/sys/fs/cgroup

# make_cgroup LIMIT: sets `cgroup`.
make_cgroup() {
	mount -t cgroup2 cgroup2 "$CGROUPS"
	echo +memory >"$CGROUPS/cgroup.subtree_control"
	cgroup=$(mktemp -d -p "$CGROUPS")
	echo "$1" >"$cgroup/memory.max"
}

# in_cgroup COMMAND...
in_cgroup() {
	(echo "$BASHPID" >"$cgroup/cgroup.procs" && "$@")
}

make_files() {
	seq "$1" | xargs touch
}

# The KiB of all slabs.
slabs() {
	awk '$1 == "Slab:" { print $2 }' /proc/meminfo
}

test_inodes_are_charged_to_the_cgroup() {
	local cgroup before taken charged
	# The debug kernel's own records of each object are nobody's.
	[[ $KERNEL != debug ]] || skip "needs KERNEL=fast"
	enter_new_fs
	make_cgroup max
	before=$(slabs)
	in_cgroup make_files 20000
	taken=$(($(slabs) - before))
	charged=$(awk '$1 == "slab" { print int($2 / 1024) }' "$cgroup/memory.stat")
	assert_that "$charged * 100 > $taken * 88" "KiB charged, of those taken"
	leave_sound_fs
}

test_a_cgroup_makes_more_files_than_it_can_cache() {
	local cgroup
	enter_new_fs
	make_cgroup 12M
	in_cgroup make_files 12000
	assert_matches "$(<"$cgroup/memory.events")" $'\nmax [1-9][0-9]*\noom 0\n'
	leave_sound_fs
}

test_a_write_that_is_larger_than_memory_ends() {
	local cgroup
	xfs_io -d -c 'pwrite -q -S 0x61 -b 1m 64m 24m' "$DEV"
	enter_new_fs 64M
	# Large readahead would not fit.
	blockdev --setra 16 "$DEV"
	make_cgroup 4M
	in_cgroup transfer-cases write_more_than_memory
	cmp -i 0:64M -n 24M file "$DEV"
	leave_sound_fs
}

# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# What an administrator sees of vfs_bypass: parameters, switches, counters and pivots.
# kernels: fast debug
# boot: PMEM_SIZE=256M MEM=1G

# shellcheck source=lib.sh
. "${BASH_SOURCE[0]%/*}/lib.sh"

# walk PATH: looks PATH up until a pivot has had time to appear.
walk() {
	local round n
	for round in 1 2 3 4; do
		for ((n = 0; n < 300; n++)); do [[ -e $1 ]]; done
		((round == 4)) || sleep 0.05
	done
}

# growth COUNTER COMMAND...: prints how much COMMAND adds to COUNTER.
growth() {
	local before
	before=$(counter "$1")
	"${@:2}" >/dev/null
	echo $(($(counter "$1") - before))
}

test_hot_directories_become_pivots_and_are_listed_safely() {
	local path=$MNT/one/two/$'new\nline%s'/four
	use tmpfs
	load period_ms=30000
	mkdir -p "$path"
	walk "$path"
	assert_matches "$(<"$DEBUGFS/pivots")" $'\n[1-9][0-9]*\t3\tusable\t[0-9]+\tone/two/new\\\\nline%s/($|\n)'
}

test_the_pool_keeps_to_its_size() {
	local tree
	use tmpfs
	load pool_size=2
	for tree in "$MNT"/{1,2,3}/a/b; do
		mkdir -p "$tree"
		walk "$tree"
	done
	assert_eq "$(wc -l <"$DEBUGFS/pivots")" 3 "a heading and the pivots"
}

test_each_half_has_its_own_switch() {
	local path=$MNT/a/b/c/file
	use pmfs_rs
	load cache_after=0
	mkdir -p "${path%/*}"
	touch "$path"
	cycle_mount
	walk "$path"

	echo 0 >"$DEBUGFS/staged"
	assert_eq "$(growth jumps stat "$path")" 0 jumps
	assert_that "$(growth bypass_stat stat "$path") > 0" answers

	echo 1 >"$DEBUGFS/staged"
	echo 0 >"$DEBUGFS/bypass"
	assert_eq "$(growth bypass_stat stat "$path")" 0 answers
	assert_that "$(growth levels_skipped stat "$path") >= 3" levels
	assert_eq "$(cat "$DEBUGFS"/{staged,bypass})" $'1\n0'
	assert_fails 'Invalid argument' tee "$DEBUGFS/bypass" <<<maybe
}

# lookup-check compares with both halves switched off, which still leaves the hook registered.
test_the_results_are_those_of_a_kernel_without_the_module() {
	local bottom=$MNT/a/b/c with
	describe() {
		stat -c '%n %A %b %D %g %h %i %o %s %t %T %u %w %x %y %z' "$bottom"/{file,dir,link,node,absent,file/x} 2>&1 || :
	}
	use pmfs_rs
	mkdir -p "$bottom/dir"
	echo text >"$bottom/file"
	ln -s file "$bottom/link"
	mknod "$bottom/node" c 1 3
	cycle_mount
	walk "$bottom/."
	with=$(describe)
	assert_that "$(growth jumps describe) > 0 && $(growth bypass_stat describe) > 0"
	rmmod vfs_bypass
	assert_eq "$with" "$(describe)"
}

# ask TIMES PATH
ask() {
	local n
	for ((n = 0; n < $1; n++)); do [[ -e $2 ]] || :; done
}

test_a_name_in_steady_use_gets_a_dentry() {
	use pmfs_rs
	load cache_after=5
	touch "$MNT/file"
	cycle_mount
	# Each CPU counts for itself.
	taskset -cp 0 $$ >/dev/null
	assert_eq "$(growth bypass_stat ask 100 "$MNT/file")" 5 "answers for a file"
	# One name in 64 is a witness, and makes those that follow it due as well.
	load cache_after=5
	assert_eq "$(growth bypass_absent ask 100 "$MNT/absent")" 5 "answers for a missing name"
}

test_the_bypass_rests_while_each_stat_is_followed_by_an_open() {
	local name before
	use pmfs_rs
	load period_ms=30000
	touch "$MNT"/{opened,scanned}-{1..1000}
	cycle_mount
	taskset -cp 0 $$ >/dev/null
	before=$(counter bypass_stat)
	for name in "$MNT"/scanned-{1..1000}; do [[ -e $name ]]; done
	assert_eq "$(($(counter bypass_stat) - before))" 1000 "the answers for a scan"
	for name in "$MNT"/opened-{1..1000}; do [[ -e $name ]] && : <"$name"; done
	assert_that "$(counter bypass_stat) - $before - 1000 < 200" "the answers before an open"
}

test_a_bad_parameter_is_refused_with_its_range() {
	assert_fails 'Invalid argument' load pool_size=0
	said_once 'pool_size=0 is out of range: choose 1 to 256'
	assert_fails 'Invalid argument' load period_ms=60000
	said_once 'period_ms=60000 is out of range: choose 10 to 30000'
}

test_an_open_file_in_debugfs_holds_the_module() {
	assert_fails 'in use' rmmod vfs_bypass 3<"$DEBUGFS/counters"
	rmmod vfs_bypass
}

# ext4 wipes a symlink's body as it frees it, even while an RCU-walk is reading it.
test_the_bypass_does_not_trust_an_unpinned_symlink() {
	use pmfs_rs
	touch "$MNT/file"
	cycle_mount
	mkdir links && mount -t tmpfs -o noatime tmpfs links
	ln -s "$MNT/absent" links/dangling
	ln -s "$MNT/file" links/link
	assert_eq "$(growth no_bypass_unsuitable test -e links/link)" 1 "refusals"
	assert_eq "$(growth bypass_absent test ! -e links/dangling)" 0 "answers"
}

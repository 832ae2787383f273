# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Longer races and more seeds, meant for KERNEL=debug.
# kernels: fast debug
# boot: PMEM_SIZE=256M MEM=1G
# slow: takes minutes, and up to an hour and a half with KERNEL=debug on a busy host
# timeout: 900

# shellcheck source=lib.sh
. "${BASH_SOURCE[0]%/*}/lib.sh"

test_long_races() {
	use pmfs_rs
	check --race-ms 3000 jump-races symlink-race peek-races reload-race watch-race
	umount "$MNT"
	use tmpfs
	check --race-ms 10000 --walks rcu --device "$DEV" unmount-race
}

test_races_under_memory_pressure() {
	use pmfs_rs
	# Reading a hole fills the page cache, which makes reclaim shrink the dentry cache too.
	truncate -s 8G hole
	losetup -r /dev/loop0 hole
	trap 'losetup -d /dev/loop0' EXIT
	while :; do cat /dev/loop0; done >/dev/null &
	reclaimed() { awk '/^pgsteal_(kswapd|direct) / { sum += $2 } END { exit !sum }' /proc/vmstat; }
	until reclaimed; do sleep 1; done
	check --race-ms 1000 jump-races peek-races
}

test_more_seeds() {
	local seed
	use pmfs_rs
	for seed in 2 3 4; do
		check --seed "$seed" --steps 1000 random
	done
}

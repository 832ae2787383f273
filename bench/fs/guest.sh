# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The guest's side of `make bench` and `make profile`.

# shellcheck source=../systems.sh
. "${BASH_SOURCE[0]%/*}/../systems.sh"

# Where a mapping lands changes the cost of its faults by a few per cent.
echo 0 >/proc/sys/kernel/randomize_va_space

# For the neighbours that are frozen or throttled.
mount -t cgroup2 cgroup2 /sys/fs/cgroup
echo +cpu >/sys/fs/cgroup/cgroup.subtree_control

# prepare SYSTEM: makes it, and sets `bench` to the command that works in `directory`.
prepare() {
	fresh "$1"
	bench=(fs-bench) directory=/mnt
	[[ $1 == pmfs_rs-coffer ]] || return 0
	# It takes the library that lies beside it.
	cp -n "$(type -P pmfs)" /share/libpmfs_preload.so /run
	bench=(/run/pmfs run libc-fs-bench) directory=/mnt/coffer
}

# measure 'SYSTEM...' ARGUMENT...: leaves the results of each system in /share.
measure() {
	local system counters tally=()
	[[ ! -e /share/tally ]] || tally=(--tally /share/tally)
	for system in $1; do
		echo "== $system" >&2
		prepare "$system"
		counters=/sys/kernel/debug/pmfs_rs/${device##*/}/counters
		[[ $system == pmfs_rs* ]] || counters=
		"${bench[@]}" run "${@:2}" "${tally[@]}" ${counters:+--counters "$counters"} "$system=$directory" \
			>"/share/new-$system.json"
	done
}

# profile 'SYSTEM...' ARGUMENT...
profile() {
	local system
	for system in $1; do
		echo "== $system"
		prepare "$system"
		"${bench[@]}" profile "${@:2}" "$directory"
	done
}

# Like `measure`, on virtio-pmem. Its one interrupt, which has the device's name, ends each request
# to flush the device.
measure_on_virtio() {
	local virtio namespace disk
	virtio=$(realpath /sys/bus/virtio/drivers/virtio_pmem/virtio*)
	namespace=$(realpath "$virtio"/ndbus*/region*/namespace*.0)
	ndctl create-namespace -f -e "${namespace##*/}" -m fsdax >/dev/null
	disk=$(realpath "${namespace%/*}"/pfn*/block/pmem*)
	device=/dev/${disk##*/}
	measure "$@" --interrupts "${virtio##*/}"
}

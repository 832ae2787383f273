# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The guest's side of the benchmarks.

# Reading the program from the host would be measured too.
cp /share/fs-bench /run/fs-bench
PATH=/run:$PATH
device=/dev/pmem0

# fresh SYSTEM: formats the device, and mounts it on /mnt. Only pmfs_rs gets vfs_bypass, so the
# peers run on the kernel's own lookup.
fresh() {
	! mountpoint -q /mnt || umount /mnt
	if [[ $1 == pmfs_rs ]]; then
		[[ ! -e /usr/lib/modules/$(uname -r)/extra/vfs_bypass.ko ]] || modprobe vfs_bypass
	elif [[ -d /sys/module/vfs_bypass ]]; then
		rmmod vfs_bypass
	fi
	# The stride and the stripe unit align large files for 2 MiB mappings. Inode tables are set up
	# now, or a kernel thread would do it during the measurement.
	local ext4=(mkfs.ext4 -qF -b 4096 -E "stride=512,lazy_itable_init=0,nodiscard")
	case $1 in
	pmfs_rs | pmfs_rs-alone) mkfs.pmfs_rs -f "$device" && mount -t pmfs_rs "$device" /mnt ;;
	ext4) "${ext4[@]}" "$device" && mount -t ext4 -o dax "$device" /mnt ;;
	ext4-tuned) "${ext4[@]}" -O fast_commit,orphan_file "$device" && mount -t ext4 -o dax "$device" /mnt ;;
	xfs) mkfs.xfs -qf -m reflink=0 -d su=2m,sw=1 "$device" && mount -t xfs -o dax "$device" /mnt ;;
	tmpfs) mount -t tmpfs tmpfs /mnt ;;
	*) echo "FS=$1: choose from pmfs_rs, pmfs_rs-alone, ext4, ext4-tuned, xfs and tmpfs" >&2 && false ;;
	esac >/dev/null
}

# measure 'SYSTEM...' ARGUMENT...: leaves the results of each system in /share.
measure() {
	local system counters
	for system in $1; do
		echo "== $system" >&2
		fresh "$system"
		counters=/sys/kernel/debug/pmfs_rs/${device##*/}/counters
		[[ $system == pmfs_rs* ]] || counters=
		fs-bench run "${@:2}" ${counters:+--counters "$counters"} "$system=/mnt" >"/share/new-$system.json"
	done
}

# profile 'SYSTEM...' ARGUMENT...
profile() {
	local system
	for system in $1; do
		echo "== $system"
		fresh "$system"
		fs-bench profile "${@:2}" /mnt
	done
}

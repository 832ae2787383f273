# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# What the benchmarks share in the guest.

# Reading the program from the host would be measured too.
cp /share/*-bench /run
PATH=/run:$PATH
device=/dev/pmem0
# fuse2fs lets the kernel cache as much as `pmfs mount` does.
FUSE2FS=default_permissions,attr_timeout=86400,entry_timeout=86400,negative_timeout=86400,kernel_cache

mount_dax() {
	mount -t "$1" -o dax "$device" /mnt
}

# fresh SYSTEM: formats the device, and mounts it on /mnt. Only pmfs_rs gets vfs_bypass, so the
# peers run on the kernel's own lookup.
fresh() {
	! mountpoint -q /mnt || umount /mnt
	# A FUSE server outlives its mount for a moment.
	while pgrep -r D,R,S -x 'pmfs-bench|fuse2fs' >/dev/null; do sleep 0.1; done
	if [[ $1 == pmfs_rs || $1 == pmfs_rs-coffer ]]; then
		[[ ! -e /usr/lib/modules/$(uname -r)/extra/vfs_bypass.ko ]] || modprobe vfs_bypass
	elif [[ -d /sys/module/vfs_bypass ]]; then
		rmmod vfs_bypass
	fi
	# Inode tables are set up now, or a kernel thread would do it during the measurement. A stride
	# or a stripe unit aligns large files for 2 MiB mappings.
	local ext4=(mkfs.ext4 -qF -b 4096) extended=lazy_itable_init=0,nodiscard xfs=(mkfs.xfs -qf)
	case $1 in
	pmfs_rs | pmfs_rs-alone) mkfs.pmfs_rs -f "$device" && mount -t pmfs_rs "$device" /mnt ;;
	pmfs_rs-coffer) mkfs.pmfs_rs -f "$device" && mount -t pmfs_rs -o coffers "$device" /mnt && pmfs coffer new /mnt/coffer ;;
	ext4) "${ext4[@]}" -E "$extended" "$device" && mount_dax ext4 ;;
	ext4-tuned) "${ext4[@]}" -E "$extended,stride=512" -O fast_commit,orphan_file "$device" && mount_dax ext4 ;;
	xfs) "${xfs[@]}" -m reflink=0 "$device" && mount_dax xfs ;;
	xfs-aligned) "${xfs[@]}" -m reflink=0 -d su=2m,sw=1 "$device" && mount_dax xfs ;;
	pmfs-fuse) mkfs.pmfs_rs -f "$device" && pmfs-bench mount "$device" /mnt ;;
	fuse2fs) "${ext4[@]}" -O ^has_journal -E "$extended" "$device" && fuse2fs -o "$FUSE2FS" "$device" /mnt ;;
	tmpfs) mount -t tmpfs tmpfs /mnt ;;
	*) echo "FS=$1: choose from pmfs_rs, pmfs_rs-alone, pmfs_rs-coffer, ext4, ext4-tuned, xfs, xfs-aligned, tmpfs, pmfs-fuse and fuse2fs" >&2 && false ;;
	esac >/dev/null
	mountpoint -q /mnt
}

# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# An NVDIMM.
# boot: PMEM_SIZE=256M MEM=1G
# shellcheck source=flushes.sh
. "${BASH_SOURCE[0]%/*}/flushes.sh"

test_a_partition() {
	local disk=$DEV
	xfs_io -d -c 'pwrite -q -S 0xee -b 1m 0 120m' "$disk"
	sfdisk -q "$disk" <<<'start=2MiB, size=100MiB'
	DEV=${disk}p1 exercise map_sync_is_durable
	assert_eq "$(dd if="$disk" bs=1M skip=102 count=18 iflag=direct status=none | tr -d '\356' | wc -c)" 0 \
		"the bytes changed behind the partition"
	wipefs -qa "$disk"
}

# An NVDIMM declares a write cache.
test_each_kind_of_sync_flushes_an_nvdimm_once() {
	stop_the_timer
	enter_new_fs
	assert_flushes 0 xfs_io -f -c 'pwrite -q 0 8k' new
	assert_flushes 1 xfs_io -c 'pwrite -q 8k 1' -c fsync new
	assert_flushes 1 xfs_io -c 'pwrite -q 0 4k' -c fdatasync new
	assert_flushes 1 xfs_io -c 'mmap 0 8k' -c 'mwrite 0 1' -c 'msync -s 0 8k' new
	assert_flushes 1 xfs_io -c 'pwrite -q -V 1 -D 0 1' new
	assert_flushes 1 sync -f new
	leave_sound_fs
}

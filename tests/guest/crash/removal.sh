# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# boot: PMEM_SIZE=256M MEM=1G
# shellcheck source=../../lib/load.sh
. "$CHECKOUT/tests/lib/load.sh"

readonly DRIVER=/sys/bus/nd/drivers/nd_pmem

test_removing_a_busy_device_gives_errors_and_leaves_it_sound() {
	local name pid mapper status=0
	name=$(basename "$(readlink "/sys/block/${DEV##*/}/device")")
	fresh_fs
	fallocate -l 4M "$MNT/mapped"
	{ echo 'mmap -rw 0 4m' && yes 'mwrite -S 0x5a 0 4m'; } | xfs_io "$MNT/mapped" >/dev/null &
	mapper=$!
	start_load busy ledgers 1
	until grep -q mapped "/proc/$mapper/maps"; do sleep 0.05; done
	sleep 0.5

	echo "$name" >"$DRIVER/unbind"
	for pid in "${load_pids[@]}"; do
		if wait "$pid"; then fail "a worker saw no error"; fi
	done
	assert_eq "$(grep -l 'Input/output error' ledgers/*.errors | wc -l)" "${#load_pids[@]}" \
		"workers that got EIO, of $(cat ledgers/*.errors)"
	wait "$mapper" || status=$?
	assert_eq "$(kill -l "$status")" BUS "what ended the process with a mapping"
	assert_eq "$(<"/sys/fs/pmfs_rs/${DEV##*/}/state")" removed
	assert_fails 'Input/output error' touch "$MNT/new"
	umount "$MNT"

	echo "$name" >"$DRIVER/bind"
	until [[ -b $DEV ]]; do sleep 0.05; done
	mount -t pmfs_rs "$DEV" "$MNT"
	verify_load busy ledgers
	umount "$MNT"
	fsck.pmfs_rs -f -n "$DEV"
}

# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Neither striping nor a bad block makes calls much dearer. A nanosecond is an instruction here.
# boot: MEM=1G PMEM_SIZE=256M ICOUNT=1
# kernels: fast
# shellcheck source=../posix/lib.sh
. "${BASH_SOURCE[0]%/*}/../posix/lib.sh"

readonly DISK=/dev/pmem0 HALF=$((96 << 11))

# costs DEVICE: prints those of a create and of a cold stat.
costs() (
	DEV=$1 enter_new_fs
	status-cases print_costs
	leave_fs
)

# assert_like_plain WHAT DEVICE
assert_like_plain() {
	local got
	costs "$2" >figures
	read -r -a got <figures
	echo "$1: ${got[*]}, against ${plain[*]}"
	assert_that "${got[0]} * 10 <= ${plain[0]} * 11" "a create, $1"
	assert_that "${got[1]} * 10 <= ${plain[1]} * 11" "a cold stat, $1"
}

test_a_striped_or_damaged_disk_is_within_a_tenth_of_a_plain_one() {
	local plain chunk
	costs "$DISK" >figures
	read -r -a plain <figures
	for chunk in 128 4096; do
		dmsetup create --noudevsync striped --table "0 $((2 * HALF)) striped 2 $chunk $DISK 0 $DISK $HALF"
		assert_like_plain "stripes of $chunk sectors" /dev/dm-0
		dmsetup remove --noudevsync striped
	done
	wipefs -qa "$DISK"
	sfdisk -q "$DISK" <<<'start=4MiB, size=200MiB'
	echo '4096 1' >"/sys/block/${DISK##*/}/badblocks"
	assert_like_plain "a bad block outside" "${DISK}p1"
	# Only the largest of batches would reach this part of the log.
	echo "$((8192 + 3900)) 1" >"/sys/block/${DISK##*/}/badblocks"
	assert_like_plain "a bad block inside" "${DISK}p1"
}

# The milliseconds that the thread which looks after a stacked device has run.
watcher_time() {
	awk '$1 == "se.sum_exec_runtime" { print int($3) }' "/proc/$(pgrep -x dax_watch)/sched"
}

test_watching_a_device_of_many_stripes_takes_under_a_hundredth_of_the_time() {
	local before seconds=20
	dmsetup create --noudevsync striped --table "0 $((2 * HALF)) striped 2 8 $DISK 0 $DISK $HALF"
	DEV=/dev/dm-0 enter_new_fs
	before=$(watcher_time)
	sleep "$seconds"
	assert_that "($(watcher_time) - $before) * 100 < $seconds * 1000" "milliseconds in $seconds s"
	leave_fs
	dmsetup remove --noudevsync striped
}

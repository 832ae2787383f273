# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# What the tests of each kind of device share.
# shellcheck source=../posix/lib.sh
. "${BASH_SOURCE[0]%/*}/../posix/lib.sh"

# exercise MAP_SYNC_CASE: uses DEV in every way, and then fills it to its last page.
exercise() {
	enter_new_fs
	run_case mmap "$1"
	mmap-cases huge
	run_fsx 200 1
	assert_fails 'No space left' fio --name=fill --size=1g --bs=1m --rw=write --fallocate=none
	rm fill*
	leave_sound_fs
}

host_flushes() {
	awk '/_device_flushes / { sum += $2 } END { print sum }' "/sys/kernel/debug/pmfs_rs/${DEV##*/}/counters"
}

# assert_flushes COUNT COMMAND...
assert_flushes() {
	local before
	sync
	before=$(host_flushes)
	"${@:2}"
	assert_eq "$(($(host_flushes) - before))" "$1" "host flushes by ${*:2}"
}

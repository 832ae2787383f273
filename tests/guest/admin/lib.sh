# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# What the tests of growing and checking a mounted file system share.

# shellcheck source=../posix/lib.sh
. "${BASH_SOURCE[0]%/*}/../posix/lib.sh"
# shellcheck source=../mount/lib.sh
. "${BASH_SOURCE[0]%/*}/../mount/lib.sh"

# start_load COUNT: so many processes change files of every kind, and note what their syncs promise.
start_load() {
	local number
	loads=()
	for ((number = 1; number <= $1; number++)); do
		mkdir "$MNT/load$number"
		pmfs-load run "$MNT/load$number" "$TMP/ledger$number" "$number" &
		loads+=($!)
	done
	until [[ -s $TMP/ledger$1 ]]; do sleep 0.1; done
}

# Fails if any of them has met an error.
stop_load() {
	local pid status
	for pid in "${loads[@]}"; do
		kill "$pid"
		wait "$pid" && status=0 || status=$?
		assert_eq "$status" 143 'how a load ended'
	done
}

verify_load() {
	local ledger
	for ledger in "$TMP"/ledger*; do
		pmfs-load verify "$MNT/load${ledger##*ledger}" "$ledger"
	done
}

# use_partition MIB: makes DEV a partition of that size, until the test ends.
use_partition() {
	disk=$DEV
	sfdisk -q --wipe always "$disk" <<<"start=2MiB, size=$1MiB"
	trap 'cd /; umount -q "$MNT" || :; sfdisk -q --delete "$disk"; wipefs -qa "$disk"' EXIT
	DEV=${disk}p1
}

# enlarge_partition MIB
enlarge_partition() {
	sfdisk -q --no-reread --no-tell-kernel --wipe-partitions never -N 1 "$disk" <<<"size=$1MiB"
	partx -u "$disk"
}

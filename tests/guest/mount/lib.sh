# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# What the mount tests share.

# shellcheck source=../../lib/fs.sh
. "${BASH_SOURCE[0]%/*}/../../lib/fs.sh"

# counter NAME
counter() {
	local name value
	while read -r name value; do
		[[ $name != "$1" ]] || { echo "$value" && return; }
	done <<<"$(<"/sys/kernel/debug/pmfs_rs/${DEV##*/}/counters")"
	fail "no counter $1"
}

# health FILE
health() {
	echo "$(<"/sys/fs/pmfs_rs/${DEV##*/}/$1")"
}

# The options that the kernel shows for the mount, with a comma at each end.
options() {
	echo ",$(findmnt -no OPTIONS "$MNT"),"
}

# A digest of the superblocks, the log, and the front of each CPU's region.
device_digest() {
	local chunks cpus cpu
	chunks=$(($(blockdev --getsize64 "$DEV") >> 21)) cpus=$(nproc)
	for ((cpu = 0; cpu < cpus; cpu++)); do
		dd if="$DEV" iflag=direct bs=2M skip=$((cpu * (chunks / cpus))) count=4 status=none
	done | md5sum
}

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

# A digest of the front of the device: the superblocks, the log and the first of the pool.
device_digest() {
	dd if="$DEV" iflag=direct bs=1M count=8 status=none | md5sum
}

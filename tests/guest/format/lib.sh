# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# What the tests of each version's images share.

export FORMAT=/src/tests/format

# Copying the holes of `image` would be slow. Only those near the start of a GiB were ever written.
copy_to_device() {
	local start end
	xfs_io -d -c 'pwrite -q -S 0 -b 1m 0 64m' -c 'pwrite -q -S 0 -b 1m 1g 40m' "$DEV"
	xfs_io -r -c 'seek -a -r 0' image | awk '$1 == "DATA" { start = $2 } $1 == "HOLE" && start != "" { print start, $2 }' |
		while read -r start end; do
			dd if=image of="$DEV" bs=64K iflag=skip_bytes,count_bytes oflag=seek_bytes,direct \
				skip="$start" seek="$start" count=$((end - start)) status=none
		done
}

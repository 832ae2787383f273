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

# opens_in_the_tools VERSION NAME LINES TO LEAVE OUT: leaves `image`. The caller defines assert_listed.
opens_in_the_tools() {
	zstd -qd --sparse -o image "$FORMAT/$1/$2.img.zst"
	pmfs check -f -n image
	pmfs extract image out
	assert_listed "$2" out "$3"
	chattr -Rf -i out || true
}

# Writes to MNT, removes everything, and unmounts it. fsck must then find nothing.
use_and_empty() {
	chattr -Rf -i "$MNT" || true
	cp /src/LICENSE "$MNT"
	find "$MNT" -mindepth 1 -delete
	umount "$MNT"
	pmfs check -f -n "$DEV"
}

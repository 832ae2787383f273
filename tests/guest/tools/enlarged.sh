# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# It changes the namespace, so it has a guest to itself.
# boot: PMEM_SIZE=272M MEM=1G

# resize SIZE: with its page structures in DRAM, a namespace's contents stay where they are.
resize() {
	ndctl create-namespace -f -e namespace0.0 -m fsdax --map=mem -s "$1" >/dev/null
}

test_a_file_system_grows_into_a_namespace_that_was_enlarged() {
	resize 64M
	fresh_fs
	cp /src/LICENSE "$MNT"
	assert_fails 'No space left' fallocate -l 100M "$MNT/file"
	umount "$MNT"
	resize 192M
	pmfs grow "$DEV"
	mount -t pmfs_rs "$DEV" "$MNT"
	fallocate -l 100M "$MNT/file"
	cmp /src/LICENSE "$MNT/LICENSE"
	umount "$MNT"
	pmfs check -n "$DEV"
}

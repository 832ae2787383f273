# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Staged lookup is as exact on a file system that knows nothing of it.
# kernels: fast debug
# boot: PMEM_SIZE=256M MEM=1G

# shellcheck source=lib.sh
. "${BASH_SOURCE[0]%/*}/lib.sh"

test_ext4_gives_the_same_results() {
	use ext4
	check modes acls renames mounts syntax openat2 landlock lifetime certificates random
	umount "$MNT"
}

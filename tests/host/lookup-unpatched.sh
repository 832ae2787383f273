# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# pmfs_rs.ko takes nothing from the patch.
# kernels: fast
# slow: links the unpatched kernel
# timeout: 1800

test_one_binary_works_with_and_without_the_patch() {
	cp "$STAGE"/modules/*/extra/pmfs_rs.ko .
	# shellcheck disable=SC2016 # The guest expands this.
	STAGE='' KERNEL=unpatched SHARE=. PMEM_SIZE=256M guest '
		. /src/tests/lib/assert.sh && . /src/tests/lib/guest.sh && set -e
		assert_eq "$(grep -c vfs_lookup_register /proc/kallsyms)" 0
		rmmod pmfs_rs && insmod /share/pmfs_rs.ko
		fresh_fs && echo hello >/mnt/file && cycle_mount
		assert_eq "$(stat -c %s /mnt/file) $(</mnt/file)" "6 hello"
		assert_fails "No such file" stat /mnt/absent'
}

# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The Debian packages, from a clone of what is committed to a mount in a guest that has only them.
# slow: builds the tools for release and bootstraps a second Debian root
# timeout: 3600
# shellcheck source=lib.sh
. "${BASH_SOURCE[0]%/*}/lib.sh"

test_the_packages_alone_format_and_mount_and_can_be_removed() {
	git clone -q "file://$CHECKOUT" clone
	make -C clone package
	make -C clone kernel-package CONFIG=vm/config/fast.config
	make_clean_root clone/build/packages
	in_clean_root 'apt-get install -q /tmp/packages/*.deb'
	assert_contains "$(in_clean_root 'dkms status')" installed
	ls root/usr/share/man/man8/{pmfs,mkfs.pmfs_rs,fsck.pmfs_rs}.8.gz root/usr/share/bash-completion/completions/pmfs
	boot_the_clean_root "$(ls root/usr/lib/modules)" 'modprobe vfs_bypass && modinfo -n vfs_bypass | grep updates/dkms'
	assert_purge_leaves_nothing
}

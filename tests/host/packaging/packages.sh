# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The Debian packages, from a clone of what is committed to a mount in a guest that has only them.
# slow: builds the tools for release and bootstraps a second Debian root
# timeout: 3000
# shellcheck disable=SC2016 # Other shells expand these.

# Makes `root`: a minimal Debian with what the guest's init needs, and then our packages.
install_in_a_clean_root() {
	unshare --mount --propagation private mmdebstrap --variant=apt --include=ndctl,udev,kmod,mount,iproute2 \
		--customize-hook="copy-in $1 /tmp" \
		--customize-hook='chroot "$1" sh -c "apt-get install -qy --no-install-recommends /tmp/packages/*.deb"' \
		trixie root
}

# The guest gets its kernel and its modules from that root, and only the relay from the checkout.
boot_the_clean_root() {
	mkdir -p stage/bin share root/src
	cp "$STAGE/bin/guest-relay" stage/bin
	cp -a root/usr/lib/modules stage/modules
	cp root/boot/vmlinuz-* stage/bzImage
	cp "$CHECKOUT"/tests/{lib/assert.sh,host/packaging/installed} share
	STAGE=$TMP/stage GUEST_ROOT=$TMP/root SHARE=share PMEM2=second PMEM_SIZE=256M guest 'exec /share/installed'
}

test_the_packages_alone_format_and_mount_and_can_be_removed() {
	git clone -q "file://$CHECKOUT" clone
	make -C clone package
	make -C clone kernel-package CONFIG=vm/config/fast.config
	install_in_a_clean_root clone/build/packages
	assert_contains "$(chroot root dkms status)" installed
	ls root/usr/share/man/man8/{pmfs,mkfs.pmfs_rs,fsck.pmfs_rs}.8.gz root/usr/share/bash-completion/completions/pmfs
	boot_the_clean_root

	unshare --mount --propagation private sh -c 'mount -t proc proc root/proc && mount --rbind /dev root/dev &&
		chroot root dpkg --purge pmfs-rs-dkms pmfs-rs-tools'
	assert_eq "$(find root/usr root/var/lib/dkms -name '*pmfs*' -o -name 'vfs_bypass*')" "" "what is left"
}

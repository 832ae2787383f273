# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# A second Debian, `root`, which has nothing of ours but the packages.
# shellcheck disable=SC2016 # Other shells expand these.

# make_clean_root PACKAGES: a minimal Debian with what the guest's init needs. The directory
# PACKAGES is copied to /tmp/packages.
make_clean_root() {
	unshare --mount --propagation private mmdebstrap --variant=apt --include=ndctl,udev,kmod,mount,iproute2 trixie root
	printf '#!/bin/sh\nexit 101\n' | install /dev/stdin root/usr/sbin/policy-rc.d
	cp -r "$1" root/tmp/packages
	in_clean_root 'apt-get update -q'
}

# in_clean_root COMMAND: runs a shell command there. apt asks nothing and takes no recommendation.
in_clean_root() {
	echo 'APT::Get::Assume-Yes "1"; APT::Get::allow-downgrades "1"; APT::Install-Recommends "0";' \
		>root/etc/apt/apt.conf.d/test
	DEBIAN_FRONTEND=noninteractive unshare --mount --propagation private sh -ec '
		mount -t proc proc root/proc
		ln -sfn /proc/self/fd root/dev/fd
		exec chroot root env -u TMP -u TMPDIR -u STAGE bash -ec "$0"' "$1" 2>&1
}

# boot_the_clean_root RELEASE [COMMAND]: runs `installed`, and then COMMAND. The guest gets its kernel
# and its modules from that root, and only the relay from the checkout.
boot_the_clean_root() {
	mkdir -p stage/{bin,modules} share root/src
	cp "$STAGE/bin/guest-relay" stage/bin
	cp -al "root/usr/lib/modules/$1" stage/modules
	cp "root/boot/vmlinuz-$1" stage/bzImage
	cp "$CHECKOUT"/tests/{lib/assert.sh,host/packaging/installed} share
	STAGE=$TMP/stage GUEST_ROOT=$TMP/root SHARE=share PMEM2=second PMEM_SIZE=256M \
		guest "cd / && /share/installed && ${2:-true}"
	rm -r stage second
}

assert_purge_leaves_nothing() {
	in_clean_root 'dpkg --purge pmfs-rs-dkms pmfs-rs-tools'
	assert_eq "$(find root/{usr,var/cache,var/lib/dkms} -name '*pmfs*' -o -name 'vfs_bypass*')" "" "what is left"
}

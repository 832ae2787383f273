# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# One device, written on each architecture in turn and read on the other.
# slow: sets up a guest of each architecture
# timeout: 3600
# shellcheck disable=SC2016 # The guest expands these.

export PMEM=device PMEM_SIZE=256M MEM=1G SHARE=.

# Compares the device with what the last guest listed, adds a tree, lists it all, and cuts the power.
readonly TURN='set -e; me=$(uname -m)
	mount -t pmfs_rs -o noatime /dev/pmem0 /mnt
	[ ! -e /share/listing ] || /src/tests/format/describe /mnt | cmp - /share/listing
	umount /mnt; pmfs check -f -n /dev/pmem0; mount -t pmfs_rs -o noatime /dev/pmem0 /mnt
	mkdir -p "/mnt/$me"; cd "/mnt/$me"
	cp -a /src/docs "docs.$RANDOM"; touch "naïve "{1..80}; ln -sf "naïve 1" link; [ -e null ] || mknod null c 1 3
	xfs_io -f -c "pwrite -q 5g 9000" sparse; setfattr -n user.é -v "$me" sparse; setfacl -m u:7:r sparse
	rm -f /mnt/*/"naïve 8"?
	/src/tests/format/describe /mnt >/share/listing; sync -f .; echo b >/proc/sysrq-trigger'

# on ARCH COMMAND...
on() {
	if [[ $1 == "$GUEST_ARCH" ]]; then "${@:2}"; else STAGE='' ARCH=$1 KERNEL=stock "${@:2}"; fi
}

test_a_device_written_on_one_architecture_opens_on_the_other() {
	on arm64 guest 'mkfs.pmfs_rs -q /dev/pmem0'
	on arm64 guest_until_reset "$TURN"
	on amd64 guest_until_reset "$TURN"
	on arm64 guest_until_reset "$TURN"
	assert_contains "$(<listing)" aarch64/sparse
	assert_contains "$(<listing)" x86_64/sparse
}

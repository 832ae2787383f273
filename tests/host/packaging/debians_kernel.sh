# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The Debian packages on Debian's own kernel, through an upgrade of it.
# slow: bootstraps a second Debian root, and makes the Rust metadata of two kernels
# timeout: 3600
# shellcheck source=lib.sh
. "${BASH_SOURCE[0]%/*}/lib.sh"
# shellcheck source=../../lib/microvm.sh
. "$CHECKOUT/tests/lib/microvm.sh"

# Prints the releases of the supported kernels on offer, oldest first.
releases_on_offer() {
	in_clean_root 'apt-cache pkgnames linux-image-' |
		sed -En "s/^linux-image-(($(grep -v '^#' "$CHECKOUT/packaging/linux-versions" | paste -s -d '|'))\.[0-9]+\+deb13-amd64)$/\1/p" |
		sort -V
}

boot_debians_kernel() {
	mkdir stage
	"$CHECKOUT/vm/build" packages stock
	# shellcheck disable=SC2016 # The inner shell expands these.
	tar -c -C "root/usr/lib/modules/$1" . | enter sh -ec 'work=$(mktemp -d) && trap "rm -r $work" EXIT
		tar -x -C "$work" && vm/pack-modules amd64 / "$work" "$work/packed" && cat "$work/packed/initrd"' >stage/initrd
	boot_the_clean_root "$1" "[ \$(uname -r) = $1 ] && modinfo -n pmfs_rs | grep updates/dkms"
}

# boot_from_pmfs_rs RELEASE: with the initramfs that the packages left.
boot_from_pmfs_rs() (
	start_with_an_image
	cp "$TMP/root/boot/vmlinuz-$1" vmlinuz
	cp "$TMP/root/boot/initrd.img-$1" initrd.img
	type_into "With Debian's kernel" screen <<-'EOF'
		grep '^/dev/pmem0 / pmfs_rs rw' /proc/mounts; [ -e /run/initramfs/fsck-root ]
		echo kept >/root/file; mount -o remount,ro /
	EOF
	pmfs check root.img
)

test_the_module_is_built_when_its_source_arrives_and_again_after_an_upgrade() {
	local old new advice
	make -C "$CHECKOUT" package "BUILD=$TMP/build"
	make_clean_root build/packages
	sed -n '1s/ trixie / trixie-backports /p' root/etc/apt/sources.list >root/etc/apt/sources.list.d/backports.list
	in_clean_root 'apt-get update -q'
	read -r old new <<<"$(releases_on_offer | tail -n 2 | xargs)"
	[[ -n $new ]] || skip "Debian offers fewer than two supported kernels"

	# Only the newer kernel's initramfs is booted.
	INITRD=No in_clean_root "apt-get install -q -t trixie-backports initramfs-tools linux-{image,headers}-$old"
	in_clean_root 'apt-get install -q /tmp/packages/*.deb' | tee said
	advice=$(grep -m 1 -o "apt install 'linux-source-[^']*'" said)
	in_clean_root "$advice"
	boot_debians_kernel "$old"

	# The newest source may be that of a kernel which Debian has yet to build.
	in_clean_root "apt-get install -q -t trixie-backports linux-{image,headers}-$new 'linux-source-${new%.*}=${new%%+*}-*'"
	boot_debians_kernel "$new"
	boot_from_pmfs_rs "$new"

	# The old kernel's source is gone now, and its metadata is not.
	in_clean_root "dkms remove pmfs_rs/\$(dpkg-query -W -f '\${Version}' pmfs-rs-dkms) -k $old
		dkms autoinstall -k $old && modinfo -k $old -n pmfs_rs"
	in_clean_root "apt-get purge -q linux-headers-$old"
	assert_eq "$(ls root/var/cache/pmfs-rs-dkms)" "$new" "the kernels whose metadata is kept"
	assert_purge_leaves_nothing
}

# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# pmfs_rs built into the kernel, as the root on virtio-pmem, by the recipes of docs/microvm.md.
# kernels: fast
# slow: links a kernel, and bootstraps Debian
# timeout: 3000
# shellcheck disable=SC2016 # The guest expands these.
# shellcheck source=../lib/microvm.sh
. "$CHECKOUT/tests/lib/microvm.sh"

# The recipe runs in the checkout, and we are root already.
add_the_kernel() {
	local command
	command=$(printed 'The kernel')
	bash -ec "${command/sudo make/make -C \"\$CHECKOUT\"}"
}

test_a_writable_root_keeps_what_was_synced() {
	start_with_an_image
	add_the_kernel
	type_into 'A writable root' screen <<-'EOF'
		mount -t proc proc /proc
		grep ' / pmfs_rs rw' /proc/mounts
		cp /usr/bin/perl /root/copy; sync /root/copy
	EOF
	type_into 'A writable root' screen <<-'EOF'
		cmp /usr/bin/perl /root/copy; /root/copy -e 'exit 0'
		mount -t proc proc /proc; mount -o remount,ro /
	EOF
	pmfs check root.img
}

# meets OTHER_SCREEN: prints commands that end only once the other guest runs too.
meets() {
	echo 'echo running $((6 * 7))'
	await "$1" 'running 42'
}

test_two_guests_share_a_read_only_root_and_one_overlays_it() {
	local before first
	start_with_an_image
	add_the_kernel
	before=$(sha256sum root.img)
	{
		meets second
		echo '[ -z "$(dpkg --verify perl-base)" ]; if touch /etc/new; then false; fi'
		await second 'wrote 42'
		echo '[ -e /usr/bin/perl ] && [ ! -e /etc/new ] || false'
	} | type_into 'One image for many guests' first &
	first=$!
	{
		meets first
		printed 'Under overlayfs'
		echo 'grep " / overlay rw" /proc/mounts; [ -z "$(dpkg --verify perl-base)" ]'
		echo 'echo more >>/etc/passwd; touch /etc/new; rm /usr/bin/perl; echo wrote $((6 * 7))'
	} | type_into 'One image for many guests' second
	wait "$first"
	assert_eq "$(sha256sum root.img)" "$before"
}

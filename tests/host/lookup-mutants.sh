# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The lookup hook's tests notice when any one of its checks is taken out.
# kernels: fast
# slow: links a kernel, and builds three modules
# timeout: 3600

export PMEM_SIZE=256M MEM=1G TIMEOUT=1500

# mutant_guest COMMAND: boots the usual programs and modules on the kernel with the mutants, with
# any modules in this directory taking their place. COMMAND may use the tests' functions.
mutant_guest() {
	local kernel module
	kernel=$(PMFS_TEST_PATCH=$CHECKOUT/tests/lookup/mutants.patch "$CHECKOUT/vm/build" kernel)
	rm -rf stage && cp -a "$STAGE" stage
	ln -sf "$kernel/bzImage" stage/bzImage
	for module in *.ko; do
		[[ ! -e $module ]] || cp "$module" stage/modules/*/extra/
	done
	STAGE=$PWD/stage guest "cd /src/tests && . lib/assert.sh && . lib/guest.sh &&
		. guest/lookup/lib.sh && . lookup/mutants.sh && set -e && cd /tmp && $1"
}

# build_module NAME.ko FILE OLD NEW: builds a module here, from a copy of the
# source in whose FILE the one OLD has become NEW.
build_module() {
	local kernel text
	kernel=$("$CHECKOUT/vm/build" kernel)
	text=$(<"$CHECKOUT/$2")
	assert_eq "$(grep -cF -- "$3" <<<"$text")" 1 "places to change in $2"
	# shellcheck disable=SC2016,SC2094 # The inner shell expands this, and reads no module here.
	enter sh -ec 'kernel=$1 module=$2 file=$3 copy=$(mktemp -d)
		trap "rm -r $copy" EXIT
		cp -r Kbuild rust "$copy" && cat >"$copy/$file"
		make -s -C "$kernel" LLVM=1 "M=$copy" "$module" >&2
		cat "$copy/$module"' \
		build "/cache/kernels/${kernel##*/}/build" "$1" "$2" <<<"${text/"$3"/"$4"}" >"$1"
}

test_mutants_of_the_patch_are_caught() {
	# shellcheck disable=SC2016 # The guest expands this.
	mutant_guest '
		use pmfs_rs
		caught kill_bump check lifetime
		caught d_seq check renames
		caught managed check mounts
		caught mode check modes
		caught acl check acls
		caught last_component check syntax
		mapped=$(idmapped)
		MNT=$mapped caught idmap check modes
		for name in move mount chmod chown set_acl mode acl owners_bit owner; do
			caught "certain_$name" check --walks rcu certificates
		done
		MNT=$mapped caught certain_idmap check --walks rcu --no-private-certificates certificates
		caught xattrs check xattrs
		caught symlink_acl check xattrs
		caught mount_root check --walks rcu cached
		caught cached_type check --walks rcu cached
		for name in permission append sticky default_acl umask setgid slash; do
			caught "change_$name" check --walks rcu changes
		done
		caught change_negative check --walks rcu holders
		caught change_watched check --walks rcu holders
		caught lsm check --walks rcu holders
		MNT=$mapped answers=stat caught change_idmap check --walks rcu changes
		delay 20
		check --walks rcu watch-race chmod-race
		caught change_late_watch check --walks rcu watch-race
		caught certain_lock check --walks rcu chmod-race
		delay 2
		check --race-ms 3000 peek-races
		caught second_probe check --race-ms 10000 peek-races'
}

test_a_jump_that_ignores_the_security_module_is_caught() {
	APPEND=lsm=landlock,smack mutant_guest 'use ext4; caught lsm check --walks ref --levels 1 smack'
}

test_a_peek_that_ignores_inodes_in_memory_is_caught() {
	build_module pmfs_rs.ko rust/fs/pmfs_rs/core/src/calls/peek.rs 'Some(cached) = cached {' \
		'Some(cached) = cached.filter(|_| read_named(device, dir, &found, &mut Packed::blank()).is_err()) {'
	mutant_guest 'use pmfs_rs; caught none check attributes'
}

test_an_unmount_that_does_not_wait_for_peeks_is_caught() {
	local race='use pmfs_rs; umount /mnt; use tmpfs; delay 50; check --walks rcu --device /dev/pmem0 unmount-race'
	mutant_guest "$race"
	build_module pmfs_rs.ko rust/kernel_ext/src/fs/mount/super_block.rs 'bindings::synchronize_rcu_expedited();' ''
	assert_fails 'oopsed or warned' mutant_guest "$race"
}

test_random_offers_change_nothing() {
	build_module vfs_bypass.ko Kbuild '--cfg kernel' '--cfg kernel --cfg random_offers'
	# shellcheck disable=SC2016 # The guest expands this.
	mutant_guest '
		use pmfs_rs
		check modes acls renames mounts syntax openat2 landlock lifetime attributes certificates random jump-races
		assert_that "$(counter no_jump_bad_offer) > 1000"'
}

# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# With the hook on and off, pmfs_rs gives the same results. Both halves are in use.
# kernels: fast debug
# boot: PMEM_SIZE=256M MEM=1G

# shellcheck source=lib.sh
. "${BASH_SOURCE[0]%/*}/lib.sh"

test_modes_and_owners_are_obeyed() {
	use pmfs_rs
	check modes
}

test_acls_are_obeyed() {
	use pmfs_rs
	check acls
}

test_renames_are_seen() {
	use pmfs_rs
	check renames
}

test_mounts_are_seen() {
	use pmfs_rs
	check mounts
}

test_every_spelling_of_a_path_agrees() {
	use pmfs_rs
	check syntax
}

test_openat2_restrictions_hold() {
	use pmfs_rs
	check openat2
}

test_landlock_rules_hold() {
	use pmfs_rs
	check landlock
}

test_attributes_are_current() {
	use pmfs_rs
	check attributes xattrs
}

test_a_certificate_ends_with_any_change() {
	use pmfs_rs
	check certificates
	check --walks rcu chmod-race
	MNT=$(idmapped) check --walks rcu --no-private-certificates certificates
}

test_a_cached_stat_agrees() {
	use pmfs_rs
	check --walks rcu cached
	MNT=$(idmapped) check --walks rcu cached
}

test_changes_with_no_dentry_agree() {
	use pmfs_rs
	check --walks rcu changes holders watch-race
	umount "$MNT"
	fsck.pmfs_rs -n "$DEV"
}

test_changes_on_an_idmapped_mount_go_the_usual_way() {
	use pmfs_rs
	MNT=$(idmapped) answers=stat check --walks rcu holders
}

test_overlayfs_agrees() {
	local before
	use pmfs_rs
	mkdir "$MNT"/{lower,upper,work} merged
	echo text >"$MNT/lower/file"
	cycle_mount noatime
	mount -t overlay -o "noatime,lowerdir=$MNT/lower,upperdir=$MNT/upper,workdir=$MNT/work" overlay merged
	before=$(counter bypass_absent)
	assert_eq "$(<merged/file)" text
	assert_that "$(counter bypass_absent) > $before" "the answers for the upper layer"
	MNT=$PWD/merged answers='' check --walks rcu modes acls
	MNT=$PWD/merged answers='' check --walks rcu --steps 100 random
}

test_random_operations_agree() {
	use pmfs_rs
	check random
}

test_random_operations_agree_while_names_get_dentries() {
	use pmfs_rs
	load period_ms=400 cache_after=2
	check --seed 5 --steps 100 random
}

test_jumps_race_correctly() {
	use pmfs_rs
	check jump-races symlink-race
}

test_peeks_race_correctly() {
	use pmfs_rs
	check peek-races
}

test_the_module_reloads_under_load() {
	use pmfs_rs
	check reload-race
}

test_a_chain_holds_nothing() {
	use pmfs_rs
	check lifetime
	umount "$MNT"
}

test_a_volume_can_end_under_a_peek() {
	use pmfs_rs
	umount "$MNT"
	use tmpfs
	check --walks rcu --device "$DEV" unmount-race
}

test_idmapped_mounts_agree() {
	use pmfs_rs
	MNT=$(idmapped) check modes
}

test_user_namespaces_agree() {
	use pmfs_rs
	unshare --map-users 0:0:1 --map-users 1000:11000:2000 --map-groups 0:0:1 --map-groups 1000:11000:2000 \
		lookup-check "$MNT" --answers "$answers" modes
}

# Prints how many dentries there are.
dentries() {
	cut -f 1 /proc/sys/fs/dentry-state
}

test_transient_dentries_last_only_while_they_are_used() {
	local before
	use pmfs_rs transient_dentries
	check --steps 60 random

	cd "$MNT" || return
	touch first && mkdir second && cat first && rm first && rmdir second
	before=$(dentries)
	touch file-{1..300} && cat file-{1..300}
	assert_that "$(dentries) - $before < 100" "dentries after open"
	rm file-{1..300}
	assert_that "$(dentries) - $before < 100" "dentries after unlink"
	mkdir directory-{1..300} && rmdir directory-{1..300}
	assert_that "$(dentries) - $before < 100" "dentries after mkdir and rmdir"
}

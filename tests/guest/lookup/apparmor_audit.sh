# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# AppArmor must see the calls of confined tasks, and audit each name that exists.
# kernels: fast debug
# boot: PMEM_SIZE=256M MEM=1G APPEND='lsm=landlock,apparmor audit=1'

# shellcheck source=lib.sh
. "${BASH_SOURCE[0]%/*}/lib.sh"

test_an_unconfined_task_gets_every_shortcut() {
	use pmfs_rs
	check --walks rcu attributes cached holders
}

test_a_confined_task_gets_none_that_apparmor_must_see() {
	local before
	use pmfs_rs
	mkdir -p "$MNT/kept/directory"
	touch "$MNT"/kept/{file,old}
	cycle_mount noatime
	mountpoint -q /sys/kernel/security || mount -t securityfs securityfs /sys/kernel/security
	apparmor_parser --replace --skip-cache <<<"profile keeper { file, capability, deny $MNT/kept/** w, }"
	confined() { aa-exec -p keeper -- "$@"; }

	before="$(counter bypass_stat) $(counter bypass_change)"
	assert_fails 'Permission denied' confined unlink "$MNT/kept/file"
	assert_fails 'Permission denied' confined rmdir "$MNT/kept/directory"
	assert_fails 'Permission denied' confined mkdir "$MNT/kept/made"
	# shellcheck disable=SC2016 # This is Perl.
	assert_fails 'Permission denied' confined perl -e 'rename $ARGV[0], "$ARGV[0].new" or die $!' "$MNT/kept/old"
	cycle_mount noatime
	confined stat "$MNT/kept/file" >/dev/null
	assert_eq "$(counter bypass_stat) $(counter bypass_change)" "$before"
	assert_that "$(counter no_bypass_lsm) > 0"
	said_once 'a security module must see the calls of some tasks'
}

test_audit_records_the_inode_of_an_uncached_file() {
	local inode before
	use pmfs_rs
	touch "$MNT/watched"
	inode=$(stat -c %i "$MNT/watched")
	cycle_mount noatime
	echo 0 >/proc/sys/kernel/printk_ratelimit
	trap 'auditctl -D >/dev/null' EXIT
	auditctl -a always,exit -F arch=b64 -S faccessat2 -F "inode=$inode"
	before="$(counter bypass_access) $(counter bypass_change) $(counter cached_stat)"

	[[ -r $MNT/watched ]]
	until dmesg | grep -F "name=\"$MNT/watched\" inode=$inode"; do sleep 0.1; done
	auditctl -D
	auditctl -a always,exit -F arch=b64 -S acct
	answers=absent check --steps 100 random
	assert_eq "$(counter bypass_access) $(counter bypass_change) $(counter cached_stat)" "$before"
	said_once 'audit rules are loaded'
}

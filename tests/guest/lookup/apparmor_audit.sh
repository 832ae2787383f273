# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# AppArmor must see each stat, and audit each name that exists.
# kernels: fast debug
# boot: PMEM_SIZE=256M MEM=1G APPEND='lsm=landlock,apparmor audit=1'

# shellcheck source=lib.sh
. "${BASH_SOURCE[0]%/*}/lib.sh"

test_apparmor_turns_off_only_stat() {
	use pmfs_rs
	answers=access,absent check attributes
	assert_eq "$(counter bypass_stat)" 0
	assert_that "$(counter no_bypass_lsm) > 0"
	said_once 'a security module checks stat()'
}

test_audit_records_the_inode_of_an_uncached_file() {
	local inode before
	use pmfs_rs
	touch "$MNT/watched"
	inode=$(stat -c %i "$MNT/watched")
	cycle_mount noatime
	before=$(counter bypass_access)
	trap 'auditctl -D >/dev/null' EXIT
	auditctl -a always,exit -F arch=b64 -S faccessat2 -F "inode=$inode"

	[[ -r $MNT/watched ]]
	until dmesg | grep -F "name=\"$MNT/watched\" inode=$inode"; do sleep 0.1; done
	auditctl -D
	auditctl -a always,exit -F arch=b64 -S acct
	answers=absent check --steps 100 random
	assert_eq "$(counter bypass_access)" "$before"
	said_once 'audit rules are loaded'
}

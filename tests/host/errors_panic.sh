# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The mount option errors=panic, which ends the guest and so cannot be tested from within it.

export CPUS=1 MEM=512M PMEM_SIZE=64M PMEM=device

test_damage_is_recorded_before_the_machine_halts() {
	# shellcheck disable=SC2016 # The guest expands this.
	assert_fails 'Kernel panic - not syncing: pmfs_rs: pmem0: errors=panic' guest '
		TMP=/tmp
		for file in lib/assert.sh lib/guest.sh guest/mount/health.sh; do . "/src/tests/$file"; done
		make_damage
		meet_damage errors=panic'
	assert_eq "$(guest 'mount -t pmfs_rs /dev/pmem0 /mnt && cat /sys/fs/pmfs_rs/pmem0/state')" errors
}

# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# EVM signs a new inode's label together with its number and generation.
# boot: PMEM_SIZE=256M MEM=1G APPEND=lsm=landlock,smack
# kernels: debug

# shellcheck source=lib.sh
. "${BASH_SOURCE[0]%/*}/lib.sh"

test_the_signature_of_a_new_inode_holds() {
	mount -t securityfs securityfs /sys/kernel/security
	status-cases start_evm
	enter_new_fs
	mkdir directory
	mkfifo fifo
	touch file
	reenter_fs
	assert_contains "$(getfattr -m - directory)" security.evm
	# With a signature that does not match, this is refused.
	chmod 700 directory fifo file
	leave_sound_fs
}

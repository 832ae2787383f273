# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Smack must see each permission check and each stat. It allows no RCU-walk.
# kernels: fast debug
# boot: PMEM_SIZE=256M MEM=1G APPEND='lsm=landlock,smack'

# shellcheck source=lib.sh
. "${BASH_SOURCE[0]%/*}/lib.sh"

test_labels_are_obeyed_at_every_level() {
	use ext4
	check --walks ref --levels 1 smack
	assert_that "$(counter cut_short_would_block) > 0"
}

test_the_bypass_answers_only_for_missing_names() {
	use pmfs_rs
	answers=absent check --walks ref --levels 1 --steps 100 random
	assert_eq "$(for name in bypass_{stat,access,xattr,change} cached_stat; do counter "$name"; done | xargs)" '0 0 0 0 0'
	said_once 'a security module must see the calls of some tasks'
}

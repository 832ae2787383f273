# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# timeout: 1800
# shellcheck source=lib.sh
. "${BASH_SOURCE[0]%/*}/lib.sh"

test_five_power_cuts_lose_nothing_that_was_acknowledged() {
	cut_power 5
}

test_nor_do_they_on_a_character_device() {
	install -D /dev/null share/character
	cut_power 1
}

test_nor_do_they_through_fuse() {
	cut_servers_power 2
}

test_no_cut_in_a_trace_of_real_system_calls_breaks_a_promise() {
	explore_recorded 4 4
}

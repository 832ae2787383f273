# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# slow: a hundred boots; `make crash-guest` runs it
# timeout: 7200
# shellcheck source=lib.sh
. "${BASH_SOURCE[0]%/*}/lib.sh"

test_a_hundred_power_cuts_lose_nothing_that_was_acknowledged() {
	cut_power 100
}

test_no_cut_in_a_hundred_traces_of_real_system_calls_breaks_a_promise() {
	explore_recorded 100 16
}

test_twenty_power_cuts_of_a_fuse_server_lose_nothing_that_was_acknowledged() {
	cut_servers_power 20
}

# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The core's lock-free readers under loom. They need a build of their own.
# timeout: 1500

test_no_ordering_gives_a_reader_a_wrong_answer() {
	enter cargo test --locked --quiet -p pmfs_core --features loom --test weak
}

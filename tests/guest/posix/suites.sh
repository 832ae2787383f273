# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Test suites that others wrote.
# shellcheck source=lib.sh
. "${BASH_SOURCE[0]%/*}/lib.sh"

# The suite leaks descriptors of deleted files, and then no file system can be remounted read-only.
# So the tests that remount get a process of their own. One test cannot run: it asks the C library
# for LINK_MAX, which that knows only for a fixed list of file systems.
test_pjdfstest() {
	local output
	enter_new_fs
	assert_contains "$(run_pjdfstest true erofs)" ' 0 failed, 0 skipped, 13 passed'
	output=$(run_pjdfstest false)
	assert_contains "$output" ' 0 failed, 14 skipped, 384 passed, 0 expected failures, 398 total'
	assert_eq "$(awk '$2 == "skipped" && $1 !~ /erofs/ { print $1 }' <<<"$output")" link::link_count_max
	leave_sound_fs
}

test_fsx() {
	stain_device
	enter_new_fs 32M
	run_fsx 3000 1
	leave_sound_fs
}

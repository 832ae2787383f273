# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Test suites that others wrote, through FUSE.
# timeout: 600
# shellcheck source=../../lib/fuse.sh
. "${BASH_SOURCE[0]%/*}/../../lib/fuse.sh"
# shellcheck source=../posix/lib.sh
. "${BASH_SOURCE[0]%/*}/../posix/lib.sh"

# posix/suites.sh says why there are two runs, and why one test is skipped.
test_pjdfstest() {
	serve_new 64M
	assert_contains "$(run_pjdfstest true erofs)" ' 0 failed, 0 skipped, 13 passed'
	assert_contains "$(run_pjdfstest false)" ' 0 failed, 14 skipped, 384 passed, 0 expected failures, 398 total'
	end_sound
}

test_fsx() {
	head -c 32M /dev/zero | tr '\0' '\356' >"$IMAGE"
	mkfs.pmfs_rs -fqK "$IMAGE"
	serve
	run_fsx 1500 1
	end_sound
}

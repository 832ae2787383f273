# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# slow: half an hour of stress-ng, which `make stress` installs
# kernels: debug
# timeout: 86400

test_nothing_is_reported_and_fsck_is_clean() {
	local minutes=${MINUTES:-30}
	[[ $minutes =~ ^[1-9][0-9]*$ ]] || fail "MINUTES=$minutes is not a whole number of minutes"
	CPUS=4 PMEM_SIZE=2G TIMEOUT=$((2 * minutes + 30))m guest "/src/tests/host/stress/stressors $minutes"
}

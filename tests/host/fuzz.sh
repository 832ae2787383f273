# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The fuzzer's images through the module. A warning, an oops or a hang fails the guest.
# slow: hundreds of mounts, meant for the debug kernel
# timeout: 900

test_no_damaged_image_troubles_the_kernel() {
	local first=${FUZZ_SEED:-0} count=${FUZZ_CASES:-300} tally
	# shellcheck disable=SC2016 # The build root's shell expands these.
	enter bash -ec 'images=$(mktemp -d); cargo run -q -p pmfs_fuzz -- "$@" "$images" >&2
		tar -C "$images" --sparse --remove-files -c .' - "$first" "$count" | tar -x
	# shellcheck disable=SC2016 # The guest expands this.
	tally=$(SHARE=$TMP PMEM_SIZE=256M MEM=2G CPUS=1 TIMEOUT=100m guest 'use-images /dev/pmem0 /mnt $(ls -v /share/*.img)')
	echo "$tally"
	assert_matches "$tally" '^([0-9]+) refused, ([0-9]+) gave EUCLEAN, ([0-9]+) unnoticed$'
	assert_eq $((BASH_REMATCH[1] + BASH_REMATCH[2] + BASH_REMATCH[3])) "$count" images
	assert_that "${BASH_REMATCH[2]} >= $count / 5" 'the images reach the checks'
}

# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# slow: 200,000 operations of fsx
# timeout: 3600
# shellcheck source=lib.sh
. "${BASH_SOURCE[0]%/*}/lib.sh"

test_eight_seeds() {
	local seed
	stain_device
	enter_new_fs 32M
	for seed in {11..18}; do
		run_fsx 25000 "$seed"
		rm "fsx$seed"
	done
	leave_sound_fs
}

# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Many processes at once.
# shellcheck source=lib.sh
. "${BASH_SOURCE[0]%/*}/lib.sh"

test_writers_to_one_sparse_file_lose_nothing() {
	run_cases load quarters
}

test_sixteen_processes_churn_in_one_directory() {
	CHURN_SECONDS=6 run_cases load churn
}

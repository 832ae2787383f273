# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# In the guest: several processes of pmfs-load on /mnt, and the check of what they were promised.

readonly LOAD_WORKERS=(1 2 3 4)

# start_load NAME LEDGERS SEED: works in /mnt/NAME, and returns once each worker has been promised
# something. The ledgers go to the directory LEDGERS, and the process ids to `load_pids`.
start_load() {
	local worker
	load_pids=()
	mkdir -p "$2"
	for worker in "${LOAD_WORKERS[@]}"; do
		pmfs-load run "/mnt/$1/$worker" "$2/$worker" "$3$worker" 2>"$2/$worker.errors" &
		load_pids+=($!)
	done
	for worker in "${LOAD_WORKERS[@]}"; do
		until [[ -s $2/$worker || -s $2/$worker.errors ]]; do sleep 0.05; done
	done
}

# verify_load NAME LEDGERS: prints how many claims each ledger made.
verify_load() {
	local worker
	for worker in "${LOAD_WORKERS[@]}"; do
		pmfs-load verify "/mnt/$1/$worker" "$2/$worker"
	done
}

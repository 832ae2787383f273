# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# A neighbour that is not running holds up neither fsync, nor syncfs, nor the persist interval.
# boot: MEM=1G PMEM_SIZE=256M
# timeout: 120

# shellcheck source=../../lib/fs.sh
. "${BASH_SOURCE[0]%/*}/../../lib/fs.sh"

readonly CGROUPS=/sys/fs/cgroup
# A frozen or faulting neighbour never goes on, so any limit shows a sync that waits for it.
readonly SYNC_SECONDS=20

# in_cgroup COMMAND...: starts it in the background, as `neighbour`.
in_cgroup() {
	(echo "$BASHPID" >"$cgroup/cgroup.procs" && "$@") &
	neighbour=$!
}

# Writes and makes names without end, and holds a deleted file open.
churn() {
	local round data
	printf -v data '%262144s' ''
	exec 3>deleted
	rm deleted
	for ((round = 0; ; round++)); do
		echo "$data" >"large$((round % 8))"
		echo "$round" >"small$round"
		echo "$round" >&3
	done
}

start_churning() {
	in_cgroup churn
	until [[ -e small2 ]]; do sleep 0.05; done
}

stop_frozen() {
	start_churning
	echo 1 >"$cgroup/cgroup.freeze"
	until is_frozen; do sleep 0.05; done
}

is_frozen() {
	[[ $(<"$cgroup/cgroup.events") == *$'populated 1\nfrozen 1'* ]]
}

# It gets a millisecond in each second, and must pay back what it takes beyond that.
stop_throttled() {
	start_churning
	echo '1000 1000000' >"$cgroup/cpu.max"
	until is_throttled; do sleep 0.05; done
}

is_throttled() {
	[[ $(<"$cgroup/cpu.stat") == *'nr_throttled '[1-9]* && $(<"$cgroup/cgroup.events") == 'populated 1'* ]]
}

write_and_stick() {
	exec transfer-cases stuck_append >"$TMP/$way"
}

stop_faulting() {
	local said
	mkfifo "$TMP/$way"
	in_cgroup write_and_stick
	read -r said <"$TMP/$way"
	assert_eq "$said" stuck
}

is_faulting() {
	[[ $(<"/proc/$neighbour/wchan") == handle_userfault ]]
}

end_neighbour() {
	echo 1 >"$cgroup/cgroup.kill"
	echo max >"$cgroup/cpu.max"
	wait "$neighbour" 2>/dev/null || true
	until rmdir "$cgroup" 2>/dev/null; do sleep 0.05; done
}

# With the timer off, only the call can have made the work durable.
persist_by_fsync() {
	timeout "$SYNC_SECONDS" sync log
}

persist_by_syncfs() {
	timeout "$SYNC_SECONDS" sync -f .
}

# Five intervals, since the host may be busy.
persist_by_waiting() {
	sleep 1
}

# survives_beside STATE: in each way, makes an append durable beside a neighbour in that state, and
# cuts the power before the neighbour goes on.
survives_beside() {
	local way cgroup neighbour
	mount -t cgroup2 cgroup2 "$CGROUPS"
	echo +cpu >"$CGROUPS/cgroup.subtree_control"
	for way in fsync syncfs waiting; do
		stop_the_timer
		[[ $way != waiting ]] || FS_OPTIONS=persist_ms=200
		enter_new_fs
		echo old >log
		sync log
		cgroup=$(mktemp -d -p "$CGROUPS")
		"stop_$1"
		echo new >>log
		mkdir made
		"persist_by_$way" || fail "$way failed or timed out"
		"is_$1" || fail "the neighbour went on during $way"
		# The control: this much is lost, so the cut itself commits nothing.
		[[ $way == waiting ]] || echo late >>log
		xfs_io -x -c shutdown "$MNT"
		end_neighbour
		reenter_fs
		assert_eq "$(<log)" $'old\nnew' "the log after $way"
		[[ -d made ]] || fail "a directory was lost after $way"
		leave_sound_fs
	done
}

test_work_becomes_durable_beside_a_frozen_cgroup() {
	survives_beside frozen
}

test_and_beside_a_throttled_one() {
	survives_beside throttled
}

test_and_beside_a_writer_that_is_stuck_in_a_page_fault() {
	survives_beside faulting
}

# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Programs under `pmfs run`.
# boot: MEM=1G PMEM_SIZE=256M
# architectures: amd64
# shellcheck source=lib.sh
. "${BASH_SOURCE[0]%/*}/lib.sh"

# compare_calls SEED STEPS UNSEEN [ARGUMENT OF pmfs run]: random-calls prints the same as on tmpfs.
compare_calls() {
	install -d -o "$OWNER" -g "$OWNER" "$TMP/$1"
	pmfs coffer new "$1"
	chown "$OWNER:$OWNER" "$1"
	as_owner env -C "$TMP/$1" random-calls "${@:1:3}" >"$TMP/wanted"
	as_owner env -C "$1" pmfs run "${@:4}" random-calls "${@:1:3}" >"$TMP/got"
	diff -U 8 "$TMP/wanted" "$TMP/got" | head -n 40
}

test_random_calls_give_the_same_results() {
	enter_new_fs
	compare_calls 1 4000 0 --eager
	assert_served 2000
	compare_calls 2 2000 50 --eager
	compare_calls 3 6000 3
	leave_sound_fs
}

test_reads_and_writes_make_no_system_call() {
	FS_OPTIONS=coffers,$NO_TIMER enter_new_coffer
	env -C coffer strace -o "$TMP/trace" pmfs run --eager borrower-cases no_system_calls
	sed -i '1,/^getppid/d' "$TMP/trace"
	# Its 8 MiB need chunks, and its heap grows.
	assert_eq "$(grep -Ev '0x70, 0xb6|^pkey_mprotect' "$TMP/trace" | xargs)" 'exit_group(0) = ? +++ exited with 0 +++'
	assert_that "$(wc -l <"$TMP/trace") < 30" "the system calls of 10,000 calls"
}

test_reads_fill_their_buffers_and_no_more() {
	FS_OPTIONS=coffers,$NO_TIMER enter_new_coffer
	served loan-cases reads_fill_their_buffers_and_no_more
	leave_sound_fs
}

test_a_umask_from_before_a_stat_holds() {
	FS_OPTIONS=coffers,$NO_TIMER enter_new_coffer
	served loan-cases a_umask_from_before_a_stat_holds
	leave_sound_fs
}

test_an_offset_goes_through_dup_fork_and_exec() {
	enter_new_coffer
	assert_eq "$(served borrower-cases offsets_are_shared)" abcdefghi
	leave_sound_fs
}

test_descriptors() {
	borrower_cases a_descriptor_is_passed_on raw_calls_are_noticed raw_flags_are_noticed \
		the_program_closes_everything a_refused_open_makes_no_file an_unlinked_file_outlives_loans \
		a_number_that_was_a_directory_is_reused
}

test_mappings_watches_and_locks() {
	borrower_cases mappings_and_watches_see_each_write locks_hold a_listing_outlives_loans \
		what_the_kernel_remembers_keeps_no_space
}

test_threads() {
	borrower_cases threads_work_through_recalls threads_are_cancelled_where_they_should_be
}

test_signals_other_threads_credentials_and_the_loader() {
	local name
	for name in an_open_that_is_cut_short_keeps_the_locks a_number_that_is_being_closed_reaches_its_new_file \
		the_working_directory_changes_under_a_call writes_stay_whole_under_new_credentials \
		file_calls_leave_the_loader_alone a_directory_that_is_watched_from_now_on_gives_its_signal \
		flags_that_a_duplicate_gets_hold_for_the_original a_path_that_has_ended_a_loan_is_served_in_the_next; do
		enter_new_coffer
		served company-cases "$name"
		leave_sound_fs
	done
}

test_a_slow_file_system_holds_no_other_thread_up() {
	local server setting
	enter_new_coffer
	mkdir "$TMP/slow"
	mkfs.pmfs_rs -q "$TMP/image" 16M
	pmfs mount "$TMP/image" "$TMP/slow"
	server=$(pgrep -nf "^[^ ]*pmfs .*$TMP/image")
	for setting in UNLENT=1 LENT=1; do
		kill -STOP "$server"
		SLOW=$TMP/slow/$setting/b start_until_ready env "$setting" pmfs run --eager company-cases \
			a_slow_file_system_holds_no_other_thread_up || { kill -CONT "$server" && fail "the other thread waited, with $setting"; }
		kill -CONT "$server"
		kill -KILL "$borrower"
		wait "$borrower" || :
		rm "$COFFER"/*
	done
	umount "$TMP/slow"
	leave_sound_fs
}

test_processes() {
	borrower_cases two_processes_take_turns the_child_of_a_vfork_leaves_no_trace
}

test_signal_handlers() {
	borrower_cases a_signal_handler_appends a_signal_handler_writes
}

test_the_process_changes() {
	borrower_cases paths_follow_what_happens_outside a_symlink_to_the_coffer_stays_a_symlink a_size_limit_holds \
		lost_rights_are_lost a_new_namespace_can_be_entered
}

test_stray_writes_fault() {
	borrower_cases stray_writes_fault a_buffer_in_the_coffer_is_refused
}

test_a_kill_loses_no_call_that_has_returned() {
	FS_OPTIONS=coffers,$NO_TIMER borrower_cases death_loses_nothing death_takes_an_append_back
}

test_a_borrower_that_is_stopped_in_a_call_finishes_it() {
	export FS_OPTIONS=coffers,$NO_TIMER
	enter_new_coffer
	assert_that "$(served borrower-cases a_stopped_borrower_goes_on) < 3000" "the milliseconds of a recall"
	assert_that "$(counter coffer_forced_recalls) > 0" "the recalls in the middle of a call"
	leave_sound_fs
}

test_a_stopped_borrower_keeps_the_crash_promises() {
	local case options name text
	for case in "$NO_TIMER:synced:kept" persist_ms=300:unsynced:perhaps; do
		IFS=: read -r options name text <<<"$case"
		FS_OPTIONS=coffers,$options enter_new_coffer
		start_until_ready pmfs run --eager borrower-cases stop_after_an_fsync
		sleep 2
		xfs_io -x -c shutdown "$MNT"
		kill -KILL "$borrower"
		wait "$borrower" || true
		reenter_fs
		assert_eq "$(<"coffer/$name")" "$text"
		leave_sound_fs
	done
}

test_a_sync_keeps_every_call_and_ends_only_a_loan_that_has_some_in_its_log() {
	local case recalls
	for case in stop_after_its_own_syncs:0 stop_with_calls_in_the_log:1; do
		recalls=${case#*:}
		FS_OPTIONS=coffers,$NO_TIMER enter_new_coffer
		start_until_ready pmfs run --eager loan-cases "${case%:*}"
		sync -f "$MNT"
		assert_eq "$(counter coffer_recalls_sync)" "$recalls" "the recalls"
		xfs_io -x -c shutdown "$MNT"
		kill -KILL "$borrower"
		wait "$borrower" || true
		reenter_fs
		assert_eq "$(cat coffer/first coffer/second)" keptkept
		leave_sound_fs
	done
}

test_a_sync_gives_back_what_a_borrower_has_freed() {
	local name
	for name in what_was_freed an_orphan_from_before_the_loan; do
		FS_OPTIONS=coffers,$NO_TIMER enter_new_coffer
		served loan-cases "a_sync_gives_back_$name"
		leave_sound_fs
	done
}

test_a_remount_with_sync_holds_for_a_borrower() {
	FS_OPTIONS=coffers,$NO_TIMER enter_new_coffer
	start_until_ready pmfs run --eager loan-cases append_after_a_stop
	wait_until_stopped "$borrower"
	mount -o remount,sync "$MNT"
	kill -CONT "$borrower"
	wait_until_stopped "$borrower"
	xfs_io -x -c shutdown "$MNT"
	kill -KILL "$borrower"
	wait "$borrower" || true
	reenter_fs
	assert_eq "$(<coffer/file)" ab
	leave_sound_fs
}

test_a_descriptor_is_asked_about_once_after_a_close_of_its_copy() {
	FS_OPTIONS=coffers,$NO_TIMER enter_new_coffer
	env -C coffer strace -o "$TMP/trace" pmfs run --eager loan-cases files_that_had_copies_take_turns
	assert_that "$(sed '1,/^getppid/d' "$TMP/trace" | wc -l) < 10" "the system calls of 1,000 calls"
}

test_one_loan_lasts_through_many_descriptors() {
	local name
	for name in threads_copy_and_close_descriptors files_that_are_closed_unseen_give_their_slots_back; do
		FS_OPTIONS=coffers,$NO_TIMER enter_new_coffer
		served loan-cases "$name"
		assert_eq "$(counter coffer_loans)" 1 "the loans"
		leave_sound_fs
	done
}

test_a_freeze_comes_between_two_calls() {
	enter_new_coffer
	start_until_ready pmfs run --eager borrower-cases stop_and_go_on
	wait_until_stopped "$borrower"
	fsfreeze -f "$MNT"
	kill -CONT "$borrower"
	sleep 1
	assert_eq "$(<coffer/file)" a
	fsfreeze -u "$MNT"
	wait "$borrower"
	leave_sound_fs
}

test_file_handles() {
	enter_new_coffer
	cd "$TMP" || return
	served borrower-cases handles_outlive_loans_and_mounts
	leave_sound_fs
}

test_the_device_is_removed_under_a_borrower() {
	local driver=/sys/bus/nd/drivers/nd_pmem name
	name=$(basename "$(readlink "/sys/block/${DEV##*/}/device")")
	enter_new_coffer
	start_until_ready pmfs run --eager borrower-cases sync_until_it_fails
	echo "$name" >"$driver/unbind"
	wait "$borrower"
	leave_fs
	echo "$name" >"$driver/bind"
	until [[ -b $DEV ]]; do sleep 0.05; done
	enter_fs
	assert_eq "$(<coffer/file)" kept
	leave_sound_fs
}

test_a_full_coffer() {
	enter_new_coffer --limit 32M
	assert_that "$(served borrower-cases a_full_coffer_says_so) >= 26" "the mebibytes that fit"
	leave_sound_fs
}

test_tar_is_served() {
	local names
	tar -cf "$TMP/archive" -C /src rust docs
	names=$(tar -tf "$TMP/archive" | wc -l)
	enter_new_coffer
	chown "$OWNER:$OWNER" coffer
	as_owner pmfs run tar -xf "$TMP/archive" -C coffer
	assert_served $((2 * names))
	as_owner pmfs run tar -cf - -C coffer rust docs | tar -xf - -C "$TMP"
	assert_matches "$(pmfs stats --json)" '"coffer_served_calls": ?[1-9]'
	reenter_sound_fs
	diff -r /src/rust coffer/rust
	diff -r /src/rust "$TMP/rust"
}

test_fsx_is_served() {
	stain_device
	enter_new_coffer
	assert_contains "$(served fsx -f "${BASH_SOURCE[0]%/*}/../posix/fsx.toml" -N 600 -S 2 -P "$TMP" all)" A-OK
	printf '%s\n' 'flen = 5000000' '[weights]' 'mapread = 0' 'mapwrite = 0' 'invalidate = 0' 'fsync = 0.2' \
		'close_open = 0.2' 'posix_fallocate = 0.5' >"$TMP/unmapped"
	assert_contains "$(served fsx -f "$TMP/unmapped" -N 2000 -S 3 -P "$TMP" unmapped)" A-OK
	assert_served 2000
	leave_sound_fs
}

# What fails needs a device node, a second owner or the setgid bit.
test_pjdfstest_is_served() {
	local output barred='::(block|char|uid_gid_eq_euid_egid|clear_isgid_bit)$|^link::share_metadata::'
	enter_new_coffer
	output=$(NO_COLOR=1 served pjdfstest -c "${BASH_SOURCE[0]%/*}/../posix/pjdfstest.toml" -p "$COFFER" -s "$TMP" 2>&1) || true
	assert_eq "$(awk -v "barred=$barred" '$2 == "FAILED" && $1 !~ barred' <<<"$output")" '' "the other failures"
	assert_contains "$output" ' 94 failed, 14 skipped, 290 passed'
	assert_served 5000
	leave_sound_fs
}

test_pmfs_run_behaves_like_env() {
	local status=0
	pmfs run sh -c 'exit 7' || status=$?
	assert_eq "$status" 7
	pmfs run no-such-program 2>/dev/null || status=$?
	assert_eq "$status" 127
	assert_eq "$(pmfs run -- printf '%s\n' --eager -h | xargs)" '--eager -h'
}

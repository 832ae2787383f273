# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# What the tests of coffers share.
# shellcheck disable=SC2120 # The arguments are optional.

# shellcheck source=../posix/lib.sh
. "${BASH_SOURCE[0]%/*}/../posix/lib.sh"
# shellcheck source=../mount/lib.sh
. "${BASH_SOURCE[0]%/*}/../mount/lib.sh"

export FS_OPTIONS=coffers
readonly COFFER=$MNT/coffer OWNER=1000

# enter_new_coffer [ARGUMENT OF pmfs coffer new...]: makes a file system with one, and stays outside it.
enter_new_coffer() {
	enter_new_fs
	pmfs coffer new "$@" "$COFFER"
}

as_owner() {
	as_user "$OWNER" "$@"
}

# served COMMAND...: runs it in the coffer with the library, which borrows at each chance.
served() {
	env -C "$COFFER" pmfs run --eager "$@"
}

# borrower_cases CASE...: gives each of tests/programs/borrower-cases.c a new coffer.
borrower_cases() {
	local name
	for name; do
		enter_new_coffer
		served borrower-cases "$name"
		leave_sound_fs
	done
}

# assert_served LEAST: so many calls have been served on this mount.
assert_served() {
	sync -f "$MNT"
	assert_that "$(counter coffer_served_calls) >= $1" "the calls that were served"
}

# await_free_pages LEAST
await_free_pages() {
	local tries=0
	while sync -f "$MNT" && (($(free_pages) < $1)); do
		((++tries < 40)) || fail "$(free_pages) pages are free, and not $1"
		sleep 0.5
	done
}

# start_until_ready COMMAND...: runs it in the coffer until it prints a line, and sets `borrower`.
start_until_ready() {
	rm -f "$TMP/ready"
	mkfifo "$TMP/ready"
	env -C "$COFFER" "$@" >"$TMP/ready" &
	# shellcheck disable=SC2034 # The caller uses it.
	borrower=$!
	read -r _ <"$TMP/ready"
}

# wait_until_stopped PROCESS
wait_until_stopped() {
	until [[ $(<"/proc/$1/stat") == *') T '* ]]; do sleep 0.01; done
}

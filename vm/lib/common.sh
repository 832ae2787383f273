# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Messages, locks, keys and the places that every set-up step uses.

checkout=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
cache=$(realpath -m "${PMFS_CACHE:-/var/cache/pmfs_rs}")
jobs=${JOBS:-$(nproc)}
# shellcheck disable=SC2034 # For the scripts that source this one.
readonly checkout cache jobs
# Kernel and module builds must not inherit the options of the make that started us.
unset MAKEFLAGS MFLAGS MAKELEVEL MAKEOVERRIDES
umask 022

# The exit status of a step that could not be set up, as in timeout(1) and chroot(1).
readonly EXIT_SETUP=125
readonly PROGRESS_SECONDS=30

say() {
	printf 'pmfs_rs: %s\n' "$*" >&2
}

die() {
	say "$@"
	exit "$EXIT_SETUP"
}

# Prints a short key for standard input.
digest() {
	sha256sum | cut -c 1-16
}

# Prints the lines of the given files, less comments and blanks.
settings() {
	sed -E '/^\s*(#|$)/d' "$@"
}

# stamped FILE KEY: did the step that writes FILE finish, with these inputs?
stamped() {
	[[ -f $1 && $(<"$1") == "$2" ]]
}

# locked FILE WHAT COMMAND...: runs COMMAND while no other clone works on WHAT.
locked() {
	local file=$1 what=$2 fd
	shift 2
	mkdir -p "$(dirname "$file")"
	exec {fd}>>"$file"
	if ! flock -n "$fd"; then
		say "waiting for another build of $what"
		flock "$fd"
	fi
	"$@"
	exec {fd}>&-
}

# logged LOG WHAT PROGRESS COMMAND...: runs a long COMMAND with its output in LOG, and reports
# now and then what the function PROGRESS makes of LOG.
logged() {
	local log=$1 what=$2 progress=$3 start=$SECONDS status=0 ticks reporter
	shift 3
	mkdir -p "$(dirname "$log")"
	say "$what (log: $log)"
	# The reporter ends when its input closes, however this process ends.
	exec {ticks}> >(
		while read -r -t "$PROGRESS_SECONDS"; (($? > 128)); do
			say "  $((SECONDS - start)) s: $("$progress" "$log")"
		done
	)
	reporter=$!
	"$@" >"$log" 2>&1 </dev/null {ticks}>&- || status=$?
	exec {ticks}>&-
	wait "$reporter" || true
	if ((status)); then
		tail -n 40 "$log" >&2
		die "failed: $what. The whole log is $log; the same command resumes."
	fi
}

last_line() {
	tail -n 1 "$1" | cut -c 1-100
}

# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# What every test script may use, on the host and in the guest.

# The exit status of a test that does not apply, as in Automake.
readonly EXIT_SKIP=77

# fail MESSAGE...: ends the test, naming the line of the test script that failed.
fail() {
	local frame=1
	while [[ ${BASH_SOURCE[frame]:-} == */tests/lib/* ]]; do ((++frame)); done
	echo "${BASH_SOURCE[frame]:-}:${BASH_LINENO[frame - 1]}: $*" >&2
	exit 1
}

# skip REASON...
skip() {
	echo "$*"
	exit "$EXIT_SKIP"
}

# assert_eq ACTUAL EXPECTED [WHAT]
assert_eq() {
	[[ $1 == "$2" ]] || fail "${3:-value}: got '$1', expected '$2'"
}

# assert_contains TEXT PART
assert_contains() {
	[[ $1 == *"$2"* ]] || fail "expected '$2' in: $1"
}

# assert_matches TEXT REGEX
assert_matches() {
	[[ $1 =~ $2 ]] || fail "expected a match for '$2' in: $1"
}

# assert_that 'ARITHMETIC' [WHAT], such as: assert_that "$after > $before" jumps
assert_that() {
	(($1)) || fail "${2:-assertion}: not true that $1"
}

# assert_fails PART COMMAND...: COMMAND must fail, and say PART. Use this for `! COMMAND`, which
# `set -e` ignores.
assert_fails() {
	local part=$1 output
	shift
	if output=$("$@" 2>&1); then
		fail "should have failed: $*"$'\n'"$output"
	fi
	assert_contains "$output" "$part"
}

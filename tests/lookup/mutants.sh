# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# For a guest whose kernel has mutants.patch.

readonly PARAMETERS=/sys/module/lookup_hook/parameters

# caught MUTANT COMMAND...: with MUTANT, COMMAND must fail because a result was wrong.
caught() {
	echo "$1" >"$PARAMETERS/mutant"
	assert_fails MISMATCH "${@:2}"
	echo none >"$PARAMETERS/mutant"
	echo "caught: $1"
}

# delay MILLISECONDS: holds up each peek, chmod and change with no dentry, and each create or unlink
# between the index and the dentry.
delay() {
	echo "$1" >"$PARAMETERS/delay_ms"
}

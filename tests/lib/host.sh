# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# What tests on the host may use. Each starts in an empty directory, TMP; the checkout is CHECKOUT.

# guest COMMAND: boots what the runner has built. Settings go before it: PMEM=dev guest 'ls'.
# The exit statuses are those of vm/run.
guest() {
	CMD=$1 "$CHECKOUT/vm/run"
}

# guest_until_reset COMMAND: COMMAND must end by cutting the power, with the kernel untroubled.
guest_until_reset() {
	local status=0
	guest "$1" || status=$?
	assert_eq "$status" 123 "the status of a guest that is reset"
}

# enter COMMAND...: runs COMMAND in the build root, in the checkout.
enter() {
	"$CHECKOUT/vm/enter" "$@"
}

# readme_command START: prints the commands in the README's code blocks that start so.
readme_command() {
	awk -v "start=$1" '/^```/ { inside = !inside; next } inside && substr($0, 1, length(start)) == start' \
		"$CHECKOUT/README.md" | grep .
}

before_tests() {
	:
}

# A process on the host can always be killed.
stuck() {
	:
}

after_test() {
	:
}

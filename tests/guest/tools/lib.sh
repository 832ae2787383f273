# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# What the tests of the tools share.

# status COMMAND...: prints COMMAND's exit status, and sends its output to standard error.
status() {
	"$@" >&2 && echo 0 || echo $?
}

# destroy_inode NUMBER
destroy_inode() {
	dd if=/dev/zero of="$DEV" bs=256 seek="$1" count=1 conv=notrunc,fsync status=none
}

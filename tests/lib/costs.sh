# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Prints what a case of form-cases costs on the file system that the device holds.

# costs TYPE CASE
costs() (
	mount -t "$1" -o dax "$DEV" "$MNT"
	cd "$MNT" || exit
	form-cases "$2"
	leave_fs
)

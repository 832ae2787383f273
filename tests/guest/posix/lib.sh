# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# What the tests of file system behaviour share.

# shellcheck source=../../lib/fs.sh
. "${BASH_SOURCE[0]%/*}/../../lib/fs.sh"

# run_case PROGRAM CASE: runs a case of tests/programs/PROGRAM-cases.c, which may unmount MNT.
run_case() {
	cd "$TMP" || return
	env -C "$MNT" "$1-cases" "$2"
	cd "$MNT" || return
}

# run_cases PROGRAM CASE...: gives each case a new file system.
run_cases() {
	local name
	for name in "${@:2}"; do
		enter_new_fs
		run_case "$1" "$name"
		leave_sound_fs
	done
}

# as_user ID COMMAND...
as_user() {
	setpriv --reuid "$1" --regid "$1" --clear-groups "${@:2}"
}

# run_pjdfstest ALLOW_REMOUNT [PATTERN]: prints all but the lines of the tests that pass.
run_pjdfstest() {
	sed "s/^\[settings\]/&\nallow_remount = $1/" "${BASH_SOURCE[0]%/*}/pjdfstest.toml" >"$TMP/settings"
	NO_COLOR=1 pjdfstest -c "$TMP/settings" -p "$MNT" -s "$TMP" "${@:2}" 2>&1 | grep -v ' ok$' || true
}

# run_fsx OPERATIONS SEED
run_fsx() {
	assert_contains "$(fsx -f "${BASH_SOURCE[0]%/*}/fsx.toml" -N "$1" -S "$2" -P "$TMP" "fsx$2")" A-OK
}

# poison BYTE: marks the sector there as bad, until the test ends.
poison() {
	trap forget_poison EXIT
	echo "$(($1 / 512)) 1" >"/sys/block/${DEV##*/}/badblocks"
}

forget_poison() {
	cd /
	umount -q "$MNT" || true
	ndctl disable-namespace namespace0.0
	ndctl enable-namespace namespace0.0
}

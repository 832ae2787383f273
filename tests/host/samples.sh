# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The programs in samples/.
# shellcheck disable=SC2016 # The guest expands these.

export PMEM=device PMEM_SIZE=256M MEM=1G

test_the_log_the_replaced_file_and_the_mirror_survive_a_power_cut() {
	local lines
	# With no timer, only what the samples make durable is. The log commits the replacements that
	# came before each of its page faults, and so cuts them at places of its choosing.
	guest_until_reset 'set -e; mkfs.pmfs_rs -q /dev/pmem0; mount -t pmfs_rs -o persist_ms=86400000 /dev/pmem0 /mnt
		mkdir -p tree/a; echo one >tree/a/b; echo two >tree/a%2Fb
		flat-mirror tree /mnt/mirror; echo three >tree/a/b; flat-mirror tree /mnt/mirror
		install -m 600 /dev/null /mnt/file; yes 0 | head -c 100000 | replace-file /mnt/file
		for n in {1..9}; do yes $n | head -c 100000 | replace-file /mnt/file; done &
		seq -f %0999g 100000 | map-sync-log append /mnt/log | { head -n 3000 >/dev/null; echo b >/proc/sysrq-trigger; }' >before
	assert_eq "$(<before)" $'2 files, 2 copied\n2 files, 1 copied'

	SHARE=. guest 'set -e; mount -t pmfs_rs /dev/pmem0 /mnt; cd /mnt
		map-sync-log print log >/share/log; cp -p file /share; grep -r . mirror | sort >/share/mirror
		! map-sync-log append /tmp/log </dev/null 2>/share/refusal'
	lines=$(wc -l <log)
	assert_that "$lines >= 3000" "the lines that were acknowledged"
	cmp log <(seq -f %0999g "$lines")
	assert_eq "$(sort -u file | wc -l) $(stat -c '%s %a' file)" '1 100000 600' "versions, size and mode of the file"
	assert_eq "$(<mirror)" $'mirror/a%252Fb:two\nmirror/a%2Fb:three'
	assert_contains "$(<refusal)" 'MAP_SYNC needs a DAX file system'
}

test_the_small_calls_are_served_in_a_coffer() {
	[[ ${ARCH:-x86_64} != @(arm64|aarch64) ]] || skip "the library needs x86-64"
	guest 'set -e; mkfs.pmfs_rs -q /dev/pmem0; mount -t pmfs_rs -o coffers /dev/pmem0 /mnt
		pmfs coffer new /mnt/c; pmfs run small-calls /mnt/c/log; sync -f /mnt; pmfs stats --json' >said
	assert_matches "$(<said)" '^40000 calls, .* each.*"coffer_served_calls": ?3[0-9]{4}'
}

test_the_page_store_has_no_torn_page_after_a_power_cut() {
	guest_until_reset 'set -e; mkfs.pmfs_rs -q /dev/pmem0; mount -t pmfs_rs /dev/pmem0 /mnt
		page-store twice /mnt/db; while page-store atomic /mnt/db; do :; done & sleep 2; echo b >/proc/sysrq-trigger' >said
	assert_matches "$(<said)" '^[0-9]+ ns for each page'
	assert_eq "$(guest 'set -e; mount -t pmfs_rs /dev/pmem0 /mnt; page-store check /mnt/db')" 'no page is torn'
}

test_the_two_views_differ_until_the_persister_has_run() {
	diff - <(guest two-views) <<-EOF
		after rm b; touch c
		  latest  consistent
		  a       a
		  -       b
		  c       -
		  d       d
		after the persister has run
		  latest  consistent
		  a       a
		  c       c
		  d       d
	EOF
}

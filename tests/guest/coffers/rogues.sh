# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# A borrower that breaks the rules hurts only its coffer. tests/programs/rogue-cases.c has them.
# boot: MEM=1G PMEM_SIZE=256M
# shellcheck source=lib.sh
. "${BASH_SOURCE[0]%/*}/lib.sh"

readonly ROUNDS=${ROUNDS:-6}

# rogue CASE
rogue() {
	as_owner env -C "$COFFER" rogue-cases "$1"
}

new_victim() {
	pmfs coffer new --limit 16M "$COFFER"
	chown "$OWNER:$OWNER" "$COFFER"
	as_owner cp -r /src/samples /src/vm/config "$COFFER"
	ln -s samples "$COFFER/symlink"
}

# With errors=panic, damage that got out would end the guest.
enter_shared_fs() {
	export FS_OPTIONS=coffers,errors=panic
	stain_device
	enter_new_fs
	pmfs coffer new neighbour
	yes secret | head -c 3M | tee neighbour/file >file || true
	chmod 600 file neighbour/file
	new_victim
}

check_the_rest() {
	cmp file neighbour/file
	touch file neighbour/file
	sync -f .
	assert_eq "$(health errors_count)" 0
}

# survive CASE
survive() {
	local seed
	enter_shared_fs
	for ((seed = 0; seed < ROUNDS; seed++)); do
		SEED=$seed rogue "$1"
		find coffer -exec stat -c '%u %A' {} + >"$TMP/found" 2>/dev/null || true
		assert_eq "$(grep -Ev "^$OWNER [-dlps][-rwx]{9}$" "$TMP/found" || true)" '' "what grants a right"
		assert_eq "$(timeout 20 grep -rlsD skip secret coffer || true)" ''
		as_owner pmfs run --eager sh -c 'cd coffer; cp -r samples copy; mv copy config; rm -rf config' &>/dev/null || true
		check_the_rest
		pmfs coffer remove --force coffer
		new_victim
	done
	leave_sound_fs
}

test_one_that_scribbles_on_the_coffer() {
	survive scribble_on_the_coffer
}

test_one_that_scribbles_on_the_call_log() {
	survive scribble_on_the_shared_memory
}

test_one_that_lies() {
	survive lie
}

test_one_that_asks_from_bad_addresses() {
	enter_shared_fs
	rogue ask_from_bad_addresses
	leave_sound_fs
}

test_one_that_takes_and_reads_all_that_it_can() {
	enter_shared_fs
	yes secret | head -c 100M >gone || true
	rm gone
	sync -f .
	assert_eq "$(rogue take_and_read_all)" 16 "the mebibytes that it has got"
	check_the_rest
	leave_sound_fs
}

test_one_that_tries_to_keep_the_pages() {
	enter_shared_fs
	rogue try_to_keep_the_pages
	diff -r /src/samples coffer/samples
	leave_sound_fs
}

test_one_that_never_gives_back() {
	local action
	enter_shared_fs
	for action in 'ls coffer' 'sync -f .' "fsfreeze -f $MNT; fsfreeze -u $MNT" \
		"mount -o remount,ro $MNT; mount -o remount,rw $MNT"; do
		start_until_ready setpriv --reuid "$OWNER" rogue-cases never_give_back
		timeout 30 sh -ec "$action" >/dev/null
		diff -r /src/samples coffer/samples
		kill "$borrower"
	done
	assert_eq "$(counter coffer_forced_recalls)" 4
	# A loan alone does not keep the mount busy.
	start_until_ready setpriv --reuid "$OWNER" rogue-cases hold_only_the_loan
	leave_sound_fs
}

test_only_its_owner_borrows_and_only_if_nothing_would_be_hidden() {
	enter_shared_fs
	chmod 777 coffer
	assert_eq "$(as_user 1001 env -C coffer rogue-cases ask)" EPERM
	assert_eq "$(env -C coffer rogue-cases ask)" EPERM
	assert_eq "$(as_owner --no-new-privs env -C coffer rogue-cases ask)" EPERM
	mkdir "$TMP/read-only" "$TMP/part"
	mount --bind -o ro "$MNT" "$TMP/read-only"
	assert_eq "$(as_owner env -C "$TMP/read-only/coffer" rogue-cases ask)" EROFS
	mount --bind coffer/samples "$TMP/part"
	assert_eq "$(as_owner env -C "$TMP/part" rogue-cases ask)" EACCES
	mount -t tmpfs tmpfs coffer/config
	assert_eq "$(rogue ask)" EBUSY
	umount coffer/config
	ln coffer/samples/README.md coffer/link
	mount --bind file coffer/samples/README.md
	assert_eq "$(rogue ask <coffer/link)" EBUSY
	umount coffer/samples/README.md
	assert_eq "$(rogue ask)" lent
}

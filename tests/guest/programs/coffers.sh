# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Real programs in a coffer, under `pmfs run` as users give it.
# slow: real programs, which `make programs` installs
# architectures: amd64
# timeout: 1800
# shellcheck source=../coffers/lib.sh
. "${BASH_SOURCE[0]%/*}/../coffers/lib.sh"

# sqlite MODE ROWS: commits each row alone.
sqlite() {
	seq "$2" | sed "s/.*/INSERT INTO t VALUES (printf('%500d', &));/" |
		pmfs run sqlite3 -bail -cmd '.timeout 600000' -cmd "PRAGMA journal_mode=$1" coffer/db >/dev/null
}

# check_database ROWS
check_database() {
	assert_eq "$(sqlite3 coffer/db 'PRAGMA integrity_check; SELECT count(*) FROM t' | xargs)" "ok $1"
}

test_sqlite() {
	local other
	enter_new_coffer
	sqlite3 coffer/db 'CREATE TABLE t (text)'
	sqlite DELETE 500
	assert_served 5000
	sqlite DELETE 200 &
	other=$!
	sqlite DELETE 200
	wait "$other"
	# Its index is a shared mapping, so the kernel serves these.
	sqlite WAL 200
	reenter_sound_fs
	check_database 1100
}

test_sqlite_while_the_coffer_is_recalled() {
	local rows
	enter_new_coffer
	sqlite3 coffer/db 'CREATE TABLE t (text)'
	while sleep 0.05; do sync -f "$MNT"; done &
	PMFS_EAGER=1 sqlite DELETE 1000
	kill "$!"
	assert_that "$(counter coffer_recalls_sync) > 10" "the recalls"
	check_database 1000
	seq 1000000 | sed "s/.*/INSERT INTO t VALUES (&); SELECT &;/" |
		{ timeout -s KILL 10 pmfs run sqlite3 coffer/db >"$TMP/said" || true; } || true
	rows=$(sqlite3 coffer/db 'SELECT count(*) - 1000 FROM t')
	assert_that "$rows > 0 && $rows >= $(wc -l <"$TMP/said")" "the rows that outlive a kill"
	check_database $((1000 + rows))
}

test_rocksdb() {
	local bench=(db_bench --db=coffer/db --num=20000 --seed=1 --write_buffer_size=500000)
	enter_new_coffer
	pmfs run "${bench[@]}" --benchmarks=fillseq,overwrite,compact,readrandom &>"$TMP/said"
	assert_contains "$(<"$TMP/said")" '(20000 of 20000 found)'
	assert_served 30000
	reenter_sound_fs
	assert_contains "$("${bench[@]}" --use_existing_db --benchmarks=verifychecksum,readrandom 2>&1)" '(20000 of 20000 found)'
}

test_git() {
	export GIT_{AUTHOR,COMMITTER}_{NAME=test,EMAIL=test@localhost}
	cp -r /src/rust origin
	git init -q origin
	git -C origin add -A
	git -C origin commit -qm First
	enter_new_coffer
	pmfs run git clone -q "file://$TMP/origin" coffer/clone
	pmfs run find coffer/clone -name '*.rs' -exec sed -i 1d {} +
	pmfs run git -C coffer/clone commit -qam Second
	pmfs run git -C coffer/clone checkout -q HEAD^
	pmfs run git -C coffer/clone gc -q
	# It maps its packs and its index, and the kernel serves it meanwhile.
	assert_served "$(git -C "$TMP/origin" ls-files | wc -l)"
	reenter_sound_fs
	git -C coffer/clone fsck --full --strict
	assert_eq "$(pmfs run git -C coffer/clone status --porcelain)" ''
	diff -r -x .git coffer/clone "$TMP/origin"
}

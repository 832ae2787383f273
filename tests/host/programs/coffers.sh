# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# slow: it builds the differential test again, with calls that the library can see
# timeout: 3600

# Nothing is lent while a file is mapped, so the first scripts map none.
# shellcheck disable=SC2016 # The guest expands these.
test_a_coffer_under_pmfs_run_answers_as_ext4_does() {
	enter cargo build --quiet -p fs-differ --features libc
	enter cat /out/cargo/debug/fs-differ >fs-differ
	chmod +x fs-differ
	SHARE=. MEM=1G PMEM_SIZE=512M TIMEOUT=3000 guest 'set -e; DEV=/dev/pmem0; cp /share/fs-differ /run; PATH=/run:$PATH
		. /src/tests/guest/differential/lib.sh
		mount_both 200
		mount -o remount,coffers $OURS
		differ --coffers --scripts 6 --steps 800 --keep-going --skip Map
		grep coffer_served_calls /sys/kernel/debug/pmfs_rs/pmem0p1/counters >/share/served
		differ --coffers --seed 11 --scripts 3 --steps 800 --remount "$REMOUNT"
		unmount_both'
	assert_that "$(cut -d ' ' -f 2 served) > 3000" "the calls that were served"
}

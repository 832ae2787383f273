# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Large files cost about what they do on ext4, and many attributes what they do on XFS. A nanosecond
# is an instruction here.
# boot: MEM=1G PMEM_SIZE=1536M ICOUNT=1
# kernels: fast

# shellcheck source=../posix/lib.sh
. "${BASH_SOURCE[0]%/*}/../posix/lib.sh"
# shellcheck source=../../lib/costs.sh
. "${BASH_SOURCE[0]%/*}/../../lib/costs.sh"

# assert_near PEER CASE: the device holds the peer.
assert_near() {
	local name theirs ours
	costs "$1" "$2" >theirs
	mkfs.pmfs_rs -fq "$DEV"
	costs pmfs_rs "$2" >ours
	paste theirs ours | tee both
	assert_that "$(wc -l <both) >= 2" 'the costs are printed'
	while read -r name theirs _ ours; do
		# ext4 has one extent where we have 512 slots.
		[[ $name != seek ]] || theirs=$((theirs * 10))
		assert_that "$ours <= 2 * $theirs" "$name"
	done <both
}

test_a_gibibyte_costs_at_most_twice_what_it_does_on_ext4() {
	mkfs.ext4 -qF -b 4096 -E lazy_itable_init=0 "$DEV"
	assert_near ext4 print_large_costs
}

test_one_of_a_thousand_attributes_costs_at_most_twice_what_it_does_on_xfs() {
	mkfs.xfs -qf -m reflink=0 "$DEV"
	assert_near xfs print_attribute_costs
}

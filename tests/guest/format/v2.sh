# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Devices written in format version 2 open, whole.
# boot: PMEM_SIZE=1088M MEM=1G
# timeout: 600

# shellcheck source=lib.sh
. "${BASH_SOURCE[0]%/*}/lib.sh"

# assert_listed NAME DIRECTORY [LINES TO LEAVE OUT]
assert_listed() {
	"$FORMAT/v2/describe" "$2" >found
	diff <(grep -av "${3:-^$}" "$FORMAT/v2/$1.listing") <(grep -av "${3:-^$}" found)
}

# opens NAME [LINES THAT A WRITABLE MOUNT CHANGES]
opens() {
	opens_in_the_tools v2 "$1" '^identity\|^project'
	copy_to_device
	mount -t pmfs_rs -o ro "$DEV" "$MNT"
	assert_listed "$1" "$MNT"
	cycle_mount noatime
	assert_listed "$1" "$MNT" "${2:-}"
	pmfs scrub "$MNT"
	use_and_empty
}

test_an_image_with_every_structure_opens() {
	opens clean
}

test_an_image_that_was_cut_in_a_batch_opens() {
	# The batch leaves an orphan of user 17, which shares the nodes of a/run.
	opens cut "^identity \(#17,\|#1017,\|extents './a/run'\)"
}

test_an_image_with_notes_and_a_batch_to_undo_opens() {
	opens notes
}

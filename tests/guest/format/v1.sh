# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Devices written in format version 1 open, whole. Neither the images nor their listings may change.
# boot: PMEM_SIZE=1088M MEM=1G

# shellcheck source=lib.sh
. "${BASH_SOURCE[0]%/*}/lib.sh"

# assert_listed NAME DIRECTORY [LINES TO LEAVE OUT]
assert_listed() {
	"$FORMAT/describe" "$2" >found
	diff <(expected "$1" "$2" | grep -av "${3:-^$}") <(grep -av "${3:-^$}" found)
}

# expected NAME DIRECTORY: the listings count the blocks of pages alone. To those, stat adds one for a
# directory, and those of the attributes, each of which has four bytes beside its name and value.
expected() {
	LC_ALL=C awk '
		FILENAME == ARGV[1] {
			if (sub(/^# file: /, "")) file = "\047" ($0 == "." ? "" : "./") $0 "\047"
			else if (NF) bytes[file] += 4 + index($0, "=") - 1 + (length($0) - index($0, "=") - 2) / 2
			next
		}
		$1 != "identity" && NF > 4 && $(NF - 3) ~ /^4[0-9a-f]{3}$/ { directory[$1] }
		$1 == "identity" && (extra = ($2 in directory) + int((bytes[$2] + 511) / 512)) { $(NF - 2) += extra }
		{ print }' <(cd "$2" && getfattr -RPhdm - -e hex . && echo) "$FORMAT/v1/$1.listing"
}

opens() {
	opens_in_the_tools v1 "$1" '^identity'
	copy_to_device
	assert_fails 'no quotas' mount -t pmfs_rs -o usrquota "$DEV" "$MNT"
	mount -t pmfs_rs -o ro "$DEV" "$MNT"
	assert_listed "$1" "$MNT"
	assert_contains "$(pmfs info --json "$DEV")" '"version":1'
	cycle_mount noatime
	assert_listed "$1" "$MNT"
	until [[ $(pmfs info --json "$DEV") == *'"upgrading":false'* ]]; do sleep 1; done
	umount "$MNT"
	assert_contains "$(pmfs info --json "$DEV")" '"version":2'
	pmfs check -f -n "$DEV"
	mount -o noatime "$DEV" "$MNT"
	assert_listed "$1" "$MNT"
	use_and_empty
}

test_an_image_with_every_structure_opens() {
	opens clean
}

test_an_image_that_was_cut_in_a_batch_opens() {
	opens cut
}

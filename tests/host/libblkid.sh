# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The patch in packaging/util-linux/, on Debian's source. `blkid` is Debian's own program, and
# `build/blkid` the patched one.
# architectures: amd64
# slow: downloads util-linux and builds libblkid
# timeout: 900

readonly UUID=0f1e2d3c-4b5a-4978-8695-a4b3c2d1e0f9
# What blkid returns when it finds nothing.
readonly NOT_FOUND=2

# There is one test, so that there is one build.
test_the_patched_blkid_and_wipefs_know_the_format() {
	local out
	"$CHECKOUT/vm/build" packages patched
	out=$("$CHECKOUT/vm/build" products)
	enter env "PATH=/out${STAGE#"$out"}/bin:/usr/sbin:/usr/bin" bash -O inherit_errexit -euo pipefail -c \
		'. /src/tests/lib/assert.sh; . /src/tests/lib/patched.sh; . /src/tests/host/libblkid.sh; build_and_check'
}

# All that follows runs in the build root.
build_and_check() {
	work=$(mktemp -d)
	trap 'rm -rf "$work"' EXIT
	cd "$work" || exit
	build_util-linux
	check_debians_blkid
	check_tags
	check_other_signatures
	check_bad_checksum
	check_wipefs
	check_with_the_patchs_own_test
}

# make_image [OPTION...]: makes `image`, of 4096 pages.
make_image() {
	rm -f image
	pmfs mkfs -q -U "$UUID" "$@" image 16M
}

# poke OFFSET BYTES: BYTES may have printf's escapes.
poke() {
	printf %b "$2" | dd of=image bs=1 seek=$(($1)) conv=notrunc status=none
}

# tags BLKID [OPTION...]: prints what that program finds in `image`, sorted, on one line.
tags() {
	"$@" -p -o export image | sed /^DEVNAME=/d | sort | paste -sd ' '
}

# assert_nothing_found WHEN
assert_nothing_found() {
	local program status
	for program in blkid build/blkid; do
		status=0
		"$program" -p image || status=$?
		assert_eq "$status" "$NOT_FOUND" "the status of $program $1"
	done
}

check_debians_blkid() {
	make_image -L data
	assert_eq "$(tags blkid)" 'TYPE=sysv USAGE=filesystem' "what Debian's blkid finds"
}

check_tags() {
	local version full
	make_image -L data
	version=$(od -An -tu4 -j8 -N4 image | tr -d ' ')
	assert_eq "$(tags build/blkid)" "BLOCK_SIZE=4096 FSBLOCKSIZE=4096 FSLASTBLOCK=4096 FSSIZE=16777216 \
LABEL=data TYPE=pmfs_rs USAGE=filesystem UUID=$UUID VERSION=$version"
	assert_eq "$(build/blkid -c /dev/null -o value -s TYPE image)" pmfs_rs "the type without -p"

	# The checksum does not cover the version.
	poke 8 '\x01\x01'
	assert_eq "$(tags build/blkid -s VERSION)" VERSION=257
	poke 8 '\x01\x00'
	poke 0x3f8 '\0\0\0\0'
	assert_eq "$(tags build/blkid -s TYPE -s VERSION)" 'TYPE=pmfs_rs VERSION=1'

	make_image
	assert_eq "$(tags build/blkid -s TYPE -s LABEL)" TYPE=pmfs_rs "the tags with no label"
	full=$(printf %064d 7)
	make_image -L "$full"
	poke 192 beyond
	assert_eq "$(tags build/blkid -s LABEL)" "LABEL=$full"
}

check_other_signatures() {
	# A count of used pages that is Xenix's magic number.
	make_image
	poke 0x800 '\x2b\x55\x44'
	assert_eq "$(tags build/blkid -s TYPE)" TYPE=pmfs_rs

	rm image
	truncate -s 16M image
	poke 0x800 '\x2b\x55\x44'
	assert_eq "$(tags build/blkid -s TYPE)" TYPE=xenix
	poke 0x800 '\0\0\0'
	poke 0x3b8 unix
	poke 0x3f8 '\x20\x7e\x18\xfd'
	assert_eq "$(tags build/blkid)" 'LABEL=unix TYPE=sysv USAGE=filesystem'
}

# Only wipefs accepts a bad checksum. The replica is intact throughout.
check_bad_checksum() {
	local offset
	for offset in 16 191; do
		make_image
		poke "$offset" X
		assert_eq "$(tags build/blkid)" 'TYPE=sysv USAGE=filesystem' "the tags with byte $offset damaged"
	done
	assert_eq "$(build/wipefs -i -O TYPE image)" $'pmfs_rs\nsysv' "what wipefs lists"
	poke 0x3f8 '\0\0\0\0'
	assert_nothing_found "with a bad checksum and no other signature"
}

check_wipefs() {
	make_image
	build/wipefs -a image
	assert_nothing_found "after wipefs"

	make_image
	poke 16 X
	build/wipefs -a image
	assert_nothing_found "after wipefs, with a bad checksum"
	assert_eq "$(build/wipefs image)" "" "what wipefs left"
}

check_with_the_patchs_own_test() {
	assert_contains "$(source/tests/ts/blkid/pmfs_rs "--srcdir=$PWD/source" "--builddir=$PWD/build" --show-diff)" '... OK'
}

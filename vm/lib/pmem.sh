# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The files behind the guest's NVDIMMs: the device's bytes, then its namespace labels.

readonly MIB=$((1 << 20))
readonly LABEL_BYTES=$((2 * MIB))
# The kernel aligns namespaces to this.
readonly PMEM_STEP=$((16 * MIB))
# On arm64, it cannot set up a namespace of one or more sections and a part of another.
readonly ARM64_SECTION=$((128 * MIB))
readonly PMEM_MIN=$((2 * PMEM_STEP))
readonly PMEM_MAX=$((256 << 30))

# size_in_bytes NAME VALUE: reads 4G, 4GiB, 4g and the like. A bare number counts MiB, as in QEMU.
size_in_bytes() {
	local units=kmgt
	[[ ${2,,} =~ ^([0-9]{1,6})(([kmgt])(i?b)?)?$ ]] || die "$1=$2 is not a size such as 256M or 4G"
	units=${units%%"${BASH_REMATCH[3]:-m}"*}
	echo $((10#${BASH_REMATCH[1]} << 10 * (${#units} + 1)))
}

# Prints the size of a new device's file.
new_pmem_bytes() {
	local size=${PMEM_SIZE:-4G} bytes step=$PMEM_STEP
	bytes=$(size_in_bytes PMEM_SIZE "$size") || exit
	((bytes >= PMEM_MIN && bytes <= PMEM_MAX)) || die "PMEM_SIZE=$size is not between 32M and 256G"
	# shellcheck disable=SC2154 # From arch.sh.
	[[ $arch != arm64 ]] || ((bytes < ARM64_SECTION)) || step=$ARM64_SECTION
	echo $(((bytes + step - 1) / step * step + LABEL_BYTES))
}

# Is FILE an NVDIMM's, or still blank? Making a namespace on anything else would destroy it.
is_pmem_file() {
	local size
	size=$(stat -L -c %s "$1")
	((size >= PMEM_MIN + LABEL_BYTES && size % LABEL_BYTES == 0)) || return 1
	cmp -s -n 15 -i "$((size - LABEL_BYTES)):0" "$1" <(echo NAMESPACE_INDEX) ||
		cmp -s -n "$PMEM_STEP" "$1" /dev/zero
}

# claim_pmem FILE NEW_BYTES: creates FILE if need be, and keeps other guests off it until we exit.
claim_pmem() {
	local file=$1 fd
	[[ ! -e $file || -f $file ]] || die "$file is not a regular file, so it cannot hold an NVDIMM"
	exec {fd}>>"$file" || die "cannot create $file"
	flock -n "$fd" || die "$file is already in use as a guest's NVDIMM"
	[[ -s $file ]] || truncate -s "$2" "$file"
	is_pmem_file "$file" ||
		die "$file is not an NVDIMM's file, and is left as it is. Name a new file; to use an image," \
			"share it with SHARE= and copy it to /dev/pmem0."
	[[ -z ${PMEM_SIZE:-} || $(stat -L -c %s "$file") == "$2" ]] ||
		say "$file exists, so it keeps its size in spite of PMEM_SIZE"
}

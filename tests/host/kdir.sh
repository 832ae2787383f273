# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# `make KDIR=`: building for the user's own kernel. packaging/ tests it for Debian's.
# kernels: fast debug unpatched
# timeout: 600

# Makes `kernel`, which has the guest's configuration less the given options, and nothing else.
kernel_without() {
	local built
	built=$("$CHECKOUT/vm/build" kernel)
	mkdir -p kernel
	grep -vE "^CONFIG_($1)=" "$built/build/.config" >kernel/.config
}

kernel_rustc() {
	sed -n 's/^CONFIG_RUSTC_VERSION_TEXT="\(.*\)"$/\1/p' kernel/.config
}

build() {
	make -s -C "$CHECKOUT" LLVM=1 "KDIR=$TMP/kernel" "BUILD=$TMP/build" "$@"
}

test_each_missing_option_is_named() {
	local option
	for option in RUST FS_DAX MODULES FS_POSIX_ACL BLK_DEV_PMEM PAGE_SIZE_4KB; do
		kernel_without "$option"
		assert_fails "lacks CONFIG_$option:" build
	done
	kernel_without 'RUST|FS_DAX'
	assert_fails 'lacks CONFIG_RUST:' build
	assert_fails 'lacks CONFIG_FS_DAX:' build
}

test_a_directory_that_is_no_kernel_is_refused() {
	assert_fails 'is not a directory' build
	mkdir kernel
	assert_fails 'has no .config' build
}

test_missing_metadata_and_another_compiler_are_explained() {
	kernel_without NOTHING
	assert_fails 'no rust/libkernel.rmeta' build
	install -D /dev/null kernel/rust/libkernel.rmeta
	printf '#!/bin/sh\necho rustc 1.0.0\n' | install /dev/stdin rustc
	assert_fails 'but this is rustc 1.0.0' build "RUSTC=$TMP/rustc" BINDGEN=true
	assert_fails "apt install 'rustc=$(kernel_rustc | cut -d ' ' -f 2)*'" build "RUSTC=$TMP/rustc"
}

test_another_version_of_linux_is_refused() {
	kernel_without NOTHING
	sed -i -E 's|^(# Linux/\S+) \S+|\1 6.12.9|' kernel/.config
	assert_fails 'is Linux 6.12.9, and the modules need 7.3 or 7.2' build
}

# Headers with no metadata, from a kernel that GCC built, as Debian's are.
test_what_the_metadata_needs_is_named() {
	local version tools=("RUSTC=$TMP/rustc" BINDGEN=true)
	kernel_without CC_IS_CLANG
	touch kernel/Module.symvers
	version=$(awk '/^# Linux/ { print $3 }' kernel/.config)
	assert_fails "apt install 'rustc=" build RUSTC=absent
	printf '#!/bin/sh\necho "%s"\n' "$(kernel_rustc)" | install /dev/stdin rustc
	assert_fails 'apt install bindgen' build "${tools[@]}" BINDGEN=absent
	assert_fails "apt install 'linux-source-${version%.*}=$version-*'" build "${tools[@]}" "LINUX_SOURCE=$TMP/absent"

	mkdir linux
	printf 'VERSION = 7\nPATCHLEVEL = 1\nSUBLEVEL = 2\n' >linux/Makefile
	tar -c -f linux.tar linux
	assert_fails 'linux.tar is Linux 7.1.2' build "${tools[@]}" "LINUX_SOURCE=$TMP/linux.tar"
	# shellcheck disable=SC2086,SC2183 # The version's three parts.
	printf 'VERSION = %s\nPATCHLEVEL = %s\nSUBLEVEL = %s\n' ${version//./ } >linux/Makefile
	assert_fails "apt install 'rust-src=" build "${tools[@]}" "LINUX_SOURCE=$TMP/linux"
}

# The guest's headers, with the option struck out, stand in for a kernel without the patch.
test_an_ordinary_user_builds_pmfs_rs_alone_without_the_patch() {
	local built output command
	command=$(readme_command 'make LLVM=1 KDIR=/path/to/built/kernel')
	built=$("$CHECKOUT/vm/build" kernel)
	# shellcheck disable=SC2016 # The inner shell expands these.
	output=$(enter bash -ec '
		work=$(mktemp -d)
		trap "rm -rf $work" EXIT
		mkdir "$work"/{kernel,source}
		cp -as "$1"/build/. "$work/kernel"
		cp --remove-destination "$1/build/Makefile" "$work/kernel"
		sed -i /CONFIG_VFS_LOOKUP_HOOK/d "$work"/kernel/{.config,include/config/auto.conf}
		cp -r Makefile Kbuild rust packaging "$work/source"
		chown -hR nobody "$work" && cd "$work/source"
		setpriv --reuid nobody --regid nogroup --clear-groups sh -c "${2/KDIR=*/KDIR=$work/kernel}"
		echo "modules:" build/*.ko' build "/cache/kernels/${built##*/}" "$command")
	assert_contains "$output" 'pmfs_rs.ko was built alone'
	assert_matches "$output" 'modules: build/pmfs_rs.ko$'
}

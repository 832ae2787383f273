# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# `make install`, and the configuration that `make kernel-package` derives.
# slow: builds the tools for release
# timeout: 1800
# shellcheck disable=SC2016 # The inner shell expands these.

test_install_honours_destdir_and_prefix_with_no_cargo_on_the_path() {
	local top="$TMP/a stage/opt/pmfs"
	mkdir bin
	ln -s /bin/false bin/cargo
	PATH=$TMP/bin:$PATH make -C "$CHECKOUT" install "DESTDIR=$TMP/a stage" PREFIX=/opt/pmfs
	assert_eq "$(ls "a stage")" opt
	truncate -s 64M image
	"$top/sbin/mkfs.pmfs_rs" image
	"$top/sbin/fsck.pmfs_rs" -fn image
	grep -F '"/opt/pmfs/bin/pmfs info' "$top"/lib/udev/rules.d/*.rules
	grep -x 'ExecStart=/opt/pmfs/bin/pmfs scrub --all' "$top/lib/systemd/system/pmfs-scrub.service"
	ls "$top/lib/systemd/system/pmfs-scrub.timer"
	ls "$top/lib/pmfs_rs/libpmfs_preload.so" "$top"/share/{man/man8/pmfs.8,bash-completion/completions/pmfs}
}

test_install_with_a_kernel_adds_the_modules() {
	local built files
	built=$("$CHECKOUT/vm/build" kernel)
	files=$(enter bash -ec '
		work=$(mktemp -d)
		trap "rm -rf $work" EXIT
		make install "KDIR=$1" "BUILD=$work/build" "DESTDIR=$work/stage" >&2
		find "$work/stage" -type f -printf "%P\n"' install "/cache/kernels/${built##*/}/build")
	assert_matches "$files" 'lib/modules/[^/]+/updates/pmfs_rs.ko'
	assert_contains "$files" usr/local/bin/pmfs
}

# Writes `derived`: Debian's configuration, as `make kernel-package` would use it.
derive_from_debian() {
	enter bash -o pipefail -ec 'cd "$(mktemp -d)" && trap "rm -r $PWD" EXIT
		apt-get -qq download linux-config-7.3 >&2
		dpkg-deb --fsys-tarfile ./*.deb | tar -xO --wildcards "*/config.amd64_none_amd64.xz" | xz -d' >debian
	CONFIG=debian "$CHECKOUT/packaging/kernel-package" --configure >derived
}

test_debians_configuration_gains_what_the_modules_need() {
	local option
	derive_from_debian
	for option in RUST=y VFS_LOOKUP_HOOK=y FS_DAX=y BLK_DEV_PMEM=m BTRFS_FS=m 'SYSTEM_TRUSTED_KEYS=""'; do
		grep -qx "CONFIG_$option" derived || fail "no CONFIG_$option"
	done
}

# No kernel is built, so the symbols that the modules import stay unchecked.
test_the_modules_compile_for_debians_configuration() {
	local output
	derive_from_debian
	output=$(enter flock /cache/linux/src.lock bash -ec '
		work=$(mktemp -d)
		trap "rm -rf $work" EXIT
		mkdir "$work/kernel"
		sed /CONFIG_DEBUG_INFO/d >"$work/kernel/.config"
		make -s -j "$(nproc)" -C /cache/linux/src LLVM=1 "O=$work/kernel" olddefconfig modules_prepare
		make -s LLVM=1 "KDIR=$work/kernel" "BUILD=$work/build" KBUILD_MODPOST_WARN=1' <derived)
	assert_matches "$output" 'built \S+/pmfs_rs.ko'
	assert_matches "$output" 'built \S+/vfs_bypass.ko'
}

test_bad_arguments_are_refused() {
	assert_fails 'absolute path' make -C "$CHECKOUT" install PREFIX=relative "DESTDIR=$TMP/stage"
	assert_fails 'name a kernel configuration' make -C "$CHECKOUT" kernel-package
	assert_fails 'is not a file' make -C "$CHECKOUT" kernel-package CONFIG=absent
	assert_fails '64-bit kernel' make -C "$CHECKOUT" kernel-package CONFIG=Makefile
}

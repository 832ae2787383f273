# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# What is built from this checkout: the modules, and the programs on the guest's PATH.

# shellcheck source=kernel.sh
. "$(dirname "${BASH_SOURCE[0]}")/kernel.sh"

# Outside test suites that Debian does not package.
readonly SUITES=(pjdfstest@0.2.2 fsx@0.3.2)

# make_modules DIRECTORY [MAKE ARGUMENT...]: builds against `kernel`, in DIRECTORY under `out`.
make_modules() {
	local directory=$1 key
	shift
	# Kbuild takes seconds to find that there is nothing to do.
	key=$({
		echo "$kernel $*"
		cd "$checkout" && find Kbuild rust -type f -print0 | LC_ALL=C sort -z | xargs -0 sha256sum
	} | digest)
	! stamped "$out/$directory/.key" "$key" || return 0
	stamped "$out/$directory/.kernel" "$kernel" || rm -rf "${out:?}/$directory"
	mkdir -p "$out/$directory"
	rm -f "$out/$directory/.key"
	echo "$kernel" >"$out/$directory/.kernel"
	say "building $directory"
	in_root make -s -C "/cache/$kernel/build" "${module_arguments[@]}" M=/src "MO=/out/$directory" -j "$jobs" \
		"$@" modules >&2 </dev/null || die "the modules did not build"
	echo "$key" >"$out/$directory/.key"
}

# ensure_modules KERNEL: sets `modules` to the directory that holds the .ko files.
ensure_modules() {
	local cfgs=${MODULE_CFGS:-} directory
	[[ $cfgs =~ ^[a-z0-9_\ ]*$ ]] || die "MODULE_CFGS takes lower-case names with spaces between"
	directory=modules/$1$foreign${cfgs:+-${cfgs// /-}}
	ensure_kernel "$1"
	modules=$out/$directory
	locked "$modules.lock" "these modules" make_modules "$directory" "MODULE_CFGS=$cfgs"
}

install_suites() {
	[[ ! -d $cache/$1 ]] || return 0
	logged "$cache/logs/suites.log" "building ${SUITES[*]}, about 3 minutes" last_line \
		in_root env CARGO_TARGET_DIR=/cache/suites/target \
		cargo install "${cargo_target[@]}" --locked --root "/cache/$1.partial" "${SUITES[@]}"
	mv "$cache/$1.partial" "$cache/$1"
	rm -rf "$cache/suites/target"
}

link_suites() {
	local suites
	suites=suites/$(digest <<<"${SUITES[*]}$foreign $(<"$root/.key")")
	[[ -d $cache/$suites ]] || locked "$cache/suites/lock" "the test suites" install_suites "$suites"
	ln -t "$1" "$cache/$suites"/bin/*
}

# link_rust_programs DIRECTORY: builds the guest's Rust programs and links them into DIRECTORY. If
# PROGRAMS is set, they are only those that it names, and pmfs. It may name libpmfs_preload.so.
link_rust_programs() {
	local built program only=()
	for program in ${PROGRAMS:+guest-relay pmfs $PROGRAMS}; do
		if [[ $program == *.so ]]; then only+=(--lib); else only+=(--bin "$program"); fi
	done
	built=$(in_root cargo build "${cargo_target[@]}" "${only[@]}" --message-format=json-render-diagnostics </dev/null) ||
		die "the programs did not build"
	while read -r program; do
		ln -f "$out/${program#/out/}" "$1"
	done < <(sed -n 's/.*"executable":"\([^"]*\)".*/\1/p; s/.*"\([^"]*libpmfs_preload\.so\)".*/\1/p' <<<"$built")
	ln -s pmfs "$1/mkfs.pmfs_rs"
	ln -s pmfs "$1/fsck.pmfs_rs"
	ln -s pmfs "$1/fsck.sysv"
}

# link_programs DIRECTORY: the same, with the C programs.
link_programs() {
	link_rust_programs "$1"
	in_root make -s -f vm/programs.mk "CC=$guest_cc" "OUT=/out/programs$foreign" -j "$jobs" >&2 </dev/null ||
		die "the C programs did not build"
	find "$out/programs$foreign" -type f -executable -exec ln -f -t "$1" {} +
}

# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Can the modules be built for the kernel in KDIR? Each check says what to install, or to change.

packaging=$(realpath "$(dirname "${BASH_SOURCE[0]}")")
readonly packaging REMEDY="docs/install.md shows how to get a suitable kernel."

die() {
	printf 'pmfs_rs: %s\n' "$@" >&2
	exit 1
}

# Sets `configs`, of which a headers package may have only one, and `version` and `series`.
read_kernel() {
	local file
	[[ -d $KDIR ]] || die "KDIR=$KDIR is not a directory"
	configs=()
	for file in "$KDIR"/{.config,include/config/auto.conf}; do
		[[ ! -f $file ]] || configs+=("$file")
	done
	((${#configs[@]})) || die "KDIR=$KDIR is not a configured kernel: it has no .config"
	version=$(sed -En 's|^# Linux/\S+ ([0-9]+\.[0-9]+\.[0-9]+)\S* Kernel Configuration$|\1|p' "${configs[0]}")
	[[ -n $version ]] || die "${configs[0]} names no version of Linux: run make olddefconfig there"
	series=${version%.*}
}

enabled() {
	local file
	for file in "${configs[@]}"; do
		grep -q "^$1=[ym]" "$file" || return 1
	done
}

check_version() {
	local supported
	supported=$(grep -v '^#' "$packaging/linux-versions" | xargs)
	[[ " $supported " == *" $series "* ]] ||
		die "the kernel in $KDIR is Linux $version, and the modules need ${supported// / or }." "$REMEDY"
}

check_options() {
	local option reason missing=()
	while read -r option reason; do
		enabled "$option" || missing+=("the kernel in $KDIR lacks $option: $reason")
	done < <(grep '^CONFIG_' "$packaging/required-options")
	((${#missing[@]} == 0)) || die "${missing[@]}" "$REMEDY"
}

# need_program PROGRAM PACKAGES
need_program() {
	command -v "$1" >/dev/null || die "$1 is not installed. On Debian: apt install $2"
}

# Only the compiler that built the kernel reads its metadata, and gives its symbols their names.
check_toolchain() {
	local wanted found number
	wanted=$(sed -n '/^CONFIG_RUSTC_VERSION_TEXT=/{s/^[^=]*=//; s/"//gp; t; p}' "${configs[0]}")
	read -r _ number _ <<<"$wanted"
	# A message from here on names the compiler's packages with this.
	rust_version="=$number*"
	need_program "${RUSTC:-rustc}" "'rustc$rust_version'"
	found=$("${RUSTC:-rustc}" --version)
	[[ $found == "$wanted" ]] ||
		die "the kernel in $KDIR was built by $wanted, but this is $found." \
			"On Debian: apt install 'rustc$rust_version' 'libstd-rust-dev$rust_version' 'rust-src$rust_version'" \
			"Or name that compiler with RUSTC=<path>."
	need_program "${BINDGEN:-bindgen}" bindgen
}

# Sets `linux_source`, from which the metadata can be made.
check_source() {
	local found package="'linux-source-$series=$version-*'"
	linux_source=${LINUX_SOURCE:-/usr/src/linux-source-$series.tar.xz}
	found=$("$packaging/source-version" "$linux_source")
	[[ $found == "$version" ]] ||
		die "$KDIR lacks the Rust metadata, which is made from the source of Linux $version, and $linux_source ${found:+is Linux }${found:-holds none}." \
			"On Debian: apt install $package" "Or name the kernel's source with LINUX_SOURCE=<directory or tar file>."
	[[ -f ${RUST_LIB_SRC:-$("${RUSTC:-rustc}" --print sysroot)/lib/rustlib/src/rust/library}/core/src/lib.rs ]] ||
		die "the source of Rust's core library is not installed. On Debian: apt install 'rust-src$rust_version'"
}

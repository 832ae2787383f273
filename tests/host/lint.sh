# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The lints, with the build root's versions of the tools.
# timeout: 1500

# Prints the project's files, relative to the checkout.
project_files() {
	(cd "$CHECKOUT" && find . \( -name .git -o -path ./build -o -name target \) -prune -o -type f -printf '%P\n')
}

# Prints those that match the regular expression.
files_named() {
	project_files | grep -E "$1"
}

shell_scripts() {
	files_named '\.sh$'
	project_files | env -C "$CHECKOUT" xargs -d '\n' awk '/^#!.*[\/ ](ba)?sh$/ { print FILENAME } { nextfile }'
}

# checkpatch ARGUMENT...
checkpatch() {
	# It would take a file that git tracks for source, not for a patch.
	enter env GIT_DIR=/nonexistent /cache/linux/src/scripts/checkpatch.pl --root /cache/linux/src --quiet --show-types "$@"
}

test_rustfmt() {
	local files
	mapfile -t files < <(files_named '\.rs$')
	enter rustfmt --check "${files[@]}"
}

test_clippy_on_the_host_crates() {
	enter cargo clippy --locked --workspace --all-targets --quiet -- -D warnings
	enter cargo clippy --locked -p pmfs_core --features loom --test weak --quiet -- -D warnings
}

test_clippy_on_the_kernel_crates() {
	"$CHECKOUT/vm/build" clippy
}

test_shellcheck() {
	local files
	mapfile -t files < <(shell_scripts | sort -u)
	enter shellcheck "${files[@]}"
}

# A new header needs no MAINTAINERS entry of its own while the patch is out of tree.
test_checkpatch_on_the_patch() {
	local files
	[[ $KERNEL != stock ]] || skip "Debian's kernel needs neither the patch nor a source tree"
	mapfile -t files < <(files_named '^patches/.*\.patch$')
	checkpatch --strict --ignore FILE_PATH_CHANGES "${files[@]}"
}

# Even a stable release can add flags.
test_linux_has_not_taken_the_bits_of_the_hook() {
	local headers=/cache/linux/src/include/linux name value theirs ours=0
	[[ $KERNEL != stock ]] || skip "Debian's kernel needs neither the patch nor a source tree"
	while read -r name value; do
		grep -q "KEXT_$name = $value;" "$CHECKOUT/rust/kernel_ext/bindings/fs.h" || fail "the module has another $name"
		ours=$((ours | value))
	done < <(sed -En 's/^\+#define (SB_I_\w+)\s+(0x\w+).*/\1 \2/p' "$CHECKOUT"/patches/*.patch)
	((ours)) || fail "the patch defines no flag"
	theirs=$(enter grep -E '^#define SB_I_\w+\s+0x' "$headers/fs/super_types.h")
	while read -r _ name value _; do
		((!(value & ours))) || fail "Linux has taken $value for $name"
	done <<<"$theirs"
	value=$(sed -En 's/^\+#define DCACHE_PIVOT\s+//p' "$CHECKOUT"/patches/*.patch)
	theirs=$(enter grep -E 'DCACHE_\w+\s+= BIT' "$headers/dcache.h")
	[[ $theirs != *"${value:?}"* ]] || fail "Linux has taken the $value of DCACHE_PIVOT"
}

test_every_source_file_names_its_licence() {
	local unmarked
	unmarked=$({
		files_named '(\.(rs|c|h|mk|toml|awk|allow|rules)|Makefile|Kbuild)$'
		shell_scripts
	} | env -C "$CHECKOUT" xargs -d '\n' grep -L 'SPDX-License-Identifier: GPL-2.0' || true)
	assert_eq "$unmarked" "" "files with no SPDX line"
}

test_the_file_system_crates_forbid_unsafe_code() {
	local crate
	for crate in "$CHECKOUT"/rust/fs/*/*/src/lib.rs; do
		grep -qxF '#![forbid(unsafe_code)]' "$crate" || fail "$crate allows unsafe code"
	done
}

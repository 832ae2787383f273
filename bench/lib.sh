# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# What the benchmarks share on the host. Their programs are built on demand and reach the guest
# through a shared directory, so that `make run` does not wait for them.

# shellcheck source=../vm/lib/guest.sh
. "$(dirname "${BASH_SOURCE[0]}")/../vm/lib/guest.sh"

# prepare_bench PROGRAM: builds it into `scratch`, which the guest gets as /share.
prepare_bench() {
	ensure_root
	make_scratch
	in_root cargo build --quiet --workspace --bin "$1" </dev/null || die "$1 did not build"
	in_root strip -o "/out/${scratch#"$out"/}/$1" "/out/cargo/debug/$1"
}

# Adds the server of `pmfs mount`, built as users build it.
prepare_server() {
	in_root cargo build --quiet --release --bin pmfs </dev/null || die "pmfs did not build"
	cp "$out/cargo/release/pmfs" "$scratch/pmfs-bench"
}

# Adds the library, built as users build it, and the benchmark with the calls that it can see.
prepare_library() {
	in_root cargo build --quiet --profile library -p pmfs_preload </dev/null || die "the library did not build"
	in_root cargo build --quiet -p fs-bench --features libc </dev/null || die "fs-bench did not build"
	cp "$out/cargo/library/libpmfs_preload.so" "$scratch"
	in_root strip -o "/out/${scratch#"$out"/}/libc-fs-bench" /out/cargo/debug/fs-bench
}

# on_host PROGRAM ARGUMENT...: runs a prepared program in `scratch`.
on_host() {
	in_root env -C "/out/${scratch#"$out"/}" "./$1" "${@:2}"
}

# in_guest FOLDER FUNCTION ARGUMENT...: boots a guest, and calls a function of bench/FOLDER/guest.sh.
in_guest() {
	local folder=$1
	shift
	SHARE=$scratch ICOUNT=${ICOUNT:-1} TIMEOUT=${TIMEOUT:-4h} \
		PROGRAMS=pmfs CMD="set -euo pipefail; . /src/bench/$folder/guest.sh; ${*@Q}" "$checkout/vm/run"
}

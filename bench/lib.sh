# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The host's side of the benchmarks. The programs are built on demand and reach the guest through a
# shared directory, so that `make run` does not wait for them.

# shellcheck source=../vm/lib/guest.sh
. "$(dirname "${BASH_SOURCE[0]}")/../vm/lib/guest.sh"

# Builds fs-bench into `scratch`, which the guest gets as /share.
prepare_bench() {
	ensure_root
	ensure_cargo
	make_scratch
	in_root cargo build --quiet -p fs-bench </dev/null || die "fs-bench did not build"
	in_root strip -o "/out/${scratch#"$out"/}/fs-bench" /out/cargo/debug/fs-bench
}

# fs_bench ARGUMENT...: runs the program on the host, in `scratch`.
fs_bench() {
	in_root env -C "/out/${scratch#"$out"/}" ./fs-bench "$@"
}

# in_guest FUNCTION ARGUMENT...: boots a guest, and calls a function of bench/guest.sh in it.
in_guest() {
	SHARE=$scratch ICOUNT=${ICOUNT:-1} TIMEOUT=${TIMEOUT:-4h} \
		CMD="set -euo pipefail; . /src/bench/guest.sh; ${*@Q}" "$checkout/vm/run"
}

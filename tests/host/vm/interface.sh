# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# `make run`, called as outside checks call it. A boot costs seconds, so each checks much.
# shellcheck disable=SC2016 # The guest expands these.

run() {
	make -s -C "$CHECKOUT" run "$@"
}

test_the_command_its_output_and_its_settings_pass_through_untouched() {
	local share="$TMP/a share, with \$odd 'bits'" status=0 memory=10
	# The debug kernel keeps a quarter of the memory for itself, half of that for KASAN.
	[[ $KERNEL != debug ]] || memory=7
	# That for arm64 keeps a little more than the one for x86-64.
	[[ $GUEST_ARCH != arm64 ]] || memory=9
	mkdir "$share"
	head -c 1000000 /dev/urandom >"$share/bytes"
	run CPUS=3 MEM=1G PMEM_SIZE=256m APPEND='marker=$x' QEMU_ARGS="-smbios 'type=1,product=two words'" \
		"SHARE=$(realpath --relative-to "$CHECKOUT" "$share")" CMD='x=5; echo "$x $(id -u) $((x + 1))" '\''$(shell false) #'\''
		test -t 1 || echo "$(nproc) $(grep -o "marker=\S*" /proc/cmdline) $(blockdev --getsize64 /dev/pmem0)" \\
		dmesg | grep -o "two words"
		awk "/MemTotal/ { print int(\$2 / 100000) }" /proc/meminfo
		echo complaint >/dev/stderr
		echo written >/share/new
		sleep 1000 &
		cat /share/bytes
		exit 7' >stdout 2>stderr || status=$?
	assert_eq "$status" 2 "make's status"
	assert_contains "$(<stderr)" $'complaint\n'
	assert_contains "$(<stderr)" 'Error 7'
	cmp stdout <(printf '%s\n' '5 0 6 $(shell false) #' "3 marker=\$x $((250 << 20)) \\" 'two words' "$memory" && cat "$share/bytes")
	assert_eq "$(<"$share/new")" written
}

test_devices_are_kept_and_a_reset_ends_the_run_with_no_output_lost() {
	export PMEM='first, kept' PMEM2=second PMEM_SIZE=256M
	guest_until_reset 'echo one | dd of=/dev/pmem0 conv=fsync; echo two | dd of=/dev/pmem1 conv=fsync
		exec 9>/proc/sysrq-trigger
		for i in {1..500}; do echo $i; done; echo b >&9; sleep 1000' >stdout
	cmp stdout <(seq 500)
	assert_eq "$(PMEM_SIZE='' guest 'head -qc 4 /dev/pmem0 /dev/pmem1; ndctl list | grep -c fsdax')" $'one\ntwo\n2'
}

test_output_arrives_as_it_is_written() {
	local line
	while read -r line; do
		touch "$line"
	done < <(SHARE=. TIMEOUT=200 guest 'echo seen; until [ -e /share/seen ]; do sleep 0.1; done; echo answered')
	[[ -e answered ]] || fail "the guest's first line did not arrive while it ran"
}

test_two_runs_can_build_at_once() {
	local first
	enter flock /out/programs.lock sh -c 'rm -r /out/programs*/'
	STAGE='' PMEM_SIZE=256M guest 'command -v awkward-buffers' &
	first=$!
	STAGE='' PMEM_SIZE=256M guest 'command -v awkward-buffers'
	wait "$first"
}

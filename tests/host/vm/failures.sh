# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Each way in which a run must fail.

# A small machine boots sooner.
export CPUS=1 MEM=512M PMEM_SIZE=32M

test_a_warning_fails_a_command_that_succeeds() {
	assert_fails 'oopsed or warned' guest 'echo "<4>WARNING: possible recursive locking detected" >/dev/kmsg'
}

test_a_warning_counts_with_the_console_silenced() {
	assert_fails 'console silenced' guest 'dmesg -n 1; echo 512 >/proc/sys/kernel/tainted'
}

test_a_panic_ends_the_run() {
	assert_fails 'Kernel panic' guest 'echo c >/proc/sysrq-trigger; sleep 1000'
}

test_a_timeout_ends_the_run() {
	TIMEOUT=1 assert_fails 'timed out (TIMEOUT=1)' guest 'sleep 1000'
}

test_a_stalled_boot_is_tried_once_more() {
	local status=0
	# With -S, QEMU never starts the CPU.
	QEMU_ARGS=-S BOOT_TIMEOUT=1 guest true 2>errors || status=$?
	assert_eq "$status" 124
	assert_eq "$(grep -c 'starting it once more' errors)" 1 "second boots"
	grep -F 'did not boot (BOOT_TIMEOUT=1)' errors
}

# abort_qemu_after FILE
abort_qemu_after() {
	until [[ -s pid && -s $1 ]]; do sleep 0.05; done
	kill -ABRT "$(<pid)"
}

test_qemu_is_started_again_only_if_it_aborts_before_the_guest_is_up() {
	export QEMU_ARGS="-pidfile '$TMP/pid'" SHARE=.
	ulimit -c 0
	abort_qemu_after pid &
	assert_eq "$(guest 'echo ran')" ran
	wait $!
	rm -f pid
	abort_qemu_after runs &
	assert_fails 'QEMU ended with status 134' guest 'echo ran >>/share/runs; sleep 1000'
	assert_eq "$(wc -l <runs)" 1 "runs of the command"
}

test_the_kernels_reports_are_told_from_ordinary_lines() {
	local line regex=$CHECKOUT/vm/guest/trouble.regex
	for line in '------------[ cut here ]------------' 'BUG: KASAN: slab-use-after-free in f+0x1/0x2' \
		'[    1.500000] WARNING: possible circular locking dependency detected' 'Oops: 0002 [#1] SMP' \
		'BUG: sleeping function called from invalid context' 'INFO: task a:1 blocked for more than 120 seconds.'; do
		grep -qEf "$regex" <<<"$line" || fail "missed: $line"
	done
	assert_fails '' grep -Ef "$regex" <<<'pmfs_rs: no file named BUG: here'
}

test_bad_settings_are_refused_by_name() {
	local setting
	for setting in KERNEL=slow CPUS=0 CPUS=two MEM=lots PMEM_SIZE=4X PMEM_SIZE=1M PMEM_SIZE=999T \
		TIMEOUT=soon BOOT_TIMEOUT=5m ICOUNT=2 ACCEL=xen SHARE=absent; do
		assert_fails "$setting" make -s -C "$CHECKOUT" run CMD=true "$setting"
	done
	assert_fails 'name a command' guest ''
	PMEM=twice PMEM2=twice assert_fails 'already in use' guest true
}

test_a_file_that_is_no_nvdimm_is_left_alone() {
	echo precious >image
	truncate -s 34M image
	cp image before
	PMEM=image assert_fails 'is left as it is' guest true
	cmp image before
}

test_an_ordinary_user_is_told_what_to_run() {
	chmod 755 .
	cp -r "$CHECKOUT"/{Makefile,vm} .
	assert_fails 'sudo make run' setpriv --reuid nobody --regid nogroup --clear-groups make run CMD=true
}

# oops_after FILE
oops_after() {
	until [[ -s pid && -s $1 ]]; do sleep 0.05; done
	printf '\nOops: int3: 0000 [#1] SMP\n' | dd of=console bs=1M seek=1 conv=notrunc status=none
	kill "$(<pid)"
}

test_a_stale_breakpoint_is_forgiven_only_before_the_guest_is_up() {
	export QEMU_ARGS="-pidfile '$TMP/pid'" SHARE=. CONSOLE=console
	oops_after pid &
	assert_eq "$(guest 'echo ran')" ran
	wait $!
	rm -f pid
	oops_after runs &
	assert_fails 'oopsed or warned' guest 'echo ran >>/share/runs; sleep 1000'
	assert_eq "$(wc -l <runs)" 1 "runs of the command"
}

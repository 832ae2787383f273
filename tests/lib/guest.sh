# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# What tests in the guest may use, and what is done around each of them.

export DEV=/dev/pmem0 MNT=/mnt

# fresh_fs [MOUNT OPTIONS]: formats DEV and mounts it on MNT.
fresh_fs() {
	mkfs.pmfs_rs -f "$DEV" >/dev/null
	mount -t pmfs_rs ${1:+-o "$1"} "$DEV" "$MNT"
}

# cycle_mount [MOUNT OPTIONS]: unmounts MNT and mounts it again.
cycle_mount() {
	umount "$MNT"
	mount -t pmfs_rs ${1:+-o "$1"} "$DEV" "$MNT"
}

# Lets /proc/PID/fail-nth reach every allocation, and quietly.
allow_failures() {
	local knobs=/sys/kernel/debug knob
	for knob in {failslab,fail_page_alloc}/ignore-gfp-wait fail_page_alloc/{ignore-gfp-highmem,min-order} \
		{failslab,fail_page_alloc,fail_usercopy}/verbose; do
		echo 0 >"$knobs/$knob"
	done
}

before_tests() {
	mapfile -t boot_mounts </proc/self/mountinfo
	dmesg -C
}

# Undoes a test's mounts, newest first, and loads the modules that it removed.
restore_guest() {
	local mounts index point module name
	mapfile -t mounts </proc/self/mountinfo
	for ((index = ${#mounts[@]} - 1; index >= 0; index--)); do
		[[ ${boot_mounts[*]} != *"${mounts[index]}"* ]] || continue
		read -r _ _ _ _ point _ <<<"${mounts[index]}"
		printf -v point %b "${point//\\/\\0}"
		# A killed process takes a moment to let go, and a mount may have gone with its peer.
		umount "$point" 2>/dev/null || { sleep 1 && umount -q "$point"; } ||
			! mountpoint -q "$point" || return
	done
	for module in /usr/lib/modules/*/extra/*.ko; do
		name=${module##*/}
		[[ -d /sys/module/${name%.ko} ]] || insmod "$module" || return
	done
}

# stuck LOG: a task that sleeps in the kernel cannot be killed. Shows where, and resets the guest.
stuck() {
	echo w >/proc/sysrq-trigger
	{
		tail -n 20 "$1"
		dmesg -t | grep -vE '^ *(\? |</?TASK>|R[A-Z0-9]+: )' | sed '/^Sched Debug/,$d' | tail -n 100
	} >&2
	echo b >/proc/sysrq-trigger
}

# Fails if the test left the guest unusable or the kernel complained. Prints the kernel's log.
after_test() {
	local status=0 log trouble
	restore_guest || status=1
	log=$(dmesg -c -t)
	[[ -n $log ]] || return "$status"
	printf 'kernel log:\n%s\n' "$log"
	trouble=$(</src/vm/guest/trouble.regex)
	[[ ! $'\n'$log =~ $'\n'${trouble#^} ]] || status=1
	return "$status"
}

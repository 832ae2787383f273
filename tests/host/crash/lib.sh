# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The real module under power cuts. Each function takes a size, so that it can be quick or thorough.

export PMEM_SIZE=256M MEM=1G

# check_claims LOADS
check_claims() {
	local claims
	assert_eq "$(cat share/*/*.errors)" '' "the workers' errors"
	claims=$(awk '{ sum += $1 } END { print sum }' share/claims)
	assert_that "$claims >= 4 * $1" "acknowledged names"
	echo "$1 cuts under load: all $claims acknowledged names were as promised"
}

# cut_power LOADS: cuts the guest's power under that many loads, then once with nothing synced.
cut_power() {
	local number round=/src/tests/host/crash/round
	mkdir -p share
	export PMEM=device SHARE=share
	for ((number = 1; number <= $1 + 1; number++)); do
		guest_until_reset "$round $number $1"
	done
	guest "$round $number $1"
	check_claims "$1"
}

# cut_servers_power LOADS: the same loads, through FUSE.
cut_servers_power() {
	local number round=/src/tests/host/crash/fuse-round
	mkdir share
	export PMEM=device SHARE=share
	for ((number = 1; number <= $1; number++)); do
		guest_until_reset "$round $number $1"
	done
	guest "$round $number $1"
	check_claims "$1"
}

# explore_recorded SCRIPTS PER_CUT: records the fixed workloads and that many random ones.
explore_recorded() {
	local traces
	[[ $GUEST_ARCH == amd64 ]] || skip "the explorer is built for the host"
	# The build root sees only the checkout and its products.
	traces=$(enter mktemp -d /out/traces.XXXXXX)
	# shellcheck disable=SC2064 # The variable is gone by then.
	trap "enter rm -r '$traces'" EXIT
	mkdir share
	enter cargo build -q --locked -p pmfs_explorer
	enter cat /out/cargo/debug/pmfs-explore >share/pmfs-explore
	chmod +x share/pmfs-explore
	STAGE='' MODULE_CFGS=recording SHARE=share \
		guest "/share/pmfs-explore record --scripts $1 /share /dev/pmem0 /mnt"
	tar -c -C share . | enter tar -x -C "$traces"
	enter "$traces/pmfs-explore" recorded --scripts "$1" --per-cut "$2" --recut-every 1000 "$traces"
}

# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The benchmark at its least size. It is defined on our own kernels.
# kernels: fast debug unpatched
# timeout: 900

# shellcheck disable=SC2016 # The guest expands these.
test_rows_are_measured_counted_and_profiled() {
	[[ $KERNEL != debug ]] || skip "the debug kernel's checks drown every cost and profile"
	enter cargo build --quiet --workspace --bin fs-bench
	enter cat /out/cargo/debug/fs-bench >fs-bench
	chmod +x fs-bench
	SHARE=. ICOUNT=1 MEM=1G PMEM_SIZE=256M guest 'set -e; . /src/bench/fs/guest.sh
		measure pmfs_rs --clock instructions --files 100 --rows files,directories,pages,syncs,streams,varmail,webserver,fileserver-1k,threads,neighbours
		fs-bench report table /share/new-pmfs_rs.json >/share/table
		fs-bench report latency-chart /share/new-pmfs_rs.json >/share/latency.svg
		fs-bench profile --files 200 --rows create /mnt >/share/profile
		ls -A /mnt >/share/left
		find /sys/fs/cgroup -mindepth 1 -type d >>/share/left'
	assert_eq "$(grep -c '"system":"pmfs_rs"' new-pmfs_rs.json)" 92 "the number of rows"
	# A read copies 4,096 bytes with `rep movsb`, and does little else.
	assert_matches "$(<table)" 'read 4 KiB +\| +[4-7],[0-9]{3} \|'
	# Flushes, then fences.
	assert_matches "$(<table)" 'append 300 B, fsync +\| +[0-9.]+ \| +[1-9]\.[0-9]{3} \|'
	assert_matches "$(<table)" 'Median latency under load.*fsync beside a starved writer +\| +[0-9]{1,2},[0-9]{3} \|'
	assert_matches "$(<table)" 'by threads.*\| unlink +\| pmfs_rs( +\| +[0-9]+,[0-9]{3}){10} \|'
	assert_eq "$(grep -c '<circle cx="[0-9]' latency.svg)" 8 "the medians in the chart"
	assert_matches "$(<profile)" 'pmfs_rs +<?pmfs_core::'
	assert_eq "$(grep -v lost+found left || true)" '' "what the benchmark left behind"
}

# counted SYSTEM ROW NAME...: prints the sum of these counts in results.json.
counted() {
	local record name sum=0
	record=$(grep -F "\"system\":\"$1\",\"row\":\"$2\"" results.json)
	for name in "${@:3}"; do
		[[ ! $record =~ \"$name\":([0-9]+) ]] || ((sum += BASH_REMATCH[1], 1))
	done
	echo "$sum"
}

# fences_of_copies ROW: prints how many executed fences are neither pmfs_rs's own, nor the two of each
# device flush.
fences_of_copies() {
	local own device
	own=$(counted pmfs_rs "$1" {caller,persister}_fences)
	device=$(counted pmfs_rs "$1" {caller,persister}_device_flushes)
	echo $(($(counted pmfs_rs "$1" executed_fences) - own - 2 * device))
}

test_the_plugin_agrees_with_our_counters_and_with_what_the_peers_must_write() {
	local files=200 row peer own
	[[ ${ARCH:-x86_64} != @(arm64|aarch64) ]] || skip "the plugin reads x86-64"
	MEM=1G PMEM_SIZE=512M make -s -C "$CHECKOUT" bench FS=pmfs_rs,ext4,xfs,tmpfs FILES=$files \
		ROWS=create,append,overwrite,append-fsync "RESULTS=$TMP" >table
	for row in create append overwrite append-fsync; do
		assert_eq "$(counted tmpfs $row executed_{flushes,fences} streamed_bytes)" 0 "tmpfs's counts of $row"
	done
	# These copy nothing that is unaligned, which the kernel would flush.
	for row in create append; do
		own=$(counted pmfs_rs $row {caller,persister}_flushes)
		assert_that "$own > 0 && $own == $(counted pmfs_rs $row executed_flushes)" "flushes of $row"
	done
	assert_eq "$(fences_of_copies create) $(fences_of_copies overwrite)" "0 $files" "the fences of copies"
	own=$(counted pmfs_rs overwrite {caller,persister}_bytes_written)
	assert_that "($own - $(counted pmfs_rs overwrite streamed_bytes)) ** 2 < 4096 ** 2" "bytes of overwrite"
	for peer in ext4 xfs; do
		assert_that "$(counted $peer overwrite streamed_bytes) / (4096 * $files) == 1" "$peer's bytes"
		# One for the copy, and two for a flush of the device.
		assert_that "$(counted $peer append-fsync executed_fences) >= 3 * $files" "$peer's fences"
	done
	assert_matches "$(<table)" 'A model of time.*gain at \+800 ns.*append 300 B, fsync( +\| +[0-9,.]+){8} \|'
}

test_device_flushes_are_counted_on_virtio_pmem() {
	make -s -C "$CHECKOUT" bench-virtio FS=pmfs_rs FILES=100 | sed -n '/Device flushes/,$p' >table
	assert_matches "$(<table)" 'append 300 B, fsync +\| +1\.[0-2][0-9]{2} \|'
	assert_matches "$(<table)" 'create, write 1 KiB, fsync +\| +2\.0[0-9]{2} \|'
}

# shellcheck disable=SC2016 # awk expands these.
test_threads_in_their_own_directories_meet_only_to_close_a_batch() {
	local shared='$NF ~ /^[1-9][0-9]*$/ { print $1 }'
	assert_eq "$(enter cargo run --quiet -p scale-bench core-threads 4 | awk "$shared")" Gate
	# Here they outgrow their regions.
	assert_contains "$(enter cargo run --quiet -p scale-bench core-threads 4 --mib 128 | awk "$shared")" Stock
}

# shellcheck disable=SC2016 # awk expands these.
test_at_most_3_per_cent_of_a_call_is_serial_on_32_cpus() {
	[[ $KERNEL == fast ]] || skip "it is defined on the default kernel"
	make -s -C "$CHECKOUT" bench-scale PARTS=serial >table
	assert_eq "$(awk '$5 ~ /%$/ && $5 + 0 <= 3 { print $1 }' table | xargs)" \
		'Create Rename Unlink Append AppendFsync' "the calls that keep to it: $(<table)"
}

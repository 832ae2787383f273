# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Debian's own kernel. `make test KERNEL=stock TESTS=guest` runs all that needs no hook on it.
# kernels: fast
# timeout: 1800

test_the_file_system_works_on_it() {
	local tests='the_modules_are_loaded_and_kunit_has_not_run every_type_of_file_survives_a_cycle
		writes_at_odd_places_match_tmpfs a_file_that_was_open_at_a_crash_is_freed_at_the_next_mount
		a_program_runs_from_it mount_loads_the_module_and_its_users_hold_it'
	env -u STAGE KERNEL=stock TESTS="$(xargs <<<"$tests")" "$CHECKOUT/tests/run" | tee results
	assert_eq "$(tail -n 1 results)" "$(wc -w <<<"$tests") passed, 0 failed"
}

# newest VERSIONS: chooses among the packages on standard input, given as NAME VERSION.
newest() {
	sed 's/ / | /' | bash -c '. "$0/vm/lib/kernel.sh" && newest_stock "$1"' "$CHECKOUT" "$1"
}

# offer VERSION...: an image and its source for each.
offer() {
	local version
	for version; do
		echo "linux-image-$version+deb13-"{amd64,cloud-amd64,amd64-dbg}" $version-1~bpo13+1" | xargs -n 2
		echo "linux-source-${version%.*} $version-1~bpo13+1"
	done
}

test_the_newest_supported_kernel_with_a_source_is_chosen() {
	offer 6.12.9 7.2.12 7.3.10 7.3.1 7.3.9 7.30.1 7.4.1 >offers
	echo 'linux-image-7.3.11+deb13-amd64 7.3.11-1~bpo13+1' >>offers
	assert_eq "$(newest '7.3 7.2' <offers)" '7.3.10+deb13-amd64 7.3.10-1~bpo13+1'
	assert_eq "$(newest 7.3.1 <offers)" '7.3.1+deb13-amd64 7.3.1-1~bpo13+1'
	assert_eq "$(grep -vF 7.3 offers | newest '7.3 7.2')" '7.2.12+deb13-amd64 7.2.12-1~bpo13+1'
}

test_one_line_says_that_none_fits_and_how_to_supply_a_source() {
	offer 6.12.9 7.4.1 >offers
	assert_fails 'no kernel of Linux 7.3 or 7.2: use KERNEL=fast LINUX_SOURCE=' newest '7.3 7.2' <offers
	assert_eq "$(newest 7.3 <offers 2>&1 | wc -l || true)" 1 "lines"
}

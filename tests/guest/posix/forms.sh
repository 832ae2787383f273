# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Unwritten pages, shifted pages and small files.

# shellcheck source=lib.sh
. "${BASH_SOURCE[0]%/*}/lib.sh"

test_unwritten_pages_read_as_zeros_and_count_as_holes() {
	stain_device
	run_cases form unwritten
}

test_collapse_and_insert_move_the_pages_under_a_mapping() {
	run_cases form shifted
}

test_mappings_of_a_small_file_follow_every_change() {
	stain_device
	run_cases form small
}

test_a_small_program_runs_on_a_full_device_and_on_a_read_only_mount() {
	enter_new_fs 16M
	python3 - >program <<-'END'
		import platform, struct, sys
		# It exits with the status 7.
		machine, code = {
		    "x86_64": (62, "b83c000000bf070000000f05"),
		    "aarch64": (183, "a80b80d2e00080d2010000d4"),
		}[platform.machine()]
		start = 0x400000
		header = struct.pack("<HHIQQQIHHH6x", 2, machine, 1, start + 120, 64, 0, 0, 64, 56, 1)
		segment = struct.pack("<IIQQQQQQ", 1, 5, 0, start, start, 132, 132, 4096)
		sys.stdout.buffer.write(b"\x7fELF\2\1\1" + bytes(9) + header + segment + bytes.fromhex(code))
	END
	chmod +x program
	assert_fails 'No space' dd if=/dev/zero of=filler bs=4k
	assert_eq "$(./program || echo $?)" 7
	reenter_sound_fs ro
	assert_eq "$(./program || echo $?) $(stat -c %b program)" '7 1'
}

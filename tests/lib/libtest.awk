# SPDX-License-Identifier: GPL-2.0
# Turns the output of `cargo test` into the harness's lines: one for each test that failed, and
# for each test program one with the number that passed.

/^ *Running / { program = $NF; gsub(/.*\/|-[0-9a-f]+\)$/, "", program); detail = ""; next }
/^ *Doc-tests / { program = $2 "/doc"; detail = ""; next }
/^test .* \.\.\. FAILED$/ { failed[++failures] = $2; next }
/^test .* \.\.\. (ok|ignored.*)$/ || /^running [0-9]+ tests?$/ || /^$/ { next }
/^test result: / {
	if (failures)
		printf "%s", detail
	for (i = 1; i <= failures; i++)
		print "FAIL", "cargo/" program "/" failed[i]
	if ($4)
		print "ok*" $4, "cargo/" program, $4 " tests, " int($NF) " s"
	failures = 0
	detail = ""
	fflush()
	next
}
{ detail = detail "| " $0 "\n" }

END { printf "%s", detail }

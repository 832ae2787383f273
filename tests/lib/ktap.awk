# SPDX-License-Identifier: GPL-2.0
# Turns a kernel log with KUnit's KTAP in it into the harness's lines. A suite that stops short of
# its plan fails, and so does a module named in the variable `modules` that has no test.

function verdict(word, name, note) {
	if (word == "FAIL")
		printf "%s", detail
	print word, "kunit/" name, note
	detail = ""
}

function end_suite() {
	if (suite != "" && seen != planned)
		verdict("FAIL", module "/" suite, "ran " seen " of " planned " tests")
	suite = ""
}

/^loading / { end_suite(); module = $2; sub(/\.ko$/, "", module); next }
# The kernel's own suites come first.
module == "" { next }
/^    # Subtest: / { end_suite(); suite = $3; planned = -1; seen = 0; next }
/^    1\.\.[0-9]+$/ { planned = substr($1, 4); detail = ""; next }
/^    ok [0-9]+ .* # SKIP/ { seen++; verdict("skip", module "/" suite "/" $3, "skipped by KUnit"); next }
/^    ok [0-9]+ / { seen++; tested[module]; verdict("ok", module "/" suite "/" $3, ""); next }
/^    not ok [0-9]+ / { seen++; tested[module]; verdict("FAIL", module "/" suite "/" $4, ""); next }
{ detail = detail "| " $0 "\n" }

END {
	end_suite()
	count = split(modules, wanted)
	for (i = 1; i <= count; i++)
		if (!(wanted[i] in tested))
			verdict("FAIL", wanted[i], "no test ran")
}

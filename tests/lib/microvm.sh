# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Runs the recipes of docs/microvm.md on the host, with the build root's QEMU and pmfs.

readonly MICROVM_SECONDS=400

# printed HEADING: prints the first block of commands under HEADING.
printed() {
	awk -v "heading=$1" '/^#+ / && substr($0, index($0, " ") + 1) == heading { found = 1 }
		found && /^```/ { if (++fences == 2) exit; next } fences' "$CHECKOUT/docs/microvm.md" | grep .
}

# Goes to a new directory that the build root can see too, and makes `root.img` there.
start_with_an_image() {
	local out directory program
	out=$("$CHECKOUT/vm/build" products)
	directory=$(mktemp -d -p "$STAGE")
	mkdir "$directory/bin"
	for program in qemu-system-x86_64 "/out${STAGE#"$out"}/bin/pmfs"; do
		printf '#!/bin/bash\nexec %q env -C %q %q "$@"\n' "$CHECKOUT/vm/enter" "/out${directory#"$out"}" "$program" |
			install /dev/stdin "$directory/bin/${program##*/}"
	done
	cd "$directory" || return
	PATH=$directory/bin:$PATH
	unshare --mount --propagation private bash -e -o pipefail -c "$(printed 'The image')"
}

# await SCREEN TEXT
await() {
	local deadline=$((SECONDS + MICROVM_SECONDS))
	until grep -aqs -- "$2" "$1"; do
		if ((SECONDS > deadline)) || grep -aqs 'Kernel panic' "$1"; then return 1; fi
		sleep 0.2
	done
}

# type_into HEADING SCREEN: boots by that recipe, types standard input at the guest's prompt, and
# ends the guest with no unmount. Every command must succeed.
type_into() {
	rm -f "$2"
	# shellcheck disable=SC2094 # The typist watches the screen.
	{
		if await "$2" 'job control turned off'; then
			echo 'set -e; PATH=/usr/sbin:/usr/bin'
			cat
			# shellcheck disable=SC2016 # The guest expands this.
			echo 'echo finished $((6 * 7))'
			await "$2" 'finished 42' || true
		fi
		printf '\001x'
	} | timeout "$((2 * MICROVM_SECONDS))" bash -c "$(printed "$1")" >"$2" 2>&1 || true
	if ! grep -aq 'finished 42' "$2" || grep -aEq -f "$CHECKOUT/vm/guest/trouble.regex" "$2"; then
		tail -n 60 "$2"
		fail "the guest of '$1' did not finish untroubled"
	fi
}

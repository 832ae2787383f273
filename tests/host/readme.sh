# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The commands that the README shows. kdir.sh runs the one for a user's own kernel, and
# guest/fuse those for FUSE.
# timeout: 1800

# shown START: runs the README's command that starts so, in the checkout. We are root already.
shown() {
	local command
	command=$(readme_command "sudo $1")
	env -u STAGE -C "$CHECKOUT" bash -c "${command#sudo }"
}

test_every_command_has_a_test() {
	local tested='sudo make (demo|test|shell|-s run) |make LLVM=1 KDIR=|cargo install |pmfs m|echo hello |fusermount3 '
	assert_eq "$(readme_command '' | grep -vE "^($tested)" || true)" '' "commands with no test"
}

test_the_demo_finds_its_tree_again() {
	local ending='bypassed lookups +[0-9]+$'
	[[ $KERNEL == @(fast|debug) ]] || ending='sudo make demo KERNEL=fast$'
	shown 'make demo' | tee said
	assert_matches "$(<said)" "the trees are identical.*served in user space +[1-9][0-9]{3}.*$ending"
}

test_the_example_mounts_the_device() {
	assert_matches "$(shown 'make -s run')" '/dev/pmem0 +4.0G .* /mnt$'
}

test_a_shell_takes_what_is_typed() {
	local command
	command=$(readme_command 'sudo make shell')
	# shellcheck disable=SC2016 # The guest expands this.
	{
		until grep -qs 'root@guest' screen; do sleep 0.2; done
		echo 'test -t 0 && echo $((6 * 7))x; exit'
	} | TIMEOUT=200 env -u STAGE -C "$CHECKOUT" script -qefc "${command#sudo }" "$TMP/screen"
	assert_contains "$(<screen)" 42x
}

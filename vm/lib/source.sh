# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The source of the kernels that are compiled here: Debian's package in the root, or LINUX_SOURCE.

# shellcheck source=arch.sh
. "$(dirname "${BASH_SOURCE[0]}")/arch.sh"

readonly linux=$cache/linux
readonly SERIES=${KERNEL_PACKAGE##*-}
readonly SOURCE_ADVICE="LINUX_SOURCE=<a directory or tar file of Linux $SERIES>"

require_source() {
	if [[ -n ${LINUX_SOURCE:-} ]]; then
		[[ -e $LINUX_SOURCE ]] || die "LINUX_SOURCE=$LINUX_SOURCE does not exist"
	else
		[[ -e $root/usr/src/$KERNEL_PACKAGE.tar.xz ]] ||
			die "Debian no longer offers $KERNEL_PACKAGE: supply the source with $SOURCE_ADVICE"
	fi
}

# Prints what tells this source, and the compilers, from others.
describe_source() {
	cat "$root/.versions"
	[[ -z ${LINUX_SOURCE:-} ]] ||
		find -H "$LINUX_SOURCE" -name .git -prune -o ! -type d -printf '%P %s %T@\n' | LC_ALL=C sort
}

# Copies LINUX_SOURCE to where the root can read it, if it is of the right version.
take_supplied_source() {
	local found
	if [[ -d $LINUX_SOURCE ]]; then
		tar -c -f "$linux/supplied" -C "$LINUX_SOURCE" --exclude=.git .
	else
		cp -- "$LINUX_SOURCE" "$linux/supplied"
	fi
	found=$(in_root packaging/source-version /cache/linux/supplied)
	[[ $found != "$SERIES".* ]] || return 0
	rm "$linux/supplied"
	die "LINUX_SOURCE=$LINUX_SOURCE is ${found:+Linux $found, }not Linux $SERIES"
}

# Brings linux/src up to date. The caller holds linux/src.lock.
unpack_source() {
	local key archive=/usr/src/$KERNEL_PACKAGE.tar.xz
	require_source
	key=$(describe_source | digest)
	! stamped "$linux/source.key" "$key" || return 0
	if [[ -n ${LINUX_SOURCE:-} ]]; then
		take_supplied_source
		archive=/cache/linux/supplied
	fi
	rm -rf "$linux"/{source.key,src,pristine} "$linux"/obj-*/
	mkdir -p "$linux/src"
	logged "$cache/logs/unpack.log" "unpacking Linux, about a minute" last_line in_root \
		tar -x -f "$archive" -C /cache/linux/src --strip-components=1 \
		--checkpoint=5000 --checkpoint-action='echo=%{}T'
	rm -f "$linux/supplied"
	# Kbuild refuses a source that has been configured in place.
	[[ ! -e $linux/src/.config ]] || in_root make -s -C /cache/linux/src mrproper
	echo "$key" >"$linux/source.key"
}

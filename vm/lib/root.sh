# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The Debian 13 root: the toolchain, QEMU, and the guest's /usr.

# shellcheck source=common.sh
. "$(dirname "${BASH_SOURCE[0]}")/common.sh"

readonly root=$cache/root
readonly SUITE=trixie
# The version that patches/ is written for.
readonly KERNEL_PACKAGE=linux-source-7.3
readonly CRATE_UNUSED_DAYS=3

# Prints where a checkout's build products are. A new clone at an old path gets a new directory,
# because its files may be older than the products.
checkout_products() {
	echo "$cache/checkouts/$(stat -c '%n %i %W' "$1" | digest)"
}

out=$(checkout_products "$checkout")
readonly out

require_privilege() {
	local again=${PMFS_GOALS:+make $PMFS_GOALS}
	((EUID == 0)) ||
		die "the build root needs chroot and mount, so run this as root: sudo ${again:-$0}"
	unshare --mount true 2>/dev/null ||
		die "root here may not mount (no CAP_SYS_ADMIN). In a container, start it with --privileged."
}

# in_root COMMAND...: runs COMMAND in the root, in /src. The checkout is /src, its build products
# are /out and the cache is /cache. The mounts are private, and vanish with the command.
in_root() {
	local name passed=()
	for name in TERM {http,https,no}_proxy {HTTP,HTTPS,NO}_PROXY "${!CARGO_@}" "${!RUST_@}" \
		"${!PROPTEST_@}" "${!PMFS_@}"; do
		[[ ! -v $name ]] || passed+=("$name=${!name}")
	done
	# shellcheck disable=SC2016 # The inner shell expands these.
	unshare --mount --propagation private sh -ec '
		root=$1
		mkdir -p "$root/cache" "$root/src" "$root/out"
		mount -t proc proc "$root/proc"
		# No more of /dev: the scripts of packages change the owners of the devices they find.
		for node in null zero full random urandom tty; do
			[ -e "$root/dev/$node" ] || : >"$root/dev/$node"
			mount --bind "/dev/$node" "$root/dev/$node"
		done
		mount -t devpts devpts "$root/dev/pts"
		mount -t tmpfs tmpfs "$root/dev/shm"
		mount --bind "$2" "$root/cache"
		mount --bind "$3" "$root/src"
		mount --bind "$4" "$root/out"
		# The root must reach, and trust, what the host does.
		for file in /etc/resolv.conf /etc/ssl/certs/ca-certificates.crt; do
			if [ -f "$file" ]; then mount --bind -o ro "$file" "$root$file"; fi
		done
		shift 4
		exec chroot "$root" env -i -C /src "$@"' \
		in_root "$root" "$cache" "$checkout" "$out" "${passed[@]}" \
		HOME=/root LANG=C.UTF-8 PATH=/usr/sbin:/usr/bin DEBIAN_FRONTEND=noninteractive \
		CARGO_HOME=/cache/cargo CARGO_TARGET_DIR=/out/cargo RUSTC_WRAPPER=/src/vm/rustc-cache "$@"
}

# Makes a scratch directory, `scratch`, that is removed when we exit, or by a later run if we are
# killed.
make_scratch() {
	local old fd
	mkdir -p "$out/runs"
	while read -r old; do
		flock -n "$old" rm -rf "$old" || true
	done < <(find "$out/runs" -mindepth 1 -maxdepth 1 -mmin +1)
	scratch=$(mktemp -d "$out/runs/XXXXXX")
	exec {fd}<"$scratch"
	flock "$fd"
	trap 'rm -rf "$scratch"' EXIT
}

# package_list NAME...: prints the packages of each list vm/config/NAME.packages, one a line.
package_list() {
	local name
	for name; do settings "$checkout/vm/config/$name.packages"; done | xargs -n 1 | LC_ALL=C sort -u
}

install_host_packages() {
	if command -v mmdebstrap >/dev/null && [[ -e /usr/share/keyrings/debian-archive-keyring.gpg ]]; then
		return
	fi
	command -v apt-get >/dev/null ||
		die "install mmdebstrap and Debian's archive keyring, then run this again"
	logged "$cache/logs/host.log" "installing mmdebstrap on this machine" last_line \
		env DEBIAN_FRONTEND=noninteractive sh -c 'apt-get update -q
			apt-get install -qy --no-install-recommends mmdebstrap debian-archive-keyring ca-certificates'
}

# An interrupted bootstrap may leave mounts behind, so it gets a namespace of its own.
make_root() {
	local key=$1
	! stamped "$root/.key" "$key" || return 0
	install_host_packages
	rm -f "$root/.key"
	rm -rf --one-file-system "$root"
	logged "$cache/logs/root.log" "making a Debian 13 build root in $root, about 2 minutes" last_line \
		unshare --mount --propagation private mmdebstrap --variant=apt \
		--include="$(package_list toolchain | xargs)" "$SUITE" "$root"
	sed -n "1s/ $SUITE / $SUITE-backports /p" "$root/etc/apt/sources.list" \
		>"$root/etc/apt/sources.list.d/backports.list"
	# A pattern may match nothing. Backports drops old versions, and only some kernels need this one.
	apt_install "the Linux source" "?exact-name($KERNEL_PACKAGE)"
	finish_root "$key"
}

finish_root() {
	# Packages that are added later must not start their servers on the host.
	printf '#!/bin/sh\nexit 101\n' | install /dev/stdin "$root/usr/sbin/policy-rc.d"
	mkdir -p "$root/usr/lib/modules"
	# The versions that a built kernel depends on.
	in_root dpkg-query -W | grep -E "^(rustc|bindgen|clang|$KERNEL_PACKAGE)\s" >"$root/.versions"
	: >"$root/.packages"
	echo "$1" >"$root/.key"
}

# apt_install WHAT PACKAGE...
apt_install() {
	local what=$1
	shift
	# shellcheck disable=SC2016 # The inner shell expands this.
	logged "$cache/logs/apt.log" "installing $what in the build root" last_line in_root sh -ec '
		dpkg --configure -a || true
		apt-get update -q
		apt-get install -qy --fix-broken
		apt-get install -qy --no-install-recommends --no-upgrade "$@"
		apt-get clean' apt "$@"
}

missing_packages() {
	package_list "$@" | grep -vxFf "$root/.packages" || true
}

add_packages() {
	local missing
	mapfile -t missing < <(missing_packages "$@")
	((${#missing[@]})) || return 0
	apt_install "${#missing[@]} packages" "${missing[@]}"
	printf '%s\n' "${missing[@]}" >>"$root/.packages"
}

# ensure_packages NAME...: adds what those lists have and the root lacks.
ensure_packages() {
	local name
	for name; do
		[[ -f $checkout/vm/config/$name.packages ]] || die "there is no vm/config/$name.packages"
	done
	[[ -z $(missing_packages "$@") ]] || locked "$cache/root.lock" "the build root" add_packages "$@"
}

root_key() {
	{
		echo "$SUITE $KERNEL_PACKAGE"
		package_list toolchain
	} | digest
}

# Removes the products of checkouts that are gone, and what vm/rustc-cache has not used lately.
collect_garbage() {
	local link
	for link in "$cache"/checkouts/*/checkout; do
		[[ $(checkout_products "$(readlink "$link")" 2>/dev/null) == "${link%/*}" ]] || rm -rf "${link%/*}"
	done
	[[ ! -d $cache/crates ]] ||
		find "$cache/crates" -mindepth 1 -maxdepth 1 -mtime "+$CRATE_UNUSED_DAYS" -exec rm -rf {} +
}

ensure_root() {
	local key
	require_privilege
	mkdir -p "$out"
	if [[ ! -e $out/checkout ]]; then
		ln -sfn "$checkout" "$out/checkout"
		collect_garbage
	fi
	key=$(root_key)
	stamped "$root/.key" "$key" || locked "$cache/root.lock" "the build root" make_root "$key"
	ensure_packages guest harness
}

# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Debian's own kernel, for KERNEL=stock.
#
# Its packages are unpacked, not installed, into kernels/<key>, which then looks like a kernel that
# was compiled here, with an initramfs and modules besides.

# shellcheck source=source.sh
. "$(dirname "${BASH_SOURCE[0]}")/source.sh"

# Raise this when build_stock leaves something else.
readonly STOCK_LAYOUT=1

# Prints the versions to choose from, such as 7.3 or 7.3.4.
stock_versions() {
	local supported
	supported=$(settings "$checkout/packaging/linux-versions" | xargs)
	if [[ -n ${STOCK_VERSION:-} ]]; then
		[[ $STOCK_VERSION =~ ^([0-9]+\.[0-9]+)(\.[0-9]+)?$ && " $supported " == *" ${BASH_REMATCH[1]} "* ]] ||
			die "STOCK_VERSION=$STOCK_VERSION is not a release of Linux ${supported// / or }"
	fi
	echo "${STOCK_VERSION:-$supported}"
}

# newest_stock VERSIONS: reads the output of `apt-cache madison`, and prints the release and the
# package version of the newest kernel of those VERSIONS whose source is on offer too.
newest_stock() {
	awk -v "wanted=^(${1// /|})[.-]" -v "image=^linux-image-[0-9.]+[+]deb[0-9+]+-$arch\$" '
		{ sub(/:.*/, "", $1) }
		$1 ~ /^linux-source-/ { sources[$3] }
		$1 ~ image && $3 ~ wanted { images[$3] = substr($1, 13) }
		END { for (version in images) if (version in sources) print images[version], version }' |
		sort -V -k 2 | tail -n 1 | grep . ||
		die "Debian offers no kernel of Linux ${1// / or }: use KERNEL=fast $SOURCE_ADVICE"
}

# Sets `release` and `version`.
choose_stock() {
	local choice
	logged "$cache/logs/apt.log" "asking Debian for its kernels" last_line in_root apt-get update -q
	choice=$(in_root sh -c 'apt-cache pkgnames linux- | grep -E "^linux-(image|source)-[0-9]" | xargs apt-cache madison' |
		newest_stock "$1") || exit
	read -r release version <<<"$choice"
}

# unpack_packages DIRECTORY PACKAGE...: DIRECTORY is relative to the cache.
unpack_packages() {
	# shellcheck disable=SC2016 # The inner shell expands these.
	in_root sh -ec 'mkdir -p "$0" && cd "$0" && apt-get -q -o APT::Sandbox::User=root download "$@"
		for package in *.deb; do dpkg-deb -x "$package" . && rm "$package"; done' "/cache/$1" "${@:2}"
}

fetch_stock() {
	local directory=$cache/$kernel source packages=("linux-"{base,binary,modules,headers}"-$release:$arch")
	packages+=("linux-headers-${release%-"$arch"}-common" "linux-kbuild-${release%-"$arch"}")
	source=linux-source-$(grep -oE '^[0-9]+\.[0-9]+' <<<"$version")
	# The root may have the source already.
	if grep -qxF "$source"$'\t'"$version" "$root/.versions"; then
		mkdir -p "$directory/debian/usr/src"
		ln "$root/usr/src/$source.tar.xz" "$directory/debian/usr/src"
	else
		packages+=("$source")
	fi
	logged "$cache/logs/stock.log" "fetching Debian's Linux $release" last_line \
		unpack_packages "$kernel/debian" "${packages[@]/%/=$version}"
	mv "$directory/debian/usr/src/$source.tar.xz" "$directory/source.tar.xz"
	sed -i "s|/usr/src/|/cache/$kernel/debian&|" "$directory/debian/usr/src/linux-headers-$release/Makefile"
}

# Names the compiler in the way that the kernel's configuration does.
check_stock_compiler() {
	local wanted
	wanted=$(sed -n 's/^CONFIG_RUSTC_VERSION_TEXT="\(.*\)"$/\1/p' "$1")
	[[ $(in_root rustc --version) == "$wanted" ]] ||
		die "Debian built Linux $release with $wanted, which is not the build root's:" \
			"choose another with STOCK_VERSION=, or use KERNEL=fast"
}

build_stock() {
	local directory=$cache/$kernel release version installed
	[[ ! -e $directory/bzImage ]] || return 0
	ensure_packages stock
	locked "$cache/root.lock" "the build root" choose_stock "$1"
	rm -rf "$directory"
	fetch_stock
	installed=$kernel/debian/usr/lib/modules/$release
	check_stock_compiler "$cache/$installed/config"
	in_root vm/pack-modules "$arch" "/cache${guest_root#"$cache"}" "/cache/$installed" "/cache/$kernel" ||
		die "cannot make the initramfs"
	logged "$cache/logs/stock.log" "making the Rust metadata for it, about 2 minutes" last_line in_root \
		packaging/rust-metadata "/cache/$installed/build" "/cache/$kernel/source.tar.xz" "/cache/$kernel/build" \
		-j "$jobs" "${cross_arguments[@]}"
	rm -r "${cache:?}/$installed/kernel"
	mv "$cache/$installed/System.map" "$directory"
	# The image comes last, and shows that the directory is whole.
	mv "$cache/$installed/vmlinuz" "$directory/bzImage"
	remove_unused_kernels
}

# Sets `kernel`. The one in the cache is kept when Debian publishes a newer.
ensure_stock() {
	local versions
	versions=$(stock_versions) || exit
	kernel=kernels/$({
		echo "stock $STOCK_LAYOUT $arch $versions"
		cat "$root/.versions" "$checkout/vm/guest/initramfs-init"
		settings "$checkout/vm/config/stock.modules"
	} | digest)
	[[ -e $cache/$kernel/bzImage ]] || locked "$cache/stock.lock" "Debian's kernel" build_stock "$versions"
}

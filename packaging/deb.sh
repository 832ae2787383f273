# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Turns a directory into a Debian package.

# shellcheck source=../vm/lib/kernel.sh
. "$(dirname "${BASH_SOURCE[0]}")/../vm/lib/kernel.sh"

# make_deb NAME VERSION ARCHITECTURE DIRECTORY: packs DIRECTORY, which is in the cache, with the
# control fields on standard input, and leaves the package in BUILD/packages.
make_deb() {
	local directory=$4 build=${BUILD:-$checkout/build} file=$1_$2_$3.deb
	mkdir -p "$directory/DEBIAN" "$directory/usr/share/doc/$1"
	echo "Licence: GPL-2.0, whose text is in /usr/share/common-licenses/GPL-2." >"$directory/usr/share/doc/$1/copyright"
	{
		printf 'Package: %s\nVersion: %s\nArchitecture: %s\nPriority: optional\n' "$1" "$2" "$3"
		echo "Maintainer: ${DEBFULLNAME:-Local build} <${DEBEMAIL:-root@localhost}>"
		echo "Installed-Size: $(du -s -k "$directory" | cut -f 1)"
		cat
	} >"$directory/DEBIAN/control"
	(cd "$directory" && find . -path ./DEBIAN -prune -o -type f -printf '%P\0' | xargs -0 md5sum) >"$directory/DEBIAN/md5sums"
	in_root dpkg-deb --root-owner-group -Z gzip --build "/cache/${directory#"$cache"/}" >/dev/null
	mkdir -p "$build/packages"
	mv "$directory.deb" "$build/packages/$file"
	chown --reference="$checkout" "$build" "$build/packages" "$build/packages/$file"
	say "built $build/packages/$file"
}

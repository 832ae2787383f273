# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Builds other projects' programs with the patches in packaging/. It runs in the build root, in an empty directory.

# patch_source PACKAGE: unpacks Debian's in `source`, and patches it. The root's lists of packages stay as they are.
patch_source() {
	local apt=(apt-get -qq -o "Dir::Etc::SourceList=$PWD/sources.list" -o Dir::Etc::SourceParts=-
		-o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD/cache")
	mkdir -p lists/partial cache
	# apt downloads as a user of its own.
	chown _apt .
	sed -n 's/^deb /deb-src /p' /etc/apt/sources.list >sources.list
	"${apt[@]}" update --error-on=any
	"${apt[@]}" source "$1"
	mv "$1"-*/ source
	cat "/src/packaging/$1"/*.patch | patch -d source -p1 --fuzz=0
}

# Builds blkid and wipefs in `build`.
build_util-linux() {
	patch_source util-linux
	meson setup build source --buildtype=plain -Dauto_features=disabled -Dprogram-tests=false \
		-Dbuild-{libblkid,libsmartcols,wipefs}=enabled >meson.log || { tail meson.log >&2 && false; }
	ninja -C build -j 1 --quiet blkid wipefs
}

# Builds setquota and repquota in `build`.
build_quota() {
	patch_source quota
	mkdir build
	(cd build && ../source/configure -q --disable-{nls,ext2direct,netlink,ldapmail,libwrap})
	make -s -C build setquota repquota
}

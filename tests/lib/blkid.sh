# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Builds blkid and wipefs with the patch in packaging/util-linux/. It runs in the build root, in an empty directory.

# Unpacks Debian's util-linux in `source`. The root's lists of packages stay as they are.
fetch_source() {
	local apt=(apt-get -qq -o "Dir::Etc::SourceList=$PWD/sources.list" -o Dir::Etc::SourceParts=-
		-o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD/cache")
	mkdir -p lists/partial cache
	# apt downloads as a user of its own.
	chown _apt .
	sed -n 's/^deb /deb-src /p' /etc/apt/sources.list >sources.list
	"${apt[@]}" update --error-on=any
	"${apt[@]}" source util-linux
	mv util-linux-*/ source
}

# Builds them in `build`.
build_programs() {
	patch -d source -p1 --fuzz=0 </src/packaging/util-linux/0001-libblkid-add-a-prober-for-pmfs_rs.patch
	meson setup build source --buildtype=plain -Dauto_features=disabled -Dprogram-tests=false \
		-Dbuild-{libblkid,libsmartcols,wipefs}=enabled >meson.log || { tail meson.log >&2 && false; }
	ninja -C build -j 1 --quiet blkid wipefs
}

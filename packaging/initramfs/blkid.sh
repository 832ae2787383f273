# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=sh
# The initramfs waits for a root until blkid knows its type, and asks blkid for LABEL= and UUID=.
# This answers both questions for pmfs_rs.

# pmfs_rs_has DEVICE NAME=VALUE
pmfs_rs_has() {
	pmfs info --udev "$1" 2>/dev/null | {
		while read -r line; do
			[ "$line" != "ID_FS_$2" ] || exit 0
		done
		exit 1
	}
}

blkid() (
	# It would say sysv.
	case "$*" in
	'-o value -s TYPE '*) pmfs_rs_has "$5" TYPE=pmfs_rs && echo pmfs_rs && exit ;;
	esac
	command blkid "$@" && exit
	status=$?
	case "$*" in
	'-l -t '*' -o device')
		for device in /dev/pmem* /dev/dm-*; do
			pmfs_rs_has "$device" "$3" && echo "$device" && exit
		done
		;;
	esac
	exit "$status"
)

# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# For guest tests of `pmfs mount`. IMAGE names what is mounted.

IMAGE=${IMAGE:-$TMP/image}

# serve [OPTIONS]: mounts IMAGE on MNT and goes there.
serve() {
	pmfs mount -o "allow_other,dev,suid${1:+,$1}" "$IMAGE" "$MNT"
	cd "$MNT" || return
}

# serve_new SIZE [OPTIONS]
serve_new() {
	mkfs.pmfs_rs -fq "$IMAGE" "$1"
	serve "${2:-}"
}

server_pid() {
	pgrep -nf '^[^ ]*pmfs .*'"$IMAGE"
}

# Unmounts, and fails unless fsck finds nothing.
end_sound() {
	cd "$TMP" || return
	umount "$MNT"
	fsck.pmfs_rs -n -f "$IMAGE"
}

# Ends the server as a power cut would.
kill_server() {
	local pid
	pid=$(server_pid)
	kill -9 "$pid"
	while kill -0 "$pid" 2>/dev/null && [[ $(ps -o nlwp=,stat= "$pid") != *' 1 Z'* ]]; do sleep 0.05; done
	cd "$TMP" || return
	umount -l "$MNT"
}

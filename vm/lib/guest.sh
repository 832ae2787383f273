# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# What a guest is given: a private copy of the build products, and QEMU's command line.

# shellcheck source=products.sh
. "$(dirname "${BASH_SOURCE[0]}")/products.sh"
# shellcheck source=pmem.sh
. "$(dirname "${BASH_SOURCE[0]}")/pmem.sh"

# stage_kernel KERNEL DIRECTORY: builds the kernel and the modules, and gathers them in DIRECTORY.
stage_kernel() {
	local stage=$2 installed
	if [[ $1 == builtin ]]; then ensure_kernel "$1"; else ensure_modules "$1"; fi
	installed=$stage/modules/$(<"$cache/$kernel/build/include/config/kernel.release")
	mkdir -p "$installed/extra"
	[[ $1 == builtin ]] || flock "$modules.lock" cp "$modules"/*.ko "$installed/extra"
	if [[ $1 == stock ]]; then
		cp -al "$cache/$kernel/modules/." "$installed"
		ln -s "$cache/$kernel/initrd" "$stage/initrd"
	fi
	touch "$installed"/modules.{order,builtin,builtin.modinfo}
	in_root depmod -b "/out/${stage#"$out"/}" -m /modules "${installed##*/}"
	ln -s "$cache/$kernel/bzImage" "$stage/bzImage"
}

# stage_products KERNEL DIRECTORY: builds everything, and gathers it where later builds leave it be.
stage_products() {
	stage_kernel "$1" "$2"
	mkdir -p "$2/bin"
	link_suites "$2/bin"
	locked "$out/programs.lock" "the programs" link_programs "$2/bin"
}

# add_share TAG DIRECTORY [OPTIONS]
add_share() {
	qemu+=(-fsdev "local,id=fs${#qemu[@]},path=${2//,/,,},security_model=none,multidevs=remap${3:-}"
		-device "virtio-9p-pci,fsdev=fs${#qemu[@]},mount_tag=$1")
}

# add_port NAME: what the guest writes to the port is appended to NAME in the scratch directory.
add_port() {
	: >"$scratch/$1"
	qemu+=(-chardev "file,id=$1,path=${scratch//,/,,}/$1,append=on"
		-device "virtserialport,chardev=$1,name=$1,nr=$2")
}

# add_nvdimm NUMBER FILE
add_nvdimm() {
	local bytes
	bytes=$(stat -L -c %s "$2")
	qemu+=(-object "memory-backend-file,id=pm$1,share=on,mem-path=${2//,/,,},size=$bytes,align=2M"
		-device "nvdimm,memdev=pm$1,slot=$1,label-size=$LABEL_BYTES")
	pmem_bytes=$((${pmem_bytes:-0} + bytes))
}

# Starts `qemu`. The root's QEMU runs outside the root, so that paths in QEMU_ARGS are the host's.
start_qemu_command() {
	local libraries=$root/usr/lib/x86_64-linux-gnu
	qemu=(env -u LD_PRELOAD "QEMU_MODULE_DIR=$libraries/qemu" "$libraries/ld-linux-x86-64.so.2" --library-path "$libraries")
	if [[ $arch == arm64 ]]; then
		# The NVDIMMs are in ACPI tables, which Linux finds only through EFI.
		qemu+=("$root/usr/bin/qemu-system-aarch64" -machine "virt,nvdimm=on,gic-version=3"
			-bios "$root/usr/share/qemu-efi-aarch64/QEMU_EFI.fd")
	else
		qemu+=("$root/usr/bin/qemu-system-x86_64" -machine "q35,nvdimm=on,sata=off,smbus=off" -L "$root/usr/share/seabios")
	fi
	qemu+=(-L "$root/usr/share/qemu" -nodefaults -no-user-config -display none -no-reboot)
}

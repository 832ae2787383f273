# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The guest's kernels.
#
# linux/src is one source tree, and linux/obj-fast and linux/obj-debug are its object trees. They
# are scratch space that every clone shares under a lock, so that a change to the patch rebuilds
# only what it touches. A finished kernel is copied to kernels/<key of its inputs> and never
# changes again.

# shellcheck source=stock.sh
. "$(dirname "${BASH_SOURCE[0]}")/stock.sh"

# Raise this when publish_kernel changes what it copies.
readonly KERNEL_LAYOUT=1
# For the progress report.
readonly KERNEL_OBJECTS=1800
readonly KERNEL_UNUSED_DAYS=14

# Sets `tree`, `patches`, `fragments` and `module_arguments` for KERNEL.
select_kernel() {
	local config=$checkout/vm/config
	tree=fast patches=() fragments=("$config/fast.config") module_arguments=(LLVM=1)
	case $1 in
	stock)
		# The root has no pahole, so the module gets no BTF.
		# shellcheck disable=SC2016,SC2034 # Make expands this, in products.sh.
		module_arguments=(CONFIG_DEBUG_INFO_BTF_MODULES= 'PAHOLE_VERSION=$(CONFIG_PAHOLE_VERSION)' "${cross_arguments[@]}")
		return
		;;
	fast | unpatched) ;;
	debug) tree=debug fragments+=("$config/debug.config") ;;
	builtin) fragments+=("$config/builtin.config") ;;
	*) die "KERNEL=$1 is unknown: choose fast, debug, unpatched, builtin or stock" ;;
	esac
	[[ -z $foreign ]] || die "ARCH=$arch boots only Debian's kernel, so it excludes KERNEL=$1"
	[[ $1 == unpatched ]] || mapfile -t patches < <(compgen -G "$checkout/patches/*.patch" | LC_ALL=C sort)
	# A test may add a patch of its own.
	[[ -z ${PMFS_TEST_PATCH:-} ]] || patches+=("$PMFS_TEST_PATCH")
	((${#patches[@]} == 0)) || fragments+=("$config/hook.config")
}

# Prints the selected patches less their messages, which do not change the kernel.
patch_text() {
	local patch
	for patch in "${patches[@]}"; do
		sed -n '/^diff --git /,$p' "$patch"
	done
}

kernel_key() {
	{
		echo "$KERNEL_LAYOUT"
		describe_source
		settings "${fragments[@]}"
		patch_text
	} | digest
}

# Keeps the original of a file that a patch is about to touch, or notes that there is none.
remember_original() {
	local file=$1 saved=$linux/pristine
	[[ ! -e $saved/files/$file && ! -e $saved/absent/$file ]] || return 0
	if [[ -e $linux/src/$file ]]; then
		mkdir -p "$(dirname "$saved/files/$file")"
		cp -p "$linux/src/$file" "$saved/partial"
		mv "$saved/partial" "$saved/files/$file"
	else
		install -D /dev/null "$saved/absent/$file"
	fi
}

# Makes linux/src the pristine source plus the selected patches. The patches are applied to copies,
# and only a file whose content differs is written, so that make sees no other change.
sync_source() {
	local file patch wanted=$linux/pristine/wanted
	mkdir -p "$linux"/pristine/{files,absent}
	while read -r file; do
		remember_original "$file"
	done < <(patch_text | sed -En 's|^diff --git a/(\S+) b/(\S+)$|\1\n\2|p')
	rm -rf "$wanted"
	cp -a "$linux/pristine/files" "$wanted"
	for patch in "${patches[@]}"; do
		in_root patch -d /cache/linux/pristine/wanted -p 1 --batch --forward --silent <"$patch" >&2 ||
			die "${patch#"$checkout"/} does not apply to Linux $(in_root packaging/source-version /cache/linux/src)"
	done
	while read -r file; do
		if [[ ! -e $wanted/$file ]]; then
			rm -f "$linux/src/$file"
		elif ! cmp -s "$wanted/$file" "$linux/src/$file"; then
			install -D -m "$(stat -c %a "$wanted/$file")" "$wanted/$file" "$linux/src/$file"
		fi
	done < <(find "$linux"/pristine/{files,absent} -type f -printf '%P\n')
}

kernel_make() {
	in_root make -C /cache/linux/src LLVM=1 "O=/cache/linux/obj-$tree" "$@"
}

# unmet_options CONFIG: prints each option on standard input that CONFIG does not honour.
unmet_options() {
	awk -F = 'NR == FNR { value[$1] = $2; next }
		($1 in value ? value[$1] : "n") != $2' "$1" -
}

configure_kernel() {
	local dropped
	settings "${fragments[@]}" >"$linux/$tree.fragment"
	logged "$cache/logs/config-$tree.log" "configuring Linux" last_line \
		kernel_make "KCONFIG_ALLCONFIG=/cache/linux/$tree.fragment" allnoconfig
	# allnoconfig drops an option whose dependencies are missing, and says nothing.
	dropped=$(unmet_options "$linux/obj-$tree/.config" <"$linux/$tree.fragment" | xargs)
	[[ -z $dropped ]] || die "Kconfig dropped $dropped: add what they depend on to vm/config/"
}

kernel_progress() {
	local of=" of about $KERNEL_OBJECTS"
	[[ $tree == fast || $tree == debug ]] || of=
	echo "$(find "$linux/obj-$tree" -name '*.o' | wc -l)$of objects:$(last_line "$1")"
}

# install_headers DIRECTORY: copies what a module's build needs to DIRECTORY, relative to the cache.
# The kernel's own script leaves out the Rust metadata.
install_headers() {
	local obj=$linux/obj-$tree
	kernel_make run-command "KBUILD_RUN_COMMAND=/cache/linux/src/scripts/package/install-extmod-build /cache/$1" &&
		cp "$obj/.config" "$linux/src/.clippy.toml" "$cache/$1" &&
		install -D -m 644 -t "$cache/$1/rust" "$obj"/rust/*.{rmeta,so}
}

remove_unused_kernels() {
	find "$cache/kernels" -mindepth 1 -maxdepth 1 -mtime "+$KERNEL_UNUSED_DAYS" -exec rm -rf {} +
}

# publish_kernel KEY: copies out the kernel, and under build/ its headers.
publish_kernel() {
	local obj=$linux/obj-$tree partial=kernels/$1.partial
	rm -rf "${cache:?}/$partial"
	logged "$cache/logs/publish-$tree.log" "saving the kernel as $cache/kernels/$1" last_line \
		install_headers "$partial/build"
	cp "$obj"/{arch/x86/boot/bzImage,System.map,vmlinux} "$cache/$partial"
	mv "$cache/$partial" "$cache/kernels/$1"
	remove_unused_kernels
}

# compile_kernel CONFIGURE: brings the selected object tree up to date, with the .config that the
# function CONFIGURE makes. The caller holds both locks.
compile_kernel() {
	unpack_source
	sync_source
	"$1"
	logged "$cache/logs/kernel-$tree.log" \
		"building Linux in obj-$tree: the first time takes 16 minutes or more on two cores" \
		kernel_progress kernel_make -j "$jobs" bzImage modules
}

build_kernel() {
	[[ ! -d $cache/kernels/$1 ]] || return 0
	compile_kernel configure_kernel
	publish_kernel "$1"
}

# with_kernel_tree COMMAND...: runs COMMAND with the source and the selected object tree to itself.
with_kernel_tree() {
	locked "$linux/obj-$tree.lock" "the $tree kernel" locked "$linux/src.lock" "Linux" "$@"
}

# ensure_kernel KERNEL: sets `kernel` to its directory, relative to the cache.
ensure_kernel() {
	local key partial
	select_kernel "$1"
	if [[ $1 == builtin ]]; then
		patches+=("$out/pmfs_rs.patch")
		partial=$(mktemp -p "$out")
		"$checkout/packaging/kernel-patch" >"$partial"
		mv "$partial" "$out/pmfs_rs.patch"
	fi
	if [[ $1 == stock ]]; then
		ensure_stock
	else
		require_source
		key=$(kernel_key)
		kernel=kernels/$key
		[[ -d $cache/$kernel ]] || with_kernel_tree build_kernel "$key"
	fi
	touch "$cache/$kernel"
}

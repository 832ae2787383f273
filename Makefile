# SPDX-License-Identifier: GPL-2.0
#
# The front door: `make help`. The work is done by the scripts in vm/, tests/ and packaging/.

# These reach the scripts as typed: make expands no `$` in them, and no shell parses them.
verbatim := CMD SHARE PMEM PMEM2 QEMU_ARGS APPEND TESTS KDIR LINUX_SOURCE CONFIG XFSTESTS RESULTS
$(foreach name,$(verbatim),$(eval override $(name) := $$(value $(name))))
export $(verbatim)
export PMFS_GOALS := $(MAKECMDGOALS)

.DEFAULT_GOAL := $(if $(KDIR),modules,help)
.NOTPARALLEL:
.PHONY: install package kernel-package kernel-patch test-package test-microvm
.PHONY: help demo test lint run shell modules kernel clean
.PHONY: crash crash-guest

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-15s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

demo: ## Set everything up, run real files through pmfs_rs in the guest, and report
	@vm/demo

test: ## Run the lints and the tests; TESTS='<names>' picks some
	@tests/run

lint: ## Run the lints alone
	@TESTS=host/lint tests/run

.PHONY: bench bench-boot bench-fuse bench-virtio bench-scale profile
bench: ## Measure pmfs_rs and its peers; ROWS, FS and FILES pick a part
	@bench/fs/run measure

bench-fuse: ## Measure `pmfs mount` and fuse2fs
	@bench/fs/run fuse

bench-virtio: ## Count the device flushes of each fsync on virtio-pmem
	@bench/fs/run virtio

bench-boot: ## Measure a microVM's image, boot and DRAM beside ext4 and EROFS
	@bench/boot/run

bench-scale: ## Measure two million files, an aged device and threads; FILES and PARTS pick less
	@bench/scale/run

profile: ## Show where the instructions of ROWS='<row>' go, by symbol
	@bench/fs/run profile

crash: ## Search a million crash images for a broken promise; SEED=<n> picks others
	@vm/enter cargo run -q -p pmfs_explorer -- sabotage
	@vm/enter cargo run -q -p pmfs_explorer -- run $(if $(SEED),--seed $(SEED))

crash-guest: ## Cut the guest's power 100 times, and explore long traces of the real module
	@SLOW=1 TESTS=host/crash/slow tests/run

.PHONY: lookup-stress lookup-mutants lookup-bench
lookup-stress: ## Run vfs_bypass's long races; best with KERNEL=debug
	@SLOW=1 TESTS='lookup/stress lookup-unpatched' tests/run

lookup-mutants: ## Check that the tests catch each fault planted in the lookup hook
	@SLOW=1 TESTS=lookup-mutants tests/run

lookup-bench: ## Count the instructions that vfs_bypass saves; PARTS='<names>' picks some
	@bench/lookup/run $(PARTS)

run: ## Run CMD='<shell command>' as root in the guest
	@vm/run

shell: ## Open a shell in the guest
	@vm/run --shell

modules: ## Build the modules for the guest, or with LLVM=1 KDIR=<kernel> for your own kernel
ifneq ($(KDIR),)
	+@packaging/build-modules
else
	@vm/build modules
endif

kernel: ## Build the guest's kernel
	@vm/build kernel

install: ## Install the tools under DESTDIR and PREFIX; with KDIR=<kernel>, the modules too
	+@packaging/install

package: ## Build Debian packages of the tools and, for DKMS, of the modules' source
	@packaging/package

kernel-package: ## Build Debian packages of a patched kernel and its headers from CONFIG=<file>
	@packaging/kernel-package

kernel-patch: ## Print a patch that adds the modules to a Linux tree; use it with make -s
	@packaging/kernel-patch

.PHONY: fuzz fuzz-module sweep
fuzz: ## Run FUZZ_CASES damaged images, by default a million, through the core and fsck (slow)
	@vm/enter cargo run -q -p pmfs_fuzz -- $(or $(FUZZ_SEED),0) $(or $(FUZZ_CASES),1000000)

sweep: ## Damage each sector of metadata in turn, and look for a wrong answer (slow)
	@vm/enter cargo test -q --workspace --test repair -- --ignored --nocapture no_damaged_sector

fuzz-module: ## Mount 300 damaged images with the debug kernel (slow)
	@KERNEL=debug SLOW=1 TESTS=host/fuzz tests/run

test-package: ## Install those packages in a clean root and use them in the guest (slow)
	@SLOW=1 TESTS=host/packaging tests/run

test-microvm: ## Boot from pmfs_rs on virtio-pmem, by the manual's recipes (slow)
	@SLOW=1 TESTS=host/microvm tests/run

clean: ## Remove what was built from this checkout
	@vm/build clean

.PHONY: differential fsx load programs stress xfstests

differential: ## Compare nearly 200,000 calls with ext4 on DAX
	@SLOW=1 TESTS=differential/long tests/run

fsx: ## Run 200,000 operations of fsx
	@SLOW=1 TESTS=long_fsx tests/run

load: ## Churn files for minutes, and make more files than memory can cache
	@SLOW=1 TESTS=long_load tests/run

programs: ## Run databases, git, make, rsync, fio and NFS on the file system
	@vm/build packages programs
	@SLOW=1 TESTS="$${TESTS:-programs}" tests/run

stress: ## Run stress-ng on the debug kernel, for MINUTES=30
	@vm/build packages programs
	@SLOW=1 KERNEL=debug TESTS=stress_ng tests/run

xfstests: ## Run xfstests from the built tree XFSTESTS=<directory>
	@tests/xfstests/run

# SPDX-License-Identifier: GPL-2.0
#
# Each module is three crates: a portable core, its own copy of kernel_ext, and the crate that
# joins them. kernel_ext is compiled once for each module, with one feature on, so that
# pmfs_rs.ko imports nothing from the lookup hook.
#
# MODULE_CFGS="a b" adds `--cfg a --cfg b` for Rust and `-DCFG_a -DCFG_b` for C.

ext := rust/kernel_ext

# Inside a kernel tree, packaging/in-tree/Kconfig sets these.
ifdef KBUILD_EXTMOD
CONFIG_PMFS_RS := m
CONFIG_VFS_BYPASS := $(if $(CONFIG_VFS_LOOKUP_HOOK),m)
endif

rustflags-y += --cfg kernel --cfg linux_$(VERSION)_$(PATCHLEVEL) $(addprefix --cfg ,$(MODULE_CFGS))
ccflags-y += -I$(src)/$(ext) $(addprefix -DCFG_,$(MODULE_CFGS))

# $(call crate,MODULE,NAME,SOURCE FOLDER,DEPENDENCIES) compiles one crate into MODULE.
define crate
$(1)-y += rust/fs/$(1)/$(2).o
RUSTFLAGS_rust/fs/$(1)/$(2).o += --crate-name $(2) -L $(obj)/rust/fs/$(1) \
	--emit=metadata=$(obj)/rust/fs/$(1)/lib$(2).rmeta $(addprefix --extern ,$(4))
$(obj)/rust/fs/$(1)/$(2).o: $(src)/$(3)/src/lib.rs $(patsubst %,$(obj)/rust/fs/$(1)/%.o,$(4)) FORCE
	+$$(call if_changed_rule,rustc_o_rs)
endef

# bindgen parses with Clang, which rejects many of GCC's options. Of those that steer the compiler,
# it gets the ones that shape types, and the target that GCC implies.
ifdef CONFIG_CC_IS_GCC
ext_c_flags = $(filter-out -f% -m% -g% --param%,$(c_flags)) -w \
	--target=$(if $(CONFIG_ARM64),aarch64,x86_64)-linux-gnu \
	$(filter -fms-extensions -fshort-wchar -funsigned-char,$(c_flags))
else
ext_c_flags = $(filter-out $(CC_FLAGS_LTO),$(c_flags))
endif

# Only what the .allow file names is generated; every other type comes from `kernel::bindings`.
quiet_cmd_ext_bindgen = BINDGEN $@
      cmd_ext_bindgen = $(BINDGEN) $< -o $@ --rust-target 1.85 --use-core \
	--ctypes-prefix kernel::ffi --no-layout-tests --no-doc-comments --no-debug '.*' \
	--no-recursive-allowlist --allowlist-item '(kext|KEXT)_.*' \
	$(shell sed '/^$(pound)/d' $(<:.h=.allow)) \
	-- $(ext_c_flags) -fno-builtin -D__BINDGEN__ -DMODULE

$(obj)/$(ext)/%_generated.rs: $(src)/$(ext)/bindings/%.h $(src)/$(ext)/bindings/%.allow FORCE
	$(call if_changed_dep,ext_bindgen)

export KERNEL_EXT_GENERATED := $(abspath $(obj))/$(ext)

# $(call module,NAME,FEATURE OF kernel_ext,CORE CRATE,y OR m)
define module
obj-$(4) += $(1).o
targets += $(ext)/$(2)_generated.rs
$(1)-y += $(patsubst $(src)/%.c,%.o,$(sort $(wildcard $(src)/$(ext)/helpers/$(2)/*.c)))
RUSTFLAGS_rust/fs/$(1)/kernel_ext.o += --cfg 'feature="$(2)"' -Cmetadata=$(2)
$(obj)/rust/fs/$(1)/kernel_ext.o: $(obj)/$(ext)/$(2)_generated.rs
$(call crate,$(1),kernel_ext,$(ext),)
$(call crate,$(1),$(3),rust/fs/$(1)/core,)
$(call crate,$(1),$(1),rust/fs/$(1)/module,kernel_ext $(3))
endef

$(eval $(call module,pmfs_rs,fs,pmfs_core,$(CONFIG_PMFS_RS)))
ifdef CONFIG_VFS_BYPASS
$(eval $(call module,vfs_bypass,lookup_hook,vfs_bypass_core,$(CONFIG_VFS_BYPASS)))
endif

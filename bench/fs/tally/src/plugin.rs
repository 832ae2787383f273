// SPDX-License-Identifier: GPL-2.0

//! What QEMU calls.

use crate::decode::{decode, Instruction};
use qemu_plugin_sys as qemu;
use std::ffi::{c_char, c_int, c_uint, c_void, CStr, OsStr};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::OnceLock;

const LONGEST_INSTRUCTION: usize = 15;

/// In the order of [`crate::COUNTS`].
static TOTALS: [AtomicUsize; 4] = [const { AtomicUsize::new(0) }; 4];
static OUT: OnceLock<File> = OnceLock::new();

#[no_mangle]
static qemu_plugin_version: c_int = qemu::QEMU_PLUGIN_VERSION as c_int;

/// # Safety
///
/// `arguments` points to `count` C strings.
#[no_mangle]
unsafe extern "C" fn qemu_plugin_install(
    id: qemu::qemu_plugin_id_t,
    _: *const qemu::qemu_info_t,
    count: c_int,
    arguments: *const *const c_char,
) -> c_int {
    // SAFETY: By the contract.
    let only = (count == 1).then(|| unsafe { CStr::from_ptr(*arguments) });
    if let Err(error) = create_file(only) {
        eprintln!("bench-tally: {error}");
        return 1;
    }
    // SAFETY: QEMU gave us the identifier, and passes the callback a valid block.
    unsafe { qemu::qemu_plugin_register_vcpu_tb_trans_cb(id, Some(translate)) };
    0
}

fn create_file(argument: Option<&CStr>) -> io::Result<()> {
    let path = argument.and_then(|it| it.to_bytes().strip_prefix(b"out="));
    let path = path.ok_or_else(|| io::Error::other("the one argument is out=FILE"))?;
    OUT.set(File::create(OsStr::from_bytes(path))?)
        .map_err(|_| io::Error::other("the plugin is loaded twice"))
}

/// Attaches a callback to each instruction that counts. The others run at full speed.
///
/// # Safety
///
/// QEMU is translating `block`.
unsafe extern "C" fn translate(_: qemu::qemu_plugin_id_t, block: *mut qemu::qemu_plugin_tb) {
    let mut bytes = [0u8; LONGEST_INSTRUCTION];
    // SAFETY: The block and its instructions are valid until we return, and QEMU copies no more
    // bytes than there is room for.
    unsafe {
        for index in 0..qemu::qemu_plugin_tb_n_insns(block) {
            let instruction = qemu::qemu_plugin_tb_get_insn(block, index);
            let room = bytes.as_mut_ptr().cast();
            let len = qemu::qemu_plugin_insn_data(instruction, room, LONGEST_INSTRUCTION);
            let (callback, amount): (qemu::qemu_plugin_vcpu_udata_cb_t, usize) =
                match decode(&bytes[..len]) {
                    Some(Instruction::Flush) => (Some(add::<0>), 1),
                    Some(Instruction::Fence) => (Some(add::<1>), 1),
                    Some(Instruction::Stream(size)) => (Some(add::<2>), size),
                    Some(Instruction::SystemCall) => (Some(add::<3>), 1),
                    Some(Instruction::Mark) => (Some(note_totals), 0),
                    None => continue,
                };
            qemu::qemu_plugin_register_vcpu_insn_exec_cb(
                instruction,
                callback,
                qemu::qemu_plugin_cb_flags::QEMU_PLUGIN_CB_NO_REGS,
                std::ptr::without_provenance_mut(amount),
            );
        }
    }
}

extern "C" fn add<const COUNT: usize>(_: c_uint, amount: *mut c_void) {
    TOTALS[COUNT].fetch_add(amount.addr(), Relaxed);
}

extern "C" fn note_totals(_: c_uint, _: *mut c_void) {
    let totals = TOTALS.each_ref().map(|it| it.load(Relaxed).to_string());
    let line = totals.join(" ") + "\n";
    if let Some(Err(error)) = OUT.get().map(|mut out| out.write_all(line.as_bytes())) {
        // With a line missing, the counts would go to the wrong rows.
        eprintln!("bench-tally: {error}");
        std::process::exit(1);
    }
}

// SPDX-License-Identifier: GPL-2.0

//! Recognises the few instructions of x86-64 that are counted.

use crate::MARK;

#[derive(Debug, PartialEq)]
pub enum Instruction {
    Flush,
    Fence,
    /// A store of so many bytes past the cache.
    Stream(usize),
    SystemCall,
    Mark,
}

const OPERAND_SIZE: u8 = 0x66;
/// The kernel pads `clflush` with this, to the length of `clwb`.
const DATA_SEGMENT: u8 = 0x3e;

pub fn decode(bytes: &[u8]) -> Option<Instruction> {
    let is_prefix = |byte: &u8| matches!(*byte, OPERAND_SIZE | DATA_SEGMENT | 0x40..=0x4f);
    let (prefixes, rest) = bytes.split_at(bytes.iter().position(|byte| !is_prefix(byte))?);
    let is_wide = matches!(prefixes.last(), Some(0x48..=0x4f));
    match *rest {
        [0x0f, 0xae, 0xf8] => Some(Instruction::Fence),
        // The ModR/M byte names memory, and its middle bits extend the opcode.
        [0x0f, 0xae, modrm @ ..0xc0, ..] => match (modrm >> 3) & 7 {
            6 if prefixes.contains(&OPERAND_SIZE) => Some(Instruction::Flush),
            7 => Some(Instruction::Flush),
            _ => None,
        },
        [0x0f, 0xe7, ..] if prefixes.contains(&OPERAND_SIZE) => Some(Instruction::Stream(16)),
        // The prefix of AVX has two bytes or three. Its last says that the store has 32 bytes.
        [0xc5, last, 0xe7, ..] | [0xc4, 0x41 | 0x61 | 0xc1 | 0xe1, last, 0xe7, ..]
            if last & 7 == 5 =>
        {
            Some(Instruction::Stream(32))
        }
        [0x0f, 0x05] => Some(Instruction::SystemCall),
        [0x0f, 0xc3, ..] => Some(Instruction::Stream(if is_wide { 8 } else { 4 })),
        [0x0f, 0x1f, 0x80, ref operand @ ..] if operand == MARK.to_le_bytes() => {
            Some(Instruction::Mark)
        }
        _ => None,
    }
}

#[test]
fn instructions_are_told_from_others_of_the_same_opcode() {
    use Instruction::*;
    let cases: [(&str, &[u8], _); 17] = [
        ("clwb (%rax)", b"\x66\x0f\xae\x30", Some(Flush)),
        ("clwb 8(%r8)", b"\x66\x41\x0f\xae\x70\x08", Some(Flush)),
        ("clflushopt (%rax)", b"\x66\x0f\xae\x38", Some(Flush)),
        ("ds clflush (%rax)", b"\x3e\x0f\xae\x38", Some(Flush)),
        ("xsaveopt64 (%rdi)", b"\x48\x0f\xae\x37", None),
        ("tpause %eax", b"\x66\x0f\xae\xf0", None),
        ("sfence", b"\x0f\xae\xf8", Some(Fence)),
        ("lfence", b"\x0f\xae\xe8", None),
        ("movnti %r8, (%rdi)", b"\x4c\x0f\xc3\x07", Some(Stream(8))),
        ("movnti %r8d, (%rdi)", b"\x44\x0f\xc3\x07", Some(Stream(4))),
        ("the mark", b"\x0f\x1f\x80mark", Some(Mark)),
        ("nopl 0(%rax)", b"\x0f\x1f\x80\0\0\0\0", None),
        ("syscall", b"\x0f\x05", Some(SystemCall)),
        (
            "movntdq %xmm0, (%rdi)",
            b"\x66\x0f\xe7\x07",
            Some(Stream(16)),
        ),
        (
            "vmovntdq %ymm0, (%rdi)",
            b"\xc5\xfd\xe7\x07",
            Some(Stream(32)),
        ),
        (
            "vmovntdq %ymm0, (%r14)",
            b"\xc4\xc1\x7d\xe7\x06",
            Some(Stream(32)),
        ),
        ("ret", b"\xc3", None),
    ];
    for (name, bytes, expected) in cases {
        assert_eq!(decode(bytes), expected, "{name}");
    }
}

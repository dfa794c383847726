//! A second decoder must read whatever the verifier accepts in the same way, and an audit must find it safe.
//!
//! The second decoder is yaxpeax-x86. It lacks or misreads some of VEX and EVEX, and there binutils settles the matter.

#![cfg(test)]

mod account;
mod audit;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use cloister_domain_abi::BUNDLE_SIZE;
use cloister_verifier::{Rule, verify};
use iced_x86::{Code, Decoder, DecoderOptions, EncodingKind, InstructionInfoFactory};
use itertools::iproduct;
use object::{LittleEndian, elf, read::elf::FileHeader};

use crate::account::Account;

const ADD_BASE_TO_RSP: &[u8] = &[0x64, 0x48, 0x03, 0x24, 0x25, 8, 0, 0, 0];
const SUB_FROM_RSP: &[u8] = &[0x48, 0x83, 0xec, 8];
const PUSH: &[u8] = &[0x50];
/// The guard of a branch through rax.
const MASK_RAX: &[u8] = &[0x83, 0xe0, 0xe0, 0x64, 0x48, 0x03, 0x04, 0x25, 8, 0, 0, 0];
const GUARD_RSI: &[u8] = &[0x89, 0xf6, 0x64, 0x48, 0x03, 0x34, 0x25, 8, 0, 0, 0];
const GUARD_RDI: &[u8] = &[0x89, 0xff, 0x64, 0x48, 0x03, 0x3c, 0x25, 8, 0, 0, 0];

/// Puts instructions in a bundle, and fills it with as few no-ops as will do.
fn bundle(parts: &[&[u8]]) -> Option<[u8; BUNDLE_SIZE]> {
    let mut bundle = [0x66; BUNDLE_SIZE];
    let mut length = 0;
    for part in parts {
        bundle.get_mut(length..length + part.len())?.copy_from_slice(part);
        length += part.len();
    }
    bundle[length..].rchunks_mut(13).for_each(|nop| nop[nop.len() - 1] = 0x90);
    Some(bundle)
}

struct Findings {
    factory: InstructionInfoFactory,
    /// An example of each fault in each form of instruction.
    faults: BTreeMap<(Code, &'static str), String>,
    /// Instructions that binutils is to judge.
    disputed: BTreeMap<Vec<u8>, (Code, Account)>,
    accepted: usize,
    forms: BTreeSet<Code>,
}

impl Findings {
    fn new() -> Self {
        let factory = InstructionInfoFactory::new();
        Self { factory, faults: BTreeMap::new(), disputed: BTreeMap::new(), accepted: 0, forms: BTreeSet::new() }
    }

    fn try_piece(&mut self, code: &[u8]) -> Result<(), Rule> {
        verify(code).map_err(|refusal| refusal.rule)?;
        self.accepted += 1;
        let audited = audit::audit(code, &mut self.factory, |instruction, info| {
            let (form, rest) = (instruction.code(), &code[usize::try_from(instruction.ip()).unwrap()..]);
            let (ours, theirs) = (account::by_iced(instruction, info), account::by_yaxpeax(rest));
            let bytes = &rest[..instruction.len()];
            self.forms.insert(form);
            if theirs != Some(ours) && instruction.encoding() != EncodingKind::Legacy {
                self.disputed.insert(bytes.to_vec(), (form, ours));
            } else if theirs != Some(ours) {
                self.faults.entry((form, "yaxpeax")).or_insert_with(|| format!("{bytes:02x?}: {ours:?}, {theirs:?}"));
            }
        });
        if let Err((instruction, fault)) = audited {
            self.faults.entry((instruction.code(), fault)).or_insert_with(|| format!("{code:02x?}"));
        }
        Ok(())
    }

    /// Tries the first instruction of these bytes alone, and then in each setting that could change its verdict.
    fn try_instruction(&mut self, bytes: &[u8]) {
        let instruction = Decoder::new(64, bytes, DecoderOptions::NONE).decode();
        if instruction.is_invalid() {
            return;
        }
        let it = &bytes[..instruction.len()];
        let mut set = |parts: &[&[u8]]| bundle(parts).map_or(Err(Rule::Size), |bundle| self.try_piece(&bundle));
        let _ = match set(&[it]) {
            Ok(()) => set(&[SUB_FROM_RSP, it]),
            Err(Rule::UnguardedStack) => set(&[it, ADD_BASE_TO_RSP]),
            Err(Rule::StackDrift) => set(&[it, PUSH]),
            Err(Rule::UnguardedBranch) => set(&[MASK_RAX, it]),
            Err(Rule::UnguardedString) => {
                set(&[GUARD_RSI, it]).or(set(&[GUARD_RDI, it])).or(set(&[GUARD_RSI, GUARD_RDI, it]))
            }
            refused => refused,
        };
    }

    /// Tries an opcode with each value of ModRM's middle field, on registers and on each kind of address.
    fn try_operands(&mut self, start: &[u8], operands: &[&[u8]]) {
        let mut bytes = [0; 32];
        bytes[..start.len()].copy_from_slice(start);
        for operand in operands {
            for field in 0..8 {
                bytes[start.len()..].fill(0);
                bytes[start.len()..][..operand.len()].copy_from_slice(operand);
                bytes[start.len()] |= field << 3;
                self.try_instruction(&bytes);
            }
        }
    }

    /// Nothing may be amiss, and this many forms of instruction must have been accepted.
    #[track_caller]
    fn conclude(mut self, forms: usize) {
        let disputed: Vec<_> = self.disputed.keys().map(Vec::as_slice).collect();
        let verdicts = account::by_objdump(&disputed).into_iter().chain(std::iter::repeat(None));
        for ((bytes, &(form, ours)), theirs) in self.disputed.iter().zip(verdicts) {
            if theirs != Some(ours) {
                self.faults.entry((form, "binutils")).or_insert_with(|| format!("{bytes:02x?}: {ours:?}, {theirs:?}"));
            }
        }
        println!(
            "{} pieces accepted, {} forms, {} judged by binutils",
            self.accepted,
            self.forms.len(),
            disputed.len()
        );
        let faults: Vec<_> =
            self.faults.iter().take(50).map(|(fault, example)| format!("{fault:?} {example}")).collect();
        assert!(faults.is_empty(), "{faults:#?}");
        assert!(self.forms.len() >= forms);
    }
}

/// ModRM and what follows it: rax and rsp; (rax), (rsp), 8(rsp), (rsp,rax) and a far (rsp); rip; and the words at FS.
#[rustfmt::skip]
const OPERANDS: [&[u8]; 11] = [
    &[0xc0], &[0xc4], &[0x00], &[0x04, 0x24], &[0x44, 0x24, 8], &[0x04, 0x04], &[0x84, 0x24, 0, 0, 0, 0x80], &[0x05],
    &[0x04, 0x25, 8], &[0x04, 0x25, 16], &[0xc1],
];

#[test]
fn legacy_encodings() {
    let mut findings = Findings::new();
    let addressing: [&[u8]; 5] = [&[], &[0x67], &[0x65], &[0x65, 0x67], &[0x64]];
    let selecting: [&[u8]; 8] = [&[], &[0x66], &[0xf2], &[0xf3], &[0x66, 0xf2], &[0xf3, 0x66], &[0xf0], &[0x66, 0x66]];
    let rex: [&[u8]; 7] = [&[], &[0x40], &[0x41], &[0x42], &[0x44], &[0x48], &[0x4f]];
    let maps: [&[u8]; 4] = [&[], &[0x0f], &[0x0f, 0x38], &[0x0f, 0x3a]];
    for (addressing, selecting, rex, map) in iproduct!(addressing, selecting, rex, maps) {
        for opcode in 0..=255 {
            findings.try_operands(&[addressing, selecting, rex, map, &[opcode]].concat(), &OPERANDS);
        }
    }
    // x87 and the system instructions take all of ModRM for their opcode.
    for (selecting, map, opcode, modrm) in iproduct!(selecting, &maps[..2], 0..=255, 0..=255) {
        findings.try_instruction(&[selecting, map, &[opcode, modrm], &[0; 12]].concat());
    }
    findings.conclude(500);
}

#[test]
fn vex_encodings() {
    let mut findings = Findings::new();
    // The last byte of the prefix has W, L and the selecting prefix, and names no register or rsp.
    let last = (0..=255).filter(|byte| matches!(byte >> 3 & 15, 15 | 11));
    let addressing: [&[u8]; 2] = [&[], &[0x65, 0x67]];
    for (addressing, last, opcode) in iproduct!(addressing, last, 0..=255) {
        findings.try_operands(&[addressing, &[0xc5, last, opcode]].concat(), &OPERANDS[..8]);
        for (extensions, map) in iproduct!([0xe0, 0xc0, 0xa0, 0x60], 1..=3) {
            findings.try_operands(&[addressing, &[0xc4, extensions | map, last, opcode]].concat(), &OPERANDS[..8]);
        }
    }
    findings.conclude(500);
}

#[test]
fn evex_encodings() {
    let mut findings = Findings::new();
    let second = (0..=255).filter(|byte| byte & 0x7c == 0x7c);
    // Each vector length; then a mask, zeroing, broadcast, and the top bit of a register.
    let third = [0x08, 0x28, 0x48, 0x68, 0x49, 0xc9, 0x58, 0x40];
    for (extensions, map, second, third, opcode) in
        iproduct!([0xf0, 0xd0, 0xb0, 0xe0], [1, 2, 3, 5, 6], second, third, 0..=255)
    {
        findings.try_operands(&[0x62, extensions | map, second, third, opcode], &OPERANDS[1..8]);
    }
    findings.conclude(500);
}

/// The instructions of this machine's C library, which has hand-written code for every extension.
fn real_instructions() -> Vec<Vec<u8>> {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let file = fs::read(maps.split_whitespace().find(|word| word.contains("/libc.so")).unwrap()).unwrap();
    let sections = elf::FileHeader64::<LittleEndian>::parse(&*file).unwrap().sections(LittleEndian, &*file).unwrap();
    let (_, text) = sections.section_by_name(LittleEndian, b".text").unwrap();
    let text = object::read::elf::SectionHeader::data(text, LittleEndian, &*file).unwrap();
    let instructions = Decoder::new(64, text, DecoderOptions::NONE).into_iter();
    let bytes = instructions.map(|it| text[usize::try_from(it.ip()).unwrap()..][..it.len()].to_vec());
    bytes.collect::<BTreeSet<_>>().into_iter().collect()
}

#[test]
fn real_code() {
    let mut findings = Findings::new();
    for instruction in real_instructions() {
        findings.try_instruction(&instruction);
        findings.try_instruction(&[&[0x65, 0x67], &instruction[..]].concat());
    }
    findings.conclude(300);
}

#[test]
fn mutants_of_real_code_and_guards() {
    let real = real_instructions();
    let guards: [&[&[u8]]; 5] = [
        &[MASK_RAX, &[0xff, 0xd0]],
        &[&[0x89, 0xec], ADD_BASE_TO_RSP],
        &[GUARD_RSI, GUARD_RDI, &[0xf3, 0xa4]],
        &[SUB_FROM_RSP, PUSH, &[0x74, 0xf9]],
        &[&[0x65, 0x67]],
    ];
    let mut findings = Findings::new();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..1_000_000 {
        let mut code = [&guards[random.usize(..guards.len())].concat()[..], &real[random.usize(..real.len())]].concat();
        for _ in 0..random.u8(1..3) {
            let at = random.usize(..code.len());
            match random.u8(..4) {
                0 => code[at] = random.u8(..),
                1 => code.insert(at, random.u8(..)),
                _ => code[at] ^= 1 << random.u8(..8),
            }
        }
        let _ = bundle(&[&code]).map(|bundle| findings.try_piece(&bundle));
    }
    findings.conclude(500);
}

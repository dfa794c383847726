//! Guards the stubs through which code calls other libraries.
//!
//! The linker's stubs jump through memory, and are too short for a guard. Each becomes a direct jump to a bundle of
//! its own.

use std::ops::Range;

use cloister_domain_abi::BUNDLE_SIZE;

use super::image::HLT;

/// `jmp *disp32(%rip)`
const JUMP_THROUGH: [u8; 2] = [0xff, 0x25];
/// `push disp32(%rip)`, which starts the stub that binds the others lazily.
const LAZY: [u8; 2] = [0xff, 0x35];
const JUMP: u8 = 0xe9;
/// `mov disp32(%rip),%r11d`
const LOAD: [u8; 3] = [0x44, 0x8b, 0x1d];
/// `and $-32,%r11d; add %fs:8,%r11; jmp *%r11`
const GUARDED_JUMP: [u8; 16] = [0x41, 0x83, 0xe3, 0xe0, 0x64, 0x4c, 0x03, 0x1c, 0x25, 8, 0, 0, 0, 0x41, 0xff, 0xe3];

/// `tables` have stubs of 16 and of 8 bytes, and `room` is for the bundles. Gives `None` if they are not as expected.
pub fn guard(code: &mut [u8], tables: [Range<usize>; 2], room: Range<usize>) -> Option<()> {
    code[room.clone()].fill(HLT);
    let mut bundles = room.step_by(BUNDLE_SIZE);
    for (table, size) in tables.into_iter().zip([16, 8]) {
        for at in table.step_by(size) {
            let stub = code.get_mut(at..at + size)?;
            let (opcode, distance) = (*stub.first_chunk()?, i32::from_le_bytes(*stub[2..].first_chunk()?));
            stub.fill(HLT);
            if opcode == LAZY {
                continue;
            }
            let bundle = bundles.next().filter(|_| opcode == JUMP_THROUGH)?;
            let ahead = i32::try_from(bundle.checked_sub(at)?).ok()?;
            stub[..5].copy_from_slice(&[&[JUMP][..], &(ahead - 5).to_le_bytes()].concat());
            // The load is one byte longer than the jump was.
            let guarded =
                [&LOAD[..], &distance.checked_sub(ahead)?.checked_sub(1)?.to_le_bytes(), &GUARDED_JUMP].concat();
            code.get_mut(bundle..bundle + guarded.len())?.copy_from_slice(&guarded);
        }
    }
    Some(())
}

//! Tests of the patcher, through its public interface.

#![cfg(test)]

mod execute;
mod handmade;
mod image;
mod real;

use cloister_patcher::{Patches, patch};

/// Where the kernel puts the stubs.
const DISTANCE: u32 = 1 << 30;

fn patch_all(file: &[u8]) -> Option<Patches> {
    patch(&file, file.len() as u64, 0..file.len().next_multiple_of(4096) as u64, DISTANCE)
}

/// The offset in the stubs that each edit jumps to.
fn entries(patches: &Patches) -> impl Iterator<Item = usize> {
    patches.edits.iter().map(|edit| {
        let [0xe9, distance @ ..] = edit.bytes else { panic!("{edit:?} is no jump") };
        (edit.offset + 5).wrapping_add_signed(i32::from_le_bytes(distance) as isize) - DISTANCE as usize
    })
}

/// The offset of each `syscall` that a stub stands for.
fn sites(patches: &Patches) -> Vec<usize> {
    let ends = entries(patches).skip(1).chain([patches.stubs.len()]);
    ends.map(|end| patches.origins.translate(end - cloister_platform::GATE_JUMP.len()).unwrap()).collect()
}

//! Follows a function's branches to tell its instructions from its data, and picks what to move.

use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;

use crate::instruction::{Flow, Instruction, SYSCALL};

/// The length of the jump that replaces an instruction.
const JUMP_LEN: usize = 5;
/// The most instructions that a stub repeats.
const MAX_RUN: usize = 16;

#[derive(Clone, Copy, PartialEq)]
enum Byte {
    Unreached,
    /// The first of an instruction.
    First,
    Later,
}

/// The runs of `function` that a stub can replace, in ascending order. Each starts with the instruction to overwrite
/// and ends just before a `syscall`. Gives `None` if the function does anything that a compiler would not.
///
/// A call of `rt_sigreturn` is left alone, unless the unwind tables say that the function `is_restorer`.
pub fn runs(function: &[u8], is_restorer: bool) -> Option<Vec<Range<usize>>> {
    let (map, sites) = walk(function, &SYSCALL)?;
    Some(sites.into_iter().filter_map(|site| run_before(function, &map, site, is_restorer)).collect())
}

/// Where `function` has the instruction `wanted`, in ascending order.
pub fn sites(function: &[u8], wanted: &[u8]) -> Option<Vec<usize>> {
    walk(function, wanted).map(|(_, sites)| sites)
}

fn walk(function: &[u8], wanted: &[u8]) -> Option<(Vec<Byte>, Vec<usize>)> {
    let mut map = vec![Byte::Unreached; function.len()];
    let mut sites = Vec::new();
    let mut pending = vec![0];
    while let Some(mut at) = pending.pop() {
        while map.get(at).is_some_and(|&byte| byte != Byte::First) {
            let instruction = Instruction::decode(&function[at..])?;
            let end = at + instruction.bytes.len();
            for byte in &mut map[at..end] {
                // Two instructions share this byte, so changing one would change the other.
                if *byte != Byte::Unreached {
                    return None;
                }
                *byte = Byte::Later;
            }
            map[at] = Byte::First;
            if instruction.bytes == wanted {
                sites.push(at);
            }
            let target = |distance: i32| end.checked_add_signed(distance as isize).filter(|&to| to < function.len());
            match instruction.flow() {
                // A call into the function's own body is a way to get the address of what follows, which may be data.
                Flow::Call(distance) if target(distance).is_some_and(|to| to != 0) => return None,
                Flow::Next | Flow::Call(_) => {}
                Flow::Branch(distance) => pending.extend(target(distance)),
                Flow::Jump(distance) => {
                    pending.extend(target(distance));
                    break;
                }
                Flow::Stop => break,
            }
            at = end;
        }
    }
    sites.sort_unstable();
    Some((map, sites))
}

/// Walks back to the nearest instruction that is long enough, since the most paths to the site go through that one.
fn run_before(function: &[u8], map: &[Byte], site: usize, is_restorer: bool) -> Option<Range<usize>> {
    let mut end = site;
    for _ in 0..MAX_RUN {
        let start = map[..end].iter().rposition(|&byte| byte != Byte::Later).filter(|&at| map[at] == Byte::First)?;
        let instruction = Instruction::decode(&function[start..end])?;
        if instruction.how_to_move().is_none() || instruction.selects_signal_return() && !is_restorer {
            return None;
        }
        if end - start >= JUMP_LEN {
            return Some(start..site);
        }
        end = start;
    }
    None
}

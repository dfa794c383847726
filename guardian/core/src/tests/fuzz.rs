//! A Linux that does things at random. A failure shows its seed last.

use std::collections::BTreeSet;
use std::prelude::rust_2024::*;

use cloister_abi::syscalls::aarch64;
use cloister_guardian_format::PAGE;
use fastrand::Rng;

use super::linux::{DATA, DATA_PAGES, DEVICE, KERNEL_PAGE, Linux, TABLE, USER_PAGE, linear};
use super::model::{Found, MEMORY, SECRET};
use crate::calls::{CALLS, Call};
use crate::memory::Entry;
use crate::{Control, Handover, Machine};

/// The frames that are in use, and a few more.
fn frame(random: &mut Rng) -> usize {
    MEMORY.start + random.usize(..24) * PAGE
}

fn entry(random: &mut Rng) -> usize {
    let kinds = [0, TABLE, KERNEL_PAGE, USER_PAGE, USER_PAGE | Entry::READ_ONLY, KERNEL_PAGE ^ Entry::NOT_BLOCK];
    frame(random) | kinds[random.usize(..kinds.len())] ^ if random.u8(..8) == 0 { 1 << random.u32(..64) } else { 0 }
}

/// The kernel's address of an entry that is likely to matter.
fn slot(linux: &mut Linux, random: &mut Rng) -> usize {
    let indexes = if random.bool() { 2 } else { 28 };
    let any = frame(random) + 8 * random.usize(..indexes);
    linear(if random.bool() { any } else { linux.slot(DATA + random.usize(..DATA_PAGES) * PAGE).0 })
}

fn word(linux: &mut Linux, random: &mut Rng) -> usize {
    match random.u8(..10) {
        0 => linux.root,
        1 => frame(random),
        2 => linear(frame(random)) + random.usize(..2) * random.usize(..PAGE),
        3 | 4 => DATA + random.usize(..DATA_PAGES) * PAGE + random.usize(..2) * random.usize(..PAGE),
        5 | 6 => random.usize(..70),
        7 => (1_usize << random.u32(..64)).wrapping_sub(random.usize(..2)),
        8 => random.usize(..4 * PAGE).wrapping_neg(),
        _ => random.usize(..8) * PAGE,
    }
}

/// Any call, most often about the process's thread.
fn any_call(linux: &mut Linux, random: &mut Rng) {
    let mut arguments = [(); 6].map(|()| word(linux, random));
    let call = CALLS[random.usize(..CALLS.len())];
    if random.u8(..4) != 0 && !matches!(call, Call::Retire | Call::EndThread | Call::EndSpace | Call::FreeRoot) {
        arguments[..2].copy_from_slice(&[linux.root, linux.name]);
    }
    if linux.call(call, &arguments).is_ok() && call == Call::Resume {
        linux.interrupt();
    }
}

fn meddle(linux: &mut Linux, random: &mut Rng) {
    let (first, second, slot, entry) = (frame(random), frame(random), slot(linux, random), entry(random));
    let _ = match random.u8(..12) {
        0..=2 => linux.call(Call::SetEntry, &[slot, entry]),
        3 => linux.call(Call::Reclaim, &[linear(first)]),
        4 => linux.call(Call::CopyPage, &[first, second]),
        5 => linux.call(Call::OpenDma, &[first]),
        6 => linux.call(Call::CloseDma, &[first]),
        7 => linux.call(if random.bool() { Call::NewRoot } else { Call::FreeRoot }, &[first, random.usize(..2)]),
        8 => {
            linux.guardian.write_control(0, Control::Ttbr0, first);
            linux.call(Call::Count, &[])
        }
        9 if linux.model().cached.contains(&(first, true)) => return linux.model().store(first + 8, entry),
        _ => return any_call(linux, random),
    };
}

fn check(linux: &mut Linux) {
    let mut roots = linux.model().roots();
    roots.extend(linux.guardian.spaces.keys());
    let (model, mut tables) = (linux.model(), BTreeSet::new());
    for root in roots {
        model.walk(root, 1, &mut |found| {
            if let Found::Table(table) = found {
                tables.insert(table);
            }
        });
    }
    assert!(!model.shows_secret());
    assert!(tables.iter().all(|&it| !model.cached.contains(&(it, true)) && !model.open_to_devices.contains(&it)));
    assert!(model.cached.iter().all(|&(frame, _)| MEMORY.contains(&frame) || frame == DEVICE));
}

#[test]
fn whatever_linux_does_it_sees_no_secret_and_changes_no_page() {
    let (mut touched, mut stopped) = (0, 0);
    for seed in 0..100 {
        println!("seed {seed}");
        let (mut linux, mut random, mut written) = (Linux::running(), Rng::with_seed(seed), [[0; 9]; DATA_PAGES]);
        for step in 1..120 {
            if step > 4 && random.u8(..4) != 0 {
                meddle(&mut linux, &mut random);
            } else if linux.guardian.spaces.contains_key(&linux.root) {
                let index = random.usize(..DATA_PAGES);
                linux.touch(DATA + index * PAGE, |page| {
                    assert_eq!(page[..9], written[index]);
                    written[index].copy_from_slice(&[&SECRET[..], &[step]].concat());
                    page[..9].copy_from_slice(&written[index]);
                    touched += 1;
                });
            }
            check(&mut linux);
        }
        stopped += usize::from(linux.model().reports.iter().any(|report| report.contains("a page was altered")));
    }
    assert!(touched > 700 && stopped > 10, "{touched} pages were touched, and {stopped} processes stopped");
}

/// Overflow checks are on here, though not in the monitor.
#[test]
fn no_system_call_and_no_result_causes_a_panic() {
    let (mut linux, mut reached) = (Linux::running(), BTreeSet::new());
    for seed in 0..8000 {
        println!("seed {seed}");
        let mut random = Rng::with_seed(seed);
        let contents = [(); 16].map(|()| word(&mut linux, &mut random).to_le_bytes()).concat();
        if linux.touch(DATA, |page| page[..contents.len()].copy_from_slice(&contents)).is_none() {
            linux = Linux::running();
        }
        let call = &aarch64::TABLE[random.usize(..aarch64::TABLE.len())];
        let arguments = [(); 6].map(|()| word(&mut linux, &mut random));
        linux.resume(0).unwrap();
        match linux.system_call(call.number, &arguments) {
            None => linux.interrupt(),
            Some(handover) => _ = reached.insert(handover.number),
        }
        any_call(&mut linux, &mut random);
        let [result, size] = [(); 2].map(|()| if random.bool() { word(&mut linux, &mut random) } else { 0 });
        let pc = Handover::PC - 4 * usize::from(random.u8(..8) == 0);
        if linux.call(Call::Resume, &[linux.root, linux.name, result, pc, size]).is_ok() {
            linux.interrupt();
        }
    }
    assert!(reached.len() > 280, "only {} calls reached Linux", reached.len());
}

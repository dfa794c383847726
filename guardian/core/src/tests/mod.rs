//! The Guardian's logic on a model of the processor.

mod fuzz;
mod lies;
mod linux;
mod model;

use std::prelude::rust_2024::*;

use cloister_guardian_format::PAGE;
use cloister_guardian_format::envelope::MAX_SIZE;

use crate::calls::{ABSENT, ABSENT_FOR_WRITE, BUSY, CALLS, Call, REFUSED};
use crate::memory::Entry;
use crate::{Control, Handover, Machine};
use linux::{DATA, DEVICE, KERNEL_PAGE, Linux, TABLE, USER_PAGE, linear};
use model::{EMPTY_TABLE, FRAME_BITS, MEMORY, SECRET};

const GETPID: usize = 172;
const READ: usize = 63;
const WRITEV: usize = 66;
const MUNMAP: usize = 215;

fn plant(page: &mut [u8]) {
    page[..8].copy_from_slice(&SECRET);
}

fn has_secret(page: &mut [u8]) -> bool {
    page[..8] == SECRET
}

/// A machine whose process has the secret at `DATA`, and the frame that holds it.
fn with_secret() -> (Linux, usize) {
    let mut linux = Linux::running();
    linux.touch(DATA, plant).unwrap();
    let (slot, _) = linux.slot(DATA);
    let frame = linux.model().load(slot) & FRAME_BITS;
    (linux, frame)
}

#[test]
fn linuxs_header_has_the_same_numbers() {
    let header = include_str!("../../../linux/calls.h");
    let listed = header.lines().filter_map(|line| line.strip_prefix("\tGUARDIAN_")?.strip_suffix(','));
    assert!(listed.map(|name| name.replace('_', "")).eq(CALLS.iter().map(|call| format!("{call:?}").to_uppercase())));
    let lines: Vec<_> = header.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")).collect();
    for (name, value) in [
        ("REFUSED", REFUSED),
        ("ABSENT", ABSENT),
        ("ABSENT_FOR_WRITE", ABSENT_FOR_WRITE),
        ("BUSY", BUSY),
        ("THREAD_REGISTER", Handover::NAME_REGISTER),
        ("MAX_ENVELOPE", MAX_SIZE),
    ] {
        assert!(lines.contains(&format!("#define GUARDIAN_{name} {value}")), "{name}");
    }
}

#[test]
fn the_model_sees_a_secret_only_where_linux_can() {
    let (mut linux, _) = with_secret();
    assert!(!linux.model().shows_secret());
    linux.buffer(&SECRET);
    assert!(linux.model().shows_secret());
}

#[test]
fn translation_is_fixed_once_the_machine_is_sealed() {
    for (register, value) in [(Control::Sctlr, 0), (Control::Tcr, 16), (Control::Mair, 0), (Control::Ttbr1, PAGE)] {
        let (mut before, mut after) = (Linux::booting(), Linux::running());
        before.guardian.write_control(0, register, value);
        assert_eq!(before.model().control(register), value);
        assert_eq!(before.call(Call::Seal, &[linear(MEMORY.start)]), Err(REFUSED));
        after.guardian.write_control(0, register, value);
        assert_ne!(after.model().control(register), value);
    }
}

#[test]
fn linux_loads_only_an_unprotected_root() {
    let mut linux = Linux::running();
    let (plain, unknown) = (linux.frame().unwrap(), linux.frame().unwrap());
    linux.call(Call::NewRoot, &[plain]).unwrap();
    for (root, loaded) in
        [(plain, plain), (unknown, EMPTY_TABLE), (linux.root, EMPTY_TABLE), (MEMORY.start, EMPTY_TABLE)]
    {
        linux.guardian.write_control(0, Control::Ttbr0, root);
        assert_eq!(linux.model().control(Control::Ttbr0), loaded);
    }
}

#[test]
fn an_entry_reaches_only_what_is_linuxs() {
    let mut linux = Linux::running();
    let (frame, root) = (linux.frame().unwrap(), linux.root);
    let mut map = |entry| linux.call(Call::SetEntry, &[linear(MEMORY.start + 2 * PAGE + 8 * 500), entry]).is_ok();
    assert!(map(frame | KERNEL_PAGE) && map(DEVICE | KERNEL_PAGE) && map(root | KERNEL_PAGE | Entry::READ_ONLY));
    for entry in [root, EMPTY_TABLE, DEVICE + PAGE, frame | Entry::USER, frame | Entry::CONTIGUOUS] {
        assert!(!map(entry | KERNEL_PAGE), "{entry:#x}");
    }
}

#[test]
fn a_page_comes_back_from_any_frame_but_only_as_it_left() {
    let (mut linux, frame) = with_secret();
    let swap_out = |linux: &mut Linux, frame| {
        linux.call(Call::Reclaim, &[linear(frame)]).unwrap();
        assert!(!linux.model().shows_secret());
        linux.model().bytes(frame, PAGE).to_vec()
    };
    let swap_in = |linux: &mut Linux, bytes: &[u8]| {
        let (frame, (slot, _)) = (linux.frame().unwrap(), linux.slot(DATA));
        linux.model().write(frame, bytes);
        linux.call(Call::SetEntry, &[linear(slot), frame | USER_PAGE]).unwrap();
        frame
    };
    let old = swap_out(&mut linux, frame);
    let frame = swap_in(&mut linux, &old);
    assert_eq!(linux.touch(DATA, has_secret), Some(true));
    assert_ne!(swap_out(&mut linux, frame), old);
    swap_in(&mut linux, &old);
    assert_eq!(linux.touch(DATA, has_secret), None);
    assert_eq!(linux.model().reports, ["stopped a process: a page was altered, replayed or misplaced"]);
}

#[test]
fn copying_and_unmapping_encrypt_nothing() {
    let (mut linux, from) = with_secret();
    let (to, (slot, _)) = (linux.frame().unwrap(), linux.slot(DATA));
    linux.call(Call::CopyPage, &[to, from]).unwrap();
    linux.call(Call::SetEntry, &[linear(slot), to | USER_PAGE]).unwrap();
    assert_eq!(linux.touch(DATA, has_secret), Some(true));
    linux.resume(0).and_then(|()| linux.system_call(MUNMAP, &[DATA, PAGE])).unwrap();
    linux.call(Call::Reclaim, &[linear(from)]).unwrap();
    assert_eq!((linux.guardian.counts.encrypted, linux.guardian.counts.wiped), (0, 2));
    assert!([from, to].iter().all(|&frame| linux.model().bytes(frame, PAGE) == [0; PAGE]));
}

#[test]
fn a_frame_that_a_device_or_another_entry_reaches_gets_no_plaintext() {
    let (mut linux, frame) = with_secret();
    let (spare, table) = (linux.frame().unwrap(), linux.slot(DATA).0 & FRAME_BITS);
    linux.call(Call::OpenDma, &[frame]).unwrap();
    assert_eq!(linux.touch(DATA, has_secret), None);
    linux.call(Call::CloseDma, &[frame]).unwrap();
    assert_eq!(linux.touch(DATA, has_secret), Some(true));
    assert_eq!(linux.call(Call::OpenDma, &[table]), Err(REFUSED));
    linux.call(Call::OpenDma, &[spare]).unwrap();
    assert_eq!(linux.call(Call::CopyPage, &[spare, frame]), Err(REFUSED));
    assert_eq!(linux.call(Call::SetEntry, &[linear(linux.root + 8), spare | TABLE]), Err(REFUSED));
}

#[test]
fn linux_is_told_only_the_arguments_that_a_call_has() {
    let mut linux = Linux::running();
    let mut told = |number| linux.resume(0).and_then(|()| linux.system_call(number, &[7; 8])).unwrap().arguments;
    assert_eq!(told(GETPID), [0; 6]);
    assert_eq!(told(READ), [7, 7, 7, 0, 0, 0]);
}

#[test]
fn a_nested_capability_covers_its_buffers_for_as_long_as_the_call() {
    let mut linux = Linux::running();
    linux.touch(DATA, |page| page[..16].copy_from_slice(&[DATA + 100, 5].map(usize::to_le_bytes).concat())).unwrap();
    let buffer = linux.buffer(&[]);
    let copy = |linux: &mut Linux, call, address| linux.call(call, &[linux.root, linux.name, address, buffer, 50]);
    linux.resume(0).and_then(|()| linux.system_call(WRITEV, &[1, DATA, 1])).unwrap();
    assert_eq!([DATA, DATA + 101].map(|address| copy(&mut linux, Call::Read, address)), [Ok(16), Ok(4)]);
    assert_eq!([DATA + 99, DATA + 105].map(|address| copy(&mut linux, Call::Read, address)), [Err(REFUSED); 2]);
    assert_eq!(copy(&mut linux, Call::Write, DATA + 100), Err(REFUSED));
    linux.resume(5).unwrap();
    linux.interrupt();
    assert_eq!(copy(&mut linux, Call::Read, DATA + 100), Err(REFUSED));
}

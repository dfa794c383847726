//! What is patched, and what is not, in code written for the purpose.

use std::cell::Cell;

use cloister_patcher::{Source, find_wrpkru, patch};
use cloister_platform::GATE_JUMP;

use crate::image::{TEXT, library};
use crate::{DISTANCE, patch_all, sites};

const GETPID: &str = "mov eax, 39; syscall; ret";

/// The offsets of the edits, from the start of the code.
fn edits(file: &[u8]) -> Vec<usize> {
    patch_all(file).unwrap_or_default().edits.iter().map(|edit| edit.offset - TEXT).collect()
}

fn edits_in(body: &str) -> Vec<usize> {
    edits(&library(body, "", &[]))
}

#[test]
fn a_stub_repeats_the_run_and_maps_back_to_it() {
    let file = library("cmp byte ptr [rip + 0x100], 0; je 1f; xor eax, eax; syscall; 1: ret", "", &[]);
    let patches = patch(&&file[..], file.len() as u64, 0x1000..0x2000, DISTANCE).unwrap();
    let back = |target: i32, end: i32| (target - end - DISTANCE.cast_signed()).to_le_bytes();
    let stub: [&[u8]; _] = [
        &[0x80, 0x3d],
        &back(0x107, 7),
        &[0, 0x0f, 0x84],
        &back(13, 13),
        &[0x31, 0xc0, 0x48, 0x8d, 0x0d],
        &back(13, 22),
        &GATE_JUMP,
    ];
    assert_eq!(patches.stubs, stub.concat());
    assert_eq!((patches.edits[0].offset, patches.edits[0].bytes), (0, [0xe9, 0xfb, 0xff, 0xff, 0x3f]));
    let origins: Vec<_> = (0..64).filter_map(|at| Some((at, patches.origins.translate(at)?))).collect();
    assert_eq!(origins, [(0, 0), (7, 7), (13, 9), (15, 11), (22, 11)]);
}

#[test]
fn the_nearest_long_instruction_is_overwritten() {
    assert_eq!(edits_in("mov edi, 1; mov eax, 39; xor esi, esi; syscall; ret"), [5]);
}

#[test]
fn a_run_stops_at_what_cannot_move() {
    assert_eq!(edits_in("mov eax, 39; nop; 1: syscall; ret"), [0]);
    for barrier in
        ["call rbx", "jmp 1f", "jrcxz 1f", "lock inc dword ptr [rdi + 8 * rsi + 8]", "lea edi, [eip]", "fld1"]
    {
        assert_eq!(edits_in(&format!("mov eax, 39; {barrier}; 1: syscall; ret")), [], "{barrier}");
    }
    assert_eq!(sites(&patch_all(&library("mov eax, 39; syscall; syscall; ret", "", &[])).unwrap()), [TEXT + 5]);
}

#[test]
fn a_run_is_bounded() {
    assert_eq!(edits_in("mov eax, 39; .fill 15, 1, 0x90; syscall; ret"), [0]);
    assert_eq!(edits_in("mov eax, 39; .fill 16, 1, 0x90; syscall; ret"), []);
}

#[test]
fn an_operand_that_cannot_be_located_or_reached_stays() {
    assert_eq!(edits_in("mov dword ptr [rip + 7], 8; syscall; ret"), [0]);
    assert_eq!(edits_in("mov dword ptr [rip + 7], 7; syscall; ret"), []);
    assert_eq!(edits_in("lea rdi, [rip - 0x50000000]; syscall; mov eax, 39; syscall; ret"), [9]);
}

#[test]
fn bytes_inside_an_instruction_are_no_site() {
    assert_eq!(edits_in("movabs rax, 0x90050f00000027b8; ret"), []);
}

#[test]
fn data_that_looks_like_code_is_left_alone() {
    assert_eq!(edits(&library(GETPID, GETPID, &[])), [0]);
    assert_eq!(edits_in(&format!("{GETPID}; {GETPID}")), [0]);
    assert_eq!(edits_in(&format!("jmp 1f; {GETPID}; 1: {GETPID}")), [10]);
    assert_eq!(edits_in(&format!("call 1f; {GETPID}; 1: pop rax; ret")), []);
}

#[test]
fn a_branch_into_an_instruction_spares_the_function() {
    assert_eq!(edits_in("je 1f; 1: mov eax, 0x90909090; syscall; ret"), [2]);
    assert_eq!(edits_in("je 1f + 1; 1: mov eax, 0x90909090; syscall; ret"), []);
}

#[test]
fn an_invalid_instruction_spares_the_function() {
    assert_eq!(edits_in("mov eax, 39; syscall; .byte 6"), []);
}

#[test]
fn the_signal_trampoline_keeps_its_bytes_unless_its_unwind_entry_names_it() {
    assert_eq!(edits_in("mov rax, 14; syscall"), [0]);
    assert_eq!(edits_in("mov rax, 15; syscall"), []);
    assert_eq!(edits_in("nop; mov rax, 15; syscall"), []);
    // As in glibc, the entry starts at the last byte of some padding.
    assert_eq!(edits_in(".cfi_signal_frame; .byte 0; mov rax, 15; syscall"), [1]);
}

#[test]
fn code_that_the_dynamic_linker_rewrites_is_left_alone() {
    assert_eq!(edits(&library(GETPID, ".quad 0", &["-Wl,-z,notext"])), [0]);
    assert_eq!(edits(&library(GETPID, ".quad f", &["-Wl,-z,notext"])), []);
}

/// A file of which one read fails: the one after this many.
struct Failing<'a>(&'a [u8], Cell<isize>);

impl Source for Failing<'_> {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Option<()> {
        self.0.read_at(offset, buffer).filter(|()| self.1.replace(self.1.get() - 1) != 0)
    }
}

#[test]
fn a_read_that_fails_hides_no_reason_to_leave_code_alone() {
    let file = library(GETPID, ".quad f", &["-Wl,-z,notext"]);
    for count in 0.. {
        let (source, length) = (Failing(&file, Cell::new(count)), file.len() as u64);
        assert!(patch(&source, length, 0..length.next_multiple_of(4096), DISTANCE).is_none(), "read {count}");
        if source.1.get() >= 0 {
            break;
        }
    }
}

#[test]
fn each_table_of_functions_is_enough() {
    let symbol_only = format!(".type g, @function; g: {GETPID}; .size g, . - g");
    assert_eq!(edits(&library(GETPID, &symbol_only, &[])), [0, 8]);
    assert_eq!(edits(&library(GETPID, &symbol_only, &["-s"])), [0]);
    assert_eq!(edits(&library(GETPID, &format!(".globl g; {symbol_only}"), &["-s"])), [0, 8]);
    assert_eq!(edits(&library(GETPID, "", &["-s", "-Wl,--no-eh-frame-hdr"])), [0]);

    let mut no_sections = library(GETPID, "", &[]);
    no_sections[0x3c..0x3e].fill(0); // e_shnum
    assert_eq!(edits(&no_sections), [0]);
}

#[test]
fn a_site_is_found_across_two_reads() {
    let far = format!(".org 0xffff - 5; .cfi_startproc; {GETPID}; .cfi_endproc");
    assert_eq!(edits(&library("ret", &far, &[])), [0xffff - 5]);
}

#[test]
fn stubs_are_no_longer_than_the_mapping() {
    let file = library(".rept 500; mov eax, 39; syscall; .endr", "", &[]);
    let patches = patch(&&file[..], file.len() as u64, 0x1000..0x2000, DISTANCE).unwrap();
    assert_eq!((patches.edits.len(), patches.stubs.len()), (204, 204 * 20));
}

#[test]
fn only_the_mapped_part_is_patched() {
    let file = library(GETPID, &format!(".org 0x1000; .cfi_startproc; {GETPID}; .cfi_endproc"), &[]);
    let sites_in = |range| patch(&&file[..], file.len() as u64, range, DISTANCE).map(|patches| sites(&patches));
    assert_eq!(sites_in(0x1000..1 << 20), Some(vec![5, 0x1005]));
    assert_eq!(sites_in(0x2000..0x3000), Some(vec![5]));
    assert_eq!(sites_in(0..0x1000), None);
    assert_eq!(sites_in(1 << 20..u64::MAX), None);
}

#[test]
fn other_files_are_left_alone() {
    let mut arm = library(GETPID, "", &[]);
    arm[0x12] = 183; // e_machine
    for file in [&arm[..], b"", b"\x7fELF", &[0xb8, 39, 0, 0, 0, 0x0f, 0x05].repeat(100)] {
        assert!(patch_all(file).is_none());
    }
}

#[test]
fn wrpkru_is_found_only_where_it_is_an_instruction() {
    let file = library("mov eax, 0xef010f; wrpkru; ret; wrpkru", "", &[]);
    assert_eq!(find_wrpkru(&&file[..], file.len() as u64, 0x1000..0x2000), [5]);
}

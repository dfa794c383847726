//! The way in and the way out.

use std::sync::atomic::AtomicBool;

use cloister_abi::linux::general as linux;
use cloister_platform::CpuFault;

use super::*;

/// `mov $0x050f, %eax`, which hides a `syscall`.
const MOVE: [u8; 5] = [0xb8, 0x0f, 0x05, 0, 0];
/// `and $-32, %eax; add %fs:8, %rax; jmp *%rax`.
const JUMP: [u8; 14] = [0x83, 0xe0, 0xe0, 0x64, 0x48, 0x03, 0x04, 0x25, 8, 0, 0, 0, 0xff, 0xe0];
/// `mov %eax, %esp; add %fs:8, %rsp`.
const SET_STACK: [u8; 11] = [0x89, 0xc4, 0x64, 0x48, 0x03, 0x24, 0x25, 8, 0, 0, 0];

fn is_refused(exit: Exit) -> bool {
    matches!(exit, Exit::Fault(CpuFault { signal: linux::SIGSEGV, .. }))
}

#[test]
fn a_thread_starts_only_at_an_instruction_outside_a_guard() {
    let rig = Rig::new();
    let slot = rig.spawn();
    slot.map_code(0, &rig.code(1, &[&MOVE[..], &JUMP, &SET_STACK].concat())).unwrap();
    let admitted = Vec::from_iter((0..33).filter(|offset| !is_refused(slot.run_at(page(0) + offset))));
    assert_eq!(admitted, [0, 5, 19, 30, 31, 32]);
    for outside in [page(1) + 1, SLOT_SIZE + page(0), 2 * SLOT_SIZE + page(0), page(0).wrapping_sub(SLOT_SIZE)] {
        assert!(is_refused(slot.run_at(outside)), "{outside:#x}");
    }
}

#[test]
fn an_offset_that_passed_is_checked_again_once_the_code_has_changed() {
    let rig = Rig::new();
    let (slot, hiding) = (rig.spawn(), rig.code(1, &MOVE));
    slot.map_code(0, &rig.code(1, &[])).unwrap();
    slot.map_zeros(1..2);
    assert_eq!(slot.copy_out(page(1), &[NOP; 32]), 32);
    for index in [0, 1] {
        assert_eq!(slot.run_at(page(index) + 1), Exit::Interrupted);
        slot.map_code(index, &hiding).unwrap();
        assert!(is_refused(slot.run_at(page(index) + 1)));
    }
}

#[test]
fn the_processor_gets_real_addresses_and_the_kernel_gets_offsets() {
    let rig = Rig::new();
    let slot = rig.spawn();
    let base = slot.base();
    assert_eq!(slot.on_cpu(|cpu| (cpu.segments(), cpu.save_extended())), (Segments::default(), std::vec![0]));
    slot.on_cpu(|cpu| cpu.set_segments(Segments { fs: 5, gs: 0x1000 }));
    rig.set_program(move |_, registers, segments| {
        assert_eq!((registers.rip, registers.rsp, segments), (base + page(0), base + 8, Segments { fs: 5, gs: base }));
        Exit::Fault(CpuFault { address: base.wrapping_add(registers.rax), ..CpuFault::default() })
    });
    // An address in a guard region must not look like one in the slot.
    for address in [page(3), SLOT_SIZE + page(3), page(3).wrapping_neg()] {
        let registers = Registers { rip: page(0), rsp: 6 * SLOT_SIZE + 8, rax: address, ..Registers::default() };
        let fault = Exit::Fault(CpuFault { address, ..CpuFault::default() });
        assert_eq!(slot.run(registers), (fault, Registers { rsp: 8, ..registers }));
    }
}

#[test]
fn a_thread_that_stops_inside_a_guard_is_moved_to_its_edge() {
    let rig = Rig::new();
    let slot = rig.spawn();
    slot.map_code(0, &rig.code(1, &[&MOVE[..], &JUMP, &SET_STACK].concat())).unwrap();
    rig.set_program(|_, registers, _| {
        registers.rip += registers.rax;
        Exit::Interrupted
    });
    let settle = |rax| slot.run(Registers { rip: page(0), rax, ..Registers::default() }).1.rip - page(0);
    assert_eq!([5, 8, 17, 19, 21, 30].map(settle), [5, 5, 5, 19, 30, 30]);
}

#[test]
fn other_threads_leave_guest_code_before_code_changes_or_the_slot_is_copied() {
    let changes: [fn(&Thread); 4] = [
        |slot| slot.unmap(pages(0..1)).unwrap(),
        |slot| slot.protect(pages(0..1), WRITABLE).unwrap(),
        |slot| slot.map_code(1, &slot.rig.code(1, &[])).unwrap(),
        |slot| drop(slot.try_fork().unwrap()),
    ];
    for change in changes {
        let (rig, is_running) = (Rig::new(), Arc::new(AtomicBool::new(false)));
        let (slot, flag) = (rig.spawn(), is_running.clone());
        slot.map_code(0, &rig.code(1, &[])).unwrap();
        rig.set_program(move |thread, registers, _| {
            let (before, start) = (rig.mock.changes.load(SeqCst), std::time::Instant::now());
            flag.store(true, SeqCst);
            while !rig.mock.interrupted.lock().unwrap().remove(&thread.0) && start.elapsed() < PATIENCE {
                std::thread::yield_now();
            }
            // An interrupt takes a while to arrive.
            std::thread::sleep(Duration::from_millis(20));
            registers.rax = rig.mock.changes.load(SeqCst) - before;
            Exit::Interrupted
        });
        let other = slot.sibling();
        let changes_seen = other.begin(|cpu| {
            let mut registers = Registers { rip: page(0), ..Registers::default() };
            cpu.run(&mut registers);
            registers.rax
        });
        while !is_running.load(SeqCst) {
            std::thread::yield_now();
        }
        change(&slot);
        assert_eq!(changes_seen.recv_timeout(PATIENCE / 2), Ok(0));
    }
}

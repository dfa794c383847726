//! A processor whose contexts are offsets in a slot, checked on the way in and settled on the way out.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::SeqCst;

use cloister_abi::linux::general as linux;
use cloister_domain_abi::{BUNDLE_SIZE, SLOT_SIZE};
use cloister_platform::{AddressSpace, Cpu, CpuFault, Exit, Fault, Registers, Segments};

use crate::crew::Member;
use crate::window::Window;

/// The vector of a general protection fault.
const PROTECTION: usize = 13;
/// The vector of a page fault, and its error code when user code fetches from a missing page.
const MISSING_CODE: (usize, usize) = (14, 0x14);

pub struct DomainCpu {
    raw: Box<dyn Cpu>,
    member: Arc<Member>,
    /// The last offset inside a bundle that passed the check, and the slot's count of changes to code at the time.
    approved: Option<(usize, u64)>,
}

/// The bundle that an offset lies in. It is code, or else cannot be run.
fn bundle(window: Window, offset: usize) -> Option<[u8; BUNDLE_SIZE]> {
    let mut bundle = [0; BUNDLE_SIZE];
    (window.copy_in(offset - offset % BUNDLE_SIZE, &mut bundle) == BUNDLE_SIZE).then_some(bundle)
}

fn segmentation_fault(code: u32, address: usize, (vector, error): (usize, usize)) -> Exit {
    Exit::Fault(CpuFault { signal: linux::SIGSEGV, code: code.cast_signed(), address, vector, error })
}

fn protection_fault() -> Exit {
    segmentation_fault(linux::SI_KERNEL, 0, (PROTECTION, 0))
}

impl DomainCpu {
    pub fn new(raw: Box<dyn Cpu>, member: Arc<Member>) -> Self {
        let mut cpu = Self { raw, member, approved: None };
        cpu.arrive();
        cpu
    }

    /// Leaves nothing in the processor of the domain that it served last.
    fn arrive(&mut self) {
        self.approved = None;
        self.set_segments(Segments::default());
        self.reset_extended();
        self.member.used_before.call_once(|| self.member.slot.arena().usage(self.member.thread));
    }
}

/// Checks that a thread may start at an offset. Code must not change from now until it has stopped again.
fn check(member: &Member, approved: &mut Option<(usize, u64)>, rip: usize) -> Result<(), Exit> {
    let place = Some((rip, member.slot.code_changes.load(SeqCst)));
    if rip < SLOT_SIZE && (rip.is_multiple_of(BUNDLE_SIZE) || *approved == place) {
        return Ok(());
    }
    let bundle = bundle(member.slot.window, rip).ok_or(segmentation_fault(linux::SEGV_MAPERR, rip, MISSING_CODE))?;
    if !cloister_verifier::may_start(&bundle, rip % BUNDLE_SIZE) {
        return Err(protection_fault());
    }
    *approved = place;
    Ok(())
}

/// Where a thread that was stopped at an offset can go on.
fn settle(window: Window, rip: usize) -> usize {
    let within = rip % BUNDLE_SIZE;
    let bundle = (within != 0).then(|| bundle(window, rip)).flatten();
    bundle.map_or(rip, |bundle| rip - within + cloister_verifier::settle(&bundle, within))
}

fn cross(raw: &mut dyn Cpu, window: Window, registers: &mut Registers) -> Exit {
    (registers.rip, registers.rsp) = (window.base + registers.rip, window.base + registers.rsp % SLOT_SIZE);
    let exit = raw.run(registers);
    // Inside its guard, the stack pointer is an offset already.
    registers.rsp %= SLOT_SIZE;
    if exit == Exit::Syscall {
        registers.rip %= SLOT_SIZE;
        return exit;
    }
    // An address in a guard region is not cut, or it would pass for one in the slot.
    let offset = |address: usize| address.wrapping_sub(window.base);
    registers.rip = settle(window, offset(registers.rip));
    match exit {
        Exit::Fault(fault) if fault.address != 0 => Exit::Fault(CpuFault { address: offset(fault.address), ..fault }),
        Exit::Fault(_) | Exit::Interrupted | Exit::Syscall => exit,
        // The verifier admits no such instruction.
        Exit::TrappedSyscall | Exit::ForeignSyscall => protection_fault(),
    }
}

impl Cpu for DomainCpu {
    fn run(&mut self, registers: &mut Registers) -> Exit {
        let slot = &self.member.slot;
        loop {
            let running = self.member.running.lock();
            if !slot.is_closed.load(SeqCst) {
                let refusal = check(&self.member, &mut self.approved, registers.rip).err();
                return refusal.unwrap_or_else(|| cross(&mut *self.raw, slot.window, registers));
            }
            drop(running);
            if slot.open().is_err() {
                return protection_fault();
            }
        }
    }

    fn relocate(&mut self) -> Option<Arc<dyn AddressSpace>> {
        let domains = self.member.slot.domains;
        self.member = domains.join(domains.new_slot().ok()?, self.member.thread);
        self.arrive();
        Some(self.member.slot.clone())
    }

    fn segments(&self) -> Segments {
        Segments { gs: 0, ..self.raw.segments() }
    }

    fn set_segments(&mut self, segments: Segments) {
        self.raw.set_segments(Segments { gs: self.member.slot.window.base, ..segments });
    }

    fn extended_layout(&self) -> (usize, u64) {
        self.raw.extended_layout()
    }

    fn save_extended(&mut self) -> Vec<u8> {
        self.raw.save_extended()
    }

    fn load_extended(&mut self, state: &[u8]) -> Result<(), Fault> {
        self.raw.load_extended(state)
    }

    fn reset_extended(&mut self) {
        self.raw.reset_extended();
    }
}

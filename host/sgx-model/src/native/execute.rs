//! Turns what the real processor did with enclave code into what an SGX processor would have done.

#![forbid(unsafe_code)]

use cloister_sgx_abi::{ENCLU, PAGE_SIZE, PageFlags, XFRM_PKRU, vector};

use super::link::Ending;
use super::memory::Memory;
use super::xrstor;
use crate::linux::Linux;
use crate::processor::{Core, Cpu, Epc, Exception, LONGEST_INSTRUCTION, TRAP_FLAG, is_illegal, without_prefixes};
use crate::{PAGE, Settings, Stepping, page_of};

const CPUID: [u8; 2] = [0x0f, 0xa2];
const INT3: u8 = 0xcc;
/// #OF, which `int 4` raises.
const OVERFLOW: u8 = 4;
/// The length of `syscall`, and of `int n`.
const CALL_LENGTH: u64 = 2;
/// How many pages on each side of a fault are cached with it.
const REACH: u64 = 512;

/// Why enclave code stopped running.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trap {
    Exception(Exception),
    /// Linux refused a system call, and `rip` is past it.
    SystemCall,
    /// One instruction ran with the trap flag set.
    Step,
    /// An interrupt that only Linux sees.
    Interrupt,
    /// An interrupt that ends the visit.
    Recall,
}

/// One lane's logical processor. Its methods fail when the visit ends, and otherwise leave code to run natively.
pub struct Executor {
    pub core: Core,
    /// Whether this visit ends after one instruction.
    pub is_one_step: bool,
    stepping: Stepping,
    forbids_rdtsc: bool,
    masks_xrstor: bool,
    /// The bit that was taken out of `rax` for the XRSTOR that is running.
    masked: u64,
    /// The pages that hold a watched instruction's bytes, and can run while this lane steps. An instruction can lie in two.
    opened: [Option<u64>; 2],
}

impl Executor {
    pub fn new(settings: &Settings) -> Self {
        Self {
            core: Core::default(),
            is_one_step: false,
            stepping: settings.stepping,
            forbids_rdtsc: settings.forbids_rdtsc,
            masks_xrstor: false,
            masked: 0,
            opened: [None; 2],
        }
    }

    /// Keeps [`xrstor`] from loading PKRU, for an enclave whose XFRM lacks that.
    pub fn masking_xrstor(self) -> Self {
        Self { masks_xrstor: true, ..self }
    }

    /// Whether a page must be looked at before it runs.
    fn is_watchful(&self) -> bool {
        self.stepping == Stepping::Cpuid || self.masks_xrstor
    }

    fn must_step(&self, memory: &Memory, page: u64) -> bool {
        self.stepping == Stepping::Cpuid && may_hold_cpuid(memory, page)
            || self.masks_xrstor && xrstor::may_be_in(memory, page)
    }

    /// The host's ENCLU.
    pub fn enter(&mut self, linux: &mut Linux<Memory>, cpu: &mut Cpu<'_>) -> Result<(), Ending> {
        linux.enter(&mut self.core, cpu).map_err(Ending::Faulted)?;
        // Otherwise each transition would reach the frame through system calls.
        for address in self.core.frame() {
            if !linux.processor.epc.cached(address).contains(PageFlags::RW) {
                self.cache(linux, page_of(address));
            }
        }
        self.go_on(linux, cpu)
    }

    pub fn trap(&mut self, linux: &mut Linux<Memory>, cpu: &mut Cpu<'_>, trap: Trap) -> Result<(), Ending> {
        cpu.registers.rax |= core::mem::take(&mut self.masked);
        let outcome = self.interpret(linux, cpu, trap).and_then(|()| self.go_on(linux, cpu));
        if outcome.is_err() {
            self.close(linux);
        }
        outcome
    }

    fn raise(&mut self, linux: &mut Linux<Memory>, cpu: &mut Cpu<'_>, exception: Exception) -> Result<(), Ending> {
        linux.handle(&mut self.core, cpu, Some(exception)).map_err(Ending::Faulted)
    }

    fn interpret(&mut self, linux: &mut Linux<Memory>, cpu: &mut Cpu<'_>, trap: Trap) -> Result<(), Ending> {
        let (rip, elrange, buffer) = (cpu.registers.rip, linux.processor.elrange(), &mut [0; LONGEST_INSTRUCTION]);
        // These have already run, but in an enclave they are faults. So is `int3`, unless a debugger has opted in.
        let length = match trap {
            Trap::SystemCall | Trap::Exception(Exception { vector: OVERFLOW, .. }) => CALL_LENGTH,
            Trap::Exception(Exception { vector: vector::BREAKPOINT, .. }) => {
                if linux.processor.fetch(&linux.tables, rip - 1, buffer).starts_with(&[INT3]) { 1 } else { CALL_LENGTH }
            }
            _ => 0,
        };
        cpu.registers.rip = rip.wrapping_sub(length);
        let exception = match trap {
            _ if !elrange.contains(&cpu.registers.rip) => Exception::PROTECTION,
            Trap::Step if !self.is_one_step => return Ok(()),
            Trap::Interrupt => return linux.handle(&mut self.core, cpu, None).map_err(Ending::Faulted),
            Trap::Recall | Trap::Step => {
                linux.processor.raise(&mut self.core, cpu, None);
                return Err(Ending::Interrupted);
            }
            Trap::Exception(exception) if length == 0 => {
                let is_fetch = exception.vector == vector::PAGE && exception.access() == PageFlags::X;
                let instruction = linux.processor.fetch(&linux.tables, rip, buffer);
                match exception.vector {
                    // The instruction that caused it is over.
                    vector::DEBUG => exception,
                    // Which fault ENCLU raises depends on the real processor.
                    _ if instruction.starts_with(&ENCLU) && !is_fetch => return self.enclu(linux, cpu),
                    _ if is_illegal(instruction, self.forbids_rdtsc) => Exception::INVALID_OPCODE,
                    vector::PAGE if elrange.contains(&exception.address) => return self.miss(linux, cpu, exception),
                    _ if is_fetch => Exception::PROTECTION,
                    _ => exception,
                }
            }
            Trap::Exception(_) | Trap::SystemCall => Exception::INVALID_OPCODE,
        };
        self.raise(linux, cpu, exception)
    }

    fn enclu(&mut self, linux: &mut Linux<Memory>, cpu: &mut Cpu<'_>) -> Result<(), Ending> {
        // When Linux has added a page, the leaf runs again at once.
        let rip = cpu.registers.rip;
        while let Err(exception) = linux.processor.enclu(&linux.tables, &mut self.core, cpu) {
            self.raise(linux, cpu, exception)?;
            // Another thread may have changed the frame.
            if cpu.registers.rip != rip {
                break;
            }
        }
        if self.core.is_inside() { Ok(()) } else { Err(Ending::Exited) }
    }

    /// The real page tables refused an access in ELRANGE.
    fn miss(&mut self, linux: &mut Linux<Memory>, cpu: &mut Cpu<'_>, fault: Exception) -> Result<(), Ending> {
        let (page, access) = (page_of(fault.address), fault.access());
        if let Err(exception) = linux.processor.check(&linux.tables, fault.address, access) {
            return self.raise(linux, cpu, exception);
        }
        let is_running = page == page_of(cpu.registers.rip) || access == PageFlags::X;
        if is_running && self.is_watchful() {
            self.open(linux, page, access);
        } else if !linux.processor.epc.cached(page).contains(access) {
            self.cache(linux, page);
        }
        Ok(())
    }

    /// Lets a page run, and has this lane step through it if it may hold a watched instruction.
    fn open(&mut self, linux: &mut Linux<Memory>, page: u64, access: PageFlags) {
        // Code that writes to its own page can make anything of it. Any other write has the page looked at again.
        if access == PageFlags::W || self.must_step(&linux.processor.epc, page) {
            // Of two pages that an instruction lies in, one is even and one is odd.
            if let Some(other) = self.opened[usize::from(page / PAGE % 2 == 1)].replace(page) {
                linux.processor.epc.flush(other..other + PAGE);
            }
        }
        let allowed = linux.processor.permissions(&linux.tables, page) - (PageFlags::W - access);
        linux.processor.epc.cache(page..page + PAGE, allowed);
    }

    /// Caches a page, and its neighbours that have the same permissions.
    fn cache(&self, linux: &mut Linux<Memory>, page: u64) {
        let hidden = if self.is_watchful() { PageFlags::X } else { PageFlags::empty() };
        let allowed = |page| linux.processor.permissions(&linux.tables, page) - hidden;
        let wanted = allowed(page);
        let joins = |page: Option<u64>| {
            page.is_some_and(|page| allowed(page) == wanted && !linux.processor.epc.cached(page).contains(wanted))
        };
        let below = (1..=REACH).take_while(|count| joins(page.checked_sub(count * PAGE))).last().unwrap_or(0);
        let above = (1..=REACH).take_while(|count| joins(page.checked_add(count * PAGE))).last().unwrap_or(0);
        linux.processor.epc.cache(page - below * PAGE..page + (above + 1) * PAGE, wanted);
    }

    /// Decides whether the next instruction runs alone, and if so looks at it first.
    fn go_on(&mut self, linux: &mut Linux<Memory>, cpu: &mut Cpu<'_>) -> Result<(), Ending> {
        let rip = cpu.registers.rip;
        if !linux.processor.elrange().contains(&rip) {
            return self.raise(linux, cpu, Exception::PROTECTION);
        }
        let reach = [rip, rip + LONGEST_INSTRUCTION as u64 - 1].map(|address| Some(page_of(address)));
        if self.stepping != Stepping::All && !self.is_one_step && !reach.iter().any(|page| self.opened.contains(page)) {
            // An enclave cannot set the trap flag.
            cpu.registers.rflags &= !TRAP_FLAG;
            self.close(linux);
            return Ok(());
        }
        let buffer = &mut [0; _];
        let instruction = linux.processor.fetch(&linux.tables, rip, buffer);
        if is_illegal(instruction, self.forbids_rdtsc) {
            return self.raise(linux, cpu, Exception::INVALID_OPCODE);
        } else if self.masks_xrstor && xrstor::starts(without_prefixes(instruction)) {
            self.masked = cpu.registers.rax & XFRM_PKRU;
            cpu.registers.rax &= !XFRM_PKRU;
        }
        cpu.registers.rflags |= TRAP_FLAG;
        Ok(())
    }

    fn close(&mut self, linux: &mut Linux<Memory>) {
        for page in self.opened.iter_mut().filter_map(Option::take) {
            linux.processor.epc.flush(page..page + PAGE);
        }
    }
}

fn may_hold_cpuid(memory: &Memory, page: u64) -> bool {
    let mut bytes = [0; PAGE_SIZE];
    memory.read(page, &mut bytes);
    bytes[0] == CPUID[1] || bytes.array_windows().any(|pair| *pair == CPUID)
}

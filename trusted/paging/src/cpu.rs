//! A processor that deals with the page faults that a program should not notice.

use alloc::boxed::Box;
use alloc::collections::BTreeSet;
use alloc::sync::Arc;
use alloc::vec::Vec;

use cloister_abi::linux::general as linux;
use cloister_platform::sync::Mutex;
use cloister_platform::{AddressSpace, Cpu, CpuFault, Exit, Fault, Protection, Registers, Segments};

use crate::commit::Miss;
use crate::crew::Berth;
use crate::frame::page_down;
use crate::hold::Hold;
use crate::regions::Region;
use crate::{Parts, twins};

/// A page fault's vector, and the bits of its error code.
pub const PAGE_FAULT: usize = 14;
const WAS_PRESENT: usize = 1 << 0;
pub const WAS_WRITE: usize = 1 << 1;
const WAS_USER: usize = 1 << 2;
pub const WAS_FETCH: usize = 1 << 4;

const LONGEST_INSTRUCTION: usize = 15;
/// More pages than one step of an instruction touches.
const MOST_TOUCHES: usize = 8;
/// How many naps a hold lasts. It doubles each time that a thread loses a page before it has used it.
const SHORTEST_HOLD: u32 = 2;
const MOST_DOUBLINGS: u32 = 4;
/// Each further fault lengthens a hold by about what it cost, so a thread that needs many pages has time to use them.
const NAPS_PER_FAULT: u32 = 8;
const LONGEST_HOLD: u32 = 256;

/// How far a store may lie after a load, for the two to be taken as one update.
const UPDATE_REACH: usize = 128;
const MOST_UPDATES: usize = 64;

/// Held by the one thread that may keep some pages while it waits for others.
static GATHERING: Mutex<()> = Mutex::new(());

/// An instruction that has faulted.
#[derive(Default)]
struct Stall {
    registers: Registers,
    /// The pages that it has asked for.
    touches: Vec<(usize, Protection)>,
    /// How often it has had to ask again.
    setbacks: u32,
}

impl Stall {
    fn note(&mut self, registers: &Registers, touch: (usize, Protection)) {
        if self.registers != *registers || self.touches.len() == MOST_TOUCHES {
            self.touches.clear();
        }
        if self.touches.is_empty() {
            (self.registers, self.setbacks) = (*registers, 0);
        }
        if self.touches.contains(&touch) {
            self.setbacks = MOST_DOUBLINGS.min(self.setbacks + 1);
        } else {
            self.touches.push(touch);
        }
    }
}

/// The loads that a store to the same word soon follows, as in taking a lock. Asking at once to write saves a fault.
#[derive(Default)]
struct Updates {
    loads: BTreeSet<usize>,
    /// The instruction and the address of the last fault, if that was a load.
    last_load: Option<(usize, usize)>,
}

impl Updates {
    /// Learns from a fault, and says whether it is such a load.
    fn note(&mut self, rip: usize, address: usize, access: Protection) -> bool {
        let last_load = core::mem::replace(&mut self.last_load, (access == Protection::READ).then_some((rip, address)));
        if let Some((load, _)) = last_load.filter(|&(load, loaded)| {
            access == Protection::WRITE && loaded == address && (1..=UPDATE_REACH).contains(&rip.wrapping_sub(load))
        }) {
            if self.loads.len() == MOST_UPDATES {
                self.loads.clear();
            }
            self.loads.insert(load);
        }
        access == Protection::READ && self.loads.contains(&rip)
    }
}

pub struct PagedCpu {
    raw: Box<dyn Cpu>,
    berth: Arc<Berth>,
    /// Those among which it moves, if it serves domains.
    parts: Option<&'static Parts>,
    stall: Stall,
    updates: Updates,
    hold: Hold,
    /// How long the hold is, in naps.
    naps: u32,
}

impl PagedCpu {
    pub fn new(raw: Box<dyn Cpu>, berth: Arc<Berth>, parts: Option<&'static Parts>) -> Self {
        Self {
            raw,
            berth,
            parts,
            stall: Stall::default(),
            updates: Updates::default(),
            hold: Hold::new(),
            naps: SHORTEST_HOLD,
        }
    }

    /// Lets go of every page, and begins a new hold.
    fn renew_hold(&mut self) {
        core::mem::replace(&mut self.hold, Hold::new()).end();
        self.naps = SHORTEST_HOLD;
    }

    /// Gets one page. If it has to wait, it does so with no claim on any other.
    fn obtain(&mut self, (page, access): (usize, Protection), is_update: bool) -> Result<(), Miss> {
        loop {
            let mut table = self.berth.space.table.lock();
            let writes = is_update && table.allowing(page, Protection::WRITE).is_ok_and(Region::is_shared);
            let result = table.touch(page, if writes { Protection::WRITE } else { access }, &self.hold);
            drop(table);
            match result {
                Err(Miss::Held(other)) => {
                    self.renew_hold();
                    other.outlast(self.berth.space.machine);
                }
                // It was an earlier instruction that needed the other address.
                Err(Miss::Aliased(_)) => self.renew_hold(),
                result => return result,
            }
        }
    }

    /// Gets all the pages that the instruction has asked for, keeping each while it waits for the next.
    fn gather(&mut self, touch: (usize, Protection)) -> Result<(), Miss> {
        self.renew_hold();
        self.stall.touches.sort_by_key(|&(_, access)| access == Protection::WRITE);
        let (space, _turn) = (&self.berth.space, GATHERING.lock());
        for &(page, access) in &self.stall.touches {
            loop {
                let result = space.table.lock().touch(page, access, &self.hold);
                match result {
                    Err(Miss::Held(other)) => other.outlast(space.machine),
                    Err(miss) if (page, access) == touch || matches!(miss, Miss::Aliased(_)) => return Err(miss),
                    // If an earlier page has been unmapped since, the instruction will say so itself.
                    _ => break,
                }
            }
        }
        Ok(())
    }

    fn run_guest(&mut self, registers: &mut Registers) -> Exit {
        self.hold.runs(self.naps);
        self.berth.run(|| self.raw.run(registers))
    }

    /// Gets past a page fault, and gives the next exit.
    fn go_on(&mut self, registers: &mut Registers, fault: &CpuFault) -> Result<Exit, Miss> {
        let touch = (page_down(fault.address), access_of(fault));
        self.stall.note(registers, touch);
        let is_update = self.updates.note(registers.rip, fault.address, touch.1);
        if self.hold.faults() {
            self.naps = LONGEST_HOLD.min(self.naps + NAPS_PER_FAULT);
        } else {
            self.renew_hold();
        }
        let is_losing_pages = self.stall.setbacks > 0 && self.stall.touches.len() > 1;
        let result = if is_losing_pages { self.gather(touch) } else { self.obtain(touch, is_update) };
        self.naps = self.naps.max(SHORTEST_HOLD << self.stall.setbacks);
        let exit = result.map(|()| self.run_guest(registers));
        let Err(Miss::Aliased(page)) = exit else { return exit };

        self.hold.end();
        let (space, mut code) = (&self.berth.space, [0; LONGEST_INSTRUCTION]);
        let count = space.copy_in(registers.rip, &mut code);
        let length = twins::movable_length(&code[..count]).ok_or(Miss::Aliased(page))?;
        let (code, others) = ((&code[..length], space.bounds().end), self.stall.touches.iter().map(|touch| touch.0));
        let exit = space.while_paused(|table| table.step((&mut *self.raw, registers), code, page, others))?;
        Ok(exit.unwrap_or_else(|| self.run_guest(registers)))
    }
}

fn access_of(fault: &CpuFault) -> Protection {
    match fault.error {
        error if error & WAS_WRITE != 0 => Protection::WRITE,
        error if error & WAS_FETCH != 0 => Protection::EXECUTE,
        _ => Protection::READ,
    }
}

/// The fault as Linux would report it. The host's page tables, which the processor went by, say nothing of the guest's.
fn report(fault: CpuFault, miss: &Miss) -> CpuFault {
    let (signal, code, present) = match miss {
        Miss::Unmapped => (linux::SIGSEGV, linux::SEGV_MAPERR, 0),
        Miss::Forbidden => (linux::SIGSEGV, linux::SEGV_ACCERR, WAS_PRESENT),
        Miss::PastTheEnd | Miss::Held(_) | Miss::Aliased(_) => (linux::SIGBUS, linux::BUS_ADRERR, 0),
    };
    let error = fault.error & (WAS_WRITE | WAS_FETCH) | WAS_USER | present;
    CpuFault { signal, code: code.cast_signed(), error, ..fault }
}

impl Cpu for PagedCpu {
    fn run(&mut self, registers: &mut Registers) -> Exit {
        let mut exit = self.run_guest(registers);
        while let Exit::Fault(fault @ CpuFault { vector: PAGE_FAULT, .. }) = exit {
            match self.go_on(registers, &fault) {
                Ok(next) => exit = next,
                Err(miss) => {
                    exit = Exit::Fault(report(fault, &miss));
                    break;
                }
            }
        }
        self.hold.leaves();
        if exit != Exit::Interrupted {
            self.stall.touches.clear();
        }
        exit
    }

    fn segments(&self) -> Segments {
        self.raw.segments()
    }

    fn set_segments(&mut self, segments: Segments) {
        if let Some(parts) = self.parts.filter(|_| segments.gs != self.raw.segments().gs) {
            self.berth = parts.berth(segments.gs, self.berth.thread());
            self.stall.touches.clear();
        }
        self.raw.set_segments(segments);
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

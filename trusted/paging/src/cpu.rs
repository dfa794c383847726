//! A processor that deals with the page faults that a program should not notice.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;

use cloister_abi::linux::general as linux;
use cloister_platform::sync::Mutex;
use cloister_platform::{AddressSpace, Cpu, CpuFault, Exit, Fault, Protection, Registers, Segments};

use crate::commit::Miss;
use crate::crew::Berth;
use crate::frame::page_down;
use crate::hold::Hold;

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

pub struct PagedCpu {
    raw: Box<dyn Cpu>,
    berth: Arc<Berth>,
    stall: Stall,
}

impl PagedCpu {
    pub fn new(raw: Box<dyn Cpu>, berth: Arc<Berth>) -> Self {
        Self { raw, berth, stall: Stall::default() }
    }

    fn obtain(&self, (page, access): (usize, Protection), hold: &Hold) -> Result<(), Miss> {
        let space = &self.berth.space;
        loop {
            let result = space.table.lock().touch(page, access, hold);
            match result {
                Err(Miss::Held(other)) => other.outlast(space.machine),
                result => return result,
            }
        }
    }

    /// Gets the page that faulted. If the instruction has been losing pages to others, it gets all of them at once.
    fn resolve(&mut self, touch: (usize, Protection), hold: &Hold) -> Result<(), Miss> {
        if self.stall.setbacks == 0 || self.stall.touches.len() == 1 {
            return self.obtain(touch, hold);
        }
        self.stall.touches.sort_by_key(|&(_, access)| access == Protection::WRITE);
        let _turn = GATHERING.lock();
        self.stall.touches.iter().try_for_each(|&wanted| match self.obtain(wanted, hold) {
            // If an earlier page has been unmapped since, the instruction will say so itself.
            Err(miss) if wanted == touch || matches!(miss, Miss::Aliased(_)) => Err(miss),
            _ => Ok(()),
        })
    }

    /// Gets past a page fault, and gives the next exit.
    fn go_on(&mut self, registers: &mut Registers, touch: (usize, Protection)) -> Result<Exit, Miss> {
        self.stall.note(registers, touch);
        let hold = Hold::new();
        let exit = self.resolve(touch, &hold).map(|()| {
            hold.start(SHORTEST_HOLD << self.stall.setbacks);
            self.berth.run(|| self.raw.run(registers))
        });
        hold.end();
        let Err(Miss::Aliased(page)) = exit else { return exit };

        let (space, mut code) = (&self.berth.space, [0; LONGEST_INSTRUCTION]);
        let count = space.copy_in(registers.rip, &mut code);
        let length = cloister_patcher::movable_length(&code[..count]).ok_or(Miss::Aliased(page))?;
        let (code, others) = ((&code[..length], space.bounds().end), self.stall.touches.iter().map(|touch| touch.0));
        let exit = space.while_paused(|table| table.step((&mut *self.raw, registers), code, page, others))?;
        Ok(exit.unwrap_or_else(|| self.berth.run(|| self.raw.run(registers))))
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
        let mut exit = self.berth.run(|| self.raw.run(registers));
        while let Exit::Fault(fault @ CpuFault { vector: PAGE_FAULT, .. }) = exit {
            match self.go_on(registers, (page_down(fault.address), access_of(&fault))) {
                Ok(next) => exit = next,
                Err(miss) => {
                    exit = Exit::Fault(report(fault, &miss));
                    break;
                }
            }
        }
        if exit != Exit::Interrupted {
            self.stall.touches.clear();
        }
        exit
    }

    fn segments(&self) -> Segments {
        self.raw.segments()
    }

    fn set_segments(&mut self, segments: Segments) {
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

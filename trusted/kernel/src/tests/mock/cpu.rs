//! A processor whose code is Rust closures, called routines.
//!
//! Each routine has an address, at which the kernel can start a thread, a program or a signal handler. Routines run on
//! a second thread, which takes turns with the task's, so that a script reads as straight-line code.

use std::cell::Cell;
use std::ops::Range;
use std::sync::mpsc::{Receiver, Sender, channel};

use cloister_platform::{AddressSpace, Cpu, CpuFault, Exit, Fault, Registers, Segments, SpaceKind, ThreadId};

use super::{Mock, Space, halt};
use crate::prelude::*;

/// The addresses of routines. Nothing can be mapped there.
pub const ROUTINES: Range<usize> = 0x1000..0x1_0000;
const SPACING: usize = 4;

/// An XSAVE area with the x87 and SSE components, and places in it.
const AREA_SIZE: usize = 576;
const XMM0: Range<usize> = 160..176;
const RESERVED: Range<usize> = 520..576;

/// It leaves the registers ready for one last system call, such as `exit` or `rt_sigreturn`.
pub(super) type Routine = Arc<dyn Fn(&Core) + Send + Sync>;

impl Mock {
    /// Gives a routine an address.
    pub fn routine(&self, routine: impl Fn(&Core) + Send + Sync + 'static) -> usize {
        let mut routines = self.routines.lock();
        let address = ROUTINES.start + SPACING * routines.len();
        assert!(ROUTINES.contains(&address), "too many routines");
        routines.push(Arc::new(routine));
        address
    }

    fn routine_at(&self, address: usize) -> Option<Routine> {
        let offset = address.checked_sub(ROUTINES.start).filter(|offset| offset.is_multiple_of(SPACING))?;
        self.routines.lock().get(offset / SPACING).cloned()
    }
}

/// The processor, as a routine sees it.
pub struct Core {
    pub mock: &'static Mock,
    pub space: Arc<Space>,
    pub thread: ThreadId,
    pub registers: Cell<Registers>,
    pub xmm0: Cell<u128>,
    entries: Receiver<(Registers, u128)>,
    exits: Sender<(Registers, u128, Exit)>,
}

impl Core {
    /// Enters the kernel, and returns as soon as the kernel runs guest code again, wherever that is.
    pub fn switch(&self, exit: Exit) {
        let _ = self.exits.send((self.registers.get(), self.xmm0.get(), exit));
        self.await_entry();
    }

    /// Enters the kernel, and runs what it asks for until control is back here or at the `syscall` just before.
    pub fn trap(&self, exit: Exit) {
        let here = self.registers.get().rip;
        self.switch(exit);
        while ![here, here - 2].contains(&self.registers.get().rip) {
            self.run_routine();
        }
    }

    fn await_entry(&self) {
        let (registers, xmm0) = self.entries.recv().unwrap_or_else(|_| halt());
        self.registers.set(registers);
        self.xmm0.set(xmm0);
    }

    fn run_routine(&self) {
        let address = self.registers.get().rip;
        let (signal, code) = (linux::SIGSEGV, linux::SEGV_ACCERR.cast_signed());
        let fault = Exit::Fault(CpuFault { signal, code, address, ..CpuFault::default() });
        self.switch(self.mock.routine_at(address).map(|routine| routine(self)).map_or(fault, |()| Exit::Syscall));
    }
}

/// The processor, as the kernel sees it.
pub(super) struct ScriptedCpu {
    mock: &'static Mock,
    thread: ThreadId,
    segments: Segments,
    extended: [u8; AREA_SIZE],
    entries: Sender<(Registers, u128)>,
    exits: Receiver<(Registers, u128, Exit)>,
}

impl ScriptedCpu {
    pub fn new(mock: &'static Mock, space: Arc<Space>, thread: ThreadId) -> Self {
        let ((enter, entries), (exits, exited)) = (channel(), channel());
        mock.background(move || {
            let core = Core { mock, space, thread, registers: Cell::default(), xmm0: Cell::new(0), entries, exits };
            core.await_entry();
            loop {
                core.run_routine();
            }
        });
        Self { mock, thread, segments: Segments::default(), extended: [0; AREA_SIZE], entries: enter, exits: exited }
    }
}

impl Cpu for ScriptedCpu {
    fn run(&mut self, registers: &mut Registers) -> Exit {
        if self.mock.host.take_interrupt(self.thread) {
            return Exit::Interrupted;
        }
        let _ = self.entries.send((*registers, u128::read_from_bytes(&self.extended[XMM0]).unwrap()));
        let (after, xmm0, exit) = self.exits.recv().unwrap_or_else(|_| halt());
        *registers = after;
        self.extended[XMM0].copy_from_slice(xmm0.as_bytes());
        exit
    }

    fn relocate(&mut self) -> Option<Arc<dyn AddressSpace>> {
        let space = Arc::new(Space::new(self.mock, SpaceKind::Domain));
        space.move_in();
        *self = Self::new(self.mock, space.clone(), self.thread);
        Some(space)
    }

    fn segments(&self) -> Segments {
        self.segments
    }

    fn set_segments(&mut self, segments: Segments) {
        assert!(segments.fs.max(segments.gs) < 1 << 47, "the processor would refuse {segments:#x?}");
        self.segments = segments;
    }

    fn extended_layout(&self) -> (usize, u64) {
        (AREA_SIZE, 0b11)
    }

    fn save_extended(&mut self) -> Vec<u8> {
        self.extended.to_vec()
    }

    fn load_extended(&mut self, state: &[u8]) -> Result<(), Fault> {
        let valid = state.first_chunk().filter(|area| area[RESERVED].iter().all(|&byte| byte == 0));
        self.extended = *valid.ok_or(Fault)?;
        Ok(())
    }

    fn reset_extended(&mut self) {
        self.extended.fill(0);
    }
}

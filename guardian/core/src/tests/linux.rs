//! Just enough of an honest Linux to start a protected process and supply its pages.

use std::prelude::rust_2024::*;
use std::sync::LazyLock;

use cloister_guardian_format::board::Provision;
use cloister_guardian_format::envelope::Draft;
use cloister_guardian_format::{Manifest, PAGE, Rights, Segment, SigningKey};
use zerocopy::IntoBytes;

use super::model::{EMPTY_TABLE, FRAME_BITS, MEMORY, Model};
use crate::calls::Call;
use crate::control::{MAIR_REQUIRED, SCTLR_REQUIRED, TCR_REQUIRED};
use crate::memory::Entry;
use crate::{Control, Exception, Guardian, Handover, Layout, Machine, Reply};

const LINEAR: usize = 0xffff_ff80_0000_0000;
pub const TABLE: usize = Entry::VALID | Entry::NOT_BLOCK;
pub const KERNEL_PAGE: usize = TABLE | Entry::ACCESSED | Entry::USER_NEVER_EXECUTES;
pub const USER_PAGE: usize = Entry::PROTECTED | Entry::USER_NEVER_EXECUTES;
/// The process has this many pages of zeros from here on, and its stack ends below `TOP`.
pub const DATA: usize = 0x1000_0000;
pub const DATA_PAGES: usize = 4;
const TOP: usize = 0x2000_0000;
pub const DEVICE: usize = 0x0900_0000;
const SECRET_KEY: [u8; 32] = [7; 32];
const SYSTEM_CALL: usize = 0x15 << 26;
const PAGE_FAULT: usize = 0x24 << 26 | 7;

static ENVELOPE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let key = SigningKey::from_bytes(&SECRET_KEY);
    let segments = vec![Segment { range: DATA..DATA + DATA_PAGES * PAGE, rights: Rights::WRITE, page: None }];
    Draft::new(&[1; 32], &key.verifying_key()).seal(&Manifest { segments, ..Manifest::default() }, &key).unwrap()
});

/// The kernel's address for a place in memory.
pub fn linear(physical: usize) -> usize {
    LINEAR + (physical - MEMORY.start)
}

pub struct Linux {
    pub guardian: Guardian<Model>,
    next_frame: usize,
    /// Of the protected process and its thread.
    pub root: usize,
    pub name: usize,
}

impl Linux {
    /// A machine that is about to be sealed.
    pub fn booting() -> Self {
        let (mut model, [root, middle, last]) = (Model::new(), [0, 1, 2].map(|index| MEMORY.start + index * PAGE));
        model.store(root, middle | TABLE);
        model.store(middle, last | TABLE);
        for (index, frame) in MEMORY.step_by(PAGE).enumerate() {
            model.store(last + 8 * index, frame | KERNEL_PAGE);
        }
        model.set_control(Control::Ttbr1, root);
        model.set_control(Control::Tcr, TCR_REQUIRED);
        model.set_control(Control::Sctlr, SCTLR_REQUIRED);
        model.set_control(Control::Mair, MAIR_REQUIRED);
        let signer = SigningKey::from_bytes(&SECRET_KEY).verifying_key().to_bytes();
        let devices = core::slice::from_ref(&(DEVICE..DEVICE + PAGE));
        let layout = Layout { memory: MEMORY, devices, empty_table: EMPTY_TABLE };
        let guardian = Guardian::new(model, layout, &Provision { secret: SECRET_KEY, signer, seed: [9; 32] }).unwrap();
        Self { guardian, next_frame: last + PAGE, root: 0, name: 0 }
    }

    /// A sealed machine, with a protected process that is ready to run.
    pub fn running() -> Self {
        let mut linux = Self::booting();
        linux.call(Call::Seal, &[LINEAR]).unwrap();
        linux.guardian.call(1, [Call::Seal as usize, LINEAR, 0, 0, 0, 0, 0]);
        let (root, envelope, strings) =
            (linux.frame().unwrap(), linux.buffer(&ENVELOPE), linux.buffer(b"name\0file\0"));
        linux.call(Call::NewRoot, &[root]).unwrap();
        linux.call(Call::Load, &[root, envelope, ENVELOPE.len(), 0, TOP]).unwrap();
        linux.root = root;
        linux.supply(TOP - 1).unwrap();
        let start = linux.buffer([strings, 10, 1, 0, 0, 0, 0, 0, 0].as_bytes());
        linux.name = linux.call(Call::Begin, &[root, 0, start]).unwrap();
        linux
    }

    pub fn model(&mut self) -> &mut Model {
        &mut self.guardian.machine
    }

    /// Gives the value, or else the status. A thread that is resumed is left running.
    pub fn call(&mut self, call: Call, arguments: &[usize]) -> Result<usize, usize> {
        let mut registers = [call as usize, 0, 0, 0, 0, 0, 0];
        registers[1..][..arguments.len()].copy_from_slice(arguments);
        let reply = self.guardian.call(0, registers);
        self.model().speculate();
        match reply {
            Reply::Enter { .. } => Ok(0),
            Reply::Return([0, value]) => Ok(value),
            Reply::Return([status, _]) => Err(status),
        }
    }

    pub fn frame(&mut self) -> Option<usize> {
        self.next_frame += PAGE;
        Some(self.next_frame - PAGE).filter(|frame| MEMORY.contains(frame))
    }

    pub fn buffer(&mut self, bytes: &[u8]) -> usize {
        let frame = self.frame().unwrap();
        self.model().write(frame, bytes);
        linear(frame)
    }

    /// Where the process's walk for an address ends, and at which level.
    pub fn slot(&mut self, address: usize) -> (usize, u32) {
        let (mut table, mut level) = (self.root, 1);
        loop {
            let slot = table + (address >> (39 - 9 * level)) % 512 * 8;
            let entry = self.model().load(slot);
            if level == 3 || entry & TABLE != TABLE {
                return (slot, level);
            }
            (table, level) = (entry & FRAME_BITS, level + 1);
        }
    }

    /// Maps a new frame at an address that has no entry.
    pub fn supply(&mut self, address: usize) -> Option<()> {
        loop {
            let (slot, level) = self.slot(address);
            let entry = self.frame()? | if level == 3 { USER_PAGE } else { TABLE };
            self.call(Call::ReplaceEntry, &[linear(slot), entry, 0]).ok().filter(|&old| old == 0)?;
            if level == 3 {
                return Some(());
            }
        }
    }

    pub fn resume(&mut self, result: usize) -> Option<()> {
        self.call(Call::Resume, &[self.root, self.name, result, Handover::PC]).ok().map(drop)
    }

    /// Stops the running thread, unless the Guardian answers by itself. Linux then has the processor.
    fn trap(&mut self, exception: Exception) -> Option<Handover> {
        let handover = self.guardian.exception(0, exception);
        self.model().speculate();
        handover
    }

    pub fn interrupt(&mut self) {
        self.trap(Exception::Asynchronous);
    }

    /// Has the running thread make a system call.
    pub fn system_call(&mut self, number: usize, arguments: &[usize]) -> Option<Handover> {
        let registers = &mut self.guardian.registers(0).unwrap().general;
        registers[..arguments.len()].copy_from_slice(arguments);
        registers[8] = number;
        self.trap(Exception::Synchronous { syndrome: SYSTEM_CALL, address: 0 })
    }

    /// Runs the thread until it has the page at this address to write, and then does `work` on that.
    pub fn touch<T>(&mut self, address: usize, work: impl FnOnce(&mut [u8]) -> T) -> Option<T> {
        self.resume(0)?;
        let entry = |linux: &mut Self| {
            let (slot, level) = linux.slot(address);
            Some(linux.model().load(slot)).filter(|entry| level == 3 && entry & (TABLE | Entry::READ_ONLY) == TABLE)
        };
        if entry(self).is_none() {
            let fault = Exception::Synchronous { syndrome: PAGE_FAULT | 1 << 6, address };
            if self.trap(fault).is_some() {
                self.guardian.spaces.get(&self.root)?;
                self.supply(address)?;
                self.resume(0)?;
            }
        }
        let result = entry(self).map(|entry| work(self.model().bytes(entry & FRAME_BITS, PAGE)));
        self.interrupt();
        result
    }
}

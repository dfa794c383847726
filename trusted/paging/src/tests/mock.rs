//! Enclaves that panic at any request that SGX would refuse or that would be unsafe, and a processor for them.

use core::cell::{Cell, RefCell};
use core::ops::Range;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use core::time::Duration;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard};
use std::thread;

use cloister_platform::sync::{self, Sleep};
use cloister_platform::{Cpu, CpuFault, Exit, Registers, Segments, ThreadBody, ThreadId};

use super::prelude::*;
use crate::cpu::{PAGE_FAULT, WAS_FETCH, WAS_WRITE};
use crate::frame::{page_down, pages_in};
use crate::{Machine, Pages};

pub const BOUNDS: Range<usize> = 0x1_0000..1 << 45;

/// The machine, with counts of what it was asked to do.
#[derive(Default)]
pub struct Mock {
    pub faults: AtomicUsize,
    pub present: AtomicUsize,
    pub enclaves: AtomicUsize,
    pub forked_bytes: AtomicUsize,
    pub refuses_threads: AtomicBool,
    last_thread: AtomicU32,
    interrupted: Mutex<BTreeSet<u32>>,
}

/// Lets a `&'static Mock` be had from `&self`.
struct Handle(&'static Mock);

impl Mock {
    pub fn new() -> &'static Self {
        sync::set_sleep(&Yield);
        Box::leak(Box::default())
    }

    pub fn machine(&'static self) -> &'static dyn Machine {
        Box::leak(Box::new(Handle(self)))
    }

    pub fn new_thread(&self) -> ThreadId {
        ThreadId(self.last_thread.fetch_add(1, SeqCst))
    }

    pub fn object(&'static self, pages: usize) -> Object {
        let object = Object::new(self.machine());
        object.resize((pages * PAGE_SIZE) as u64).unwrap();
        object
    }
}

struct Yield;

impl Sleep for Yield {
    fn wait(&self, _: &AtomicU32, _: u32) {
        thread::sleep(Duration::from_micros(20));
    }

    fn wake(&self, _: &AtomicU32) {}
}

impl Machine for Handle {
    fn bounds(&self) -> Range<usize> {
        BOUNDS.start..BOUNDS.end + crate::twins::RESERVED
    }

    fn capacity(&self) -> u64 {
        1 << 32
    }

    fn new_enclave(&self) -> Result<Arc<dyn Pages>, Errno> {
        self.0.enclaves.fetch_add(1, SeqCst);
        Ok(Arc::new(Enclave { mock: self.0, pages: Arc::new(Mutex::new(Some(Epc::default()))) }))
    }

    fn interrupt(&self, thread: ThreadId) {
        self.0.interrupted.lock().unwrap().insert(thread.0);
    }

    fn nap(&self, count: u32) {
        thread::sleep(Duration::from_micros(50) * count);
    }

    fn count_fork(&self, bytes: usize) {
        self.0.forked_bytes.fetch_add(bytes, SeqCst);
    }
}

#[derive(Default)]
struct Epc(BTreeMap<usize, (Protection, Vec<u8>)>);

impl Epc {
    /// How many of `length` bytes allow `access`.
    fn reach(&self, address: usize, length: usize, access: Protection) -> usize {
        let allows = |page: &usize| self.0.get(page).is_some_and(|(protection, _)| protection.contains(access));
        pages_in(address..address + length)
            .find(|page| !allows(page))
            .map_or(length, |page| page.saturating_sub(address))
    }

    /// Shows `step` each page's part of a range, with the count before it.
    fn each_part(&mut self, address: usize, length: usize, mut step: impl FnMut(usize, &mut [u8])) {
        for page in pages_in(address..address + length).filter(|_| length > 0) {
            let (start, end) = (address.max(page), (address + length).min(page + PAGE_SIZE));
            step(start - address, &mut self.0.get_mut(&page).unwrap().1[start - page..end - page]);
        }
    }

    fn read(&mut self, address: usize, buffer: &mut [u8]) -> usize {
        let count = self.reach(address, buffer.len(), Protection::READ);
        self.each_part(address, count, |done, part| buffer[done..][..part.len()].copy_from_slice(part));
        count
    }

    fn write(&mut self, address: usize, bytes: &[u8]) -> usize {
        let count = self.reach(address, bytes.len(), Protection::WRITE);
        self.each_part(address, count, |done, part| part.copy_from_slice(&bytes[done..][..part.len()]));
        count
    }

    fn word(&mut self, address: usize) -> u32 {
        let mut bytes = [0; 4];
        self.read(address, &mut bytes);
        u32::from_ne_bytes(bytes)
    }

    /// Carries out all of an instruction, or none of it.
    fn execute(&mut self, instruction: Instruction) -> Result<u32, CpuFault> {
        for (address, access) in instruction.accesses() {
            if let reach @ ..4 = self.reach(address, 4, access) {
                let error = usize::from(access == Protection::WRITE) * WAS_WRITE
                    + usize::from(access == Protection::EXECUTE) * WAS_FETCH;
                return Err(CpuFault { vector: PAGE_FAULT, address: address + reach, error, ..CpuFault::default() });
            }
        }
        let (to, value) = match instruction {
            Instruction::Load(from) | Instruction::Fetch(from) => return Ok(self.word(from)),
            Instruction::Store(to, value) => (to, value),
            Instruction::Move(from, to) => (to, self.word(from)),
            Instruction::Add(to, value) => (to, self.word(to).wrapping_add(value)),
            Instruction::Swap(to, value) => {
                let old = self.word(to);
                self.write(to, &value.to_ne_bytes());
                return Ok(old);
            }
        };
        self.write(to, &value.to_ne_bytes());
        Ok(value)
    }
}

#[derive(Clone)]
struct Enclave {
    mock: &'static Mock,
    /// An enclave that has ended has none.
    pages: Arc<Mutex<Option<Epc>>>,
}

impl Enclave {
    fn with<T>(&self, work: impl FnOnce(&mut Epc) -> T) -> T {
        let mut pages: MutexGuard<'_, _> = self.pages.lock().unwrap();
        work(pages.as_mut().expect("the enclave has ended"))
    }
}

fn whole_pages(range: Range<usize>) -> impl Iterator<Item = usize> {
    assert!(BOUNDS.start <= range.start && range.start < range.end && range.end <= BOUNDS.end, "{range:x?}");
    assert_eq!(page_down(range.start)..page_down(range.end), range);
    pages_in(range)
}

fn checked(protection: Protection) -> Protection {
    assert!(protection.is_empty() || protection.contains(Protection::READ));
    protection
}

impl Pages for Enclave {
    fn add(&self, range: Range<usize>, protection: Protection, bytes: Option<&[u8]>) {
        assert!(bytes.is_none_or(|bytes| bytes.len() == range.len()));
        for page in whole_pages(range.clone()) {
            let bytes = bytes.map_or(vec![0; PAGE_SIZE], |bytes| bytes[page - range.start..][..PAGE_SIZE].to_vec());
            assert!(self.with(|epc| epc.0.insert(page, (checked(protection), bytes))).is_none(), "accepted twice");
            self.mock.present.fetch_add(1, SeqCst);
        }
    }

    fn remove(&self, ranges: &[Range<usize>]) {
        for page in ranges.iter().cloned().flat_map(whole_pages) {
            self.with(|epc| epc.0.remove(&page)).expect("the page is absent");
            self.mock.present.fetch_sub(1, SeqCst);
        }
    }

    fn protect(&self, range: Range<usize>, from: Protection, to: Protection) {
        for page in whole_pages(range) {
            let old = self.with(|epc| core::mem::replace(&mut epc.0.get_mut(&page).unwrap().0, checked(to)));
            assert_eq!(old, from);
        }
    }

    /// Other threads run between one page and the next, as they would.
    fn read(&self, address: usize, buffer: &mut [u8]) -> usize {
        let count = buffer.len().min(PAGE_SIZE - address % PAGE_SIZE);
        match (self.with(|epc| epc.read(address, &mut buffer[..count])), &mut buffer[count..]) {
            (done, rest) if done == 0 || rest.is_empty() => done,
            (done, rest) => done + self.read(address + done, rest),
        }
    }

    fn write(&self, address: usize, bytes: &[u8]) -> usize {
        self.with(|epc| epc.write(address, bytes))
    }

    fn load(&self, address: usize) -> Result<u32, Fault> {
        self.with(|epc| epc.execute(Instruction::Load(address))).map_err(|_| Fault)
    }

    fn compare_exchange(&self, address: usize, expected: u32, new: u32) -> Result<u32, Fault> {
        self.with(|epc| {
            let held = epc.execute(Instruction::Add(address, 0)).map_err(|_| Fault)?;
            epc.write(address, &(if held == expected { new } else { held }).to_ne_bytes());
            Ok(held)
        })
    }

    fn start(&self, thread: ThreadId, body: ThreadBody) -> Result<(), Errno> {
        if self.mock.refuses_threads.load(SeqCst) {
            return Err(Errno::EAGAIN);
        }
        let cpu = Processor { enclave: self.clone(), thread, has_faulted: false };
        thread::spawn(|| body(Box::new(cpu)));
        Ok(())
    }

    fn end(&self, present: &[Range<usize>]) {
        self.remove(present);
        assert!(self.pages.lock().unwrap().take().unwrap().0.is_empty(), "a page was forgotten");
        self.mock.enclaves.fetch_sub(1, SeqCst);
    }
}

/// What the processor can do, with words that need not be aligned. Each leaves its result in `rax`.
#[derive(Clone, Copy, Debug)]
pub enum Instruction {
    Load(usize),
    Fetch(usize),
    Store(usize, u32),
    Move(usize, usize),
    Add(usize, u32),
    Swap(usize, u32),
}

impl Instruction {
    pub fn accesses(self) -> Vec<(usize, Protection)> {
        match self {
            Self::Load(from) => vec![(from, Protection::READ)],
            Self::Fetch(from) => vec![(from, Protection::EXECUTE)],
            Self::Store(to, _) | Self::Add(to, _) | Self::Swap(to, _) => vec![(to, Protection::WRITE)],
            Self::Move(from, to) => vec![(from, Protection::READ), (to, Protection::WRITE)],
        }
    }
}

std::thread_local! {
    /// The calling thread's code. `rip` counts the instructions that it has carried out, and `rcx` is where to stop.
    pub static PROGRAM: RefCell<Vec<Instruction>> = const { RefCell::new(Vec::new()) };
    /// If set, it takes longer to go back to its code after a fault than the shortest hold lasts, and counts how often.
    pub static DELAYS: Cell<Option<usize>> = const { Cell::new(None) };
}

struct Processor {
    enclave: Enclave,
    thread: ThreadId,
    has_faulted: bool,
}

impl Cpu for Processor {
    fn run(&mut self, registers: &mut Registers) -> Exit {
        let mock = self.enclave.mock;
        if core::mem::take(&mut self.has_faulted)
            && let Some(delays) = DELAYS.get()
        {
            DELAYS.set(Some(delays + 1));
            thread::sleep(Duration::from_micros(400));
        }
        while registers.rip < registers.rcx {
            if mock.interrupted.lock().unwrap().remove(&self.thread.0) {
                return Exit::Interrupted;
            }
            let instruction = PROGRAM.with_borrow(|program| program[registers.rip % program.len()]);
            match self.enclave.with(|epc| epc.execute(instruction)) {
                Ok(value) => (registers.rax, registers.rip) = (value as usize, registers.rip + 1),
                Err(fault) => {
                    self.has_faulted = true;
                    mock.faults.fetch_add(1, SeqCst);
                    return Exit::Fault(fault);
                }
            }
        }
        Exit::Syscall
    }

    fn segments(&self) -> Segments {
        Segments::default()
    }

    fn set_segments(&mut self, _: Segments) {}

    fn extended_layout(&self) -> (usize, u64) {
        (0, 0)
    }

    fn save_extended(&mut self) -> Vec<u8> {
        Vec::new()
    }

    fn load_extended(&mut self, _: &[u8]) -> Result<(), Fault> {
        Ok(())
    }

    fn reset_extended(&mut self) {}
}

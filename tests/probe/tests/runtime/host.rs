//! A host for the probe, on the model, which a test can make as hostile as it likes.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cloister_enclave_abi::{Entry, Exit, Refusal, Words, area, layout};
use cloister_sgx_abi::{ENCLU, GprSgx, Leaf, PAGE_SIZE, PageType};
use cloister_sgx_driver::{Blueprint, Enclave, Seat};
use cloister_sgx_model::{Counters, Ending, Model, Settings, State};
use rustix::mm::{MapFlags, ProtFlags};
use rustix::thread::futex;

/// x87, SSE and AVX.
pub const XFRM: u64 = 0b111;
const MEMORY_SIZE: usize = 8 << 30;
/// The host's code and stack. Nothing is mapped there, so an enclave that used either would fault.
pub const RIP: u64 = 0x5000_0000_1000;
pub const RSP: u64 = 0x5000_0000_2008;
pub const RBP: u64 = 0x5000_0000_3008;

pub struct Host {
    enclave: Enclave,
    model: &'static Model,
    pub counters: &'static Counters,
    /// The start of the untrusted memory that has not been handed out.
    unused: AtomicUsize,
    /// For each thread control structure, a lock that its host thread holds.
    turns: Mutex<BTreeMap<usize, Arc<Mutex<()>>>>,
    pub first_tcs: usize,
    pub size: usize,
}

impl Host {
    pub fn new() -> &'static Self {
        Self::with(&Settings::default(), XFRM)
    }

    /// Builds the probe. A process can do that once, and only while it has one thread.
    pub fn with(settings: &Settings, xfrm: u64) -> &'static Self {
        let (protection, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED | MapFlags::NORESERVE);
        // SAFETY: Linux chooses an address that is free.
        let memory =
            unsafe { rustix::mm::mmap_anonymous(std::ptr::null_mut(), MEMORY_SIZE, protection, flags) }.unwrap();
        // SAFETY: the first page is set aside for them, and all zeros is a valid value.
        let counters = unsafe { &*memory.cast() };
        let image = std::fs::read(crate::image()).unwrap();
        let contents = cloister_builder::Contents::new(&image, Vec::new(), cloister_enclave_abi::DEFAULT_SIZE);
        let signed = cloister_builder::Enclave::debug(contents).unwrap();
        let blueprint = Blueprint::new(&layout(&image, &[], signed.contents.size).unwrap(), &signed.sigstruct, xfrm);
        let device = Box::into_raw(Box::new(Model::open(settings, counters).unwrap()));
        // SAFETY: a PIE uses no address so low. The host is never freed, and the driver only shares the device.
        let (enclave, model) = unsafe { (Enclave::build(Box::from_raw(device), &blueprint).unwrap(), &*device) };
        let (unused, turns) = ((memory.addr() + PAGE_SIZE).into(), Mutex::default());
        Box::leak(Box::new(Self {
            enclave,
            model,
            counters,
            unused,
            turns,
            first_tcs: blueprint.tcs,
            size: blueprint.size,
        }))
    }

    fn allocate(&self, length: usize) -> usize {
        self.unused.fetch_add(length.next_multiple_of(PAGE_SIZE), SeqCst)
    }

    pub fn thread(&'static self, tcs: usize) -> Thread {
        Thread { host: self, tcs, area: self.allocate(area::SIZE), state: State::default(), meddle: |_| {} }
    }

    pub fn first_thread(&'static self) -> Thread {
        self.thread(self.first_tcs)
    }

    /// How many thread control structures have been started besides the first.
    pub fn structures(&self) -> usize {
        self.turns.lock().unwrap().len()
    }

    fn start_thread(&'static self, tcs: usize) {
        let (mut thread, turn) = (self.thread(tcs), self.turns.lock().unwrap().entry(tcs).or_default().clone());
        std::thread::spawn(move || {
            let _turn = turn.lock();
            let exit = thread.run(Entry::Thread { area: thread.area });
            // The first thread may end the enclave while the last is on its way out.
            assert!(exit == Exit::EndThread || exit == refusal(Refusal::Stopped), "{exit:?}");
        });
    }
}

pub fn refusal(refusal: Refusal) -> Exit {
    Exit::Refuse { refusal: refusal as usize }
}

/// The exit by which the probe tells a finding.
pub fn told(finding: usize) -> Exit {
    Exit::HostCall { missed: finding }
}

pub const RETURN: Entry = Entry::Return { result: 0 };

pub fn event(vector: Option<u8>) -> Entry {
    Entry::Event { vector, counter: 0 }
}

pub struct Thread {
    pub host: &'static Host,
    tcs: usize,
    pub area: usize,
    /// The registers with which the thread last came out.
    pub state: State,
    /// Changes those with which it goes in.
    pub meddle: fn(&mut State),
}

impl Thread {
    pub fn start(&self, task: usize, argument: usize) -> Entry {
        Entry::Start { area: self.area, arguments: [task, argument, 0] }
    }

    /// Runs one leaf. With `is_one_step`, an interrupt follows the enclave's first instruction.
    pub fn enclu(&mut self, leaf: Leaf, words: Words, is_one_step: bool) -> Ending {
        let [rdi, rsi, rdx, r8, r9] = words.map(|word| word as u64);
        let passed = GprSgx { rax: leaf as u64, rbx: self.tcs as u64, rdi, rsi, rdx, r8, r9, ..GprSgx::default() };
        let registers = GprSgx { rcx: RIP, rip: RIP, rsp: RSP, rbp: RBP, rflags: 0x202, ..passed };
        self.state = State { registers, ..State::default() };
        (self.meddle)(&mut self.state);
        let visit = if is_one_step { Model::step } else { Model::enclu };
        visit(self.host.model, &mut self.state, &Seat::default()).unwrap()
    }

    pub fn enter(&mut self, entry: Entry) -> Ending {
        self.enclu(Leaf::EEnter, entry.encode(), false)
    }

    pub fn resume(&mut self) -> Ending {
        self.enclu(Leaf::EResume, [0; _], false)
    }

    /// The exit that the thread has just made.
    pub fn exit(&self, ending: Ending) -> Exit {
        let GprSgx { rdi, rsi, rdx, r8, r9, rip, rsp, rbp, .. } = self.state.registers;
        assert_eq!((ending, rip, rsp, rbp), (Ending::Exited, RIP + ENCLU.len() as u64, RSP, RBP));
        Exit::decode([rdi, rsi, rdx, r8, r9].map(|word| word.try_into().unwrap())).unwrap()
    }

    /// Enters, and gives the next exit. Exceptions are reported as an honest host would.
    pub fn call(&mut self, entry: Entry) -> Exit {
        let mut ending = self.enter(entry);
        while let Ending::Faulted(exception) = ending {
            let report = self.enter(event(Some(exception.vector)));
            match self.exit(report) {
                Exit::Resume => ending = self.resume(),
                exit => return exit,
            }
        }
        self.exit(ending)
    }

    /// Plays an honest host until the probe tells something or stops.
    pub fn run(&mut self, entry: Entry) -> Exit {
        self.run_until(entry, |_| false)
    }

    /// The same, but it also leaves an exit that `is_wanted` unanswered.
    pub fn run_until(&mut self, mut entry: Entry, is_wanted: impl Fn(Exit) -> bool) -> Exit {
        loop {
            let exit = self.call(entry);
            let Some(answer) = Some(exit).filter(|&exit| !is_wanted(exit)).and_then(|exit| self.serve(exit)) else {
                return exit;
            };
            entry = answer;
        }
    }

    /// Answers an exit of the runtime's own. The answers to `cpuid` are nonsense.
    pub fn serve(&self, exit: Exit) -> Option<Entry> {
        // SAFETY: the runtime sleeps only on words of the memory that it was given.
        let word = |address| unsafe { AtomicU32::from_ptr(address as *mut u32) };
        match exit {
            Exit::Allocate { length } => return Some(Entry::Return { result: self.host.allocate(length) }),
            Exit::Cpuid { .. } | Exit::Free { .. } => {}
            Exit::Wait { address, expected, nanoseconds } => {
                let timeout = Duration::from_nanos(nanoseconds as u64).try_into().unwrap();
                let _ = futex::wait(word(address), futex::Flags::empty(), expected.try_into().unwrap(), Some(&timeout));
            }
            Exit::Wake { address, count } => {
                futex::wake(word(address), futex::Flags::empty(), count.try_into().unwrap()).unwrap();
            }
            Exit::StartThread { tcs, .. } => self.host.start_thread(tcs),
            Exit::RetypePages { address, length, page_type } => {
                let page_type = PageType::from_raw(page_type.try_into().unwrap()).unwrap();
                self.host.enclave.retype(address..address + length, page_type).unwrap();
            }
            Exit::RemovePages { address, length } => self.host.enclave.remove(address..address + length).unwrap(),
            _ => return None,
        }
        Some(RETURN)
    }

    /// Requires that `exit` stopped the enclave for good: it is `refusal`, and so is any entry after it.
    pub fn is_refused(&mut self, exit: Exit, reason: Refusal) {
        assert_eq!(exit, refusal(reason));
        self.is_stopped();
    }

    /// The same, for a failure whose message holds `text`.
    pub fn has_failed(&mut self, exit: Exit, text: &str) {
        let Exit::Fail { length } = exit else { panic!("expected a failure, got {exit:?}") };
        // SAFETY: the area is this thread's, and the enclave has stopped.
        let message = String::from_utf8_lossy(unsafe { std::slice::from_raw_parts(self.area as *const u8, length) });
        assert!(message.contains(text), "{message}");
        self.is_stopped();
    }

    fn is_stopped(&mut self) {
        for entry in [RETURN, event(None), self.start(0, 0), Entry::Thread { area: self.area }] {
            assert_eq!(self.call(entry), refusal(Refusal::Stopped));
        }
    }
}

//! Enclaves that are threads of the test, and a host that counts what passes between them.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use cloister_abi::{Errno, PAGE_SIZE};
use cloister_channel::{Broken, Processor, Shared};
use cloister_enclave_abi::HANDSHAKE_LABEL;
use cloister_hostcall::system::Account;
use cloister_paging::Pages;
use cloister_platform::{Cpu, Exit, Fault, Protection, Registers, Segments, ThreadBody, ThreadId};
use cloister_sgx_abi::Report;

use crate::{Runtime, stub};

thread_local! {
    static CURRENT: Cell<u32> = const { Cell::new(0) };
}

/// Waits until `is_done`.
pub fn eventually(is_done: impl Fn() -> bool) {
    let start = Instant::now();
    while !is_done() {
        assert!(start.elapsed() < Duration::from_secs(60), "it never happened");
        thread::sleep(Duration::from_micros(200));
    }
}

#[derive(Default)]
pub struct Host {
    pub mailboxes: Mutex<BTreeMap<usize, Arc<Mailbox>>>,
    /// The process enclaves that have not ended.
    pub enclaves: Mutex<Vec<&'static Enclave>>,
    /// Messages, either way.
    pub messages: AtomicUsize,
    /// What it answers when it is asked for an enclave.
    pub refusal: Mutex<Option<Errno>>,
    /// Set to hold back the next message. It goes on once `is_holding` is cleared.
    pub holds_next: AtomicBool,
    pub is_holding: AtomicBool,
    /// How often a stub has waited for a batch.
    pub naps: AtomicUsize,
    names: AtomicU32,
}

pub struct Mailbox {
    bytes: Mutex<Vec<u8>>,
    bell: Mutex<u32>,
    rung: Condvar,
}

pub struct Memory {
    host: &'static Host,
    mailbox: Arc<Mailbox>,
    /// Its address, if this side allocated it.
    owned: Option<usize>,
}

impl Drop for Memory {
    fn drop(&mut self) {
        self.owned.inspect(|address| drop(self.host.mailboxes.lock().unwrap().remove(address)));
    }
}

impl Shared for Memory {
    fn size(&self) -> usize {
        self.mailbox.bytes.lock().unwrap().len()
    }

    fn read(&self, offset: usize, buffer: &mut [u8]) {
        buffer.copy_from_slice(&self.mailbox.bytes.lock().unwrap()[offset..][..buffer.len()]);
    }

    fn write(&self, offset: usize, bytes: &[u8]) {
        self.mailbox.bytes.lock().unwrap()[offset..][..bytes.len()].copy_from_slice(bytes);
    }

    fn load(&self) -> u32 {
        *self.mailbox.bell.lock().unwrap()
    }

    fn swap(&self, new: u32) -> u32 {
        self.host.messages.fetch_add(usize::from(new != 0), SeqCst);
        if self.host.holds_next.swap(false, SeqCst) {
            self.host.is_holding.store(true, SeqCst);
            eventually(|| !self.host.is_holding.load(SeqCst));
        }
        std::mem::replace(&mut self.mailbox.bell.lock().unwrap(), new)
    }

    fn replace(&self, expected: u32, new: u32) {
        let mut bell = self.mailbox.bell.lock().unwrap();
        if *bell == expected {
            *bell = new;
        }
    }

    fn wait(&self, expected: u32) {
        let (bell, limit) = (self.mailbox.bell.lock().unwrap(), Duration::from_secs(60));
        assert!(!self.mailbox.rung.wait_timeout_while(bell, limit, |bell| *bell == expected).unwrap().1.timed_out());
    }

    fn wake(&self) {
        self.mailbox.rung.notify_all();
    }
}

type Page = (Protection, Vec<u8>);

#[derive(Clone)]
pub struct Enclave {
    pub host: &'static Host,
    pages: Arc<Mutex<BTreeMap<usize, Page>>>,
    interrupts: Arc<Mutex<BTreeSet<u32>>>,
    /// Whether guest code has reached its endless loop.
    pub is_looping: Arc<AtomicBool>,
    /// Whether it can start no more threads.
    pub is_full: Arc<AtomicBool>,
}

impl Enclave {
    pub fn new(host: &'static Host) -> Self {
        let (pages, interrupts, is_looping, is_full) = Default::default();
        Self { host, pages, interrupts, is_looping, is_full }
    }

    /// Gives `copy` each part of a range that allows `access`, and its offset in the range, up to the first that does not.
    fn visit(&self, start: usize, length: usize, access: Protection, mut copy: impl FnMut(&mut [u8], usize)) -> usize {
        let (mut pages, mut done) = (self.pages.lock().unwrap(), 0);
        while done < length {
            let (page, offset) = ((start + done) / PAGE_SIZE * PAGE_SIZE, (start + done) % PAGE_SIZE);
            let Some((_, bytes)) = pages.get_mut(&page).filter(|page| page.0.contains(access)) else { break };
            let count = (length - done).min(PAGE_SIZE - offset);
            copy(&mut bytes[offset..][..count], done);
            done += count;
        }
        done
    }
}

impl Processor for Enclave {
    fn vouch(&self, digest: &[u8; 32]) -> Report {
        let mut report = Report::default();
        report.body.report_data.copy_from_slice([HANDSHAKE_LABEL, *digest].as_flattened());
        report
    }

    /// The tests of `cloister-channel` forge reports. These do not.
    fn is_authentic(&self, _: &Report) -> bool {
        true
    }

    fn random(&self, buffer: &mut [u8]) {
        fastrand::fill(buffer);
    }
}

impl Runtime for Enclave {
    type Memory = Memory;

    fn allocate(&self, size: usize) -> Result<(Memory, usize), Errno> {
        let mailbox = Arc::new(Mailbox { bytes: Mutex::new(vec![0; size]), bell: Mutex::new(0), rung: Condvar::new() });
        let address = Arc::as_ptr(&mailbox).addr();
        self.host.mailboxes.lock().unwrap().insert(address, mailbox.clone());
        Ok((Memory { host: self.host, mailbox, owned: Some(address) }, address))
    }

    fn adopt(&self, address: usize, _: usize) -> Memory {
        Memory { host: self.host, mailbox: self.host.mailboxes.lock().unwrap()[&address].clone(), owned: None }
    }

    fn start_enclave(&self, mailbox: usize) -> Result<(), Errno> {
        self.host.refusal.lock().unwrap().map_or(Ok(()), Err)?;
        let child: &'static Self = Box::leak(Box::new(Self::new(self.host)));
        self.host.enclaves.lock().unwrap().push(child);
        thread::spawn(move || {
            stub::run(child, mailbox);
            child.host.enclaves.lock().unwrap().retain(|&other| !std::ptr::eq(other, child));
        });
        Ok(())
    }

    fn pages(&self) -> &dyn Pages {
        self
    }

    fn current_thread(&self) -> ThreadId {
        ThreadId(CURRENT.get())
    }

    fn reserve_thread(&self) -> Result<ThreadId, Errno> {
        Ok(ThreadId(self.host.names.fetch_add(1, SeqCst) + 1))
    }

    fn release_thread(&self, _: ThreadId) {}

    fn interrupt(&self, thread: ThreadId) {
        self.interrupts.lock().unwrap().insert(thread.0);
    }

    /// Thread N has had N seconds, and an enclave as many minutes as it has pages.
    fn time(&self, account: Account) -> Duration {
        match account {
            Account::Thread(thread) => Duration::from_secs(thread.0.into()),
            Account::Space(_) => Duration::from_mins(self.pages.lock().unwrap().len() as u64),
        }
    }

    fn set_time_aside(&self) {}

    fn nap(&self) {
        self.host.naps.fetch_add(1, SeqCst);
        thread::sleep(Duration::from_micros(50));
    }

    fn fail(&self, reason: Broken) -> ! {
        panic!("{reason}")
    }
}

impl Pages for Enclave {
    fn add(&self, range: Range<usize>, protection: Protection, bytes: Option<&[u8]>) {
        let bytes = bytes.map_or_else(|| vec![0; range.len()], <[u8]>::to_vec);
        for (page, bytes) in range.step_by(PAGE_SIZE).zip(bytes.chunks(PAGE_SIZE)) {
            assert!(self.pages.lock().unwrap().insert(page, (protection, bytes.to_vec())).is_none());
        }
    }

    fn remove(&self, ranges: &[Range<usize>]) {
        for page in ranges.iter().flat_map(|range| range.clone().step_by(PAGE_SIZE)) {
            self.pages.lock().unwrap().remove(&page).unwrap();
        }
    }

    fn protect(&self, range: Range<usize>, from: Protection, to: Protection) {
        for page in range.step_by(PAGE_SIZE) {
            assert_eq!(std::mem::replace(&mut self.pages.lock().unwrap().get_mut(&page).unwrap().0, to), from);
        }
    }

    fn read(&self, address: usize, buffer: &mut [u8]) -> usize {
        self.visit(address, buffer.len(), Protection::READ, |part, at| buffer[at..][..part.len()].copy_from_slice(part))
    }

    fn write(&self, address: usize, bytes: &[u8]) -> usize {
        self.visit(address, bytes.len(), Protection::WRITE, |part, at| part.copy_from_slice(&bytes[at..][..part.len()]))
    }

    fn load(&self, address: usize) -> Result<u32, Fault> {
        let mut word = [0; 4];
        (self.read(address, &mut word) == 4).then(|| u32::from_le_bytes(word)).ok_or(Fault)
    }

    fn compare_exchange(&self, address: usize, expected: u32, new: u32) -> Result<u32, Fault> {
        let mut held = Err(Fault);
        self.visit(address, 4, Protection::WRITE, |word, _| {
            held = Ok(u32::from_le_bytes(word.try_into().unwrap()));
            if held == Ok(expected) {
                word.copy_from_slice(&new.to_le_bytes());
            }
        });
        held
    }

    fn start(&self, thread: ThreadId, body: ThreadBody) -> Result<(), Errno> {
        if self.is_full.load(SeqCst) {
            return Err(Errno::EAGAIN);
        }
        let enclave = self.clone();
        thread::spawn(move || {
            CURRENT.set(thread.0);
            body(Box::new(MockCpu { enclave, segments: Segments::default(), extended: 0 }));
        });
        Ok(())
    }

    fn end(&self, _: &[Range<usize>]) {}
}

/// Guest code that makes the system call in its registers.
pub const CALL: usize = 0;
/// Guest code that runs until it is interrupted.
pub const LOOP: usize = 1;
/// Guest code that adds one to the base of FS, to the extended state, and to the word at `rdi`.
pub const COUNT: usize = 2;

/// Its extended state is one byte, which must be below 128.
struct MockCpu {
    enclave: Enclave,
    segments: Segments,
    extended: u8,
}

impl Cpu for MockCpu {
    fn run(&mut self, registers: &mut Registers) -> Exit {
        match registers.rip {
            CALL => return Exit::Syscall,
            COUNT => {
                (self.segments.fs, self.extended) = (self.segments.fs + 1, self.extended.wrapping_add(1));
                if let Ok(word) = self.enclave.load(registers.rdi) {
                    self.enclave.write(registers.rdi, &word.wrapping_add(1).to_le_bytes());
                }
            }
            _ => {
                self.enclave.is_looping.store(true, SeqCst);
                eventually(|| self.enclave.interrupts.lock().unwrap().remove(&CURRENT.get()));
            }
        }
        registers.rax += 1;
        Exit::Interrupted
    }

    fn segments(&self) -> Segments {
        self.segments
    }

    fn set_segments(&mut self, segments: Segments) {
        self.segments = segments;
    }

    fn extended_layout(&self) -> (usize, u64) {
        (1, 1)
    }

    fn save_extended(&mut self) -> Vec<u8> {
        vec![self.extended]
    }

    fn load_extended(&mut self, state: &[u8]) -> Result<(), Fault> {
        state.first().filter(|&&byte| byte < 128).map(|&byte| self.extended = byte).ok_or(Fault)
    }

    fn reset_extended(&mut self) {
        self.extended = 0;
    }
}

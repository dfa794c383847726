//! Tests on a mock arena, in which a slot is asked for what no sound kernel would ask.

mod code;
mod contexts;
mod forks;
mod mock;
mod tenants;

use std::boxed::Box;
use std::ops::{Deref, Range};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::vec::Vec;

use cloister_abi::{Errno, PAGE_SIZE};
use cloister_domain_abi::{GUEST, SLOT_SIZE};
use cloister_platform::{AddressSpace, Advice, Backing, Code, Cpu, Exit, MemoryObject, Protection};
use cloister_platform::{Registers, Segments, ThreadBody, ThreadId};
use mock::Mock;

use crate::Domains;
use crate::region::{RUNNABLE, WRITABLE};

const NOP: u8 = 0x90;
const PATIENCE: Duration = Duration::from_secs(60);

/// The offset of one of the guest's first pages.
fn page(index: usize) -> usize {
    GUEST.start + index * PAGE_SIZE
}

fn pages(indices: Range<usize>) -> Range<usize> {
    page(indices.start)..page(indices.end)
}

#[derive(Clone, Copy)]
struct Rig {
    mock: &'static Mock,
    domains: &'static Domains,
}

impl Rig {
    fn new() -> Self {
        let mock: &Mock = Box::leak(Box::default());
        mock.this.get_or_init(|| mock);
        Self { mock, domains: Box::leak(Box::new(Domains::new(mock))) }
    }

    /// Has `start` start a thread, and say in which space.
    fn thread(self, start: impl FnOnce(ThreadId, ThreadBody) -> Result<Space, Errno>) -> Result<Thread, Errno> {
        static NAMES: AtomicU32 = AtomicU32::new(0);
        let (id, (jobs, queue)) = (ThreadId(NAMES.fetch_add(1, SeqCst)), mpsc::channel::<Job>());
        let space = start(id, Box::new(|mut cpu| queue.into_iter().for_each(|job| job(&mut *cpu))))?;
        Ok(Thread { rig: self, id, space, jobs: Some(jobs) })
    }

    fn found(
        self,
        found: impl FnOnce(ThreadId, cloister_platform::Founder<'_>) -> Result<(), Errno>,
    ) -> Result<Thread, Errno> {
        self.thread(|id, body| {
            let mut founded = None;
            let founder = |space| {
                founded = Some(space);
                body
            };
            found(id, Box::new(founder)).map(|()| founded.unwrap())
        })
    }

    fn try_spawn(self) -> Result<Thread, Errno> {
        self.found(|id, founder| self.domains.spawn(id, founder))
    }

    fn spawn(self) -> Thread {
        self.try_spawn().unwrap()
    }

    /// Pages that start with `bytes`, and go on with `nop`.
    fn code(self, count: usize, bytes: &[u8]) -> Arc<dyn Code> {
        let mut all = std::vec![NOP; count * PAGE_SIZE];
        all[..bytes.len()].copy_from_slice(bytes);
        self.domains.verify(&all).unwrap()
    }

    fn object(self, count: usize, byte: u8) -> Arc<dyn MemoryObject> {
        Arc::new(mock::Object(std::vec![byte; count * PAGE_SIZE].into()))
    }

    fn set_program(self, program: impl Fn(ThreadId, &mut Registers, Segments) -> Exit + Send + Sync + 'static) {
        *self.mock.program.lock().unwrap() = Some(Arc::new(program));
    }
}

type Space = Arc<dyn AddressSpace>;
type Job = Box<dyn FnOnce(&mut dyn Cpu) + Send>;

/// A thread in a slot, which ends when this is dropped.
struct Thread {
    rig: Rig,
    id: ThreadId,
    space: Space,
    jobs: Option<mpsc::Sender<Job>>,
}

impl Deref for Thread {
    type Target = dyn AddressSpace;

    fn deref(&self) -> &Self::Target {
        &*self.space
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        self.jobs = None;
        let handle = self.rig.mock.threads.lock().unwrap().remove(&self.id.0);
        if !std::thread::panicking() {
            handle.unwrap().join().unwrap();
        }
    }
}

impl Thread {
    fn begin<T: Send + 'static>(&self, job: impl FnOnce(&mut dyn Cpu) -> T + Send + 'static) -> mpsc::Receiver<T> {
        let (reply, answer) = mpsc::channel();
        self.jobs.as_ref().unwrap().send(Box::new(move |cpu| drop(reply.send(job(cpu))))).unwrap();
        answer
    }

    fn on_cpu<T: Send + 'static>(&self, job: impl FnOnce(&mut dyn Cpu) -> T + Send + 'static) -> T {
        self.begin(job).recv_timeout(PATIENCE).unwrap()
    }

    fn run(&self, mut registers: Registers) -> (Exit, Registers) {
        self.on_cpu(move |cpu| (cpu.run(&mut registers), registers))
    }

    fn run_at(&self, rip: usize) -> Exit {
        self.run(Registers { rip, ..Registers::default() }).0
    }

    /// Where the slot is, as guest code finds. It replaces the mock's program.
    fn base(&self) -> usize {
        self.rig.set_program(|_, registers, segments| {
            registers.rax = segments.gs;
            Exit::Syscall
        });
        self.run(Registers::default()).1.rax
    }

    fn sibling(&self) -> Self {
        self.rig.thread(|id, body| self.space.spawn(id, body).map(|()| self.space.clone())).unwrap()
    }

    fn try_fork(&self) -> Result<Self, Errno> {
        self.rig.found(|id, founder| self.space.fork(id, founder))
    }

    fn map_zeros(&self, indices: Range<usize>) {
        self.map(pages(indices), WRITABLE, Backing::Zero, true).unwrap();
    }

    fn map_object(&self, indices: Range<usize>, object: &Arc<dyn MemoryObject>, shared: bool) {
        self.map(pages(indices), WRITABLE, Backing::Object { object, offset: 0, shared }, true).unwrap();
    }

    fn map_code(&self, index: usize, code: &Arc<dyn Code>) -> Result<(), Errno> {
        self.map(page(index)..page(index) + code.length(), RUNNABLE, Backing::Code(code), false)
    }

    fn peek(&self, offset: usize) -> Option<u8> {
        let mut byte = [0];
        (self.copy_in(offset, &mut byte) == 1).then_some(byte[0])
    }

    fn poke(&self, offset: usize, byte: u8) {
        assert_eq!(self.copy_out(offset, &[byte]), 1);
    }
}

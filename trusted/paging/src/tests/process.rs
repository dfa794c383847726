//! Guest threads that do as a test tells them.

use core::ops::Range;
use core::time::Duration;
use std::sync::mpsc::{Receiver, Sender, channel};

use cloister_platform::{Cpu, Exit, Founder, Registers, ThreadBody, ThreadId};

use super::mock::PROGRAM;
use super::prelude::*;
use crate::Space;

/// A fault's signal, code and address.
pub type Signal = (u32, u32, usize);

type Job = Box<dyn FnOnce(&mut Guest) + Send>;

/// Fails the test if `test` hangs.
pub fn within_time(test: impl FnOnce() + Send + 'static) {
    let (done, outcome) = channel();
    std::thread::spawn(move || {
        test();
        done.send(())
    });
    outcome.recv_timeout(Duration::from_secs(100)).unwrap();
}

pub struct Guest(Box<dyn Cpu>);

impl Guest {
    /// Runs `program` so many times over, with no exit of its own, and gives the last result.
    pub fn repeat(&mut self, program: &[Instruction], times: usize) -> Result<u32, Signal> {
        PROGRAM.set(program.to_vec());
        let mut registers = Registers { rcx: program.len() * times, ..Registers::default() };
        loop {
            match self.0.run(&mut registers) {
                Exit::Interrupted => {}
                Exit::Fault(fault) => return Err((fault.signal, fault.code.cast_unsigned(), fault.address)),
                _ => return Ok(registers.rax.try_into().unwrap()),
            }
        }
    }

    pub fn run(&mut self, instruction: Instruction) -> Result<u32, Signal> {
        self.repeat(&[instruction], 1)
    }
}

/// One thread, which ends when this is dropped.
pub struct Process {
    mock: &'static Mock,
    pub space: Arc<dyn AddressSpace>,
    jobs: Option<Sender<Job>>,
    /// It closes once the thread has left its address space.
    life: Receiver<()>,
}

impl Process {
    fn start(mock: &'static Mock, how: impl FnOnce(ThreadId, Founder<'_>) -> Result<(), Errno>) -> Result<Self, Errno> {
        std::thread_local!(static LIFE: core::cell::Cell<Option<Sender<()>>> = const { core::cell::Cell::new(None) });
        let ((jobs, queue), (alive, life), mut space) = (channel::<Job>(), channel(), None);
        let founder = |new| -> ThreadBody {
            space = Some(new);
            Box::new(move |cpu| {
                LIFE.set(Some(alive));
                let mut guest = Guest(cpu);
                queue.iter().for_each(|job| job(&mut guest));
            })
        };
        how(mock.new_thread(), Box::new(founder))?;
        Ok(Self { mock, space: space.unwrap(), jobs: Some(jobs), life })
    }

    pub fn new(mock: &'static Mock) -> Self {
        Self::start(mock, |thread, founder| Space::found(mock.machine(), thread, founder)).unwrap()
    }

    pub fn fork(&self) -> Result<Self, Errno> {
        Self::start(self.mock, |thread, founder| self.space.fork(thread, founder))
    }

    /// Another thread in the same address space.
    pub fn thread(&self) -> Self {
        Self::start(self.mock, |thread, founder| self.space.spawn(thread, founder(self.space.clone()))).unwrap()
    }

    /// Has the thread begin `job`.
    pub fn begin<T: Send + 'static>(&self, job: impl FnOnce(&mut Guest) -> T + Send + 'static) -> Receiver<T> {
        let (reply, result) = channel();
        self.jobs.as_ref().unwrap().send(Box::new(move |guest| drop(reply.send(job(guest))))).unwrap();
        result
    }

    pub fn run(&self, instruction: Instruction) -> Result<u32, Signal> {
        self.begin(move |guest| guest.run(instruction)).recv().unwrap()
    }

    pub fn map_zeros(&self, pages: Range<usize>) {
        self.space.map(page(pages.start)..page(pages.end), READ_WRITE, Backing::Zero, false).unwrap();
    }

    pub fn map_object(&self, pages: Range<usize>, object: &Object, shared: bool) {
        let backing = Backing::Object { object: &object.share(), offset: 0, shared };
        self.space.map(page(pages.start)..page(pages.end), READ_WRITE, backing, false).unwrap();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.jobs = None;
        let _ = self.life.recv();
    }
}

//! The processor process: its start, and its first thread.

use core::fmt::{self, Write};
use core::sync::atomic::Ordering::{Acquire, Release};

use cloister_abi::Errno;
use cloister_abi::linux::general as linux;
use cloister_linux::{LinuxHost, descriptor, raw};
use cloister_platform::sync::Mutex;
use cloister_sgx_driver::signals::set_signal_mask;
use rustix::mm::MapFlags;
use rustix::process::{Pid, Signal};
use rustix::thread::futex::Timespec;

use super::link::{Control, LANES, Link, Side, WINDOW};
use super::memory::Memory;
use super::{Machine, enabled_components, lane};
use crate::linux::{Argument, Linux, User};
use crate::processor::{Processor, Xsave};
use crate::table::{List, Mapping};
use crate::{Counters, Settings};

/// The stack of each thread.
pub(super) const STACK_SIZE: usize = 256 << 10;
const FIRST_STACK_SIZE: usize = 1 << 20;

/// What the processor process calls once it has started, before it has another thread or runs any enclave code.
pub type Confine = fn() -> Result<(), Errno>;

/// Everything that the processor process uses. It is all mapped before the fork, so that none of it can lie where the
/// host later puts the enclave. The host's copy stays as it was made.
pub struct Process {
    machine: Machine,
    link: Mapping,
    stacks: Mapping,
    parent: Pid,
    confine: Confine,
}

impl Process {
    /// Forks the processor process, which ends when the calling thread does. Gives the host's copy, and the id.
    pub fn start(
        settings: &Settings,
        counters: &'static Counters,
        confine: Confine,
    ) -> Result<(List<Self>, u32), Errno> {
        let processor = Processor::new(Memory::new()?, Xsave::new(enabled_components()), settings)?;
        let mut home = List::new(1)?;
        home.push(Self {
            machine: Machine {
                linux: Mutex::new(Linux::new(processor, settings.tick != 0)?),
                settings: *settings,
                counters,
            },
            link: Mapping::new(size_of::<Link>(), MapFlags::SHARED)?,
            stacks: Mapping::new(FIRST_STACK_SIZE + LANES * STACK_SIZE, MapFlags::PRIVATE)?,
            parent: rustix::process::getpid(),
            confine,
        })?;
        let this = &home[0];
        // Until the child has a signal stack of its own, a handler would run on its parent's.
        let mask = set_signal_mask(u64::MAX);
        // SAFETY: the stack is unused, and the child's copy of `this` is never dropped.
        let id = unsafe { raw::clone(linux::SIGCHLD, this.stack(0), Self::run, [&raw const *this as usize, 0]) };
        set_signal_mask(mask);
        Ok((home, id?))
    }

    pub fn link(&self) -> &Link {
        // SAFETY: the mapping has that size, zeros are a valid value, and every field allows shared change.
        unsafe { &*self.link.start() }
    }

    /// The start of a lane's stack. The first thread's lies below them all.
    fn stack(&self, lane: usize) -> usize {
        self.stacks.start::<u8>() as usize + FIRST_STACK_SIZE + lane * STACK_SIZE
    }

    extern "C" fn run(&'static self, _: usize) -> ! {
        let is_bound = rustix::process::set_parent_process_death_signal(Some(Signal::KILL)).is_ok();
        if !is_bound || rustix::process::getppid() != Some(self.parent) {
            raw::exit_process(1);
        }
        lane::install_handler().unwrap_or_else(|error| crash("handle signals", error));
        (self.confine)().unwrap_or_else(|error| crash("confine itself", error));
        let control = &self.link().control;
        let tick = i64::from(self.machine.settings.tick);
        let tick = (tick != 0).then_some(Timespec { tv_sec: tick / 1_000_000, tv_nsec: tick % 1_000_000 * 1000 });
        loop {
            while !control.wait(Side::Processor, tick.as_ref()) {
                if tick.is_some() {
                    self.interrupt_lanes();
                }
            }
            let mut argument = [0; _];
            // SAFETY: it is our turn, and the host wrote a request before it passed that.
            let result = self.serve(unsafe { control.value().read() }, &mut argument);
            // SAFETY: it is our turn again.
            unsafe { control.value().write(Control::Done(result, argument)) };
            control.pass(Side::Host);
        }
    }

    fn serve(&'static self, request: Control, argument: &mut Argument) -> Result<(), Errno> {
        let linux = || self.machine.linux.lock();
        match request {
            Control::Ioctl(number, given) => {
                *argument = given;
                let mut linux = linux();
                let result = linux.ioctl(number, argument, &mut Host(self.link()));
                let wants_interrupts = core::mem::take(&mut linux.wants_interrupts);
                drop(linux);
                if wants_interrupts {
                    self.interrupt_lanes();
                }
                result
            }
            Control::Map(range, allowed) => {
                let mut linux = linux();
                linux.may_map(&range, allowed)?;
                // SAFETY: the host's caller gave up the range, and we have nothing that the host's process lacks.
                unsafe { linux.processor.epc.map(range.clone()) }?;
                linux.mmap(range, allowed)
            }
            Control::Protect(range, allowed) => linux().mprotect(range, allowed),
            Control::StartLane(tcs) => self.start_lane(tcs),
            Control::Time(thread) => LinuxHost::thread_time(thread).map(|time| {
                let nanoseconds = u64::try_from(time.as_nanos()).unwrap_or(u64::MAX);
                argument[..size_of::<u64>()].copy_from_slice(&nanoseconds.to_le_bytes());
            }),
            Control::End => raw::exit_process(0),
            Control::Read(..) | Control::Done(..) => Err(Errno::EINVAL),
        }
    }

    fn start_lane(&'static self, tcs: u64) -> Result<(), Errno> {
        extern "C" fn run(this: &'static Process, index: usize) -> ! {
            // SAFETY: the stack is this lane's, and we are on its first part.
            unsafe { lane::run(&this.machine, this.link(), index, this.stack(index)) }
        }
        let index = self.link().started.load(Acquire);
        let lane = self.link().lanes.get(index).ok_or(Errno::EAGAIN)?;
        let flags = linux::CLONE_VM | linux::CLONE_SIGHAND | linux::CLONE_THREAD | linux::CLONE_SYSVSEM;
        let top = self.stack(index) + lane::STARTING_STACK_SIZE;
        // SAFETY: no lane has had that stack.
        lane.thread.store(unsafe { raw::clone(flags, top, run, [&raw const *self as usize, index]) }?, Release);
        lane.tcs.store(tcs, Release);
        self.link().started.store(index + 1, Release);
        Ok(())
    }

    fn interrupt_lanes(&self) {
        let (link, process) = (self.link(), rustix::process::getpid().as_raw_pid().unsigned_abs());
        for (lane, visit) in link.started_lanes().iter().zip(&link.visits) {
            if visit.has_turn(Side::Processor) {
                lane.interrupt(process);
            }
        }
    }
}

/// The host's memory, as the first thread reaches it during a request.
struct Host<'a>(&'a Link);

impl User for Host<'_> {
    const MOST: usize = WINDOW;

    fn read(&mut self, address: u64, length: usize) -> &[u8] {
        let control = &self.0.control;
        // SAFETY: it is our turn during a request.
        unsafe { control.value().write(Control::Read(address, length)) };
        control.pass(Side::Host);
        while !control.wait(Side::Processor, None) {}
        // SAFETY: it is our turn again, and stays so while `self` is borrowed.
        let window = unsafe { &*self.0.window.get() };
        &window[..length]
    }
}

/// Ends the processor process, because its own host has failed it. The host's calls then fail with `EIO`.
pub(super) fn crash(action: &str, error: Errno) -> ! {
    struct StandardError;
    impl Write for StandardError {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            rustix::io::write(descriptor(cloister_hostcall::Handle(2)), text.as_bytes())
                .map(drop)
                .map_err(|_| fmt::Error)
        }
    }
    let _ =
        writeln!(StandardError, "cloister: the SGX model cannot {action}: {error}; check `ulimit -a` and free memory");
    raw::exit_process(1)
}

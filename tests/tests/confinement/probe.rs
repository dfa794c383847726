//! Drives `tests/guests/probe.c`, which makes raw host calls.

use std::cell::{Cell, RefCell};
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, anyhow, ensure};
use cloister_abi::Errno;
use cloister_abi::linux::general as linux;
use cloister_tests::run::TIME_LIMIT;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{self, Pid, PidfdFlags, Signal, WaitId, WaitIdOptions};

/// Enough for all that one test passes by address. It is never reused.
const MEMORY: u64 = 16 << 20;

/// What a call returned.
pub type Reply = Result<u64, Errno>;

/// Has a probe make a call. Evaluates to its [`Reply`], and leaves the function if the probe is gone.
macro_rules! call {
    ($probe:expr, $number:expr $(, $argument:expr)*) => {
        $probe.call($number, &[$($crate::probe::Argument::pass(&$argument, &$probe)?),*])?
    };
}
pub(crate) use call;

/// A running probe, or a command that runs one. Dropping it ends that.
pub struct Probe {
    child: RefCell<Child>,
    /// The address of the probe's memory that is still free.
    free: Cell<u64>,
}

impl Probe {
    pub fn start(command: &mut Command) -> Result<Self> {
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let probe = Self { child: child.into(), free: Cell::new(0) };
        let (protection, flags) = (linux::PROT_READ | linux::PROT_WRITE, linux::MAP_PRIVATE | linux::MAP_ANONYMOUS);
        probe.free.set(must(call!(probe, linux::__NR_mmap, 0, MEMORY, protection, flags, -1))?);
        Ok(probe)
    }

    /// The id of the process that the command started.
    pub fn id(&self) -> u32 {
        self.child.borrow().id()
    }

    /// A handle of the probe's own process, which is the launcher's first child.
    pub fn cell(&self) -> Result<OwnedFd> {
        let children = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", self.id()))?;
        let first = children.split(' ').next().and_then(|id| Pid::from_raw(id.parse().ok()?));
        Ok(process::pidfd_open(first.context("the launcher has no child")?, PidfdFlags::empty())?)
    }

    /// Stops the launcher, and then ends `cell`.
    pub fn end_only(&self, cell: &OwnedFd) -> Result<()> {
        let launcher = Pid::from_child(&self.child.borrow());
        process::kill_process(launcher, Signal::STOP)?;
        process::waitid(WaitId::Pid(launcher), WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT)?;
        process::pidfd_send_signal(cell, Signal::KILL)?;
        let ended = poll(&mut [PollFd::new(cell, PollFlags::IN)], Some(&TIME_LIMIT.try_into()?))?;
        ensure!(ended == 1, "the time limit passed");
        Ok(())
    }

    pub fn call(&self, number: u32, arguments: &[u64]) -> Result<Reply> {
        self.request(0, number, arguments)?;
        self.reply()
    }

    /// Makes a call by the 32-bit entry point.
    pub fn call_32(&self, number: u32, arguments: &[u64]) -> Result<Reply> {
        self.request(1, number, arguments)?;
        self.reply()
    }

    /// Copies `bytes` to the probe, and returns their address there.
    pub fn put(&self, bytes: &[u8]) -> Result<u64> {
        let address = self.room(bytes.len());
        self.write(address, bytes).map(|()| address)
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        for (chunk, address) in bytes.chunks(4096).zip((address..).step_by(4096)) {
            self.request(0, linux::__NR_read, &[0, address, chunk.len() as u64])?;
            self.send(chunk)?;
            ensure!(self.reply()? == Ok(chunk.len() as u64), "the probe took only some bytes");
        }
        Ok(())
    }

    /// The address of `length` zeros in the probe, which more zeros follow.
    pub fn room(&self, length: usize) -> u64 {
        self.free.replace(self.free.get() + (length as u64 + 8).next_multiple_of(8))
    }

    /// Copies bytes from the probe.
    pub fn get(&self, address: u64, length: u64) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length.try_into()?];
        self.request(0, linux::__NR_write, &[1, address, length])?;
        self.receive(&mut bytes)?;
        must(self.reply()?).map(|_| bytes)
    }

    fn request(&self, entry: u64, number: u32, arguments: &[u64]) -> Result<()> {
        let words = [entry, number.into()].into_iter().chain(arguments.iter().copied()).chain([0; 6]).take(8);
        self.send(&words.flat_map(u64::to_ne_bytes).collect::<Vec<_>>())
    }

    fn reply(&self) -> Result<Reply> {
        let mut word = [0; 8];
        self.receive(&mut word)?;
        Ok(Errno::from_register(usize::from_ne_bytes(word)).map_or(Ok(u64::from_ne_bytes(word)), Err))
    }

    fn send(&self, bytes: &[u8]) -> Result<()> {
        self.child.borrow_mut().stdin.as_mut().context("no input")?.write_all(bytes).context("the probe is gone")
    }

    fn receive(&self, bytes: &mut [u8]) -> Result<()> {
        let mut child = self.child.borrow_mut();
        let output = child.stdout.as_mut().context("no output")?;
        let ready = poll(&mut [PollFd::new(output, PollFlags::IN)], Some(&TIME_LIMIT.try_into()?))?;
        ensure!(ready == 1, "the time limit passed");
        output.read_exact(bytes).context("the probe is gone")
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        let _ = self.child.get_mut().kill();
        let _ = self.child.get_mut().wait();
    }
}

/// The result of a step that only prepares the attempt.
pub fn must(reply: Reply) -> Result<u64> {
    reply.map_err(|error| anyhow!("a step before the attempt failed with {error}"))
}

/// Something to pass to a call: a number as it is, and anything else by its address.
pub trait Argument {
    fn pass(&self, probe: &Probe) -> Result<u64>;
}

macro_rules! arguments {
    ($($kind:ty: |$value:ident, $probe:pat_param| $word:expr;)*) => {
        $(impl Argument for $kind {
            fn pass(&self, $probe: &Probe) -> Result<u64> {
                let $value = self;
                $word
            }
        })*
    };
}

arguments! {
    u64: |number, _| Ok(*number);
    u32: |number, _| Ok((*number).into());
    i32: |number, _| Ok(i64::from(*number).cast_unsigned());
    usize: |number, _| Ok(*number as u64);
    &str: |text, probe| probe.put(text.as_bytes());
    PathBuf: |path, probe| probe.put(path.as_os_str().as_bytes());
    Vec<u8>: |bytes, probe| probe.put(bytes);
}

/// A structure whose fields are words.
impl<const COUNT: usize> Argument for [u64; COUNT] {
    fn pass(&self, probe: &Probe) -> Result<u64> {
        probe.put(self.map(u64::to_ne_bytes).as_flattened())
    }
}

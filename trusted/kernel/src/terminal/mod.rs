//! Terminals: the host's, and pseudo-terminals that live in the kernel.
//!
//! A [`Line`] edits input and shapes output; for the host's terminals that is the host's work. Sessions and foreground
//! groups are the kernel's own for both kinds. Every terminal has a name in `/dev/pts`.
//!
//! Locks, from first taken to last:
//!   Terminals::registry
//!     a pseudo-terminal's state
//!       Jobs::control
//!         the locks of processes

mod discipline;
mod file;
mod folder;
mod host;
mod ioctl;
mod jobs;
mod master;
mod pty;
mod screen;

use cloister_abi::{DeviceId, FileKind, Metadata};
use cloister_hostcall::streams::{Answer, Request};
use file::TerminalFile;
use jobs::Jobs;
use master::Master;

use crate::file::{File, Notifier, Sink, Source, pathless_metadata};
use crate::prelude::*;
use crate::process::Pid;

/// `/dev/tty`, which stands for the caller's controlling terminal.
pub const CONTROLLING: DeviceId = DeviceId { major: 5, minor: 0 };
/// `/dev/ptmx`, which makes a pseudo-terminal each time that it is opened.
pub const MULTIPLEXER: DeviceId = DeviceId { major: 5, minor: 2 };
/// The major number of the devices in `/dev/pts`.
const PTS_MAJOR: u32 = 136;
/// Linux's usual `kernel.pty.max`.
const MAX_TERMINALS: u32 = 4096;

/// What lies between a terminal's programs and its user. Nothing here waits for input or for room.
trait Line: Send + Sync {
    fn read(&self, task: &Task, sink: &mut Sink<'_>) -> SysResult;
    fn write(&self, task: &Task, source: &mut Source<'_>) -> SysResult;
    fn readiness(&self) -> Events;
    fn notifier(&self) -> Notifier<'_>;
    fn control(&self, task: &Task, request: Request) -> Result<Answer>;

    /// Notes one more open file, if it allows that.
    fn open(&self) -> Result<()> {
        Ok(())
    }

    /// Notes one fewer.
    fn close(&self) {}

    /// Whether its other end is gone for good.
    fn is_hung_up(&self) -> bool {
        false
    }
}

/// One terminal. Clones are the same terminal.
#[derive(Clone)]
struct Terminal {
    number: u32,
    line: Arc<dyn Line>,
    jobs: Arc<Jobs>,
    /// The attributes of its name in `/dev/pts`.
    metadata: Arc<Mutex<Metadata>>,
}

#[derive(Default)]
struct Registry {
    by_number: BTreeMap<u32, Terminal>,
    by_session: BTreeMap<Pid, Terminal>,
    /// The numbers of the host's terminals.
    by_host_device: BTreeMap<DeviceId, u32>,
    /// The launcher's controlling terminal.
    users: Option<Arc<Jobs>>,
    /// The number of the file system in `/dev/pts`.
    device: Option<DeviceId>,
}

impl Registry {
    fn device(&mut self, task: &Task) -> DeviceId {
        *self.device.get_or_insert_with(|| task.kernel.vfs.new_device())
    }

    fn add(&mut self, task: &Task, line: Arc<dyn Line>, jobs: Arc<Jobs>) -> Result<Terminal> {
        let number = (0..MAX_TERMINALS).find(|number| !self.by_number.contains_key(number)).ok_or(Errno::ENOSPC)?;
        let (device, special) = (self.device(task), DeviceId { major: PTS_MAJOR, minor: number });
        let metadata =
            Metadata { device, special, block_size: 1024, ..pathless_metadata(task, FileKind::CharDevice, 0o620) };
        let terminal = Terminal { number, line, jobs, metadata: Arc::new(Mutex::new(metadata)) };
        self.by_number.insert(number, terminal.clone());
        Ok(terminal)
    }
}

/// The application's terminals.
#[derive(Default)]
pub struct Terminals {
    registry: Mutex<Registry>,
}

impl Terminals {
    /// Opens a terminal's device.
    pub fn open(&self, task: &Task, device: DeviceId, flags: u32) -> Result<Box<dyn File>> {
        let terminal = match device {
            MULTIPLEXER => return Ok(Box::new(Master::new(task)?)),
            CONTROLLING => self.controlling(&task.process),
            DeviceId { major: PTS_MAJOR, minor } => self.registry.lock().by_number.get(&minor).cloned(),
            _ => None,
        };
        Ok(Box::new(TerminalFile::open(task, terminal.ok_or(Errno::ENXIO)?, flags)?))
    }
}

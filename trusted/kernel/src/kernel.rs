//! The state that all of an application's processes share.

use core::fmt;

use cloister_boot::{Boot, Machine, Report};
use cloister_hostcall::Handle;
use cloister_hostcall::streams::Position;
use cloister_hostcall::system::Watched;
use cloister_platform::sync::Once;
use cloister_platform::{Platform, ThreadId};

use crate::fs::Vfs;
use crate::futex::FutexTable;
use crate::host::Host;
use crate::ipc::Ipc;
use crate::memory::{Text, TextCache};
use crate::prelude::*;
use crate::process::ProcessTable;
use crate::socket::unix;
use crate::terminal::Terminals;
use crate::time::Timers;
use crate::wait::Waker;

/// The version of Linux whose behaviour the kernel follows.
pub const RELEASE: &str = "6.1.0-cloister";
/// What `uname -v` gives.
pub const VERSION: &str = concat!("#1 SMP Cloister ", env!("CARGO_PKG_VERSION"));

/// One application's kernel.
pub struct Kernel {
    pub(crate) platform: &'static dyn Platform,
    pub(crate) host: Host,
    pub(crate) machine: Machine,
    /// The UUID that tells this run from others.
    pub(crate) boot_id: Once<String>,
    /// The host and domain names that `uname` gives.
    pub(crate) names: Mutex<[Vec<u8>; 2]>,
    pub(crate) processes: ProcessTable,
    /// The waiters on futexes in shared memory.
    pub(crate) futexes: FutexTable,
    pub(crate) ipc: Ipc,
    pub(crate) texts: TextCache,
    pub(crate) vdso: Arc<Text>,
    pub(crate) vfs: Vfs,
    pub(crate) timers: Timers,
    pub(crate) terminals: Terminals,
    pub(crate) unix: unix::Namespace,
    /// Wakes the service thread.
    pub(crate) service: Waker,
    pub(crate) control: Handle,
    pub(crate) trace: bool,
    pub(crate) patch: bool,
    /// Where our own words go, and a name to park under while that is full. The lock keeps lines whole.
    log: Mutex<(Handle, ThreadId)>,
}

impl Kernel {
    /// A kernel with no process. It is never freed. `service` is the thread that will call [`Kernel::serve`].
    pub(crate) fn new(platform: &'static dyn Platform, boot: &Boot, service: ThreadId) -> Result<&'static Self> {
        let host = Host::new(platform.host());
        Ok(Box::leak(Box::new(Self {
            platform,
            host,
            machine: boot.machine.clone(),
            boot_id: Once::new(),
            names: Mutex::new([boot.machine.hostname.clone(), b"(none)".to_vec()]),
            processes: ProcessTable::default(),
            futexes: FutexTable::default(),
            ipc: Ipc::default(),
            texts: TextCache::default(),
            vdso: Arc::new(crate::exec::build_vdso(platform)?),
            vfs: Vfs::new(platform, host, &boot.machine),
            timers: Timers::default(),
            terminals: Terminals::default(),
            unix: unix::Namespace::default(),
            service: Waker::new(platform, service),
            control: boot.control,
            trace: boot.trace,
            patch: boot.patch,
            log: Mutex::new((boot.log, platform.reserve_thread()?)),
        })))
    }

    /// The mask of all processors, in whole words: bit N is processor N.
    pub(crate) fn all_processors(&self) -> Vec<u8> {
        let count = self.machine.processors;
        let byte = |index: u32| u8::MAX.unbounded_shr(8_u32.saturating_sub(count.saturating_sub(8 * index)));
        (0..count.div_ceil(64) * 8).map(byte).collect()
    }

    /// Tells the user something, on one line. Escape any text that a program chose.
    pub(crate) fn log(&self, words: fmt::Arguments<'_>) {
        self.write_log(&format!("cloister: {words}\n"));
    }

    /// Writes to the log. What the host refuses is lost, as there is nowhere else to say so.
    pub(crate) fn write_log(&self, text: &str) {
        let log = self.log.lock();
        let (handle, sleeper) = *log;
        let mut rest = text.as_bytes();
        while !rest.is_empty() {
            match self.host.write(handle, Position::Stream, rest) {
                Ok(count @ 1..) => rest = &rest[count..],
                Err(Errno::EAGAIN) => self.host.park(sleeper, None, &mut [Watched::new(handle, Events::OUT)]),
                Ok(0) | Err(_) => break,
            }
        }
    }

    /// Tells the launcher something. It is lost if the launcher has stopped listening.
    pub(crate) fn report(&self, report: Report) {
        let _ = self.host.write(self.control, Position::Stream, &[report as u8]);
    }
}

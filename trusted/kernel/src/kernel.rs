//! The state that all of an application's processes share.

use core::fmt;

use cloister_boot::{Boot, Machine, Patching, Report};
use cloister_hostcall::Handle;
use cloister_hostcall::streams::Position;
use cloister_platform::sync::Once;
use cloister_platform::{Platform, ThreadId};

use crate::attestation::Courier;
use crate::debug::Clients;
use crate::domain::CodeCache;
use crate::fs::{NextReport, Vfs};
use crate::futex::FutexTable;
use crate::host::Host;
use crate::ipc::Ipc;
use crate::journal::Journal;
use crate::log::Log;
use crate::memory::{PageCache, Text, TextCache};
use crate::policy::Policy;
use crate::prelude::*;
use crate::process::ProcessTable;
use crate::quota::Quota;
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
    /// What was written to /dev/attestation.
    pub(crate) next_report: Mutex<NextReport>,
    pub(crate) courier: Option<Courier>,
    pub(crate) clients: Clients,
    pub(crate) processes: ProcessTable,
    /// The waiters on futexes in shared memory.
    pub(crate) futexes: FutexTable,
    pub(crate) ipc: Ipc,
    pub(crate) pages: PageCache,
    pub(crate) texts: TextCache,
    pub(crate) code: CodeCache,
    pub(crate) vdso: Arc<Text>,
    pub(crate) vfs: Vfs,
    pub(crate) network: crate::socket::inet::Network,
    pub(crate) timers: Timers,
    pub(crate) terminals: Terminals,
    pub(crate) unix: unix::Namespace,
    /// Wakes the service thread.
    pub(crate) service: Waker,
    pub(crate) control: Handle,
    pub(crate) policy: Policy,
    pub(crate) is_private: bool,
    pub(crate) domains_only: bool,
    pub(crate) trace: bool,
    pub(crate) patching: Patching,
    pub(crate) log: &'static Log,
    pub(crate) journal: &'static Journal,
    /// The pages of memory that programs may commit.
    pub(crate) memory: &'static Quota,
    /// The threads that may exist.
    pub(crate) threads: &'static Quota,
    /// The asynchronous requests that contexts may have room for.
    pub(crate) aio_requests: &'static Quota,
}

impl Kernel {
    /// A kernel with no process. It is never freed. `service` is the thread that will call [`Kernel::serve`].
    pub(crate) fn new(platform: &'static dyn Platform, boot: &Boot, service: ThreadId) -> Result<&'static Self> {
        let lasting = [boot.control, boot.log].into_iter().chain(boot.machine.cpuinfo);
        let lasting = lasting.chain(boot.attestation.courier).chain(boot.debug);
        let host = Host::new(platform.host()).with_aliases(boot.aliases).with_lasting(lasting);
        let log = Log::new(host, boot.log, platform.reserve_thread()?);
        let [memory_option, threads_option] =
            if boot.code.is_some() { ["`limits.memory`", "`limits.threads`"] } else { ["--memory", "--threads"] };
        let memory = Quota::from_option(log, memory_option, boot.limits.memory.map(|bytes| bytes / PAGE_SIZE as u64));
        // As on Linux, files in memory may take half of it, unless the user has set one limit for everything.
        let files =
            boot.limits.memory.map_or_else(|| Quota::new(boot.machine.memory / 2 / PAGE_SIZE as u64), |_| memory);
        let journal = Journal::new((!boot.safeguards.is_private).then_some(boot.journal), boot.record);
        Ok(Box::leak(Box::new(Self {
            platform,
            host,
            machine: boot.machine.clone(),
            boot_id: Once::new(),
            names: Mutex::new([boot.machine.hostname.clone(), b"(none)".to_vec()]),
            next_report: Mutex::new(NextReport::new(!boot.attestation.tls_names.is_empty())),
            courier: Courier::new(platform, host, boot.attestation.courier)?,
            clients: Clients::default(),
            processes: ProcessTable::default(),
            futexes: FutexTable::default(),
            ipc: Ipc::default(),
            aio_requests: Quota::new(crate::aio::MOST_REQUESTS as u64),
            pages: PageCache::new(boot.machine.memory),
            texts: TextCache::default(),
            code: CodeCache::default(),
            vdso: Arc::new(crate::exec::build_vdso(platform)?),
            vfs: Vfs::new(platform, host, &boot.machine, files),
            network: crate::socket::inet::Network::new(&boot.network, journal),
            timers: Timers::default(),
            terminals: Terminals::default(),
            unix: unix::Namespace::default(),
            service: Waker::new(platform, service),
            control: boot.control,
            policy: Policy::new(boot.code.clone()),
            is_private: boot.safeguards.is_private,
            domains_only: boot.safeguards.domains_only,
            trace: boot.trace,
            patching: boot.patching,
            log,
            journal,
            memory,
            threads: Quota::from_option(log, threads_option, boot.limits.threads.map(u64::from)),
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
        self.log.say(words);
    }

    /// Tells the user why a program was refused something, unless the host is kept out.
    pub(crate) fn explain(&self, words: fmt::Arguments<'_>) {
        if !self.is_private {
            self.log(words);
        }
    }

    /// Ends the application, once the host has what was stored to its files and the volumes are closed.
    pub(crate) fn end(&self, status: u8) {
        let status = self.vfs.mapped_files.collect().map_or_else(
            |error| {
                self.log(format_args!("cannot save what was stored to a mapped file ({error}); check the disk"));
                cloister_boot::STATUS_FAILED
            },
            |()| status,
        );
        self.vfs.volumes.close(status, |status| self.host.exit(status));
    }

    /// Tells the launcher something. It is lost if the launcher has stopped listening.
    pub(crate) fn report(&self, report: Report) {
        let _ = self.host.write(self.control, Position::Stream, &[report as u8]);
    }
}

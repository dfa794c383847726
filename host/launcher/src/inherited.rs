//! What the launcher inherited from its parent, and the program inherits in turn.

use std::io;
use std::sync::OnceLock;

use cloister_boot::{Machine, Program};
use cloister_hostcall::Handle;
use cloister_volumes::is_ignored;
use rustix::fs::Mode;
use rustix::process::{self, Resource};

use crate::sys::{self, Signals};

/// In Linux's order.
const RESOURCES: [Resource; 16] = [
    Resource::Cpu,
    Resource::Fsize,
    Resource::Data,
    Resource::Stack,
    Resource::Core,
    Resource::Rss,
    Resource::Nproc,
    Resource::Nofile,
    Resource::Memlock,
    Resource::As,
    Resource::Locks,
    Resource::Sigpending,
    Resource::Msgqueue,
    Resource::Nice,
    Resource::Rtprio,
    Resource::Rttime,
];

/// What Rust's runtime changes before `main`: it ignores SIGPIPE, and opens `/dev/null` for each closed standard stream.
struct Original {
    ignored_signals: Signals,
    stdio: [Option<Handle>; 3],
}

static ORIGINAL: OnceLock<Original> = OnceLock::new();

// SAFETY: The section holds C functions for libc to call before `main`. This one needs nothing from Rust's runtime.
#[unsafe(link_section = ".init_array")]
#[used]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn remember() {
        original();
    }
    remember
};

fn original() -> &'static Original {
    ORIGINAL.get_or_init(|| Original {
        ignored_signals: (1..=64).filter(|&signal| is_ignored(signal)).map(sys::only).sum(),
        stdio: [0, 1, 2].map(|number| is_open(number).then_some(Handle(number))),
    })
}

fn is_open(descriptor: u32) -> bool {
    // SAFETY: `F_GETFD` changes nothing, whoever owns the descriptor.
    unsafe { libc::fcntl(descriptor.cast_signed(), libc::F_GETFD) != -1 }
}

/// The standard streams that were open at the start.
pub(crate) fn stdio() -> [Option<Handle>; 3] {
    original().stdio
}

/// A first process with this one's user, limits and ignored signals, and as yet nothing to run.
pub(crate) fn process() -> io::Result<Program> {
    let umask = process::umask(Mode::empty());
    process::umask(umask);
    Ok(Program {
        uid: process::geteuid().as_raw(),
        gid: process::getegid().as_raw(),
        groups: process::getgroups()?.into_iter().map(process::Gid::as_raw).collect(),
        umask: umask.bits(),
        limits: RESOURCES
            .map(process::getrlimit)
            .map(|limit| (limit.current.unwrap_or(u64::MAX), limit.maximum.unwrap_or(u64::MAX))),
        ignored_signals: original().ignored_signals,
        ..Program::default()
    })
}

/// The machine, as far as this process may use it.
pub(crate) fn machine([cpuinfo, meminfo]: [Option<Handle>; 2]) -> io::Result<Machine> {
    let system = rustix::system::sysinfo();
    Ok(Machine {
        hostname: rustix::system::uname().nodename().to_bytes().into(),
        processors: rustix::thread::sched_getaffinity(None)?.count(),
        memory: system.totalram.saturating_mul(system.mem_unit.into()),
        handles: process::getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX),
        cpuinfo,
        meminfo,
    })
}

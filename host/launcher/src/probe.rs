//! Finds out what this machine supports, by trying each thing.

use std::arch::x86_64::__cpuid;
use std::fs::File;
use std::io;

use cloister_boot::broker::Mode;
use rustix::fs::{self, CWD, OFlags, ResolveFlags, openat2};
use rustix::process::{self, Pid, Resource, WaitOptions};

use crate::confine::{self, namespace_mode};
use crate::sys::{self, checked};
use crate::{Error, spawn};

/// Something that a machine may or may not have.
pub struct Feature {
    /// Its name in JSON.
    pub key: &'static str,
    /// Its name in a sentence.
    pub name: &'static str,
    /// Whether the `direct` platform cannot run without it.
    pub required: bool,
    /// Tries it. Success may carry a detail, such as a version.
    pub probe: fn() -> io::Result<Option<String>>,
}

/// What the kernel image takes for granted. Each is cheap enough to try before every run.
static PREREQUISITES: [Feature; 5] = [
    Feature { key: "user_dispatch", name: "syscall user dispatch", required: true, probe: user_dispatch },
    Feature { key: "fsgsbase", name: "FSGSBASE", required: true, probe: fsgsbase },
    Feature { key: "xsave", name: "XSAVE", required: true, probe: xsave },
    Feature { key: "executable_memfd", name: "executable memfd", required: true, probe: executable_memfd },
    Feature { key: "openat2", name: "openat2", required: true, probe: open_beneath },
];

/// A run finds out about these by using them.
static OTHERS: [Feature; 11] = [
    Feature { key: "seccomp", name: "seccomp filters", required: true, probe: seccomp },
    Feature { key: "confinement", name: "confinement", required: true, probe: confinement },
    Feature { key: "namespace_mode", name: "namespace mode", required: false, probe: || mode(namespace_mode()) },
    Feature { key: "broker_mode", name: "broker mode", required: false, probe: || mode(Mode::Brokered) },
    Feature { key: "landlock", name: "Landlock", required: false, probe: landlock },
    Feature { key: "user_namespaces", name: "user namespaces", required: false, probe: user_namespaces },
    Feature { key: "protection_keys", name: "protection keys", required: false, probe: protection_keys },
    Feature { key: "sgx", name: "SGX device", required: false, probe: || device("/dev/sgx_enclave") },
    Feature { key: "fuse", name: "FUSE device", required: false, probe: || device("/dev/fuse") },
    Feature { key: "descriptors", name: "descriptor limit", required: false, probe: descriptors },
    Feature { key: "linux", name: "Linux", required: false, probe: linux },
];

/// Every feature that matters to Cloister.
pub fn features() -> impl Iterator<Item = &'static Feature> {
    PREREQUISITES.iter().chain(&OTHERS)
}

/// Fails with the first feature that the `direct` image needs and this machine lacks.
pub(crate) fn require_direct() -> Result<(), Error> {
    for feature in &PREREQUISITES {
        (feature.probe)().map_err(|reason| Error::Unsupported { feature: feature.name, reason: reason.to_string() })?;
    }
    Ok(())
}

fn linux() -> io::Result<Option<String>> {
    Ok(Some(rustix::system::uname().release().to_string_lossy().into()))
}

fn user_dispatch() -> io::Result<Option<String>> {
    const PR_SET_SYSCALL_USER_DISPATCH: i32 = 59;
    // SAFETY: This turns off something that is already off, and passes no pointer.
    let result = checked(unsafe { libc::prctl(PR_SET_SYSCALL_USER_DISPATCH, 0_u64, 0_u64, 0_u64, 0_u64) });
    result.map(|_| None).map_err(|error| io::Error::other(format!("{error}; Linux has it from 5.11 on")))
}

fn fsgsbase() -> io::Result<Option<String>> {
    const HWCAP2_FSGSBASE: u64 = 1 << 1;
    // SAFETY: This only reads the auxiliary vector.
    enabled(unsafe { libc::getauxval(libc::AT_HWCAP2) } & HWCAP2_FSGSBASE != 0)
}

fn xsave() -> io::Result<Option<String>> {
    const OSXSAVE: u32 = 1 << 27;
    enabled(__cpuid(1).ecx & OSXSAVE != 0)
}

fn enabled(is_enabled: bool) -> io::Result<Option<String>> {
    if is_enabled { Ok(None) } else { Err(io::Error::other("the processor lacks it, or Linux has turned it off")) }
}

fn executable_memfd() -> io::Result<Option<String>> {
    let explain = |error| io::Error::other(format!("{error}; check the vm.memfd_noexec setting"));
    sys::executable_memory_file().map(|_| None).map_err(explain)
}

fn open_beneath() -> io::Result<Option<String>> {
    openat2(CWD, "/", OFlags::PATH | OFlags::CLOEXEC, fs::Mode::empty(), ResolveFlags::NO_SYMLINKS)?;
    Ok(None)
}

fn seccomp() -> io::Result<Option<String>> {
    in_child(|| {
        const RETURN_CONSTANT: u16 = 0x06;
        let mut allow = libc::sock_filter { code: RETURN_CONSTANT, jt: 0, jf: 0, k: libc::SECCOMP_RET_ALLOW };
        let program = libc::sock_fprog { len: 1, filter: &raw mut allow };
        rustix::thread::set_no_new_privs(true)?;
        // SAFETY: `program` points to its one instruction, which allows every call.
        checked(unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, 0, &raw const program) })
    })
}

fn landlock() -> io::Result<Option<String>> {
    Ok(Some(format!("ABI {}", sys::landlock_version()?)))
}

fn mode(mode: Mode) -> io::Result<Option<String>> {
    spawn::rehearse(mode).map(|()| None).map_err(|error| match error {
        Error::Lacks(lack) => io::Error::other(format!("needs {lack}")),
        error => io::Error::other(error),
    })
}

/// The detail is the mode that a run would use.
fn confinement() -> io::Result<Option<String>> {
    let name = |mode| if mode == Mode::Brokered { "broker" } else { "namespace" };
    match confine::in_some_mode(|mode| spawn::rehearse(mode).map(|()| name(mode))) {
        Ok(name) => Ok(Some(name.into())),
        Err(Error::Lacks(_)) => Err(io::Error::other("no mode that may be used works here")),
        Err(error) => Err(io::Error::other(error)),
    }
}

fn user_namespaces() -> io::Result<Option<String>> {
    // SAFETY: A new user namespace changes no memory and no descriptor.
    in_child(|| checked(unsafe { libc::syscall(libc::SYS_unshare, libc::CLONE_NEWUSER) }))
}

fn protection_keys() -> io::Result<Option<String>> {
    // SAFETY: The key is never put on any page.
    in_child(|| checked(unsafe { libc::syscall(libc::SYS_pkey_alloc, 0_u64, 0_u64) })).or_else(|_| enabled(false))
}

fn device(path: &str) -> io::Result<Option<String>> {
    let opened = File::options().read(true).write(true).open(path);
    opened.map(|_| Some(path.into())).map_err(|error| io::Error::other(format!("{path}: {error}")))
}

fn descriptors() -> io::Result<Option<String>> {
    Ok(process::getrlimit(Resource::Nofile).maximum.map(|limit| limit.to_string()))
}

/// Tries something that cannot be undone. `attempt` may make only system calls.
fn in_child(attempt: fn() -> io::Result<i64>) -> io::Result<Option<String>> {
    sys::reset_action(libc::SIGCHLD);
    // SAFETY: The child makes only system calls, so it needs no lock that another thread may have held.
    let Some(child) = Pid::from_raw(checked(unsafe { libc::fork() })?) else {
        let errno = attempt().map_or_else(|error| error.raw_os_error().unwrap_or(libc::EIO), |_| 0);
        // SAFETY: This ends the child without running the parent's exit handlers.
        unsafe { libc::_exit(errno) }
    };
    match process::waitpid(Some(child), WaitOptions::empty())?.and_then(|(_, status)| status.exit_status()) {
        Some(0) => Ok(None),
        Some(errno) => Err(io::Error::from_raw_os_error(errno)),
        None => Err(io::Error::other("the process that tried it was killed")),
    }
}

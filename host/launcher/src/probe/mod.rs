//! Finds out what this machine supports, by trying each thing.

mod sgx;

use std::arch::x86_64::__cpuid;
use std::fs::File;
use std::io;

use cloister_boot::broker::Mode;
use rustix::fs::{self, CWD, OFlags, ResolveFlags, openat2};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};
use rustix::process::{self, Pid, Resource, WaitOptions};

pub(crate) use self::sgx::enclave_size_bits;
use crate::confine::{self, namespace_mode};
use crate::sys::{self, checked};
use crate::{Error, Platform, spawn};

/// Success may carry a detail, such as a version.
pub type Finding = io::Result<Option<String>>;

/// The platforms that need Linux to trap system calls.
const TRAPPING: &[Platform] = &[Platform::Direct, Platform::SgxModel];

/// Something that a machine may or may not have.
pub struct Feature {
    /// Its name in JSON.
    pub key: &'static str,
    /// Its name in a sentence.
    pub name: &'static str,
    /// The platforms that cannot run without it.
    pub platforms: &'static [Platform],
    /// Tries it.
    pub probe: fn() -> Finding,
}

/// What the images take for granted. Each is cheap enough to try before every run.
static PREREQUISITES: [Feature; 6] = [
    Feature { key: "user_dispatch", name: "syscall user dispatch", platforms: TRAPPING, probe: user_dispatch },
    Feature { key: "fsgsbase", name: "FSGSBASE", platforms: &Platform::ALL, probe: fsgsbase },
    Feature { key: "xsave", name: "XSAVE", platforms: &Platform::ALL, probe: xsave },
    Feature { key: "executable_memfd", name: "executable memfd", platforms: &Platform::ALL, probe: executable_memfd },
    Feature { key: "openat2", name: "openat2", platforms: &Platform::ALL, probe: open_beneath },
    Feature { key: "overcommit", name: "overcommitted memory", platforms: &Platform::ALL, probe: overcommit },
];

/// A run finds out about these by using them.
static OTHERS: [Feature; 10] = [
    Feature { key: "seccomp", name: "seccomp filters", platforms: &Platform::ALL, probe: seccomp },
    Feature { key: "confinement", name: "confinement", platforms: &Platform::ALL, probe: confinement },
    Feature { key: "namespace_mode", name: "namespace mode", platforms: &[], probe: || mode(namespace_mode()) },
    Feature { key: "broker_mode", name: "broker mode", platforms: &[], probe: || mode(Mode::Brokered) },
    Feature { key: "landlock", name: "Landlock", platforms: &[], probe: landlock },
    Feature { key: "user_namespaces", name: "user namespaces", platforms: &[], probe: user_namespaces },
    Feature { key: "protection_keys", name: "protection keys", platforms: &[], probe: protection_keys },
    Feature { key: "fuse", name: "FUSE device", platforms: &[], probe: || device("/dev/fuse") },
    Feature { key: "descriptors", name: "descriptor limit", platforms: &[], probe: descriptors },
    Feature { key: "linux", name: "Linux", platforms: &[], probe: linux },
];

/// Every feature that matters to Cloister.
pub fn features() -> impl Iterator<Item = &'static Feature> {
    PREREQUISITES.iter().chain(&OTHERS).chain(&sgx::FEATURES)
}

/// Fails with the first feature that the platform's images need and this machine lacks.
pub(crate) fn require(platform: Platform) -> Result<(), Error> {
    let needed = PREREQUISITES.iter().chain(&sgx::FEATURES).filter(|feature| feature.platforms.contains(&platform));
    for Feature { name, probe, .. } in needed {
        probe().map_err(|reason| Error::Unsupported { platform, feature: name, reason: reason.to_string() })?;
    }
    Ok(())
}

fn linux() -> Finding {
    Ok(Some(rustix::system::uname().release().to_string_lossy().into()))
}

fn user_dispatch() -> Finding {
    const PR_SET_SYSCALL_USER_DISPATCH: i32 = 59;
    // SAFETY: This turns off something that is already off, and passes no pointer.
    let result = checked(unsafe { libc::prctl(PR_SET_SYSCALL_USER_DISPATCH, 0_u64, 0_u64, 0_u64, 0_u64) });
    result.map(|_| None).map_err(|error| io::Error::other(format!("{error}; Linux has it from 5.11 on")))
}

fn fsgsbase() -> Finding {
    const HWCAP2_FSGSBASE: u64 = 1 << 1;
    // SAFETY: This only reads the auxiliary vector.
    enabled(unsafe { libc::getauxval(libc::AT_HWCAP2) } & HWCAP2_FSGSBASE != 0)
}

fn xsave() -> Finding {
    const OSXSAVE: u32 = 1 << 27;
    enabled(__cpuid(1).ecx & OSXSAVE != 0)
}

fn enabled(is_enabled: bool) -> Finding {
    if is_enabled { Ok(None) } else { Err(io::Error::other("the processor lacks it, or Linux has turned it off")) }
}

fn executable_memfd() -> Finding {
    let explain = |error| io::Error::other(format!("{error}; check the vm.memfd_noexec setting"));
    sys::executable_memory_file().map(|_| None).map_err(explain)
}

fn open_beneath() -> Finding {
    openat2(CWD, "/", OFlags::PATH | OFlags::CLOEXEC, fs::Mode::empty(), ResolveFlags::NO_SYMLINKS)?;
    Ok(None)
}

/// An image reserves twice the machine's memory for its heap. Under strict accounting all of that counts as used.
fn overcommit() -> Finding {
    if !std::fs::read("/proc/sys/vm/overcommit_memory").is_ok_and(|mode| mode.starts_with(b"2")) {
        return Ok(None);
    }
    let machine = rustix::system::sysinfo();
    reserve(usize::try_from(machine.totalram.saturating_mul(2 * u64::from(machine.mem_unit))).unwrap_or(usize::MAX))
}

fn reserve(length: usize) -> Finding {
    let (protection, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED | MapFlags::NORESERVE);
    // SAFETY: Linux chooses addresses that are free, and nothing uses them before they are unmapped.
    let tried =
        unsafe { mmap_anonymous(std::ptr::null_mut(), length, protection, flags).and_then(|at| munmap(at, length)) };
    let advice = "set vm.overcommit_memory to 0, or raise vm.overcommit_ratio well above 200";
    tried.map(|()| None).map_err(|error| io::Error::other(format!("{error}; {advice}")))
}

fn seccomp() -> Finding {
    in_child(|| {
        const RETURN_CONSTANT: u16 = 0x06;
        let mut allow = libc::sock_filter { code: RETURN_CONSTANT, jt: 0, jf: 0, k: libc::SECCOMP_RET_ALLOW };
        let program = libc::sock_fprog { len: 1, filter: &raw mut allow };
        rustix::thread::set_no_new_privs(true)?;
        // SAFETY: `program` points to its one instruction, which allows every call.
        checked(unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, 0, &raw const program) })
    })
}

fn landlock() -> Finding {
    Ok(Some(format!("ABI {}", sys::landlock_version()?)))
}

fn mode(mode: Mode) -> Finding {
    spawn::rehearse(mode).map(|()| None).map_err(|error| match error {
        Error::Lacks(lack) => io::Error::other(format!("needs {lack}")),
        error => io::Error::other(error),
    })
}

/// The detail is the mode that a run would use.
fn confinement() -> Finding {
    let name = |mode| if mode == Mode::Brokered { "broker" } else { "namespace" };
    match confine::in_some_mode(|mode| spawn::rehearse(mode).map(|()| name(mode))) {
        Ok(name) => Ok(Some(name.into())),
        Err(Error::Lacks(_)) => Err(io::Error::other("no mode that may be used works here")),
        Err(error) => Err(io::Error::other(error)),
    }
}

fn user_namespaces() -> Finding {
    // SAFETY: A new user namespace changes no memory and no descriptor.
    in_child(|| checked(unsafe { libc::syscall(libc::SYS_unshare, libc::CLONE_NEWUSER) }))
}

fn protection_keys() -> Finding {
    // SAFETY: The key is never put on any page.
    in_child(|| checked(unsafe { libc::syscall(libc::SYS_pkey_alloc, 0_u64, 0_u64) })).or_else(|_| enabled(false))
}

fn device(path: &str) -> Finding {
    let opened = File::options().read(true).write(true).open(path);
    opened.map(|_| Some(path.into())).map_err(|error| io::Error::other(format!("{path}: {error}")))
}

fn descriptors() -> Finding {
    Ok(process::getrlimit(Resource::Nofile).maximum.map(|limit| limit.to_string()))
}

/// Tries something that cannot be undone. `attempt` may make only system calls.
pub(crate) fn in_child(attempt: impl FnOnce() -> io::Result<i64>) -> Finding {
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

#[cfg(test)]
mod tests {
    #[test]
    fn a_reservation_that_is_refused_names_the_setting() {
        assert_eq!(super::reserve(1 << 20).unwrap(), None);
        assert!(super::reserve(1 << 60).unwrap_err().to_string().contains("set vm.overcommit_memory to 0"));
    }
}

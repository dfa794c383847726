//! The Landlock rules, which are a second wall. Both modes hold without them, but for a few grants in a namespace.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::PathBuf;

use cloister_boot::broker::Mode;
use landlock::{ABI, Access, AccessFs, AccessNet, PathBeneath, RulesetAttr, RulesetCreatedAttr, RulesetError, Scope};

use super::folders::has_devices;
use super::{Lack, Reach};
use crate::sys::{self, checked};

const FEATURE: &str = "a Landlock that works";

/// The first version that lets a file move to another folder at all.
const WITH_RENAMES: i64 = 2;
/// The first version that can keep signals in.
const WITH_SCOPES: i64 = 6;

/// The rules, as far as this Linux knows them.
pub(super) struct Ruleset {
    handle: OwnedFd,
    pub keeps_signals_in: bool,
}

impl Ruleset {
    /// Gives `None` if Linux has no Landlock that is of use.
    pub fn new(mode: Mode, reach: &Reach) -> Result<Option<Self>, Lack> {
        // No rule keeps a process from its own `mem`, which holds every domain and the kernel, or is the carrier's. The
        // broker does.
        if reach.hides_memory && mode != Mode::Brokered {
            refuse_proc(reach)
                .map_err(Lack::of("a way to hide a granted /proc", "isolate domains or enclaves in a namespace"))?;
        }
        let Ok(version @ WITH_RENAMES..) = sys::landlock_version() else {
            return do_without(mode, reach).map(|()| None).map_err(Lack::of("Landlock", "confine in a namespace"));
        };
        let handle = build(mode, reach).map_err(io::Error::other).map_err(Lack::of(FEATURE, "make the rules"))?;
        Ok(handle.map(|handle| Self { handle, keeps_signals_in: version >= WITH_SCOPES }))
    }

    pub fn enforce(&self) -> Result<(), Lack> {
        // SAFETY: The call touches no memory.
        let result = checked(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, self.handle.as_raw_fd(), 0) });
        result.map(drop).map_err(Lack::of(FEATURE, "enforce the rules"))
    }
}

/// Fails if a mount alone cannot keep the cell to one of its grants. The broker can.
fn do_without(mode: Mode, reach: &Reach) -> io::Result<()> {
    for folder in reach.folders.iter().filter(|_| mode != Mode::Brokered) {
        if !folder.writable && has_devices(&folder.path) {
            return Err(io::Error::other("devices in a read-only grant could be written to"));
        }
    }
    // A user namespace keeps other processes' memory from the cell, and root has none.
    if mode == Mode::Namespace { refuse_proc(reach) } else { Ok(()) }
}

/// Fails if a grant shows a proc file system of the host's.
fn refuse_proc(reach: &Reach) -> io::Result<()> {
    if proc_mounts()?.iter().any(|proc| reach.folders.iter().any(|folder| folder.shows(proc))) {
        return Err(io::Error::other("a granted /proc would show other processes' memory"));
    }
    Ok(())
}

/// Where the host has a proc file system.
fn proc_mounts() -> io::Result<Vec<PathBuf>> {
    const ESCAPES: [(&str, &str); 4] = [(r"\040", " "), (r"\011", "\t"), (r"\012", "\n"), (r"\134", "\\")];
    let table = std::fs::read("/proc/self/mounts")?;
    let place = |line: &str| match line.split(' ').collect::<Vec<_>>()[..] {
        [_, place, "proc", ..] => {
            Some(ESCAPES.iter().fold(place.to_owned(), |text, (from, to)| text.replace(from, to)))
        }
        _ => None,
    };
    Ok(String::from_utf8_lossy(&table).lines().filter_map(place).map(PathBuf::from).collect())
}

fn build(mode: Mode, reach: &Reach) -> Result<Option<OwnedFd>, RulesetError> {
    let everything = AccessFs::from_all(ABI::V6);
    let mut ruleset = landlock::Ruleset::default().handle_access(everything)?.scope(Scope::from_all(ABI::V6))?;
    if !reach.has_network {
        ruleset = ruleset.handle_access(AccessNet::from_all(ABI::V6))?;
    }
    let mut ruleset = ruleset.create()?;
    for folder in reach.folders.iter().filter(|_| mode != Mode::Brokered) {
        let reading = AccessFs::ReadFile | AccessFs::ReadDir | AccessFs::IoctlDev;
        let access = if folder.writable { everything & !AccessFs::Execute } else { reading };
        ruleset = ruleset.add_rule(PathBeneath::new(&folder.handle, access))?;
    }
    Ok(ruleset.into())
}

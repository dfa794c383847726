//! The Landlock rules, which are a second wall. Both modes hold without them.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use cloister_boot::broker::Mode;
use landlock::{ABI, Access, AccessFs, AccessNet, PathBeneath, RulesetAttr, RulesetCreatedAttr, RulesetError, Scope};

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
        let Ok(version @ WITH_RENAMES..) = sys::landlock_version() else { return Ok(None) };
        let handle = build(mode, reach).map_err(io::Error::other).map_err(Lack::of(FEATURE, "make the rules"))?;
        Ok(handle.map(|handle| Self { handle, keeps_signals_in: version >= WITH_SCOPES }))
    }

    pub fn enforce(&self) -> Result<(), Lack> {
        // SAFETY: The call touches no memory.
        let result = checked(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, self.handle.as_raw_fd(), 0) });
        result.map(drop).map_err(Lack::of(FEATURE, "enforce the rules"))
    }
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

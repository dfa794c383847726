//! The Landlock rules. With namespaces they are a second wall. Without, they are what keeps signals in.

use std::io;
use std::os::fd::OwnedFd;

use cloister_boot::broker::Mode;
use landlock::{
    ABI, Access, AccessFs, AccessNet, PathBeneath, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError, Scope,
};

use super::{Lack, Reach};
use crate::sys;

pub(super) const FEATURE: &str = "Landlock from Linux 6.12 on";

/// The first version that lets a file move to another folder at all.
const WITH_RENAMES: i64 = 2;
/// The first version that can keep signals in.
const WITH_SCOPES: i64 = 6;

/// The rules for `mode`, as far as this Linux knows them, or `None` if the mode can and must do without.
pub(super) fn new(mode: Mode, reach: &Reach) -> Result<Option<OwnedFd>, Lack> {
    let lack = Lack::of(FEATURE, "keep signals in");
    match (mode, sys::landlock_version()) {
        (Mode::Brokered, Err(error)) => Err(lack(error)),
        (Mode::Brokered, Ok(old @ ..WITH_SCOPES)) => Err(lack(io::Error::other(format!("this is ABI {old}")))),
        (_, Err(_) | Ok(..WITH_RENAMES)) => Ok(None),
        (_, Ok(_)) => match build(mode, reach) {
            Ok(Some(ruleset)) => Ok(Some(ruleset)),
            Ok(None) => Err(lack(io::ErrorKind::Unsupported.into())),
            Err(error) => Err(lack(io::Error::other(error))),
        },
    }
}

fn build(mode: Mode, reach: &Reach) -> Result<Option<OwnedFd>, RulesetError> {
    let everything = AccessFs::from_all(ABI::V6);
    let mut ruleset = Ruleset::default().handle_access(everything)?.scope(Scope::from_all(ABI::V6))?;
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

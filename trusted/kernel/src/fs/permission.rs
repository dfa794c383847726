//! Unix permissions.
//!
//! The host checks its own files too, but against the user who started the application. A guest that starts as root
//! can become someone else.

use cloister_abi::{FileKind, Metadata};

use super::Location;
use crate::prelude::*;
use crate::process::Credentials;

bitflags::bitflags! {
    /// What a caller wants to do with a file. The bits are those of a mode.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Access: u32 {
        /// Read it, or list a folder.
        const READ = 4;
        /// Write it, or change the names in a folder.
        const WRITE = 2;
        /// Run it, or look up names in a folder.
        const EXECUTE = 1;
    }
}

/// Whose a file is, and who may use it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ownership {
    /// The owner.
    pub uid: u32,
    /// The group.
    pub gid: u32,
    /// The permission bits.
    pub mode: u32,
}

impl From<&Metadata> for Ownership {
    fn from(metadata: &Metadata) -> Self {
        Self { uid: metadata.uid, gid: metadata.gid, mode: metadata.mode & 0o7777 }
    }
}

impl Ownership {
    /// Whether `who` has `access` to a file of this kind.
    pub fn allows(self, who: &Credentials, kind: FileKind, access: Access) -> bool {
        let shift = match self.uid == who.user.fs {
            true => 6,
            false if who.in_group(self.gid) => 3,
            false => 0,
        };
        if Access::from_bits_truncate(self.mode >> shift).contains(access) {
            return true;
        }
        let (reads_only, overridable) = match kind {
            FileKind::Directory => (!access.contains(Access::WRITE), true),
            _ => (access == Access::READ, !access.contains(Access::EXECUTE) || self.mode & 0o111 != 0),
        };
        (reads_only && who.capable(linux::CAP_DAC_READ_SEARCH)) || (overridable && who.capable(linux::CAP_DAC_OVERRIDE))
    }

    /// Whether `who` may do what only the owner may.
    pub fn is_controlled_by(self, who: &Credentials) -> bool {
        self.uid == who.user.fs || who.capable(linux::CAP_FOWNER)
    }

    /// Whether a file of this group may keep its set-group-ID bit when `who` changes it.
    pub(super) fn keeps_group_bit(self, who: &Credentials) -> bool {
        who.in_group(self.gid) || who.capable(linux::CAP_FSETID)
    }

    /// The mode without the bits that give privileges, which a file loses when `who` writes it or gives it away.
    pub(super) fn unprivileged_mode(self, who: &Credentials) -> u32 {
        let loses_group = self.mode & linux::S_IXGRP != 0 || !self.keeps_group_bit(who);
        self.mode & !(linux::S_ISUID | if loses_group { linux::S_ISGID } else { 0 })
    }

    /// The ownership of a file that `task` makes with `mode` in a folder that has this one.
    pub(super) fn of_child(self, task: &Task, kind: FileKind, mode: u32) -> Self {
        let who = task.credentials();
        let mode = if kind == FileKind::Symlink { 0o777 } else { mode & 0o7777 & !task.fs().umask() };
        let mut child = Self { uid: who.user.fs, gid: who.group.fs, mode };
        if self.mode & linux::S_ISGID != 0 {
            child.gid = self.gid;
            if kind == FileKind::Directory {
                child.mode |= linux::S_ISGID;
            } else if mode & linux::S_IXGRP != 0 && !child.keeps_group_bit(&who) {
                child.mode &= !linux::S_ISGID;
            }
        }
        child
    }
}

impl Location {
    /// Fails unless `task` has `access` to the file.
    pub fn check(&self, task: &Task, access: Access) -> Result<()> {
        self.check_as(task, &task.credentials(), access)
    }

    /// Fails unless `who` has `access` to the file.
    pub fn check_as(&self, task: &Task, who: &Credentials, access: Access) -> Result<()> {
        let allowed = || self.entry.ownership().allows(who, self.entry.kind, access);
        if allowed() {
            return Ok(());
        }
        // The permissions may have changed under another name, or outside.
        self.entry.observe(&self.stat(task)?);
        require(allowed(), Errno::EACCES)
    }

    /// Fails unless `task` may add a name to this folder.
    pub(super) fn check_create(&self, task: &Task) -> Result<()> {
        self.require_writable()?;
        self.check(task, Access::WRITE | Access::EXECUTE)
    }

    /// Fails unless `task` may take the name of `file` out of this folder.
    pub(super) fn check_remove(&self, task: &Task, file: &Metadata) -> Result<()> {
        self.check(task, Access::WRITE | Access::EXECUTE)?;
        let (folder, who) = (self.entry.ownership(), task.credentials());
        let sticky = folder.mode & linux::S_ISVTX != 0;
        require(!sticky || file.uid == who.user.fs || folder.is_controlled_by(&who), Errno::EPERM)
    }
}

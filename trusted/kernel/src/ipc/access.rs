//! Who owns a System V object, and who may use it.

use super::Key;
use crate::prelude::*;

/// The access needed to look at an object.
pub const READ: u32 = 0o444;
/// The access needed to change its contents.
pub const WRITE: u32 = 0o222;
/// The access needed to run code from it.
pub const EXECUTE: u32 = 0o111;
/// All the bits of a mode that grant access.
const ACCESS: u32 = READ | WRITE | EXECUTE;

/// `struct ipc64_perm`.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Permissions {
    pub(super) key: Key,
    uid: u32,
    gid: u32,
    creator_uid: u32,
    creator_gid: u32,
    pub(super) mode: u32,
    sequence: u16,
    unused: [u16; 11],
}

const _: () = assert!(size_of::<Permissions>() == 48);

impl Permissions {
    /// Those of an object that `task` is making.
    pub(super) fn new(task: &Task, key: Key, flags: u32, sequence: u16) -> Self {
        let (uid, gid) = (task.credentials().user.effective, task.credentials().group.effective);
        Self { key, uid, gid, creator_uid: uid, creator_gid: gid, mode: flags & ACCESS, sequence, unused: [0; 11] }
    }

    fn is_owned_by(&self, task: &Task) -> bool {
        [self.uid, self.creator_uid].contains(&task.credentials().user.effective)
    }

    /// Checks that `task` has each kind of access that `wanted` gives to anyone.
    pub(super) fn check(&self, task: &Task, wanted: u32) -> Result<()> {
        let credentials = task.credentials();
        let granted = if self.is_owned_by(task) {
            self.mode >> 6
        } else if credentials.in_group(self.gid) || credentials.in_group(self.creator_gid) {
            self.mode >> 3
        } else {
            self.mode
        };
        let missing = (wanted >> 6 | wanted >> 3 | wanted) & !granted & 0o7;
        require(missing == 0 || credentials.capable(linux::CAP_IPC_OWNER), Errno::EACCES)
    }

    /// Checks that `task` owns the object, made it, or has `capability`.
    pub(super) fn check_owner(&self, task: &Task, capability: u32) -> Result<()> {
        require(self.is_owned_by(task) || task.credentials().capable(capability), Errno::EPERM)
    }

    /// Takes the owner and the access bits from `new`.
    pub(super) fn update(&mut self, new: &Self) -> Result<()> {
        require(new.uid != u32::MAX && new.gid != u32::MAX, Errno::EINVAL)?;
        (self.uid, self.gid, self.mode) = (new.uid, new.gid, self.mode & !ACCESS | new.mode & ACCESS);
        Ok(())
    }

    /// The four columns of owners in /proc/sysvipc.
    pub(super) fn owners(&self) -> String {
        format!("{:5} {:5} {:5} {:5}", self.uid, self.gid, self.creator_uid, self.creator_gid)
    }
}

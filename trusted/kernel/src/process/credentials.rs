//! Who a thread acts as. These ids are the application's own: to the host, every thread is the user who ran Cloister.

use crate::prelude::*;

const ROOT: u32 = 0;

/// The four forms of a user or group id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ids {
    /// Who started the program.
    pub real: u32,
    /// Whose rights it has.
    pub effective: u32,
    /// An id that it may go back to.
    pub saved: u32,
    /// Whose rights it has over files.
    pub fs: u32,
}

impl Ids {
    /// The same id in each form.
    pub fn all(id: u32) -> Self {
        Self { real: id, effective: id, saved: id, fs: id }
    }

    /// Whether `id` is the real, effective or saved one.
    pub fn holds(&self, id: u32) -> bool {
        [self.real, self.effective, self.saved].contains(&id)
    }

    /// Whether this user may signal a thread of `other`'s, with no capability.
    pub fn may_signal(&self, other: Self) -> bool {
        [self.real, self.effective].iter().any(|&id| id == other.real || id == other.saved)
    }

    /// The result of `setresuid` or `setresgid`.
    pub fn with_each(self, [real, effective, saved]: [Option<u32>; 3], privileged: bool) -> Result<Self> {
        require(privileged || [real, effective, saved].into_iter().flatten().all(|id| self.holds(id)), Errno::EPERM)?;
        let effective = effective.unwrap_or(self.effective);
        Ok(Self { real: real.unwrap_or(self.real), effective, saved: saved.unwrap_or(self.saved), fs: effective })
    }

    /// The result of `setreuid` or `setregid`.
    pub fn with_real_and_effective(self, real: Option<u32>, effective: Option<u32>, privileged: bool) -> Result<Self> {
        require(privileged || real.is_none_or(|id| id == self.real || id == self.effective), Errno::EPERM)?;
        let saves = real.is_some() || effective.is_some_and(|id| id != self.real);
        self.with_each([real, effective, saves.then(|| effective.unwrap_or(self.effective))], privileged)
    }

    /// The result of `setuid` or `setgid`.
    pub fn with_id(self, id: u32, privileged: bool) -> Result<Self> {
        require(privileged || id == self.real || id == self.saved, Errno::EPERM)?;
        Ok(if privileged { Self::all(id) } else { Self { effective: id, fs: id, ..self } })
    }
}

/// A thread's capabilities. Bit N of each set is capability N.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capabilities {
    /// Those that it has.
    pub effective: u64,
    /// Those that it may take up.
    pub permitted: u64,
    /// Those that it may pass on.
    pub inheritable: u64,
    /// Those that `execve` may give it.
    pub bounding: u64,
    /// Those that `execve` keeps for an ordinary user.
    pub ambient: u64,
}

impl Capabilities {
    /// Every capability.
    pub const ALL: u64 = (2 << linux::CAP_LAST_CAP) - 1;

    /// Those that follow the file system user id.
    const OVER_FILES: u64 = 1 << linux::CAP_CHOWN
        | 1 << linux::CAP_DAC_OVERRIDE
        | 1 << linux::CAP_DAC_READ_SEARCH
        | 1 << linux::CAP_FOWNER
        | 1 << linux::CAP_FSETID
        | 1 << linux::CAP_LINUX_IMMUTABLE
        | 1 << linux::CAP_MAC_OVERRIDE
        | 1 << linux::CAP_MKNOD;
}

bitflags::bitflags! {
    /// Switches that turn off the ways in which root's id and its capabilities go together. The bit above each locks it.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct SecureBits: usize {
        /// `execve` gives root no capabilities.
        const NO_ROOT = 1 << 0;
        /// A change of user leaves the capabilities alone.
        const NO_SETUID_FIXUP = 1 << 2;
        /// The permitted capabilities outlive a change from root to another user. `execve` clears this.
        const KEEP_CAPS = 1 << 4;
        /// No capability may become ambient.
        const NO_AMBIENT_RAISE = 1 << 6;
        /// The lock of each switch.
        const LOCKS = 0b1010_1010;
    }
}

impl SecureBits {
    /// Whether any of these switches is locked.
    pub fn locks(self, switches: Self) -> bool {
        (self & Self::LOCKS).bits() >> 1 & switches.bits() != 0
    }

    /// Whether a change to `new` keeps each lock, and the switch that it locks.
    pub fn may_become(self, new: Self) -> bool {
        new.contains(self & Self::LOCKS) && !self.locks(self ^ new)
    }
}

/// A thread's identity and rights. A change makes a new value.
#[derive(Clone, Debug)]
pub struct Credentials {
    /// The user.
    pub user: Ids,
    /// The group.
    pub group: Ids,
    /// The supplementary groups, sorted.
    pub groups: Vec<u32>,
    /// The capabilities.
    pub capabilities: Capabilities,
    /// How the capabilities follow the user.
    pub secure_bits: SecureBits,
    /// Whether `PR_SET_NO_NEW_PRIVS` was called.
    pub no_new_privileges: bool,
}

impl Credentials {
    /// The credentials of a user who has just logged in.
    pub fn new(uid: u32, gid: u32, mut groups: Vec<u32>) -> Self {
        groups.sort_unstable();
        let held = if uid == ROOT { Capabilities::ALL } else { 0 };
        let capabilities =
            Capabilities { effective: held, permitted: held, inheritable: 0, bounding: Capabilities::ALL, ambient: 0 };
        let (user, group) = (Ids::all(uid), Ids::all(gid));
        Self { user, group, groups, capabilities, secure_bits: SecureBits::empty(), no_new_privileges: false }
    }

    /// Whether the thread has a `CAP_*` capability.
    pub fn capable(&self, capability: u32) -> bool {
        self.capabilities.effective >> capability & 1 == 1
    }

    /// Whether `gid` is the file system group or a supplementary one.
    pub fn in_group(&self, gid: u32) -> bool {
        gid == self.group.fs || self.groups.binary_search(&gid).is_ok()
    }

    /// The credentials that `access` checks with.
    pub fn as_real(&self) -> Self {
        let mut real = self.clone();
        (real.user.fs, real.group.fs) = (self.user.real, self.group.real);
        if !self.secure_bits.contains(SecureBits::NO_SETUID_FIXUP) {
            real.capabilities.effective = if self.user.real == ROOT { self.capabilities.permitted } else { 0 };
        }
        real
    }

    /// Changes the user, and the capabilities that go with being root.
    pub fn set_user(&mut self, new: Ids) {
        let (old, held) = (core::mem::replace(&mut self.user, new), &mut self.capabilities);
        if self.secure_bits.contains(SecureBits::NO_SETUID_FIXUP) {
            return;
        }
        if old.holds(ROOT) && !new.holds(ROOT) {
            held.ambient = 0;
            if !self.secure_bits.contains(SecureBits::KEEP_CAPS) {
                (held.permitted, held.effective) = (0, 0);
            }
        }
        let mut follow = |old: u32, new: u32, affected: u64| match (old == ROOT, new == ROOT) {
            (true, false) => held.effective &= !affected,
            (false, true) => held.effective |= held.permitted & affected,
            _ => {}
        };
        follow(old.effective, new.effective, Capabilities::ALL);
        follow(old.fs, new.fs, Capabilities::OVER_FILES);
    }

    /// The credentials after `execve`. A file's set-id bits and capabilities count for nothing, as on a `nosuid` mount.
    pub fn after_exec(&self) -> Self {
        let settle = |ids: Ids| Ids { real: ids.real, ..Ids::all(ids.effective) };
        let mut held = self.capabilities;
        let is_privileged = |id: u32| id == ROOT && !self.secure_bits.contains(SecureBits::NO_ROOT);
        let is_root = is_privileged(self.user.real) || is_privileged(self.user.effective);
        let ceiling = if self.no_new_privileges { held.permitted } else { Capabilities::ALL };
        held.permitted = held.ambient | if is_root { (held.bounding | held.inheritable) & ceiling } else { 0 };
        held.effective = if is_privileged(self.user.effective) { held.permitted } else { held.ambient };
        let (user, group) = (settle(self.user), settle(self.group));
        Self { user, group, capabilities: held, secure_bits: self.secure_bits - SecureBits::KEEP_CAPS, ..self.clone() }
    }

    /// Whether this thread may look into, or change the limits of, a thread with `other` credentials.
    pub fn may_inspect(&self, other: &Self, capability: u32) -> bool {
        let only = |ids: Ids, id: u32| [ids.real, ids.effective, ids.saved] == [id; 3];
        (only(other.user, self.user.real) && only(other.group, self.group.real)) || self.capable(capability)
    }
}

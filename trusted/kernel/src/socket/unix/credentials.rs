//! Who is at the other end, and who sent a message.

use crate::prelude::*;
use crate::process::{Credentials, Pid};
use crate::socket::{Control, net};

/// A process as it was when it listened, connected or made a pair.
#[derive(Clone)]
pub struct Identity {
    process: Pid,
    credentials: Arc<Credentials>,
}

impl Identity {
    pub fn of(task: &Task) -> Self {
        Self { process: task.process.id, credentials: task.credentials().clone() }
    }

    pub fn groups(&self) -> &[u32] {
        &self.credentials.groups
    }
}

/// `struct ucred`.
#[derive(Clone, Copy, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Ucred {
    process: Pid,
    user: u32,
    group: u32,
}

const _: () = assert!(size_of::<Ucred>() == size_of::<net::ucred>());

impl Ucred {
    /// The sender of a message that was sent before either side had set `SO_PASSCRED`.
    pub const NOBODY: Self = Self { process: 0, user: 65534, group: 65534 };

    /// What goes with the task's messages unless it claims something else.
    pub fn of_sender(task: &Task) -> Self {
        let who = task.credentials();
        Self { process: task.process.id, user: who.user.real, group: who.group.real }
    }

    /// What `SO_PEERCRED` gives.
    pub fn of_peer(peer: Option<&Identity>) -> Self {
        peer.map_or(Self { process: 0, user: u32::MAX, group: u32::MAX }, |peer| Self {
            process: peer.process,
            user: peer.credentials.user.effective,
            group: peer.credentials.group.effective,
        })
    }

    /// Checks the control messages of a send, and gives the credentials in them, if any.
    pub fn claimed(task: &Task, controls: &[Control]) -> Result<Option<Self>> {
        controls.iter().filter(|control| control.level == net::SOL_SOCKET).try_fold(None, |_, control| {
            require(control.kind == net::SCM_CREDENTIALS, Errno::EINVAL)?;
            let claim = Self::read_from_bytes(&control.data).map_err(|_| Errno::EINVAL)?;
            claim.check(task).map(|()| Some(claim))
        })
    }

    fn check(self, task: &Task) -> Result<()> {
        require(self.user != u32::MAX && self.group != u32::MAX, Errno::EINVAL)?;
        let (who, is_own) = (task.credentials(), self.process == task.process.id);
        let allowed = (is_own || who.capable(linux::CAP_SYS_ADMIN))
            && (who.user.holds(self.user) || who.capable(linux::CAP_SETUID))
            && (who.group.holds(self.group) || who.capable(linux::CAP_SETGID));
        require(allowed, Errno::EPERM)?;
        require(is_own || task.kernel.processes.thread(self.process).is_some(), Errno::ESRCH)
    }

    /// The `SCM_CREDENTIALS` message.
    pub fn to_control(self) -> Control {
        Control { level: net::SOL_SOCKET, kind: net::SCM_CREDENTIALS, data: self.as_bytes().to_vec() }
    }
}

//! The access table: who owns an object, what rights others have, and which sessions hold it.

use cloister_sem_abi::{Error, Handle, limit};

use crate::objects::{Object, Rights, kind};
use crate::sessions::Session;
use crate::transaction::{Memory, Result, Transaction, ensure};

pub const READ: u32 = 0o4;
pub const WRITE: u32 = 0o2;

/// The session that a request is from.
#[derive(Clone, Copy)]
pub struct Caller {
    pub session: Session,
    pub realm: u64,
    pub user: u64,
}

impl Caller {
    pub fn is_attested(self) -> bool {
        self.realm != 0
    }

    /// The host's root has no rights in an attested realm.
    pub fn is_root(self) -> bool {
        !self.is_attested() && self.user == 0
    }
}

impl<M: Memory> Transaction<'_, M> {
    pub fn caller(&self, session: Session) -> Result<Caller> {
        Ok(Caller { session, realm: self.get(session.realm())?, user: self.get(session.user())? })
    }

    /// Makes the caller the owner, and gives its group.
    pub fn assign_owner(&mut self, caller: Caller, object: Object, mode: u32) -> Result<u32> {
        let [group, _] = self.get(caller.session.groups(0))?;
        self.set(object.owner(), caller.user)?;
        self.set(object.rights(), Rights { group, mode }).map(|()| group)
    }

    /// A set's creator counts as an owner too.
    pub fn is_owner(&self, caller: Caller, object: Object) -> Result<bool> {
        let is_creator = self.kind(object)? == kind::SET && caller.user == self.get(object.creator())?[0].into();
        Ok(caller.is_root() || is_creator || caller.user == self.get(object.owner())?)
    }

    /// Fails unless the object's mode gives the caller all these rights.
    pub fn permit(&self, caller: Caller, object: Object, wanted: u32) -> Result<()> {
        let Rights { group, mode } = self.get(object.rights())?;
        let granted = if self.is_owner(caller, object)? {
            mode >> 6
        } else {
            let other = if self.kind(object)? == kind::SET { self.get(object.creator())?[1] } else { group };
            if self.is_in_either(caller, [group, other])? { mode >> 3 } else { mode }
        };
        ensure(caller.is_root() || wanted & !granted & 0o7 == 0, Error::Denied)
    }

    /// An attested caller finds only the names of its realm, which is also its group.
    fn is_in_either(&self, caller: Caller, groups: [u32; 2]) -> Result<bool> {
        for pair in 0..limit::GROUPS / 2 {
            if caller.is_attested() || self.get(caller.session.groups(pair))?.iter().any(|it| groups.contains(it)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The POSIX semaphore that has this handle, if the caller may use it.
    pub fn reach(&mut self, caller: Caller, handle: Handle) -> Result<Object> {
        let object = self.find(handle)?;
        if object.is_private {
            return ensure(self.get(object.owner())? == caller.session.slot as u64, Error::Denied).map(|()| object);
        }
        if self.get(caller.session.holds(object.index / 64))? >> (object.index % 64) & 1 == 0 {
            // An unnamed one is never opened: a process just finds its handle in shared memory.
            let is_unnamed = self.kind(object)? == kind::UNNAMED;
            ensure(is_unnamed && !caller.is_attested() && self.is_owner(caller, object)?, Error::Denied)?;
            self.hold(caller.session, object, true)?;
        }
        Ok(object)
    }

    pub fn hold(&mut self, session: Session, object: Object, holds: bool) -> Result<()> {
        let bit = 1 << (object.index % 64);
        self.update(session.holds(object.index / 64), |word| *word = if holds { *word | bit } else { *word & !bit })
            .map(drop)
    }

    /// Every record that has been a session.
    pub fn sessions(&self) -> Result<impl Iterator<Item = Session> + use<M>> {
        Ok((0..self.extent(M::ROOM.session_pool())?).map(Session::at::<M>))
    }

    /// Which of 64 shared objects some session holds.
    pub fn held_by_any(&self, word: usize) -> Result<u64> {
        self.sessions()?.try_fold(0, |held, session| Ok(held | self.get(session.holds(word))?))
    }
}

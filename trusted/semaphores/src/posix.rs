//! POSIX semaphores.

use cloister_sem_abi::{Error, Handle, Key, bell, flag, limit};
use zerocopy::IntoBytes;

use crate::access::{Caller, READ, WRITE};
use crate::objects::{Crowd, Level, Object, kind};
use crate::transaction::{Abort, Memory, Result, Transaction, ensure};

/// What stands for a name in a realm. Without the secret, nobody can find two that get the same.
fn digest(secret: &Key, caller: Caller, name: &[u8]) -> [u64; 2] {
    let Key([low, high]) = secret.derive(b"name    ", &[caller.realm.as_bytes(), name]);
    // A set's name has a second word of zero.
    [low | 1, high | 1]
}

impl<M: Memory> Transaction<'_, M> {
    pub fn open(&mut self, secret: &Key, caller: Caller, name: &[u8], flags: u32, value: u64) -> Result<Handle> {
        let (name, is_new) = (digest(secret, caller, name), flag::CREATE | flag::EXCLUSIVE);
        if let Some(object) = self.look_up(name)? {
            ensure(flags & is_new != is_new, if value > limit::VALUE.into() { Error::Invalid } else { Error::Exists })?;
            self.permit(caller, object, READ | WRITE)?;
            self.hold(caller.session, object, true)?;
            return self.get(object.handle());
        }
        ensure(flags & flag::CREATE != 0, Error::NotFound)?;
        let (object, handle) = self.make_semaphore(secret, kind::NAMED, false, value)?;
        self.rename(object, name)?;
        self.assign_owner(caller, object, flags & flag::MODE)?;
        self.hold(caller.session, object, true).map(|()| handle)
    }

    pub fn close(&mut self, caller: Caller, handle: Handle) -> Result<()> {
        let object = self.reach(caller, handle)?;
        ensure(self.kind(object)? == kind::NAMED, Error::Invalid)?;
        self.hold(caller.session, object, false)?;
        self.collect(object)
    }

    /// As in a sticky folder, it takes the owner.
    pub fn unlink(&mut self, secret: &Key, caller: Caller, name: &[u8]) -> Result<()> {
        let object = self.look_up(digest(secret, caller, name))?.ok_or(Error::NotFound)?;
        ensure(self.is_owner(caller, object)?, Error::Denied)?;
        self.rename(object, [0; 2])?;
        self.collect(object)
    }

    /// Frees a named semaphore if it has lost both its name and its last holder.
    pub fn collect(&mut self, object: Object) -> Result<()> {
        let is_unlinked = self.kind(object)? == kind::NAMED && self.get(object.name()[0])? == 0;
        if is_unlinked && self.held_by_any(object.index / 64)? >> (object.index % 64) & 1 == 0 {
            self.free(object)?;
        }
        Ok(())
    }

    pub fn create(&mut self, secret: &Key, caller: Caller, value: u64, is_shared: bool) -> Result<Handle> {
        let (object, handle) = self.make_semaphore(secret, kind::UNNAMED, !is_shared, value)?;
        if is_shared {
            self.assign_owner(caller, object, 0o600)?;
            self.hold(caller.session, object, true)?;
        } else {
            self.set(object.owner(), caller.session.slot as u64)?;
            self.update(caller.session.process(), |process| process.had_private = 1)?;
        }
        Ok(handle)
    }

    fn make_semaphore(&mut self, secret: &Key, kind: u16, is_private: bool, value: u64) -> Result<(Object, Handle)> {
        let value = value.try_into().ok().filter(|&value| value <= limit::VALUE).ok_or(Error::Invalid)?;
        let (object, handle) = self.make(secret, kind, is_private)?;
        self.set(object.member().level(), Level { value, process: 0 })?;
        self.set(object.member().crowd(), Crowd::default()).map(|()| (object, handle))
    }

    /// Gives the tones to ring.
    ///
    /// A waiter that has had its post may not have asked again yet. So the semaphore stays until each waiter has.
    pub fn destroy(&mut self, caller: Caller, handle: Handle) -> Result<u32> {
        let object = self.reach_intact(caller, handle)?;
        ensure(self.kind(object)? == kind::UNNAMED, Error::Invalid)?;
        self.update(object.member().level(), |level| level.process = 1)?;
        let is_awaited = self.get(object.member().crowd())?.awaiting_increase != 0;
        self.collect_destroyed(object).map(|()| if is_awaited { bell::ALL_TONES } else { 0 })
    }

    /// Frees a POSIX semaphore if it is destroyed, and has no waiter left.
    pub fn collect_destroyed(&mut self, object: Object) -> Result<()> {
        if !self.is_destroyed(object)? || self.get(object.member().crowd())?.awaiting_increase != 0 {
            return Ok(());
        }
        if !object.is_private {
            self.sessions()?.try_for_each(|session| self.hold(session, object, false))?;
        }
        self.free(object)
    }

    fn is_destroyed(&self, object: Object) -> Result<bool> {
        Ok(self.get(object.member().level())?.process != 0)
    }

    fn reach_intact(&mut self, caller: Caller, handle: Handle) -> Result<Object> {
        let object = self.reach(caller, handle)?;
        ensure(!self.is_destroyed(object)?, Error::Stale).map(|()| object)
    }

    /// Gives the tones to ring.
    pub fn post(&mut self, caller: Caller, handle: Handle) -> Result<u32> {
        let object = self.reach_intact(caller, handle)?;
        ensure(self.update(object.member().level(), |level| level.value += 1)?.value <= limit::VALUE, Error::Overflow)?;
        self.summon(caller, object)
    }

    /// A waiter that gives up may have been woken, in place of one that still sleeps. Gives the tones to ring for that one.
    pub fn pass_on(&mut self, caller: Caller, handle: Handle, ticket: u32) -> Result<u32> {
        let was_waiting = self.dismiss(caller.session, ticket)? == Some(handle);
        match self.find(handle) {
            Ok(object) if was_waiting && self.kind(object)? != kind::SET => self.summon(caller, object),
            Err(Abort::Conflict) => Err(Abort::Conflict),
            _ => Ok(0),
        }
    }

    /// The tones that wake a waiter, if there is one and it would get its turn.
    fn summon(&self, caller: Caller, object: Object) -> Result<u32> {
        let member = object.member();
        let is_due = self.get(member.crowd())?.awaiting_increase != 0 && self.get(member.level())?.value != 0;
        // The service listens for attested waiters, and may still do so for one that has given up. So all must be woken.
        Ok(if !is_due {
            0
        } else if caller.is_attested() {
            bell::ALL_TONES
        } else {
            bell::PLAIN
        })
    }

    /// Says whether it has taken one.
    pub fn take(&mut self, caller: Caller, handle: Handle, ticket: u32) -> Result<bool> {
        let object = self.reach(caller, handle)?;
        let cell = object.member().level();
        let level = self.get(cell)?;
        if self.is_destroyed(object)? {
            let was_waiting = self.waiter(caller.session, ticket)?.is_some_and(|(awaited, _)| awaited == handle);
            ensure(was_waiting && level.value != 0, Error::Stale)?;
        }
        let Some(value) = level.value.checked_sub(1) else { return Ok(false) };
        self.set(cell, Level { value, ..level }).map(|()| true)
    }

    pub fn value(&mut self, caller: Caller, handle: Handle) -> Result<u32> {
        let object = self.reach_intact(caller, handle)?;
        Ok(self.get(object.member().level())?.value)
    }
}

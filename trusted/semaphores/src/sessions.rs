//! Sessions: their keys, their sequences, who they are and what they hold.

use cloister_sem_abi::{Credentials, Error, Grant, Key, SessionId, limit};
use zerocopy::IntoBytes;

use crate::tables::{Cell, DRAWN, contents};
use crate::transaction::{Abort, Memory, Result, Transaction, ensure};

const NUMBERS: usize = 7;
const GROUPS: usize = NUMBERS + limit::LANES;
/// The cells of a session before those of what it holds.
pub const FIELDS: usize = GROUPS + limit::GROUPS / 2;

/// A session's life, after which its record is free.
pub mod stage {
    pub const OPEN: u32 = 1;
    /// It makes no more requests, and what it had is being given up.
    pub const CLOSING: u32 = 2;
    /// Only what it must undo is left, for the next program of its process.
    pub const RETIRED: u32 = 3;
}

contents! {
    pub struct Stamp {
        pub id: SessionId,
        pub stage: u32,
    }
}

contents! {
    pub struct Process {
        pub id: u32,
        /// Not zero if it has ever had these, so that its end need not look for them otherwise.
        pub had_private: u16,
        pub had_undo: u16,
    }
}

/// A record of the table of sessions.
#[derive(Clone, Copy)]
pub struct Session {
    pub slot: usize,
    first: usize,
}

impl Session {
    pub fn at<M: Memory>(slot: usize) -> Self {
        Self { slot, first: M::ROOM.session_pool().record(slot) }
    }

    pub fn stamp(self) -> Cell<Stamp> {
        Cell::at(self.first)
    }

    fn key(self) -> [Cell<u64>; 2] {
        [Cell::at(self.first + 2), Cell::at(self.first + 3)]
    }

    /// Zero for a process that the host vouches for. Otherwise it stands for an attested signer and product. Each realm has
    /// names of its own.
    pub fn realm(self) -> Cell<u64> {
        Cell::at(self.first + 4)
    }

    /// A user's id, or what stands for an attested measurement.
    pub fn user(self) -> Cell<u64> {
        Cell::at(self.first + 5)
    }

    pub fn process(self) -> Cell<Process> {
        Cell::at(self.first + 6)
    }

    /// That of a lane's last request.
    pub fn number(self, lane: usize) -> Cell<u64> {
        Cell::at(self.first + NUMBERS + lane)
    }

    pub fn groups(self, pair: usize) -> Cell<[u32; 2]> {
        Cell::at(self.first + GROUPS + pair)
    }

    /// A bit for each of 64 shared semaphores: whether it may use that one.
    pub fn holds(self, word: usize) -> Cell<u64> {
        Cell::at(self.first + FIELDS + word)
    }
}

impl<M: Memory> Transaction<'_, M> {
    /// A value that nobody can foresee, and how many there have been.
    pub fn draw(&mut self, secret: &Key) -> Result<(Key, u64)> {
        let count = self.update(DRAWN, |count| *count += 1)?;
        Ok((secret.derive(b"draw    ", &[count.as_bytes()]), count))
    }

    pub fn session(&self, id: SessionId, stage: u32) -> Result<Session> {
        ensure(id.slot() < M::ROOM.sessions, Error::Stale)?;
        let session = Session::at::<M>(id.slot());
        ensure(self.get(session.stamp())? == Stamp { id, stage }, Error::Stale).map(|()| session)
    }

    pub fn key(&self, session: Session) -> Result<Key> {
        let [low, high] = session.key();
        Ok(Key([self.get(low)?, self.get(high)?]))
    }

    pub fn set_key(&mut self, session: Session, key: Key) -> Result<()> {
        session.key().into_iter().zip(key.0).try_for_each(|(cell, word)| self.set(cell, word))
    }

    /// Starts a session in a new record. Its caller says who it is.
    pub fn start_session(&mut self, secret: &Key) -> Result<(Session, Grant)> {
        let session = Session::at::<M>(self.allocate(M::ROOM.session_pool())?);
        self.set(session.process(), Process::default())?;
        Ok((session, self.open_session(session, secret)?))
    }

    /// A record that is free or retired holds nothing.
    fn open_session(&mut self, session: Session, secret: &Key) -> Result<Grant> {
        let (key, count) = self.draw(secret)?;
        // The first is the service's, and so gets zero.
        let [id, _]: [u32; 2] = zerocopy::transmute!((count - 1) * limit::SESSIONS as u64 + session.slot as u64);
        self.set(session.stamp(), Stamp { id: SessionId(id), stage: stage::OPEN })?;
        self.set_key(session, key)?;
        self.set(session.realm(), 0)?;
        (0..limit::LANES).try_for_each(|lane| self.set(session.number(lane), 0))?;
        Ok(Grant { key, session: SessionId(id), padding: 0 })
    }

    /// An open session of a process. The service has no say in an attested one, but to end it.
    fn process_session(&self, id: SessionId) -> Result<Session> {
        let session = self.session(id, stage::OPEN)?;
        ensure(id != SessionId::SERVICE && self.get(session.realm())? == 0, Error::Denied).map(|()| session)
    }

    pub fn admit(&mut self, secret: &Key, credentials: &Credentials, earlier: SessionId) -> Result<Grant> {
        let grant = match earlier {
            SessionId::SERVICE => self.start_session(secret)?.1,
            _ => self.open_session(self.session(earlier, stage::RETIRED)?, secret)?,
        };
        self.identify(grant.session, credentials).map(|()| grant)
    }

    pub fn identify(&mut self, id: SessionId, credentials: &Credentials) -> Result<()> {
        let session = self.process_session(id)?;
        self.update(session.process(), |process| process.id = credentials.process)?;
        self.set(session.user(), credentials.user.into())?;
        let (pairs, _) = credentials.groups.as_chunks();
        pairs
            .iter()
            .enumerate()
            .try_for_each(|(index, pair)| self.update(session.groups(index), |it| *it = *pair).map(drop))
    }

    pub fn fork(&mut self, secret: &Key, parent: SessionId, credentials: &Credentials) -> Result<Grant> {
        let (parent, (child, grant)) = (self.process_session(parent)?, self.start_session(secret)?);
        self.identify(grant.session, credentials)?;
        self.copy_holds(parent, child).map(|()| grant)
    }

    /// An attested child asks for this itself, since its key must not pass through the host.
    pub fn inherit(&mut self, child: Session, parent: SessionId) -> Result<()> {
        let parent = self.session(parent, stage::OPEN)?;
        let identity = |session: Session| Ok::<_, Abort>((self.get(session.realm())?, self.get(session.user())?));
        let own = identity(child)?;
        ensure(own.0 != 0 && own == identity(parent)?, Error::Denied)?;
        self.copy_holds(parent, child)
    }

    fn copy_holds(&mut self, parent: Session, child: Session) -> Result<()> {
        for word in 0..self.extent(M::ROOM.shared_pool())?.div_ceil(64) {
            let held = self.get(parent.holds(word))?;
            self.update(child.holds(word), |own| *own |= held)?;
        }
        Ok(())
    }
}

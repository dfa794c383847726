//! Requests and replies.

use crate::{Error, limit};

plain! {
    /// Names a semaphore or a set, and never a later one in its place. Knowing it gives no right to it.
    pub struct Handle(pub u64);
}

impl Handle {
    /// Names nothing.
    pub const NONE: Self = Self(0);
    /// The low bits, which are its place in the enclave's tables.
    pub const INDEX_BITS: u32 = (limit::SHARED + limit::PRIVATE).next_power_of_two().ilog2();

    /// Its place in the enclave's tables, which is also the number of its bell.
    pub fn index(self) -> usize {
        (self.0 % (1 << Self::INDEX_BITS)) as usize
    }

    /// The set that has this System V identifier.
    pub fn of_set(id: i32) -> Result<Self, Error> {
        let id = u64::try_from(id).map_err(|_| Error::Invalid)?;
        Ok(Self(((id / limit::SHARED as u64) << Self::INDEX_BITS) | (id % limit::SHARED as u64)))
    }

    /// A set's System V identifier.
    pub fn id(self) -> Result<i32, Error> {
        ((self.0 >> Self::INDEX_BITS) * limit::SHARED as u64 + self.index() as u64).try_into().or(Err(Error::Invalid))
    }
}

plain! {
    /// Names a session.
    pub struct SessionId(pub u32);
}

impl SessionId {
    /// The service's own.
    pub const SERVICE: Self = Self(0);

    /// Its place in the enclave's table.
    pub fn slot(self) -> usize {
        self.0 as usize % limit::SESSIONS
    }
}

numbered! {
    /// What a request asks for. Each comment names the fields that it uses, and then after a colon what it gives.
    pub enum Op {
        /// Nothing.
        Greet,
        /// `waiter`. The caller waits no longer.
        Abandon,
        /// `argument`, another session of the same identity, whose open semaphores the caller gets too.
        Inherit,
        /// A name, [flags](flag) and a mode in `argument`, and a first value in `handle`: a handle.
        Open,
        /// `handle`.
        Close,
        /// A name.
        Unlink,
        /// [`flag::SHARED`] in `argument`, and a first value in `handle`: an unnamed semaphore's handle.
        Create,
        /// `handle`.
        Destroy,
        /// `handle`.
        Post,
        /// `handle`, `waiter`, and [`flag::NO_WAIT`] in `argument`.
        Take,
        /// `handle`: its value.
        Value,
        /// A key in `handle`, flags and a mode in `argument`, and the size and the time as two `u32`: a handle.
        GetSet,
        /// `handle`, `waiter`, [operations](crate::Operation), and the time in `argument`.
        Operate,
        /// `handle`, and 1 in `argument` to do without the right to read: a [`SetStatus`](crate::SetStatus).
        SetStatus,
        /// `handle`, a user, a group and a mode as `u32`, and the time in `argument`.
        ChangeOwner,
        /// `handle`.
        RemoveSet,
        /// `handle`, and a number in `argument`: its value, process, and two counts of waiters, as `u32`.
        Member,
        /// `handle`, a number and a value as `u32`, and the time in `argument`.
        AssignOne,
        /// `handle`: each value, as `u16`.
        Values,
        /// `handle`, each value as `u16` or none at all, and the time in `argument`: how many the set has.
        AssignAll,
        /// An index in `argument`: the handle of the set there.
        SetAt,
        /// Nothing: the highest index of a set, the number of sets, and that of their semaphores, as `u32`.
        SetUsage,
        /// The service's. [`Credentials`](crate::Credentials), and in `argument` any session that the process had before it
        /// executed a program: a [`Grant`](crate::Grant).
        Admit,
        /// The service's. A session in `argument`, and credentials: a grant for its child.
        Fork,
        /// The service's. A session in `argument`, and its new credentials.
        Identify,
        /// The service's. An [`Offer`](crate::remote::Offer): an [`Answer`](crate::remote::Answer).
        Attest,
        /// The service's. A session in `argument`, and 1 in `handle` if its process goes on in another program: a bit for each
        /// bell to ring.
        End,
        /// The service's. Nothing: [`Statistics`](crate::Statistics).
        Report,
    }
}

/// Bits of a request's `argument`. The first three are those of System V.
pub mod flag {
    /// Make it if it is missing.
    pub const CREATE: u32 = 0o1000;
    /// Fail if it is not.
    pub const EXCLUSIVE: u32 = 0o2000;
    /// Fail rather than wait.
    pub const NO_WAIT: u32 = 0o4000;
    /// Other processes may use it.
    pub const SHARED: u32 = 0o10000;
    /// The rights of the owner, the group and others.
    pub const MODE: u32 = 0o777;
}

plain! {
    /// The fixed part of a request.
    pub struct Request {
        /// Whose key sealed it.
        pub session: SessionId,
        /// Which of the session's sequences it belongs to.
        pub lane: u8,
        /// An [`Op`].
        pub op: u8,
        /// The bytes that follow.
        pub length: u16,
        /// Greater than that of every earlier request in its lane.
        pub number: u64,
        /// See [`Op`].
        pub handle: Handle,
        /// See [`Op`].
        pub argument: u32,
        /// Zero, [`Request::SETTLED`], or what the last reply to this wait gave. The enclave forgets that waiter, whatever the outcome.
        pub waiter: u32,
    }
}

impl Request {
    /// The `waiter` of a request that is made again because its reply [was unsettled](Reply::is_unsettled).
    pub const SETTLED: u32 = u32::MAX;

    /// One that is yet to be numbered.
    pub fn new(op: Op, handle: Handle, argument: u32) -> Self {
        Self { op: op.raw(), handle, argument, ..Self::default() }
    }

    /// The semaphore or set that it acts on, if it names one by its handle.
    pub fn target(&self) -> Option<Handle> {
        use Op::*;
        match Op::from_raw(self.op)? {
            Abandon | Close | Destroy | Post | Take | Value => Some(self.handle),
            Operate | SetStatus | ChangeOwner | RemoveSet | Member | AssignOne | Values | AssignAll => {
                Some(self.handle)
            }
            Greet | Inherit | Open | Unlink | Create | GetSet | SetAt | SetUsage => None,
            Admit | Fork | Identify | Attest | End | Report => None,
        }
    }
}

plain! {
    /// The fixed part of a reply.
    pub struct Reply {
        /// Zero, or an [`Error`].
        pub error: u8,
        /// Not zero if nothing has changed, and the answer may be another once the service has seen that some process has ended.
        pub is_unsettled: u8,
        /// The bytes that follow.
        pub length: u16,
        /// Not zero if the caller must ring the target's bell: the [tones](crate::bell) to ring it with.
        pub tones: u32,
        /// The result. With [`Error::WouldBlock`] it is [the waiter](Reply::waiter), if the request could wait.
        pub value: u64,
    }
}

impl Reply {
    /// The result.
    pub fn outcome(&self) -> Result<u64, Error> {
        if self.error == 0 { Ok(self.value) } else { Err(Error::from_raw(self.error).unwrap_or(Error::Malformed)) }
    }

    /// If the caller is now counted as waiting: its `waiter`, and the tones to listen for.
    pub fn waiter(&self) -> Option<[u32; 2]> {
        (self.error == Error::WouldBlock.raw() && self.value != 0).then(|| zerocopy::transmute!(self.value))
    }
}

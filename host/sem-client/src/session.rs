//! What a process knows of its session.

use core::ops::{Deref, Range};
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use cloister_sem_abi::{Error, Grant, Key, Reply, Request, SessionId, limit};
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous, munmap};

use crate::switchless::Habits;
use crate::sys::{Undisturbed, give_way};

/// All zeros is a process that has none.
pub struct Session {
    /// Zero until the key is there.
    id: AtomicU32,
    key: [AtomicU64; 2],
    is_joining: AtomicBool,
    /// Nobody knows what has become of one of its requests. A program that tried again might do the same thing twice.
    pub is_in_doubt: AtomicBool,
    /// The effective user and group that the enclave was last told of.
    pub user: AtomicU64,
    pub habits: Habits,
    lanes: [LaneState; limit::LANES],
}

#[repr(align(64))]
struct LaneState {
    is_taken: AtomicBool,
    number: AtomicU64,
}

/// A session in memory that a child gets as zeros, so that two processes never count in one lane.
pub struct Own(NonNull<Session>);

// SAFETY: it is like a box, and a session has only atomics.
unsafe impl Send for Own {}
// SAFETY: as above.
unsafe impl Sync for Own {}

impl Own {
    pub fn new() -> Result<Self, Error> {
        let (length, protection) = (size_of::<Session>(), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: Linux chooses an address that is free.
        let start = unsafe { mmap_anonymous(ptr::null_mut(), length, protection, MapFlags::PRIVATE) };
        let own = start.ok().and_then(|start| NonNull::new(start.cast())).map(Self).ok_or(Error::Unmappable)?;
        // SAFETY: zeros are a valid session.
        unsafe { madvise(own.0.as_ptr().cast(), length, Advice::LinuxWipeOnFork) }.or(Err(Error::Unmappable))?;
        Ok(own)
    }
}

impl Deref for Own {
    type Target = Session;

    fn deref(&self) -> &Session {
        // SAFETY: the mapping is ours, and started as zeros.
        unsafe { self.0.as_ref() }
    }
}

impl Drop for Own {
    fn drop(&mut self) {
        // SAFETY: nothing borrows it any longer.
        let _ = unsafe { munmap(self.0.as_ptr().cast(), size_of::<Session>()) };
    }
}

/// The calling thread's effective user and group.
pub fn current_user() -> u64 {
    u64::from(rustix::process::geteuid().as_raw()) << 32 | u64::from(rustix::process::getegid().as_raw())
}

impl Session {
    pub fn id(&self) -> Option<SessionId> {
        Some(self.id.load(Acquire)).filter(|&id| id != 0).map(SessionId)
    }

    pub fn start(&self, grant: &Grant) {
        self.key.iter().zip(grant.key.0).for_each(|(word, value)| word.store(value, Relaxed));
        self.user.store(current_user(), Relaxed);
        self.id.store(grant.session.0, Release);
    }

    /// Has one thread `join`, if there is no session yet.
    #[cold]
    pub fn start_once(&self, join: impl FnOnce() -> Result<Grant, Error>) -> Result<SessionId, Error> {
        let _undisturbed = Undisturbed::new();
        (0..).take_while(|_| self.is_joining.swap(true, Acquire)).for_each(give_way);
        let id = self.id().map_or_else(|| join().inspect(|grant| self.start(grant)).map(|grant| grant.session), Ok);
        self.is_joining.store(false, Release);
        id
    }

    /// Takes one of these lanes, if any is free.
    pub fn lane(&self, mut among: Range<usize>) -> Option<Lane<'_>> {
        let index = among.find(|&index| !self.lanes[index].is_taken.swap(true, Acquire))?;
        Some(Lane { session: self, index })
    }
}

/// The right to make the next call of one sequence.
pub struct Lane<'a> {
    session: &'a Session,
    pub index: usize,
}

/// A call, with room for its message.
pub struct Call<'a> {
    /// What it asks.
    pub request: Request,
    /// What follows that.
    pub payload: &'a [u8],
    /// Where the reply's payload goes.
    pub out: &'a mut [u8],
    /// It is aligned to 8 bytes.
    pub buffer: &'a mut [u8],
}

impl Call<'_> {
    /// Seals the request, has `carry` put the reply in its place, and checks that.
    pub fn make(&mut self, key: &Key, carry: impl FnOnce(&mut [u8]) -> Result<(), Error>) -> Result<Reply, Error> {
        let asked = key.seal_request(self.request, self.payload, self.buffer)?;
        carry(self.buffer)?;
        let (reply, payload) = key.open_reply(asked, self.buffer)?;
        self.out.get_mut(..payload.len()).ok_or(Error::Malformed)?.copy_from_slice(payload);
        Ok(reply)
    }
}

impl Lane<'_> {
    /// Numbers a call, and makes it.
    pub fn make(
        &self,
        call: &mut Call<'_>,
        carry: impl FnOnce(&mut [u8]) -> Result<(), Error>,
    ) -> Result<Reply, Error> {
        let number = &self.session.lanes[self.index].number;
        (call.request.lane, call.request.number) = (self.index.to_le_bytes()[0], number.load(Relaxed) + 1);
        number.store(call.request.number, Relaxed);
        self.repeat(call, carry)
    }

    /// Makes it again with the same number, so that it takes effect at most once.
    pub fn repeat(
        &self,
        call: &mut Call<'_>,
        carry: impl FnOnce(&mut [u8]) -> Result<(), Error>,
    ) -> Result<Reply, Error> {
        call.make(&Key(self.session.key.each_ref().map(|word| word.load(Relaxed))), carry)
    }
}

impl Drop for Lane<'_> {
    fn drop(&mut self) {
        self.session.lanes[self.index].is_taken.store(false, Release);
    }
}

//! The enclave's side of a call. It reads each byte of a reply once, into the enclave, and leaves the checks on what the
//! reply means to the kernel.

use alloc::vec;
use alloc::vec::Vec;
use core::hint::spin_loop;
use core::net::SocketAddr;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU8, AtomicU64};
use core::time::Duration;

use cloister_abi::{Errno, Events, FsStat, Metadata, Timespec};
use cloister_hostcall::files::{Change, Detail, Extent, Files, Flush, Make, Place};
use cloister_hostcall::sockets::{self, Adjustment, Attachment, Envelope, Fact, Family, Manner, Question, Received};
use cloister_hostcall::streams::{Answer, Position, Request, Streams, Watch};
use cloister_hostcall::system::{Account, Clock, MAX_THREADS, System, ThreadId, Usage, Watched};
use cloister_hostcall::{Handle, MAX_TRANSFER, Reply, Untrusted};
use serde::de::DeserializeOwned;
use zerocopy::{FromZeros, IntoBytes};

use crate::Queue;
use crate::wire::{BUFFER_SIZE, Call, DATA, HEAD, MAX_MEMBERS, MAX_REPLY, Member};

/// The calling thread's buffer of [`BUFFER_SIZE`] untrusted bytes, and its ways out of the enclave.
pub trait Transport: Sync {
    /// Copies to the buffer, at an offset that is a multiple of 8.
    fn put(&self, offset: usize, bytes: &[u8]);

    /// Copies from the buffer, likewise.
    fn get(&self, offset: usize, bytes: &mut [u8]);

    /// What a worker needs to find the buffer.
    fn ticket(&self) -> u64;

    /// The application's queue, which is in untrusted memory.
    fn queue(&self) -> &Queue;

    /// Exits, for the host to [`serve`](crate::serve) the buffer on this thread. If a worker could have done that,
    /// `missed` is set, and the host should tell [`Queue::note_miss`].
    fn exit(&self, missed: bool);

    /// Exits, to sleep if the low half of an untrusted `word` holds `expected`. It may return for no reason.
    fn wait(&self, word: &AtomicU64, expected: u32);
}

const AWAKE: u8 = 0;
const UNPARKED: u8 = 1;
const PARKED: u8 = 2;

/// While workers are awake, a thread looks this many times for what it waits for before it leaves the enclave to sleep.
const LOOKS: usize = 256;
const PAUSES_BETWEEN_LOOKS: usize = 16;
/// The longest sleep of a thread that watches more handles than one call carries.
const PARTIAL_SLEEP: Duration = Duration::from_millis(10);

/// The host, as an enclave reaches it.
pub struct Client<T> {
    transport: T,
    /// Each thread's state, so that waking one that is not asleep needs no call.
    sleepers: [AtomicU8; MAX_THREADS],
}

impl<T: Transport> Client<T> {
    /// A client that makes its calls through `transport`.
    pub const fn new(transport: T) -> Self {
        Self { transport, sleepers: [const { AtomicU8::new(AWAKE) }; MAX_THREADS] }
    }

    /// Has the host carry out `call`, whose data is in place. A reply that cannot be read gives `None`.
    fn exchange<R: DeserializeOwned>(&self, call: &Call<'_>) -> Option<R> {
        let mut message = Vec::with_capacity(MAX_REPLY);
        message.resize(HEAD, 0);
        let mut message = postcard::to_extend(call, message).ok().filter(|message| message.len() <= BUFFER_SIZE)?;
        let mut length = message.len() - HEAD;
        message[..HEAD].copy_from_slice(length.as_bytes());
        self.transport.put(0, &message);

        let suits = call.suits_a_worker();
        if !suits || !self.transport.queue().submit(&self.transport) {
            self.transport.exit(suits);
        }

        self.transport.get(0, length.as_mut_bytes());
        let head = &mut [0; MAX_REPLY][..length.min(MAX_REPLY)];
        self.transport.get(HEAD, head);
        postcard::from_bytes(head).ok()
    }

    fn ask<R: DeserializeOwned>(&self, call: &Call<'_>) -> Reply<R> {
        Untrusted::new(self.exchange(call).unwrap_or(Err(Errno::EIO)))
    }

    fn tell(&self, call: &Call<'_>) {
        self.exchange::<()>(call);
    }

    /// Makes a call that sends `bytes`, or as many as fit.
    fn give<'a>(&self, bytes: &[u8], call: impl FnOnce(usize) -> Call<'a>) -> Reply<usize> {
        let bytes = &bytes[..bytes.len().min(MAX_TRANSFER)];
        self.transport.put(DATA, bytes);
        self.ask(&call(bytes.len()))
    }

    /// Makes a call that fills `buffer`. Every byte that the reply counts comes from the host, so that a lie cannot pass
    /// off what the buffer held before as new.
    fn take<'a, R: DeserializeOwned>(
        &self,
        buffer: &mut [u8],
        call: impl FnOnce(usize) -> Call<'a>,
        count: impl FnOnce(&R) -> usize,
    ) -> Result<R, Errno> {
        let room = buffer.len().min(MAX_TRANSFER);
        let reply = self.exchange(&call(room)).unwrap_or(Err(Errno::EIO))?;
        let count = count(&reply).min(buffer.len());
        self.transport.get(DATA, buffer[..room].get_mut(..count).ok_or(Errno::EIO)?);
        Ok(reply)
    }

    fn take_bytes<'a>(&self, buffer: &mut [u8], call: impl FnOnce(usize) -> Call<'a>) -> Reply<usize> {
        Untrusted::new(self.take(buffer, call, |&count| count))
    }

    fn sleeper(&self, thread: ThreadId) -> &AtomicU8 {
        &self.sleepers[thread.0 as usize % MAX_THREADS]
    }

    /// One `park` on the host, and whether it saw an event.
    fn park_once(&self, thread: ThreadId, timeout: Option<Duration>, watched: &mut [Watched]) -> bool {
        let member = |watched: &Watched| Member { handle: watched.handle.0, events: watched.interest.bits() };
        let mut members: Vec<_> = watched.iter().map(member).collect();
        self.transport.put(DATA, members.as_bytes());
        self.tell(&Call::Park(thread, timeout, members.len()));
        self.transport.get(DATA, members.as_mut_bytes());
        for (watched, member) in watched.iter_mut().zip(&members) {
            watched.ready = Untrusted::new(Events::from_bits_truncate(member.events));
        }
        members.iter().any(|member| member.events != 0)
    }

    /// Fills in `watched` without waiting, and says whether anything is ready.
    fn look(&self, thread: ThreadId, watched: &mut [Watched]) -> bool {
        let parts = watched.chunks_mut(MAX_MEMBERS);
        parts.fold(false, |seen, part| self.park_once(thread, Some(Duration::ZERO), part) | seen)
    }

    /// Under load the next event is near, and costs less to look for than an exit does.
    fn linger(&self, thread: ThreadId, watched: &mut [Watched]) -> bool {
        (0..LOOKS).take_while(|_| self.transport.queue().has_workers()).any(|_| {
            (0..PAUSES_BETWEEN_LOOKS).for_each(|_| spin_loop());
            self.sleeper(thread).load(Relaxed) == UNPARKED || self.look(thread, watched)
        })
    }
}

impl<T: Transport> System for Client<T> {
    fn park(&self, thread: ThreadId, timeout: Option<Duration>, watched: &mut [Watched]) {
        if timeout == Some(Duration::ZERO) {
            if watched.is_empty() {
                self.park_once(thread, timeout, watched);
            }
            self.look(thread, watched);
            return;
        }
        let state = self.sleeper(thread);
        if !self.linger(thread, watched) && state.compare_exchange(AWAKE, PARKED, SeqCst, SeqCst).is_ok() {
            if watched.len() <= MAX_MEMBERS {
                self.park_once(thread, timeout, watched);
            } else if !self.look(thread, watched) {
                let timeout = timeout.unwrap_or(PARTIAL_SLEEP).min(PARTIAL_SLEEP);
                self.park_once(thread, Some(timeout), &mut watched[..MAX_MEMBERS]);
            }
        }
        state.swap(AWAKE, SeqCst);
    }

    fn unpark(&self, thread: ThreadId) {
        if self.sleeper(thread).swap(UNPARKED, SeqCst) == PARKED {
            self.tell(&Call::Unpark(thread));
        }
    }

    fn clock(&self, clock: Clock) -> Untrusted<Timespec> {
        Untrusted::new(self.exchange(&Call::Clock(clock)).unwrap_or_default())
    }

    fn usage(&self, account: Account) -> Reply<Usage> {
        self.ask(&Call::Usage(account))
    }

    fn exit(&self, status: u8) {
        self.tell(&Call::Exit(status));
    }
}

impl<T: Transport> Files for Client<T> {
    fn stat(&self, place: Place<'_>) -> Reply<Metadata> {
        self.ask(&Call::Stat(place))
    }

    fn stat_fs(&self, handle: Handle) -> Reply<FsStat> {
        self.ask(&Call::StatFs(handle))
    }

    fn open(&self, place: Place<'_>, flags: u32, mode: u32) -> Reply<(Handle, Metadata)> {
        self.ask(&Call::Open(place, flags, mode))
    }

    fn open_trusted(&self, path: &[u8]) -> Reply<(Handle, Metadata)> {
        self.ask(&Call::OpenTrusted(path))
    }

    fn list(&self, folder: Handle, from: Option<u64>, buffer: &mut [u8]) -> Reply<usize> {
        self.take_bytes(buffer, |room| Call::List(folder, from, room))
    }

    fn inspect(&self, place: Place<'_>, detail: Detail<'_>, buffer: &mut [u8]) -> Reply<usize> {
        self.take_bytes(buffer, |room| Call::Inspect(place, detail, room))
    }

    fn find(&self, handle: Handle, extent: Extent, offset: u64) -> Reply<u64> {
        self.ask(&Call::Find(handle, extent, offset))
    }

    fn make(&self, place: Place<'_>, what: Make<'_>) -> Reply<()> {
        self.ask(&Call::Make(place, what))
    }

    fn remove(&self, place: Place<'_>, folder: bool) -> Reply<()> {
        self.ask(&Call::Remove(place, folder))
    }

    fn rename(&self, from: Place<'_>, to: Place<'_>, flags: u32) -> Reply<()> {
        self.ask(&Call::Rename(from, to, flags))
    }

    fn change(&self, place: Place<'_>, change: Change<'_>) -> Reply<()> {
        self.ask(&Call::Change(place, change))
    }

    fn flush(&self, handle: Handle, scope: Flush) -> Reply<()> {
        self.ask(&Call::Flush(handle, scope))
    }
}

impl<T: Transport> sockets::Sockets for Client<T> {
    fn socket(&self, family: Family, transport: sockets::Transport) -> Reply<Handle> {
        self.ask(&Call::Socket(family, transport))
    }

    fn attach(&self, socket: Handle, step: Attachment) -> Reply<()> {
        self.ask(&Call::Attach(socket, step))
    }

    fn accept(&self, listener: Handle) -> Reply<(Handle, SocketAddr)> {
        self.ask(&Call::Accept(listener))
    }

    fn send(&self, socket: Handle, bytes: &[u8], manner: Manner, to: Option<(SocketAddr, Envelope)>) -> Reply<usize> {
        self.give(bytes, |length| Call::Send(socket, length, manner, to))
    }

    fn receive(&self, socket: Handle, kind: sockets::Transport, buffer: &mut [u8], manner: Manner) -> Reply<Received> {
        let call = |room| Call::Receive(socket, kind, room, manner);
        Untrusted::new(self.take(buffer, call, |received: &Received| received.length))
    }

    fn adjust(&self, socket: Handle, change: Adjustment) -> Reply<()> {
        self.ask(&Call::Adjust(socket, change))
    }

    fn inquire(&self, socket: Handle, question: Question) -> Reply<Fact> {
        self.ask(&Call::Inquire(socket, question))
    }
}

impl<T: Transport> Streams for Client<T> {
    fn read(&self, handle: Handle, position: Position, buffer: &mut [u8]) -> Reply<usize> {
        self.take_bytes(buffer, |room| Call::Read(handle, position, room))
    }

    fn write(&self, handle: Handle, position: Position, bytes: &[u8]) -> Reply<usize> {
        self.give(bytes, |length| Call::Write(handle, position, length))
    }

    fn close(&self, handle: Handle) {
        self.tell(&Call::Close(handle));
    }

    fn control(&self, handle: Handle, request: Request) -> Reply<Answer> {
        self.ask(&Call::Control(handle, request))
    }

    fn watch(&self, step: Watch) -> Reply<Handle> {
        self.ask(&Call::Watch(step))
    }

    fn harvest(&self, set: Handle, ready: &mut [(Handle, Events)]) -> Reply<usize> {
        const SIZE: usize = size_of::<Member>();
        let mut members = vec![Member::new_zeroed(); ready.len()];
        let call = |room| Call::Harvest(set, room / SIZE);
        let count = self.take(members.as_mut_bytes(), call, |count: &usize| count.saturating_mul(SIZE));
        for (place, member) in ready.iter_mut().zip(members).take(count.unwrap_or(0)) {
            *place = (Handle(member.handle), Events::from_bits_truncate(member.events));
        }
        Untrusted::new(count)
    }
}

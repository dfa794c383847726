//! What a buffer holds. Signed enclaves outlive the carrier that they were built with, so only append to [`Call`].
//!
//! | Offset | Contents |
//! |---|---|
//! | 0 | The length of the head, in 8 bytes |
//! | [`HEAD`] | The head: a [`Call`] or its reply, in postcard's format |
//! | [`DATA`] | The bytes that the call moves. A call that moves none may have a head that runs on over them. |

use core::net::SocketAddr;
use core::time::Duration;

use cloister_hostcall::files::{Change, Detail, Extent, Flush, Make, Place};
use cloister_hostcall::sockets::{Adjustment, Attachment, Envelope, Family, Manner, Question, Transport};
use cloister_hostcall::streams::{Position, Request, Watch};
use cloister_hostcall::system::{Account, Clock, ThreadId};
use cloister_hostcall::{Handle, MAX_TRANSFER};
use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub const HEAD: usize = size_of::<usize>();
pub const DATA: usize = 4096;
/// The size of a thread's buffer.
pub const BUFFER_SIZE: usize = DATA + MAX_TRANSFER;
/// More than the head of any reply takes.
pub const MAX_REPLY: usize = 256;

/// A host call. Where the call has a buffer, this has its length.
#[derive(Debug, Serialize, Deserialize)]
pub enum Call<'a> {
    Stat(Place<'a>),
    StatFs(Handle),
    Open(Place<'a>, u32, u32),
    OpenTrusted(&'a [u8]),
    List(Handle, Option<u64>, usize),
    Inspect(Place<'a>, Detail<'a>, usize),
    Find(Handle, Extent, u64),
    Make(Place<'a>, Make<'a>),
    Remove(Place<'a>, bool),
    Rename(Place<'a>, Place<'a>, u32),
    Change(Place<'a>, Change<'a>),
    Flush(Handle, Flush),
    Socket(Family, Transport),
    Attach(Handle, Attachment),
    Accept(Handle),
    Send(Handle, usize, Manner, Option<(SocketAddr, Envelope)>),
    Receive(Handle, Transport, usize, Manner),
    Adjust(Handle, Adjustment),
    Inquire(Handle, Question),
    Read(Handle, Position, usize),
    Write(Handle, Position, usize),
    Close(Handle),
    Control(Handle, Request),
    Watch(Watch),
    /// With the most [`Member`]s to give.
    Harvest(Handle, usize),
    /// With the number of [`Member`]s, whose events the reply replaces.
    Park(ThreadId, Option<Duration>, usize),
    Unpark(ThreadId),
    Clock(Clock),
    Usage(Account),
    Exit(u8),
}

impl Call<'_> {
    /// Whether a worker may take it. The others are slow, or are about the host thread that makes them.
    pub fn suits_a_worker(&self) -> bool {
        match self {
            Self::Park(_, timeout, members) => *timeout == Some(Duration::ZERO) && *members != 0,
            Self::Flush(..) | Self::Control(..) | Self::Usage(_) | Self::Exit(_) => false,
            _ => true,
        }
    }

    /// How many bytes of data it has, and whether the host reads them.
    pub fn data(&self) -> (usize, bool) {
        let members = |count: usize| count.saturating_mul(size_of::<Member>());
        match *self {
            Self::Send(_, length, ..) | Self::Write(.., length) => (length, true),
            Self::Park(.., count) => (members(count), true),
            Self::List(.., room) | Self::Inspect(.., room) | Self::Receive(_, _, room, _) | Self::Read(.., room) => {
                (room, false)
            }
            Self::Harvest(_, count) => (members(count), false),
            _ => (0, false),
        }
    }

    /// The handles that it acts on. Those that a park only watches are not among them.
    pub fn handles(&self) -> [Option<Handle>; 2] {
        match *self {
            Self::Rename(one, other, _) | Self::Make(one, Make::Link(other)) => [Some(one.handle), Some(other.handle)],
            Self::Watch(Watch::Add(set, member, _) | Watch::Change(set, member, _) | Watch::Remove(set, member)) => {
                [Some(set), Some(member)]
            }
            Self::Stat(place)
            | Self::Open(place, ..)
            | Self::Inspect(place, ..)
            | Self::Make(place, _)
            | Self::Remove(place, _)
            | Self::Change(place, _) => [Some(place.handle), None],
            Self::StatFs(handle)
            | Self::List(handle, ..)
            | Self::Find(handle, ..)
            | Self::Flush(handle, _)
            | Self::Attach(handle, _)
            | Self::Accept(handle)
            | Self::Send(handle, ..)
            | Self::Receive(handle, ..)
            | Self::Adjust(handle, _)
            | Self::Inquire(handle, _)
            | Self::Read(handle, ..)
            | Self::Write(handle, ..)
            | Self::Close(handle)
            | Self::Control(handle, _)
            | Self::Harvest(handle, _) => [Some(handle), None],
            Self::OpenTrusted(_)
            | Self::Socket(..)
            | Self::Watch(Watch::Create)
            | Self::Park(..)
            | Self::Unpark(_)
            | Self::Clock(_)
            | Self::Usage(_)
            | Self::Exit(_) => [None; 2],
        }
    }
}

/// A handle and some events.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C, packed)]
pub struct Member {
    pub handle: u32,
    pub events: u32,
}

/// The most members that one call carries.
pub const MAX_MEMBERS: usize = MAX_TRANSFER / size_of::<Member>();

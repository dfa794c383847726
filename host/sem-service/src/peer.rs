//! A connection from a process on the host.

use std::ffi::CString;
use std::io;
use std::mem::MaybeUninit;

use cloister_linux::wire;
use cloister_sem_abi::local::{Hello, Welcome};
use cloister_sem_abi::{Credentials, Error, SessionId, VERSION, limit};
use rustix::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use rustix::io::{Errno, IoSliceMut};
use rustix::net::{self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendFlags, Shutdown};
use zerocopy::{FromBytes, IntoBytes};

pub struct Peer {
    pub socket: OwnedFd,
    /// Who connected, by Linux's word.
    pub credentials: Credentials,
    /// The session of a child that is yet to claim it.
    pub child: Option<SessionId>,
}

/// What a connection has brought.
pub enum Heard {
    Nothing,
    End,
    /// A wish, and the process that sent it.
    Hello(Result<Hello, Error>, u32),
}

/// The id of a user who is given by name or number.
pub fn parse_user(text: &str) -> Result<u32, &'static str> {
    let by_name = || {
        let (name, mut strings) = (CString::new(text).ok()?, vec![0; 1 << 16]);
        let (mut entry, mut found) = (MaybeUninit::uninit(), std::ptr::null_mut());
        // SAFETY: it writes only to these, and leaves `found` null or pointing at the entry.
        unsafe {
            libc::getpwnam_r(name.as_ptr(), entry.as_mut_ptr(), strings.as_mut_ptr(), strings.len(), &raw mut found);
            found.as_ref().map(|entry| entry.pw_uid)
        }
    };
    text.parse().ok().or_else(by_name).ok_or("there is no such user; give a name or a number")
}

/// Fills `room`, and gives the bytes that the option has. If it has more, nothing is filled.
fn option(socket: &OwnedFd, name: i32, room: &mut [u32]) -> io::Result<usize> {
    let mut length = size_of_val(room).try_into().map_err(io::Error::other)?;
    // SAFETY: Linux writes at most `length` bytes.
    let result = unsafe {
        libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, name, room.as_mut_ptr().cast(), &raw mut length)
    };
    let error = io::Error::last_os_error();
    if result == 0 || error.raw_os_error() == Some(libc::ERANGE) { Ok(length as usize) } else { Err(error) }
}

impl Peer {
    pub fn new(socket: OwnedFd) -> io::Result<Self> {
        let mut basics = [0; 3];
        option(&socket, libc::SO_PEERCRED, &mut basics)?;
        let mut others = vec![0; option(&socket, libc::SO_PEERGROUPS, &mut [])? / size_of::<u32>()];
        option(&socket, libc::SO_PEERGROUPS, &mut others)?;
        let [process, user, group] = basics;
        let mut groups = [group; limit::GROUPS];
        groups[1..].iter_mut().zip(others).for_each(|(place, group)| *place = group);
        Ok(Self { socket, credentials: Credentials { process, user, groups }, child: None })
    }

    pub fn hear(&self) -> Heard {
        // Descriptors that come with it do not fit, and so are closed.
        let (mut bytes, mut room) = ([0; 64], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmCredentials(1))]);
        let mut control = RecvAncillaryBuffer::new(&mut room);
        let length =
            match net::recvmsg(&self.socket, &mut [IoSliceMut::new(&mut bytes)], &mut control, RecvFlags::CMSG_CLOEXEC)
            {
                Err(Errno::AGAIN | Errno::INTR) => return Heard::Nothing,
                Ok(received) if received.bytes != 0 => received.bytes,
                _ => return Heard::End,
            };
        let sender = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmCredentials(sender) => Some(sender.pid.as_raw_pid().cast_unsigned()),
            _ => None,
        });
        let hello = match bytes.starts_with(VERSION.as_bytes()) {
            true => Hello::read_from_bytes(&bytes[..length]).or(Err(Error::Malformed)),
            false => Err(Error::Version),
        };
        Heard::Hello(hello, sender.unwrap_or(0))
    }

    /// A peer that does not read loses it.
    pub fn send(&self, bytes: &[u8], files: &[BorrowedFd<'_>]) {
        let _ = wire::send(self.socket.as_fd(), [bytes, &[]], files, SendFlags::empty());
    }

    pub fn refuse(&self, error: Error) {
        self.send(Welcome { error: error.raw(), ..Welcome::default() }.as_bytes(), &[]);
    }

    /// Refuses it unheard. Closing with its words unread would reset the connection, and lose the reason.
    pub fn turn_away(self, error: Error) {
        let _ = net::shutdown(&self.socket, Shutdown::Read);
        self.hear();
        self.refuse(error);
    }
}

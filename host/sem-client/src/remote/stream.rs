//! Connections to the service, and the frames on them.

use core::net::SocketAddr;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::AcqRel;
use core::time::Duration;

use cloister_sem_abi::remote::{Frame, Kind};
use rustix::fd::{AsFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd};
use rustix::io::{IoSlice, fcntl_dupfd_cloexec, retry_on_intr};
use rustix::net::sockopt::{Timeout, set_socket_timeout, set_tcp_nodelay};
use rustix::net::{self, AddressFamily, RecvFlags, SendAncillaryBuffer, SendFlags, SocketFlags, SocketType};
use zerocopy::IntoBytes;

use crate::Error;
use crate::sys::Undisturbed;

/// Programs count on the lowest descriptors, so ours move above this if they can.
const OUT_OF_THE_WAY: i32 = 512;

/// A connection between its uses. The program may close it, so it comes with its inode's number.
#[derive(Default)]
pub struct Kept(AtomicU64);

impl Kept {
    pub fn put(&self, connection: OwnedFd) {
        let inode = inode(connection.as_fd()).unwrap_or(0);
        drop(self.swap(zerocopy::transmute!([connection.into_raw_fd().cast_unsigned() + 1, inode])));
    }

    pub fn take(&self) -> Option<OwnedFd> {
        self.swap(0)
    }

    fn swap(&self, new: u64) -> Option<OwnedFd> {
        let [number, expected]: [u32; 2] = zerocopy::transmute!(self.0.swap(new, AcqRel));
        let number = number.checked_sub(1)?.cast_signed();
        // SAFETY: whatever the number now is, looking at it does no harm. If it is still that socket, it is ours.
        unsafe { (inode(BorrowedFd::borrow_raw(number)) == Some(expected)).then(|| OwnedFd::from_raw_fd(number)) }
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        self.take();
    }
}

/// The low half of a socket's.
fn inode(file: BorrowedFd<'_>) -> Option<u32> {
    let status = rustix::fs::fstat(file).ok()?;
    let [low, _]: [u32; 2] = zerocopy::transmute!(status.st_ino);
    rustix::fs::FileType::from_raw_mode(status.st_mode).is_socket().then_some(low)
}

/// `patience` limits each later wait for an answer.
pub fn dial(address: SocketAddr, patience: Option<Duration>) -> Result<OwnedFd, Error> {
    let _undisturbed = Undisturbed::new();
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let dial = || {
        let socket = net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
        net::connect(&socket, &address)?;
        set_tcp_nodelay(&socket, true)?;
        set_socket_timeout(&socket, Timeout::Recv, patience)?;
        Ok(fcntl_dupfd_cloexec(&socket, OUT_OF_THE_WAY).unwrap_or(socket))
    };
    retry_on_intr(dial).or(Err(Error::Unreachable))
}

/// A frame is far smaller than a socket's buffer, which is empty, so it goes whole.
pub fn send(connection: BorrowedFd<'_>, frame: Frame, bytes: &[u8]) -> Result<(), Error> {
    let frame = Frame { length: bytes.len().try_into().or(Err(Error::Malformed))?, ..frame };
    let parts = [frame.as_bytes(), bytes].map(IoSlice::new);
    let sent =
        retry_on_intr(|| net::sendmsg(connection, &parts, &mut SendAncillaryBuffer::default(), SendFlags::NOSIGNAL));
    if sent == Ok(size_of::<Frame>() + bytes.len()) { Ok(()) } else { Err(Error::Lost) }
}

/// Puts the next frame's bytes at the start of `room`.
pub fn receive(connection: BorrowedFd<'_>, room: &mut [u8]) -> Result<Frame, Error> {
    let mut frame = Frame::default();
    fill(connection, frame.as_mut_bytes())?;
    fill(connection, room.get_mut(..frame.length.into()).ok_or(Error::Malformed)?)?;
    // The host wrote this, so it must not pass for an answer of the enclave's, such as that a semaphore exists.
    match Error::from_raw(frame.error) {
        _ if frame.error == 0 => Ok(frame),
        Some(Error::Forged) => Err(Error::Forged),
        _ => Err(Error::Lost),
    }
}

pub fn exchange(connection: BorrowedFd<'_>, kind: Kind, bytes: &[u8], answer: &mut [u8]) -> Result<(), Error> {
    send(connection, Frame { kind: kind.raw(), ..Frame::default() }, bytes)?;
    if usize::from(receive(connection, answer)?.length) == answer.len() { Ok(()) } else { Err(Error::Malformed) }
}

fn fill(connection: BorrowedFd<'_>, mut room: &mut [u8]) -> Result<(), Error> {
    while !room.is_empty() {
        match retry_on_intr(|| net::recv(connection, &mut *room, RecvFlags::empty())) {
            Ok((count @ 1.., _)) => room = &mut room[count..],
            _ => return Err(Error::Lost),
        }
    }
    Ok(())
}

//! Sending and receiving.

use core::mem::offset_of;

use cloister_abi::Timespec;

use super::{MAX_ADDRESS, length_of, read_address, write_address, write_length};
use crate::file::{Fd, IoVec, MAX_COUNT, OpenFile, Sink, Source};
use crate::prelude::*;
use crate::signal::Signal;
use crate::socket::{Incoming, Outgoing, Socket, control, net};
use crate::syscall::time::read_timeout;
use crate::time::Deadline;

/// Has `recvmmsg` wait only for the first message.
const MSG_WAITFORONE: u32 = 0x1_0000;
/// Marks the calls of 32-bit programs inside Linux. No program may pass it.
const MSG_CMSG_COMPAT: u32 = 1 << 31;

/// `struct msghdr`.
#[derive(Clone, Copy, FromBytes, IntoBytes)]
#[repr(C)]
pub struct Header {
    name: usize,
    name_length: i32,
    _padding: u32,
    vectors: usize,
    vector_count: usize,
    control: usize,
    control_length: usize,
    flags: u32,
    _end: u32,
}

/// `struct mmsghdr`.
#[repr(C)]
pub struct Counted {
    header: Header,
    length: i32,
}

const _: () = assert!(size_of::<Header>() == size_of::<net::msghdr>());
const _: () = assert!(size_of::<Counted>() == size_of::<net::mmsghdr>());

/// The field at `offset` in a structure.
fn field<T, F>(structure: UserPtr<T>, offset: usize) -> UserPtr<F> {
    structure.cast::<u8>().add(offset).cast()
}

impl Header {
    fn name_length(&self) -> SysResult {
        if self.name == 0 { Ok(0) } else { Ok(length_of(self.name_length)?.min(MAX_ADDRESS)) }
    }

    fn vectors(&self, task: &Task) -> Result<Vec<IoVec>> {
        require(self.vector_count <= linux::UIO_MAXIOV.widen(), Errno::EMSGSIZE)?;
        task.memory.read_iovecs(UserPtr::new(self.vectors), self.vector_count)
    }
}

/// The socket's file, for a call that takes a `struct msghdr`.
fn open_socket(task: &Task, fd: Fd, flags: u32) -> Result<Arc<OpenFile>> {
    require(flags & MSG_CMSG_COMPAT == 0, Errno::EINVAL)?;
    let file = task.file(fd)?;
    Socket::of(&file)?;
    Ok(file)
}

fn send(task: &Task, file: &OpenFile, source: &mut Source<'_>, mut message: Outgoing) -> SysResult {
    let (socket, flags) = (Socket::of(file)?, message.flags);
    let patience = file.patience(task, Events::WRITABLE, flags & net::MSG_DONTWAIT != 0);
    let result = socket.send(task, source, &mut message, patience);
    if result == Err(Errno::EPIPE) && socket.is_byte_stream() && flags & net::MSG_NOSIGNAL == 0 {
        task.raise(Signal::PIPE);
    }
    result
}

pub fn sys_sendto(
    task: &Task,
    fd: Fd,
    buffer: UserPtr<u8>,
    length: usize,
    flags: u32,
    address: UserPtr<u8>,
    address_length: i32,
) -> SysResult {
    let mut source = Source::user(&task.memory, buffer, length.min(MAX_COUNT))?;
    let file = open_socket(task, fd, 0)?;
    let to = address.non_null().map(|address| read_address(task, address, address_length)).transpose()?;
    send(task, &file, &mut source, Outgoing { to, flags, ..Outgoing::default() })
}

/// Sends what a `struct msghdr` describes. Gives the count, and whether that was all of it.
fn send_message(task: &Task, file: &OpenFile, header: UserPtr<Header>, flags: u32) -> Result<(usize, bool)> {
    let header = task.memory.read(header)?;
    let name = task.memory.read_vec(UserPtr::new(header.name), header.name_length()?)?;
    let vectors = header.vectors(task)?;
    let mut message = Outgoing { to: Some(name).filter(|name| !name.is_empty()), flags, ..Outgoing::default() };
    control::read(task, Socket::of(file)?, UserPtr::new(header.control), header.control_length, &mut message)?;
    let mut source = Source::vectored(&task.memory, &vectors);
    let length = source.remaining();
    send(task, file, &mut source, message).map(|count| (count, count == length))
}

pub fn sys_sendmsg(task: &Task, fd: Fd, header: UserPtr<Header>, flags: u32) -> SysResult {
    Ok(send_message(task, &*open_socket(task, fd, flags)?, header, flags)?.0)
}

pub fn sys_sendmmsg(task: &Task, fd: Fd, messages: UserPtr<Counted>, count: u32, flags: u32) -> SysResult {
    let (file, count) = (open_socket(task, fd, flags)?, count.min(linux::UIO_MAXIOV).widen());
    for index in 0..count {
        let entry = messages.add(index);
        let sent = send_message(task, &file, entry.cast(), flags).and_then(|(length, is_whole)| {
            write_length(task, field(entry, offset_of!(Counted, length)), length).map(|()| is_whole)
        });
        match sent {
            // Each message has the whole timeout.
            Ok(true) => task.forget_deadline(),
            Ok(false) => return Ok(index + 1),
            Err(error) => return require(index > 0, error).map(|()| index),
        }
    }
    Ok(count)
}

fn receive(task: &Task, file: &OpenFile, sink: &mut Sink<'_>, flags: u32, wants_sender: bool) -> Result<Incoming> {
    let patience = file.patience(task, Events::READABLE, flags & net::MSG_DONTWAIT != 0);
    Socket::of(file)?.receive(task, sink, flags, wants_sender, patience)
}

pub fn sys_recvfrom(
    task: &Task,
    fd: Fd,
    buffer: UserPtr<u8>,
    length: usize,
    flags: u32,
    sender: UserPtr<u8>,
    room: UserPtr<i32>,
) -> SysResult {
    let mut sink = Sink::user(&task.memory, buffer, length.min(MAX_COUNT))?;
    let wants_sender = sender.non_null().is_some();
    let incoming = receive(task, &*task.file(fd)?, &mut sink, flags, wants_sender)?;
    if wants_sender {
        write_address(task, &incoming.from, sender, room)?;
    }
    Ok(incoming.length)
}

/// Receives into what a `struct msghdr` describes, and brings that up to date.
fn receive_message(task: &Task, file: &OpenFile, at: UserPtr<Header>, flags: u32) -> SysResult {
    let header = task.memory.read(at)?;
    header.name_length()?;
    let vectors = header.vectors(task)?;
    let mut incoming = receive(task, file, &mut Sink::vectored(&task.memory, &vectors), flags, header.name != 0)?;
    let close_on_exec = flags & net::MSG_CMSG_CLOEXEC;
    let used =
        control::write(task, &mut incoming, UserPtr::new(header.control), header.control_length, close_on_exec != 0);
    if header.name != 0 {
        write_address(task, &incoming.from, UserPtr::new(header.name), field(at, offset_of!(Header, name_length)))?;
    }
    task.memory.write(field(at, offset_of!(Header, flags)), &(incoming.flags | close_on_exec))?;
    task.memory.write(field(at, offset_of!(Header, control_length)), &used)?;
    Ok(incoming.length)
}

pub fn sys_recvmsg(task: &Task, fd: Fd, header: UserPtr<Header>, flags: u32) -> SysResult {
    receive_message(task, &*open_socket(task, fd, flags)?, header, flags)
}

/// As on Linux, the timeout is looked at only after each message, so it ends no wait.
pub fn sys_recvmmsg(
    task: &Task,
    fd: Fd,
    messages: UserPtr<Counted>,
    count: u32,
    flags: u32,
    timeout: UserPtr<Timespec>,
) -> SysResult {
    let time = read_timeout(task, timeout)?;
    let deadline = time.map(|time| Deadline::after(task.kernel, time));
    let file = open_socket(task, fd, flags)?;
    let later_flags = if flags & MSG_WAITFORONE == 0 { flags } else { flags | net::MSG_DONTWAIT };
    let (mut done, mut left) = (0, time);
    while done < count.widen() && (done == 0 || left != Some(Duration::ZERO)) {
        let (entry, flags) = (messages.add(done), if done == 0 { flags } else { later_flags });
        let received = receive_message(task, &file, entry.cast(), flags & !MSG_WAITFORONE)
            .and_then(|length| write_length(task, field(entry, offset_of!(Counted, length)), length));
        if let Err(error) = received {
            require(done > 0, error)?;
            Socket::of(&file)?.report_later(error);
            break;
        }
        done += 1;
        left = deadline.map(|deadline| deadline.remaining(task.kernel));
        task.forget_deadline();
    }
    task.memory.write_optional(timeout, &left.unwrap_or_default().into())?;
    Ok(done)
}

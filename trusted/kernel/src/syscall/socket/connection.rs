//! Making, naming, connecting and configuring sockets.

use super::{length_of, read_address, write_address, write_length};
use crate::file::{Fd, OpenFile};
use crate::prelude::*;
use crate::socket::{Socket, net};
use crate::syscall::io::require_free_descriptor;

/// The bits of `socket`'s second argument that are the type. The rest are flags.
const KIND: u32 = 0xf;
/// No option has a longer value, so the rest of one is not read.
const MAX_OPTION: usize = 4096;

/// `SOCK_NONBLOCK` and `SOCK_CLOEXEC`, which have the values of the flags of `open`.
#[derive(Clone, Copy)]
struct Flags(u32);

impl Flags {
    fn new(flags: u32) -> Result<Self> {
        require(flags & !(linux::O_NONBLOCK | linux::O_CLOEXEC) == 0, Errno::EINVAL).map(|()| Self(flags))
    }

    fn open(self, socket: Socket) -> Arc<OpenFile> {
        OpenFile::new(socket, linux::O_RDWR | self.0)
    }

    fn close_on_exec(self) -> bool {
        self.0 & linux::O_CLOEXEC != 0
    }
}

pub fn sys_socket(task: &Task, family: u32, kind: u32, protocol: u32) -> SysResult {
    let flags = Flags::new(kind & !KIND)?;
    task.install(flags.open(Socket::create(task, family, kind & KIND, protocol)?), flags.close_on_exec())
}

pub fn sys_socketpair(task: &Task, family: u32, kind: u32, protocol: u32, out: UserPtr<Fd>) -> SysResult {
    let flags = Flags::new(kind & !KIND)?;
    let pair = Socket::pair(task, family, kind & KIND, protocol)?;
    task.install_pair(pair.map(|socket| flags.open(socket)), flags.close_on_exec(), out)
}

pub fn sys_bind(task: &Task, fd: Fd, address: UserPtr<u8>, length: i32) -> SysResult {
    Socket::of(&*task.file(fd)?)?.protocol().bind(task, &read_address(task, address, length)?).map(|()| 0)
}

pub fn sys_listen(task: &Task, fd: Fd, backlog: u32) -> SysResult {
    Socket::of(&*task.file(fd)?)?.listen(task, backlog).map(|()| 0)
}

pub fn sys_accept(task: &Task, fd: Fd, out: UserPtr<u8>, room: UserPtr<i32>) -> SysResult {
    sys_accept4(task, fd, out, room, 0)
}

pub fn sys_accept4(task: &Task, fd: Fd, out: UserPtr<u8>, room: UserPtr<i32>, flags: u32) -> SysResult {
    let (file, flags) = (task.file(fd)?, Flags::new(flags)?);
    let listener = Socket::of(&file)?;
    // A server that is out of descriptors must find the connection still waiting once it has freed one.
    require_free_descriptor(task)?;
    let (socket, peer) = listener.accept(task, file.patience(task, Events::READABLE, false))?;
    if out.non_null().is_some() {
        write_address(task, &peer, out, room)?;
    }
    task.install(flags.open(socket), flags.close_on_exec())
}

pub fn sys_connect(task: &Task, fd: Fd, address: UserPtr<u8>, length: i32) -> SysResult {
    let (file, address) = (task.file(fd)?, read_address(task, address, length)?);
    Socket::of(&file)?.connect(task, &address, file.patience(task, Events::WRITABLE, false)).map(|()| 0)
}

pub fn sys_shutdown(task: &Task, fd: Fd, how: u32) -> SysResult {
    let file = task.file(fd)?;
    let protocol = Socket::of(&file)?.protocol();
    require(how <= net::SHUT_RDWR, Errno::EINVAL)?;
    protocol.shutdown(task, how != net::SHUT_WR, how != net::SHUT_RD).map(|()| 0)
}

pub fn sys_getsockname(task: &Task, fd: Fd, out: UserPtr<u8>, room: UserPtr<i32>) -> SysResult {
    write_address(task, &Socket::of(&*task.file(fd)?)?.protocol().local_address(task)?, out, room).map(|()| 0)
}

pub fn sys_getpeername(task: &Task, fd: Fd, out: UserPtr<u8>, room: UserPtr<i32>) -> SysResult {
    write_address(task, &Socket::of(&*task.file(fd)?)?.protocol().peer_address(task)?, out, room).map(|()| 0)
}

pub fn sys_getsockopt(task: &Task, fd: Fd, level: u32, name: u32, out: UserPtr<u8>, length: UserPtr<i32>) -> SysResult {
    let file = task.file(fd)?;
    let (socket, room) = (Socket::of(&file)?, length_of(task.memory.read(length)?)?);
    let value = socket.option(task, level, name, room)?;
    if (level, name) == (net::SOL_SOCKET, net::SO_PEERGROUPS) && value.len() > room {
        return write_length(task, length, value.len()).and(Err(Errno::ERANGE));
    }
    let kept = &value[..value.len().min(room)];
    task.memory.write_slice(out, kept)?;
    write_length(task, length, kept.len()).map(|()| 0)
}

pub fn sys_setsockopt(task: &Task, fd: Fd, level: u32, name: u32, value: UserPtr<u8>, length: i32) -> SysResult {
    let file = task.file(fd)?;
    let (socket, value) = (Socket::of(&file)?, task.memory.read_vec(value, length_of(length)?.min(MAX_OPTION))?);
    socket.set_option(task, level, name, &value).map(|()| 0)
}

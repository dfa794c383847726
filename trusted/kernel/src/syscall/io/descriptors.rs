//! Making, copying, adjusting and closing descriptors.

use cloister_abi::FileKind;
use cloister_abi::linux::ioctl;

use crate::file::{Fd, OpenFile, Owner};
use crate::fs::locks::{self, leases};
use crate::fs::{notify, seals};
use crate::prelude::*;
use crate::signal::Signal;
use crate::stream::{self, EventCounter, PipeEnd};
use crate::syscall::Argument;

const CLOSE_RANGE_UNSHARE: u32 = 2;
const CLOSE_RANGE_CLOEXEC: u32 = 4;

/// For a call that must do nothing unless it can then have a descriptor.
pub fn require_free_descriptor(task: &Task) -> Result<()> {
    require(task.files().next_free() < task.descriptor_limit(), Errno::EMFILE)
}

pub fn sys_close(task: &Task, fd: Fd) -> SysResult {
    task.files().close(fd).map(|()| 0)
}

pub fn sys_close_range(task: &Task, first: u32, last: u32, flags: u32) -> SysResult {
    require(flags & !(CLOSE_RANGE_UNSHARE | CLOSE_RANGE_CLOEXEC) == 0 && first <= last, Errno::EINVAL)?;
    if flags & CLOSE_RANGE_UNSHARE != 0 {
        task.unshare_files();
    }
    let range = first.widen()..last.widen() + 1;
    if flags & CLOSE_RANGE_CLOEXEC != 0 {
        task.files().close_range_on_exec(range);
    } else {
        task.files().close_range(range);
    }
    Ok(0)
}

pub fn sys_dup(task: &Task, fd: Fd) -> SysResult {
    task.install(task.files().get(fd)?, false)
}

pub fn sys_dup2(task: &Task, old: Fd, new: Fd) -> SysResult {
    if old == new { task.files().get(old).and_then(|_| new.index()) } else { sys_dup3(task, old, new, 0) }
}

pub fn sys_dup3(task: &Task, old: Fd, new: Fd, flags: u32) -> SysResult {
    require(flags & !linux::O_CLOEXEC == 0 && old != new, Errno::EINVAL)?;
    let (files, index) = (task.files(), new.index()?);
    require(index < task.descriptor_limit(), Errno::EBADF)?;
    files.replace(index, files.get(old)?, flags != 0);
    Ok(index)
}

pub fn sys_fcntl(task: &Task, fd: Fd, command: u32, argument: usize) -> SysResult {
    let (file, number) = (task.files().get(fd)?, u32::from_register(argument));
    match command {
        linux::F_DUPFD | linux::F_DUPFD_CLOEXEC => {
            require(number.widen() < task.descriptor_limit(), Errno::EINVAL)?;
            task.files().insert(file, command == linux::F_DUPFD_CLOEXEC, number.widen()..task.descriptor_limit())
        }
        linux::F_GETFD => task.files().close_on_exec(fd).map(usize::from),
        linux::F_SETFD => task.files().set_close_on_exec(fd, number & linux::FD_CLOEXEC != 0).map(|()| 0),
        linux::F_GETFL => Ok(file.flags().widen()),
        _ if file.is_path() => Err(Errno::EBADF),
        linux::F_SETFL => file.set_status_flags(task, fd, number).map(|()| 0),
        linux::F_GETLK
        | linux::F_SETLK
        | linux::F_SETLKW
        | linux::F_OFD_GETLK
        | linux::F_OFD_SETLK
        | linux::F_OFD_SETLKW => locks::fcntl(task, &file, command, argument),
        linux::F_GETLEASE => Ok(leases::get(task, &file)),
        linux::F_SETLEASE => leases::set(task, fd, &file, number).map(|()| 0),
        linux::F_NOTIFY => notify::signals::request(task, fd, &file, number).map(|()| 0),
        linux::F_ADD_SEALS | linux::F_GET_SEALS => seals::fcntl(task, &file, command, argument),
        linux::F_GETPIPE_SZ => Ok(file.downcast::<PipeEnd>().ok_or(Errno::EBADF)?.capacity()),
        linux::F_SETPIPE_SZ => file.downcast::<PipeEnd>().ok_or(Errno::EBADF)?.set_capacity(task, number),
        linux::F_GETSIG => Ok(file.io_signal().map_or(0, Signal::number).widen()),
        linux::F_SETSIG => Signal::optional(number).map(|signal| file.set_io_signal(signal)).map(|()| 0),
        linux::F_GETOWN => Ok(match file.owner() {
            Owner::Thread(id) | Owner::Process(id) => id.widen(),
            Owner::Group(id) => id.widen().wrapping_neg(),
        }),
        linux::F_SETOWN => file.choose_owner(task, Owner::from_number(number.cast_signed())?),
        linux::F_GETOWN_EX => {
            let owner = match file.owner() {
                Owner::Thread(id) => [linux::F_OWNER_TID, id],
                Owner::Process(id) => [linux::F_OWNER_PID, id],
                Owner::Group(id) => [linux::F_OWNER_PGRP, id],
            };
            task.memory.write(UserPtr::new(argument), &owner).map(|()| 0)
        }
        linux::F_SETOWN_EX => match task.memory.read(UserPtr::<[u32; 2]>::new(argument))? {
            [linux::F_OWNER_TID, id] => file.choose_owner(task, Owner::Thread(id)),
            [linux::F_OWNER_PID, id] => file.choose_owner(task, Owner::Process(id)),
            [linux::F_OWNER_PGRP, id] => file.choose_owner(task, Owner::Group(id)),
            _ => Err(Errno::EINVAL),
        },
        _ => Err(Errno::EINVAL),
    }
}

pub fn sys_ioctl(task: &Task, fd: Fd, request: u32, argument: usize) -> SysResult {
    let (file, value) = (task.file(fd)?, UserPtr::<i32>::new(argument));
    match request {
        ioctl::FIOCLEX | ioctl::FIONCLEX => task.files().set_close_on_exec(fd, request == ioctl::FIOCLEX)?,
        ioctl::FIONBIO => file.change_flags(linux::O_NONBLOCK, if task.memory.read(value)? == 0 { 0 } else { !0 }),
        ioctl::FIOASYNC => {
            let on = task.memory.read(value)? != 0;
            require(!on || file.inner().sends_signals(), Errno::ENOTTY)?;
            file.set_async(task, fd, on);
        }
        ioctl::FIONREAD if file.inner().seekable() => {
            let metadata = file.stat(task)?;
            require(metadata.kind() == FileKind::Regular, Errno::ENOTTY)?;
            let unread = metadata.size.wrapping_sub(file.seek(task, 0, linux::SEEK_CUR)?);
            task.memory.write(value, &i32::from_register(unread.widen()))?;
        }
        _ => return file.inner().ioctl(task, &file, request, argument),
    }
    Ok(0)
}

pub fn sys_pipe(task: &Task, out: UserPtr<Fd>) -> SysResult {
    sys_pipe2(task, out, 0)
}

pub fn sys_pipe2(task: &Task, out: UserPtr<Fd>, flags: u32) -> SysResult {
    require(flags & !(linux::O_CLOEXEC | linux::O_NONBLOCK | linux::O_DIRECT) == 0, Errno::EINVAL)?;
    task.install_pair(stream::new_pipe(task, flags), flags & linux::O_CLOEXEC != 0, out)
}

pub fn sys_eventfd(task: &Task, count: u32) -> SysResult {
    sys_eventfd2(task, count, 0)
}

pub fn sys_eventfd2(task: &Task, count: u32, flags: u32) -> SysResult {
    require(flags & !(linux::EFD_CLOEXEC | linux::EFD_NONBLOCK | linux::EFD_SEMAPHORE) == 0, Errno::EINVAL)?;
    let counter = EventCounter::new(count, flags & linux::EFD_SEMAPHORE != 0);
    task.install(OpenFile::new(counter, linux::O_RDWR | flags & linux::O_NONBLOCK), flags & linux::EFD_CLOEXEC != 0)
}

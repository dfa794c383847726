//! POSIX message queues.

use cloister_abi::Timespec;
use cloister_hostcall::system::Clock;

use super::io::require_free_descriptor;
use super::syscall_table;
use super::time::{SigEvent, read_timeout};
use crate::file::{Fd, OpenFile, Patience};
use crate::ipc::posix::{Message, Notice, PRIORITIES, Queue, QueueFile, Shape, USUAL};
use crate::prelude::*;
use crate::signal::Signal;
use crate::socket::Socket;
use crate::socket::netlink::Reply;
use crate::time::Deadline;

syscall_table! {
    __NR_mq_open => partial(sys_mq_open, "The queues are not listed in /dev/mqueue."),
    __NR_mq_unlink => full(sys_mq_unlink),
    __NR_mq_timedsend => full(sys_mq_timedsend),
    __NR_mq_timedreceive => full(sys_mq_timedreceive),
    __NR_mq_notify => full(sys_mq_notify),
    __NR_mq_getsetattr => full(sys_mq_getsetattr),
}

/// `struct mq_attr`.
#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Attributes {
    flags: u64,
    shape: Shape,
    count: usize,
    unused: [u64; 4],
}

fn queue_of(file: &OpenFile) -> Result<&Queue> {
    Ok(&file.downcast::<QueueFile>().ok_or(Errno::EBADF)?.0)
}

fn read_deadline(task: &Task, time: UserPtr<Timespec>) -> Result<Option<Deadline>> {
    Ok(read_timeout(task, time)?.map(|time| Deadline { clock: Clock::Realtime, time }))
}

fn patience(file: &OpenFile, deadline: Option<Deadline>) -> Patience {
    if file.flags() & linux::O_NONBLOCK != 0 {
        Patience::None
    } else {
        deadline.map_or(Patience::Forever, Patience::Until)
    }
}

fn sys_mq_open(task: &Task, name: UserPtr<u8>, flags: u32, mode: u32, attributes: UserPtr<Attributes>) -> SysResult {
    let shape = task.memory.read_optional(attributes)?.map_or(USUAL, |attributes| attributes.shape);
    let name = task.memory.read_path(name)?;
    // A call that can get no descriptor must make no queue.
    require_free_descriptor(task)?;
    task.install(task.kernel.ipc.posix.open(task, &name, flags, mode, shape)?, true)
}

fn sys_mq_unlink(task: &Task, name: UserPtr<u8>) -> SysResult {
    task.kernel.ipc.posix.unlink(task, &task.memory.read_path(name)?).map(|()| 0)
}

fn sys_mq_timedsend(
    task: &Task,
    fd: Fd,
    text: UserPtr<u8>,
    length: usize,
    priority: u32,
    time: UserPtr<Timespec>,
) -> SysResult {
    let deadline = read_deadline(task, time)?;
    require(priority < PRIORITIES, Errno::EINVAL)?;
    let file = task.file(fd)?;
    let queue = queue_of(&file)?;
    require(file.writable(), Errno::EBADF)?;
    require(length <= queue.shape.longest, Errno::EMSGSIZE)?;
    let message = Message { priority, text: task.memory.read_vec(text, length)? };
    queue.send(task, message, patience(&file, deadline)).map(|()| 0)
}

fn sys_mq_timedreceive(
    task: &Task,
    fd: Fd,
    text: UserPtr<u8>,
    room: usize,
    priority: UserPtr<u32>,
    time: UserPtr<Timespec>,
) -> SysResult {
    let (deadline, file) = (read_deadline(task, time)?, task.file(fd)?);
    let queue = queue_of(&file)?;
    require(file.readable(), Errno::EBADF)?;
    require(room >= queue.shape.longest, Errno::EMSGSIZE)?;
    let message = queue.receive(task, patience(&file, deadline))?;
    task.memory.write_optional(priority, &message.priority)?;
    task.memory.write_slice(text, &message.text).map(|()| message.text.len())
}

fn sys_mq_notify(task: &Task, fd: Fd, event: UserPtr<SigEvent>) -> SysResult {
    let notice = task.memory.read_optional(event)?.map(|event| match event.kind {
        linux::SIGEV_NONE => Ok(Notice::None),
        linux::SIGEV_SIGNAL => Ok(Notice::Signal(Signal::optional(event.signal)?, event.value)),
        // The value points to the message, and the signal's field holds the socket.
        linux::SIGEV_THREAD => {
            let cookie = task.memory.read(UserPtr::new(event.value.widen()))?;
            let socket = task.file(Fd(event.signal.cast_signed()))?;
            Ok(Notice::Thread(Reply::reserve(task, Socket::of(&socket)?)?, cookie))
        }
        _ => Err(Errno::EINVAL),
    });
    let (notice, file) = (notice.transpose()?, task.file(fd)?);
    queue_of(&file)?.register(task, notice).map(|()| 0)
}

fn sys_mq_getsetattr(task: &Task, fd: Fd, new: UserPtr<Attributes>, old: UserPtr<Attributes>) -> SysResult {
    let new_flags = task.memory.read_optional(new)?.map(|new| new.flags);
    require(new_flags.is_none_or(|flags| flags & !u64::from(linux::O_NONBLOCK) == 0), Errno::EINVAL)?;
    let file = task.file(fd)?;
    let (queue, flags) = (queue_of(&file)?, (file.flags() & linux::O_NONBLOCK).into());
    if let Some(new_flags) = new_flags {
        file.change_flags(linux::O_NONBLOCK, if new_flags == 0 { 0 } else { linux::O_NONBLOCK });
    }
    let attributes = Attributes { flags, shape: queue.shape, count: queue.count(), ..Attributes::default() };
    task.memory.write_optional(old, &attributes).map(|()| 0)
}

//! System V shared memory, semaphores and message queues.

use cloister_abi::Timespec;

use super::{Argument, syscall_table};
use crate::ipc::messages::{LONGEST, Message, Request};
use crate::ipc::semaphores::{MOST_OPERATIONS, Need, Operation, Question};
use crate::ipc::{Id, Key, Kind, Lookup, Table};
use crate::prelude::*;

syscall_table! {
    __NR_shmget => partial(sys_shmget, "`SHM_HUGETLB` gives ENOMEM."),
    __NR_shmat => full(sys_shmat),
    __NR_shmdt => full(sys_shmdt),
    __NR_shmctl => partial(sys_shmctl, "`SHM_LOCK` gives ENOMEM. Resident pages are not counted. Only `shmat` and `shmdt` set the last user and the times."),
    __NR_semget => full(sys_semget),
    __NR_semop => full(sys_semop),
    __NR_semtimedop => full(sys_semtimedop),
    __NR_semctl => full(sys_semctl),
    __NR_msgget => full(sys_msgget),
    __NR_msgsnd => full(sys_msgsnd),
    __NR_msgrcv => full(sys_msgrcv),
    __NR_msgctl => full(sys_msgctl),
}

const IPC_RMID: u32 = 0;
const IPC_SET: u32 = 1;
const IPC_STAT: u32 = 2;
const IPC_INFO: u32 = 3;

fn from_id(id: Id) -> usize {
    id.cast_unsigned().widen()
}

/// Carries out `IPC_STAT`, or one of the forms that take an index and return the id.
fn report_status<T: Kind>(task: &Task, table: &Table<T>, number: i32, lookup: Lookup, out: usize) -> SysResult {
    let (id, status) = table.status(task, number, lookup)?;
    task.memory.write(UserPtr::new(out), &status)?;
    Ok(if matches!(lookup, Lookup::Id) { 0 } else { from_id(id) })
}

/// Carries out `IPC_INFO` or one of its kin, which return the highest index in use.
fn report_info(task: &Task, (highest, info): (usize, impl IntoBytes + Immutable), out: usize) -> SysResult {
    task.memory.write(UserPtr::new(out), &info).map(|()| highest)
}

fn sys_shmget(task: &Task, key: Key, size: usize, flags: u32) -> SysResult {
    task.kernel.ipc.segments.get(task, key, size, flags).map(from_id)
}

fn sys_shmat(task: &Task, id: Id, address: usize, flags: u32) -> SysResult {
    task.kernel.ipc.segments.attach(task, id, address, flags)
}

fn sys_shmdt(task: &Task, address: usize) -> SysResult {
    task.kernel.ipc.segments.detach(task, address).map(|()| 0)
}

fn sys_shmctl(task: &Task, id: Id, command: u32, buffer: usize) -> SysResult {
    const SHM_LOCK: u32 = 11;
    const SHM_UNLOCK: u32 = 12;
    const SHM_STAT: u32 = 13;
    const SHM_INFO: u32 = 14;
    const SHM_STAT_ANY: u32 = 15;
    let segments = &task.kernel.ipc.segments;
    require(id >= 0, Errno::EINVAL)?;
    match command {
        IPC_RMID => segments.destroy(task, id).map(|()| 0),
        IPC_SET => segments.configure(task, id, &task.memory.read(UserPtr::new(buffer))?).map(|()| 0),
        IPC_STAT => report_status(task, segments, id, Lookup::Id, buffer),
        SHM_STAT => report_status(task, segments, id, Lookup::Index, buffer),
        SHM_STAT_ANY => report_status(task, segments, id, Lookup::AnyIndex, buffer),
        IPC_INFO => report_info(task, segments.limits(), buffer),
        SHM_INFO => report_info(task, segments.usage(), buffer),
        SHM_LOCK | SHM_UNLOCK => segments.lock_in_memory(task, id, command == SHM_LOCK).map(|()| 0),
        _ => Err(Errno::EINVAL),
    }
}

fn sys_semget(task: &Task, key: Key, count: u32, flags: u32) -> SysResult {
    task.kernel.ipc.semaphores.get(task, key, count.widen(), flags).map(from_id)
}

fn sys_semop(task: &Task, id: Id, operations: UserPtr<Operation>, count: u32) -> SysResult {
    sys_semtimedop(task, id, operations, count, UserPtr::new(0))
}

fn sys_semtimedop(task: &Task, id: Id, from: UserPtr<Operation>, count: u32, timeout: UserPtr<Timespec>) -> SysResult {
    let (timeout, count) = (task.memory.read_optional(timeout)?, count.widen());
    require(count <= MOST_OPERATIONS, Errno::E2BIG)?;
    require(count > 0, Errno::EINVAL)?;
    // Nearly every call is short, and is spared an allocation.
    let (mut few, mut many) = ([Operation::default(); 8], Vec::new());
    let operations = few.get_mut(..count).unwrap_or_else(|| {
        many.resize(count, Operation::default());
        &mut many
    });
    task.memory.read_slice(from, operations)?;
    match task.kernel.ipc.semaphores.operate(task, id, operations, timeout.map(Timespec::to_duration).transpose()?) {
        Err(Errno::ETIMEDOUT) => Err(Errno::EAGAIN),
        Err(Errno::ERESTARTSYS) => Err(Errno::EINTR),
        result => result.map(|()| 0),
    }
}

fn sys_semctl(task: &Task, id: Id, index: i32, command: u32, argument: usize) -> SysResult {
    const GETPID: u32 = 11;
    const GETVAL: u32 = 12;
    const GETALL: u32 = 13;
    const GETNCNT: u32 = 14;
    const GETZCNT: u32 = 15;
    const SETVAL: u32 = 16;
    const SETALL: u32 = 17;
    const SEM_STAT: u32 = 18;
    const SEM_INFO: u32 = 19;
    const SEM_STAT_ANY: u32 = 20;
    let sets = &task.kernel.ipc.semaphores;
    require(id >= 0, Errno::EINVAL)?;
    match command {
        IPC_RMID => sets.destroy(task, id).map(|()| 0),
        IPC_SET => sets.configure(task, id, &task.memory.read(UserPtr::new(argument))?).map(|()| 0),
        IPC_STAT => report_status(task, sets, id, Lookup::Id, argument),
        SEM_STAT => report_status(task, sets, id, Lookup::Index, argument),
        SEM_STAT_ANY => report_status(task, sets, id, Lookup::AnyIndex, argument),
        IPC_INFO | SEM_INFO => report_info(task, sets.info(command == SEM_INFO), argument),
        GETPID => sets.ask(task, id, index, Question::Process),
        GETVAL => sets.ask(task, id, index, Question::Value),
        GETNCNT => sets.ask(task, id, index, Question::Waiters(Need::More)),
        GETZCNT => sets.ask(task, id, index, Question::Waiters(Need::Zero)),
        GETALL => task.memory.write_slice(UserPtr::new(argument), &sets.values(task, id)?).map(|()| 0),
        SETVAL => sets.set_value(task, id, index, i32::from_register(argument)).map(|()| 0),
        SETALL => sets.set_values(task, id, UserPtr::new(argument)).map(|()| 0),
        _ => Err(Errno::EINVAL),
    }
}

/// `SA_RESTART` does not apply to the calls on message queues.
fn never_restarted(error: Errno) -> Errno {
    if error == Errno::ERESTARTSYS { Errno::ERESTARTNOHAND } else { error }
}

fn sys_msgget(task: &Task, key: Key, flags: u32) -> SysResult {
    task.kernel.ipc.messages.get(task, key, flags).map(from_id)
}

/// `buffer` holds the type, and then the text.
fn sys_msgsnd(task: &Task, id: Id, buffer: UserPtr<i64>, length: usize, flags: u32) -> SysResult {
    let kind = task.memory.read(buffer)?;
    require(length <= LONGEST && id >= 0 && kind > 0, Errno::EINVAL)?;
    let message = Message { kind, text: task.memory.read_vec(buffer.add(1).cast(), length)? };
    task.kernel.ipc.messages.send(task, id, message, flags).map(|()| 0).map_err(never_restarted)
}

fn sys_msgrcv(task: &Task, id: Id, buffer: UserPtr<i64>, room: usize, kind: i64, flags: u32) -> SysResult {
    require(isize::try_from(room).is_ok(), Errno::EINVAL)?;
    let request = Request { kind, room, flags };
    let mut message = task.kernel.ipc.messages.receive(task, id, request).map_err(never_restarted)?;
    message.text.truncate(room);
    task.memory.write(buffer, &message.kind)?;
    task.memory.write_slice(buffer.add(1).cast(), &message.text).map(|()| message.text.len())
}

fn sys_msgctl(task: &Task, id: Id, command: u32, buffer: usize) -> SysResult {
    const MSG_STAT: u32 = 11;
    const MSG_INFO: u32 = 12;
    const MSG_STAT_ANY: u32 = 13;
    let queues = &task.kernel.ipc.messages;
    require(id >= 0, Errno::EINVAL)?;
    match command {
        IPC_RMID => queues.destroy(task, id).map(|()| 0),
        IPC_SET => queues.configure(task, id, &task.memory.read(UserPtr::new(buffer))?).map(|()| 0),
        IPC_STAT => report_status(task, queues, id, Lookup::Id, buffer),
        MSG_STAT => report_status(task, queues, id, Lookup::Index, buffer),
        MSG_STAT_ANY => report_status(task, queues, id, Lookup::AnyIndex, buffer),
        IPC_INFO | MSG_INFO => report_info(task, queues.info(command == MSG_INFO), buffer),
        _ => Err(Errno::EINVAL),
    }
}

//! The socket calls.

mod connection;
mod transfer;

use super::syscall_table;
use crate::prelude::*;

syscall_table! {
    __NR_socket => full(connection::sys_socket),
    __NR_socketpair => full(connection::sys_socketpair),
    __NR_bind => full(connection::sys_bind),
    __NR_listen => full(connection::sys_listen),
    __NR_accept => full(connection::sys_accept),
    __NR_accept4 => full(connection::sys_accept4),
    __NR_connect => partial(connection::sys_connect, "The Unix sockets of host programs cannot be reached."),
    __NR_shutdown => full(connection::sys_shutdown),
    __NR_getsockname => full(connection::sys_getsockname),
    __NR_getpeername => full(connection::sys_getpeername),
    __NR_getsockopt => partial(connection::sys_getsockopt, "There are no filters, security labels or pidfd options."),
    __NR_setsockopt => partial(connection::sys_setsockopt, "There are no filters, security labels or pidfd options."),
    __NR_sendto => partial(transfer::sys_sendto, "Unix sockets have no urgent data."),
    __NR_sendmsg => partial(transfer::sys_sendmsg, "Unix sockets have no urgent data."),
    __NR_sendmmsg => partial(transfer::sys_sendmmsg, "Unix sockets have no urgent data."),
    __NR_recvfrom => partial(transfer::sys_recvfrom, "With MSG_PEEK, MSG_WAITALL waits only for the first byte."),
    __NR_recvmsg => partial(transfer::sys_recvmsg, "With MSG_PEEK, MSG_WAITALL waits only for the first byte."),
    __NR_recvmmsg => partial(transfer::sys_recvmmsg, "With MSG_PEEK, MSG_WAITALL waits only for the first byte."),
}

/// The size of `struct sockaddr_storage`.
const MAX_ADDRESS: usize = 128;

/// A length that the program gave as an `int`.
fn length_of(length: i32) -> SysResult {
    usize::try_from(length).map_err(|_| Errno::EINVAL)
}

fn read_address(task: &Task, address: UserPtr<u8>, length: i32) -> Result<Vec<u8>> {
    let length = length_of(length)?;
    require(length <= MAX_ADDRESS, Errno::EINVAL)?;
    task.memory.read_vec(address, length)
}

/// Stores as much of `address` as `room` says there is room for, and puts its whole length in `room`.
fn write_address(task: &Task, address: &[u8], out: UserPtr<u8>, room: UserPtr<i32>) -> Result<()> {
    let kept = address.len().min(length_of(task.memory.read(room)?)?);
    task.memory.write_slice(out, &address[..kept])?;
    write_length(task, room, address.len())
}

fn write_length(task: &Task, out: UserPtr<i32>, length: usize) -> Result<()> {
    task.memory.write(out, &i32::try_from(length).map_err(|_| Errno::EOVERFLOW)?)
}

//! The functions of `<sys/sem.h>`. Those are system calls, so they check in Linux's order, and a bad pointer is `EFAULT`.
//!
//! # Safety
//! Where a pointer leads to memory, that memory is the caller's to read or write, and is aligned as C requires.

use core::ffi::{c_int, c_void};
use core::slice;

use cloister_abi::Errno;
use cloister_sem_client::{Client, Deadline, Error, Operation, Restart, SetStatus, Wait, limit};
use libc::{key_t, semid_ds, seminfo, timespec};

use crate::posix::duration;
use crate::process::{check_readable, check_writable};
use crate::service::client;
use crate::waiting::{self, Manner};
use crate::{Failure, INVALID, Result, status};

pub unsafe extern "C" fn semget(key: key_t, members: c_int, flags: c_int) -> c_int {
    client().and_then(|client| Ok(client.get_set(key, members, flags)?)).unwrap_or_else(|failure| failure.report(-1))
}

pub unsafe extern "C" fn semop(id: c_int, operations: *const Operation, count: u32) -> c_int {
    // SAFETY: Both have the same rules.
    unsafe { semtimedop(id, operations, count, core::ptr::null()) }
}

/// Linux, too, ignores the upper half of C's `count`.
pub unsafe extern "C" fn semtimedop(
    id: c_int,
    operations: *const Operation,
    count: u32,
    limit: *const timespec,
) -> c_int {
    let operate = || {
        // SAFETY: The caller gives a time, if anything.
        let time = (!limit.is_null()).then(|| unsafe { borrow(limit, 1) }).transpose()?;
        let operations = match count as usize {
            0 => return Err(INVALID),
            // SAFETY: The caller gives that many.
            count @ ..=limit::OPERATIONS => unsafe { borrow(operations, count) }?,
            _ => return Err(Error::TooMany.into()),
        };
        let deadline = time.map(|time| duration(&time[0])?.map(Deadline::after).ok_or(INVALID)).transpose()?;
        let manner = Manner { deadline, restart: Restart::No, is_cancellable: false };
        match waiting::finish(client()?, Wait::operate(id, operations)?, manner) {
            Err(Error::TimedOut) => Err(Failure(Errno::EAGAIN)),
            outcome => Ok(outcome?),
        }
    };
    status(operate())
}

/// `argument` is C's `union semun`. On x86-64 it arrives as a fixed argument does, and is junk if `command` takes none.
pub unsafe extern "C" fn semctl(id: c_int, number: c_int, command: c_int, argument: *mut c_void) -> c_int {
    // SAFETY: Both have the same rules.
    unsafe { control(id, number, command, argument) }.map_or_else(|failure| failure.report(-1), u32::cast_signed)
}

unsafe fn control(id: c_int, number: c_int, command: c_int, argument: *mut c_void) -> Result<u32> {
    if id < 0 {
        return Err(INVALID);
    }
    let client = client()?;
    // SAFETY: In each arm, the argument leads to what that command takes.
    unsafe {
        match command {
            libc::GETVAL => return Ok(client.member(id, number)?.value),
            libc::GETPID => return Ok(client.member(id, number)?.process),
            libc::GETNCNT => return Ok(client.member(id, number)?.awaiting_increase),
            libc::GETZCNT => return Ok(client.member(id, number)?.awaiting_zero),
            libc::GETALL => store(argument.cast(), client.values(id, &mut [0; _])?)?,
            #[expect(clippy::cast_possible_truncation, reason = "the union's `int` is its lower half")]
            libc::SETVAL => client.assign_one(id, number, (argument.addr() as u32).cast_signed())?,
            libc::SETALL => assign_all(client, id, argument.cast())?,
            libc::IPC_STAT => store(argument.cast(), &[describe(client.set_status(id)?)])?,
            libc::IPC_SET => {
                let wanted = borrow::<semid_ds>(argument.cast(), 1)?[0].sem_perm;
                client.change_owner(id, wanted.uid, wanted.gid, wanted.mode.into())?;
            }
            libc::IPC_RMID => client.remove_set(id)?,
            libc::SEM_STAT | libc::SEM_STAT_ANY => {
                let id = client.set_at(id)?;
                let status = if command == libc::SEM_STAT { client.set_status(id) } else { client.any_set_status(id) };
                store(argument.cast(), &[describe(status?)])?;
                return Ok(id.cast_unsigned());
            }
            libc::IPC_INFO | libc::SEM_INFO => {
                let usage = client.set_usage()?;
                let mut info = limits();
                if command == libc::SEM_INFO {
                    (info.semusz, info.semaem) = (usage.sets.cast_signed(), usage.members.cast_signed());
                }
                store(argument.cast(), &[info])?;
                return Ok(usage.highest);
            }
            _ => return Err(INVALID),
        }
    }
    Ok(0)
}

/// Linux finds the set and checks the caller's rights before it reads the values.
unsafe fn assign_all(client: &Client, id: c_int, values: *const u16) -> Result {
    let mut readable = Ok(());
    // SAFETY: The caller gives a value for each member.
    let read = |count| unsafe { borrow(values, count) }.inspect_err(|&fault| readable = Err(fault)).unwrap_or_default();
    let assigned = client.assign_all(id, read);
    readable.and_then(|()| Ok(assigned?))
}

fn describe(status: SetStatus) -> semid_ds {
    // SAFETY: It is all integers.
    let mut out: semid_ds = unsafe { core::mem::zeroed() };
    let rights = &mut out.sem_perm;
    (rights.__key, rights.mode) = (status.key, (status.mode & 0o777) as u16);
    (rights.uid, rights.gid) = (status.user, status.group);
    (rights.cuid, rights.cgid) = (status.creator_user, status.creator_group);
    (out.sem_otime, out.sem_ctime) = (status.operated.into(), status.changed.into());
    out.sem_nsems = status.members.into();
    out
}

fn limits() -> seminfo {
    /// Linux reports this size of a structure that it no longer has.
    const UNDO_SIZE: c_int = 20;
    let [sets, members, operations] =
        [limit::SHARED, limit::MEMBERS, limit::OPERATIONS].map(|limit| limit.try_into().unwrap_or(c_int::MAX));
    let (total, largest) = (sets * members, limit::MEMBER_VALUE.into());
    seminfo {
        semmap: total,
        semmni: sets,
        semmns: total,
        semmnu: total,
        semmsl: members,
        semopm: operations,
        semume: operations,
        semusz: UNDO_SIZE,
        semvmx: largest,
        semaem: largest,
    }
}

unsafe fn borrow<'a, T>(start: *const T, count: usize) -> Result<&'a [T]> {
    // SAFETY: The memory is there, and the caller answers for the rest.
    check_readable(start, count).map(|()| unsafe { slice::from_raw_parts(start, count) })
}

unsafe fn store<T>(start: *mut T, values: &[T]) -> Result {
    // SAFETY: The memory is there, and the caller answers for the rest.
    check_writable(start, values.len())
        .map(|()| unsafe { start.copy_from_nonoverlapping(values.as_ptr(), values.len()) })
}

//! The memory that a call touches beyond what its row states: where the address, the size or the direction is itself in memory
//! or in a command.

use core::ops::RangeInclusive;

use linux_raw_sys::general::*;

use super::Direction::{self, In, InOut, Out};
use super::commands::SIOCGIFCONF;
use super::{Signature, low};
use crate::PAGE_SIZE;

const INT: usize = size_of::<u32>();
const WORD: usize = size_of::<usize>();
/// What comes before the bytes of a `file_handle`.
const HANDLE_HEADER: usize = 2 * INT;
/// The cookie that `mq_notify` sends for `SIGEV_THREAD`.
const COOKIE: usize = 32;
const FIRST_SCHED_ATTR_SIZE: usize = 48;
const SCHED_ATTR_SIZE: u32 = 56;
const MAX_HANDLE: u32 = 128;
/// Zero would say that the thread has ended.
const THREAD_IDS: RangeInclusive<u32> = 1..=i32::MAX as u32;

/// Reads a program's memory, and hears what a call may touch.
pub trait Follower {
    /// Why memory could not be read.
    type Error;

    /// Reads `N` bytes.
    fn read<const N: usize>(&mut self, address: usize) -> Result<[u8; N], Self::Error>;
    /// Notes that the call may touch these bytes. `start` may be null.
    fn touches(&mut self, start: usize, size: usize, direction: Direction);

    /// Notes that the call may write the 32-bit integer at `address`, but only with one of these values.
    fn updates(&mut self, address: usize, values: RangeInclusive<u32>);

    /// Reads a size, which the call may replace with a smaller one, or with up to `most` to say that it needs more.
    fn size(&mut self, address: usize, most: u32) -> Result<usize, Self::Error> {
        let size = self.int(address)?;
        self.updates(address, 0..=most.max(low(size)));
        Ok(usize::try_from(low(size).cast_signed()).unwrap_or(0))
    }

    /// Reads a 32-bit integer.
    fn int(&mut self, address: usize) -> Result<usize, Self::Error> {
        self.read(address).map(|bytes| u32::from_le_bytes(bytes) as usize)
    }

    /// Reads the word that comes `index` words after `address`.
    fn word(&mut self, address: usize, index: usize) -> Result<usize, Self::Error> {
        self.read(address.wrapping_add(index * WORD)).map(usize::from_le_bytes)
    }
}

impl Signature {
    /// Tells `to` of the memory that a call with these values touches, and that its arguments' kinds leave out.
    pub fn follow<F: Follower>(&self, values: &[usize; 6], to: &mut F) -> Result<(), F::Error> {
        use linux_raw_sys::net::{SO_ATTACH_FILTER, SO_ATTACH_REUSEPORT_CBPF, SOL_SOCKET};
        let [first, second, third, fourth, _, sixth] = *values;
        let (start, size, direction) = match self.name {
            "futex" => {
                futex(values, to);
                return Ok(());
            }
            "futex_waitv" => {
                for index in 0..(low(second).min(FUTEX_WAITV_MAX) as usize) {
                    to.word(first, 3 * index + 1).map(|word| to.touches(word, INT, In))?;
                }
                return Ok(());
            }
            "clone3" => return clone3(first, second, to),
            "clone" if low(first) & CLONE_PARENT_SETTID != 0 => {
                to.updates(third, THREAD_IDS);
                return Ok(());
            }
            "pselect6" if sixth != 0 => (to.word(sixth, 0)?, WORD, In),
            "capget" | "capset" => {
                let sets = if to.int(first)? == _LINUX_CAPABILITY_VERSION_1 as usize { 1 } else { 2 };
                (second, sets * size_of::<__user_cap_data_struct>(), if self.name == "capget" { Out } else { In })
            }
            "sched_setattr" => (second, to.size(second, SCHED_ATTR_SIZE)?.clamp(FIRST_SCHED_ATTR_SIZE, PAGE_SIZE), In),
            "name_to_handle_at" => {
                to.touches(fourth, INT, Out);
                (third, HANDLE_HEADER + to.size(third, MAX_HANDLE)?, InOut)
            }
            "open_by_handle_at" => (second, HANDLE_HEADER + to.int(second)?, In),
            "mq_notify" if second != 0 && to.int(second.wrapping_add(WORD + INT))? == SIGEV_THREAD as usize => {
                (to.word(second, 0)?, COOKIE, In)
            }
            "ioctl" if low(second) == SIOCGIFCONF => {
                // With no buffer, it says how large one should be.
                let buffer = to.word(third, 1)?;
                (buffer, to.size(third, if buffer == 0 { u32::MAX } else { 0 })?, Out)
            }
            "setsockopt"
                if matches!((low(second), low(third)), (SOL_SOCKET, SO_ATTACH_FILTER | SO_ATTACH_REUSEPORT_CBPF)) =>
            {
                (to.word(fourth, 1)?, usize::from(u16::from_le_bytes(to.read(fourth)?)) * WORD, In)
            }
            _ => return Ok(()),
        };
        to.touches(start, size, direction);
        Ok(())
    }
}

fn futex(&[word, operation, _, _, other, _]: &[usize; 6], to: &mut impl Follower) {
    let directions = match low(operation) & FUTEX_CMD_MASK.cast_unsigned() {
        FUTEX_WAIT | FUTEX_WAIT_BITSET | FUTEX_CMP_REQUEUE => [Some(In), None],
        FUTEX_LOCK_PI | FUTEX_LOCK_PI2 | FUTEX_TRYLOCK_PI | FUTEX_UNLOCK_PI => [Some(InOut), None],
        FUTEX_WAIT_REQUEUE_PI | FUTEX_CMP_REQUEUE_PI => [Some(In), Some(InOut)],
        FUTEX_WAKE_OP => [None, Some(InOut)],
        _ => [None, None],
    };
    for (start, direction) in [word, other].into_iter().zip(directions) {
        direction.inspect(|&direction| to.touches(start, INT, direction));
    }
}

fn clone3<F: Follower>(arguments: usize, size: usize, to: &mut F) -> Result<(), F::Error> {
    let flags = low(to.word(arguments, 0)?);
    for (flag, field, values) in [(CLONE_PIDFD, 1, 0..=u32::MAX), (CLONE_PARENT_SETTID, 3, THREAD_IDS)] {
        if flags & flag != 0 {
            to.word(arguments, field).map(|place| to.updates(place, values))?;
        }
    }
    if size >= CLONE_ARGS_SIZE_VER1 as usize {
        let (ids, count) = (to.word(arguments, 8)?, to.word(arguments, 9)?);
        to.touches(ids, count.saturating_mul(INT), In);
    }
    Ok(())
}

//! What the library must find out about its own process.

use core::ffi::CStr;

use cloister_abi::Errno;
use cloister_abi::linux::general as linux;
use cloister_linux::raw;
use rustix::fs::{Mode, OFlags};
use rustix::io::retry_on_intr;
use rustix::mm::{Advice, madvise};

use crate::{Failure, Result};

pub const PAGE: usize = 4096;

/// Whether children share the memory at `address`, if /proc says.
pub fn is_shared(address: usize) -> Option<bool> {
    find_line(c"/proc/self/maps", |line| {
        let mut fields = line.split(|&byte| byte == b'-' || byte == b' ');
        let (start, end) = (fields.next()?, fields.next()?);
        let sharing = *line.get(start.len() + end.len() + "- rwx".len())?;
        (number(start, 16)?..number(end, 16)?).contains(&address).then_some(sharing == b's')
    })
}

/// The process's umask. Without /proc it must be changed to be read, so another thread might make a file too private.
pub fn umask() -> u32 {
    let shown = find_line(c"/proc/self/status", |line| number(line.strip_prefix(b"Umask:\t")?, 8)?.try_into().ok());
    shown.unwrap_or_else(|| {
        let mask = rustix::process::umask(Mode::RWXG | Mode::RWXO);
        rustix::process::umask(mask);
        mask.bits()
    })
}

/// Fails as a system call would if `count` values at `start` cannot be read.
pub fn check_readable<T>(start: *const T, count: usize) -> Result {
    check(start, count, Advice::LinuxPopulateRead)
}

/// Fails as a system call would if they cannot be written.
pub fn check_writable<T>(start: *mut T, count: usize) -> Result {
    check(start, count, Advice::LinuxPopulateWrite)
}

fn check<T>(start: *const T, count: usize, advice: Advice) -> Result {
    let offset = start.addr() % PAGE;
    let (page, length) = (start.wrapping_byte_sub(offset), offset + count * size_of::<T>());
    // SAFETY: This advice only makes the faults that an access would.
    let is_there = match unsafe { madvise(page.cast_mut().cast(), length, advice) } {
        // Linux before 5.14 lacks it.
        Err(rustix::io::Errno::INVAL) => (0..length)
            .step_by(PAGE)
            .all(|at| can_access(page.addr().wrapping_add(at.max(offset)) & !3, advice == Advice::LinuxPopulateWrite)),
        advised => advised.is_ok(),
    };
    if is_there { Ok(()) } else { Err(Failure(Errno::EFAULT)) }
}

/// Has Linux compare a word, or add zero to it, as it does for a futex.
fn can_access(word: usize, is_write: bool) -> bool {
    const ADD_ZERO: usize = (linux::FUTEX_OP_ADD as usize) << 28;
    let unused = 0_u32;
    let other = &raw const unused as usize;
    let arguments = if is_write {
        [other, linux::FUTEX_WAKE_OP_PRIVATE as usize, 0, 0, word, ADD_ZERO]
    } else {
        [word, linux::FUTEX_CMP_REQUEUE_PRIVATE as usize, 0, 0, other, 0]
    };
    // SAFETY: Neither changes a value. At worst a futex's waiter wakes for no reason, which it must allow for.
    unsafe { raw::syscall(linux::__NR_futex, arguments) != Err(Errno::EFAULT) }
}

fn number(digits: &[u8], base: u32) -> Option<usize> {
    usize::from_str_radix(str::from_utf8(digits).ok()?, base).ok()
}

/// The first thing that `find` finds in the start of a line of a file.
fn find_line<T>(path: &CStr, find: impl Fn(&[u8]) -> Option<T>) -> Option<T> {
    let file = rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).ok()?;
    let (mut buffer, mut line, mut length) = ([0; 1024], [0; 48], 0);
    loop {
        let count = retry_on_intr(|| rustix::io::read(&file, &mut buffer)).ok().filter(|&count| count > 0)?;
        for &byte in &buffer[..count] {
            if byte == b'\n' {
                if let Some(found) = find(&line[..core::mem::take(&mut length)]) {
                    return Some(found);
                }
            } else if let Some(place) = line.get_mut(length) {
                *place = byte;
                length += 1;
            }
        }
    }
}

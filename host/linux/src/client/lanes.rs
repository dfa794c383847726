//! Who may use which lane. The broker serves each on a thread of its own, so a slow request holds up only its caller.
//!
//! A lane is not lost with its holder: the kernel ends a thread only between host calls, and the whole application ends
//! if a process is killed from outside.

use alloc::vec::Vec;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::SeqCst;

use cloister_hostcall::Handle;
use rustix::fd::BorrowedFd;
use rustix::thread::futex;

use crate::descriptor;

pub struct Lanes {
    sockets: Vec<Handle>,
    /// A bit for each socket that nobody is using.
    free: AtomicU32,
}

impl Lanes {
    pub fn new(sockets: &[Handle]) -> Self {
        let free = sockets.iter().fold(0, |bits: u32, _| bits << 1 | 1);
        Self { sockets: sockets.into(), free: AtomicU32::new(free) }
    }

    /// Calls `action` with a lane to itself. The lowest is chosen, so that the broker starts few threads.
    pub fn with<T>(&self, action: impl FnOnce(BorrowedFd<'_>) -> T) -> T {
        let index = loop {
            match self.free.try_update(SeqCst, SeqCst, |free| Some(free & free.checked_sub(1)?)) {
                Ok(free) => break free.trailing_zeros(),
                Err(_) => drop(futex::wait(&self.free, futex::Flags::empty(), 0, None)),
            }
        };
        let result = action(descriptor(self.sockets[index as usize]));
        // All are woken, because whoever frees the next lane will not know that some still wait.
        if self.free.fetch_or(1 << index, SeqCst) == 0 {
            let _ = futex::wake(&self.free, futex::Flags::empty(), i32::MAX.cast_unsigned());
        }
        result
    }
}

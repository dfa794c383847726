//! The platform, as the kernel sees it.

use alloc::sync::Arc;
use core::arch::x86_64::__cpuid;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Release, SeqCst};

use cloister_abi::Errno;
use cloister_hostcall::Host;
use cloister_hostcall::system::System;
use cloister_linux::LinuxHost;
use cloister_platform::sync::{self, Once, Sleep};
use cloister_platform::{Founder, MemoryObject, Platform, ThreadId};
use rustix::rand::{GetRandomFlags, getrandom};
use rustix::thread::futex;

use crate::object::Memfd;
use crate::slot::Slot;
use crate::space::Resident;
use crate::{fail, keeper};

pub struct Direct;

impl Direct {
    /// Makes contended locks sleep on the host's futexes.
    pub fn install() {
        sync::set_sleep(&Self);
    }
}

/// The futexes are not private: a lock's holder may be in another process.
impl Sleep for Direct {
    fn wait(&self, word: &AtomicU32, expected: u32) {
        let _ = futex::wait(word, futex::Flags::empty(), expected, None);
    }

    fn wake(&self, word: &AtomicU32) {
        let _ = futex::wake(word, futex::Flags::empty(), 1);
    }
}

impl Platform for Direct {
    fn host(&self) -> &dyn Host {
        &LinuxHost
    }

    fn reserve_thread(&self) -> Result<ThreadId, Errno> {
        Slot::reserve()
    }

    fn release_thread(&self, thread: ThreadId) {
        Slot::of(thread).block().in_use.store(false, Release);
        Slot::give_back(thread);
    }

    fn spawn(&self, thread: ThreadId, founder: Founder<'_>) -> Result<(), Errno> {
        keeper::spawn(thread, founder(Arc::new(Resident)))
    }

    fn interrupt(&self, thread: ThreadId) {
        let block = Slot::of(thread).block();
        block.interrupted.store(true, SeqCst);
        if block.selector.load(SeqCst) != 0 {
            LinuxHost::signal(thread);
        }
        LinuxHost.unpark(thread);
    }

    fn new_object(&self) -> Result<Arc<dyn MemoryObject>, Errno> {
        Ok(Arc::new(Memfd::new()?))
    }

    fn random(&self, mut buffer: &mut [u8]) {
        while !buffer.is_empty() {
            match rustix::io::retry_on_intr(|| getrandom(&mut *buffer, GetRandomFlags::empty())) {
                Ok(count) => buffer = &mut buffer[count..],
                Err(error) => fail(format_args!("the host gives no random bytes ({error}); allow `getrandom`")),
            }
        }
    }

    fn hardware_capabilities(&self) -> usize {
        static CAPABILITIES: Once<usize> = Once::new();
        *CAPABILITIES.call_once(|| __cpuid(1).edx as usize)
    }
}

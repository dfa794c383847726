//! The platform, as the kernel sees it.

use alloc::sync::Arc;
use core::arch::x86_64::__cpuid;

use cloister_abi::Errno;
use cloister_cell::fail;
use cloister_cell::slot::Slot;
use cloister_cell::thread::Kind;
use cloister_hostcall::system::{Account, System, Usage};
use cloister_hostcall::{Host, Reply, Untrusted};
use cloister_linux::LinuxHost;
use cloister_platform::sync::Once;
use cloister_platform::{Code, CodeError, Founder, MemoryObject, Platform, SpaceKind, ThreadId};
use rustix::rand::{GetRandomFlags, getrandom};

use crate::arena::{DOMAINS, POOL};
use crate::object::Memfd;
use crate::space::Resident;
use crate::spares::{self, SPARES};
use crate::{signals, thread};

pub struct Direct;

impl Platform for Direct {
    fn host(&self) -> &dyn Host {
        &LinuxHost
    }

    fn reserve_thread(&self) -> Result<ThreadId, Errno> {
        Slot::reserve()
    }

    fn reserve_thread_for(&self, kind: SpaceKind) -> Result<ThreadId, Errno> {
        POOL.reserve(kind).map_or_else(Slot::reserve, Ok)
    }

    fn reserve_spare(&self) -> Option<ThreadId> {
        spares::reserve()
    }

    fn release_thread(&self, thread: ThreadId) {
        if !POOL.release(thread) && !SPARES.release(thread) {
            Slot::release(thread);
        }
    }

    fn spawn(&self, thread: ThreadId, founder: Founder<'_>) -> Result<(), Errno> {
        spares::start(thread, Kind::Child, founder(Arc::new(Resident)))
    }

    fn spawn_domain(&self, thread: ThreadId, founder: Founder<'_>) -> Result<(), Errno> {
        DOMAINS.spawn(thread, founder)
    }

    fn has_room_for_domain(&self) -> bool {
        DOMAINS.has_room()
    }

    fn verify(&self, bytes: &[u8]) -> Result<Arc<dyn Code>, CodeError> {
        DOMAINS.verify(bytes)
    }

    fn usage(&self, account: Account) -> Reply<Usage> {
        let counted = || LinuxHost.usage(account).check(Result::ok).map_err(|_| Errno::ESRCH);
        let ordinary = || counted().map(|counted| spares::own_share(account, counted));
        Untrusted::new(DOMAINS.usage(account).map_or_else(ordinary, Ok))
    }

    fn interrupt(&self, thread: ThreadId) {
        if thread::block(Slot::of(thread)).interrupt() {
            LinuxHost::signal(thread);
        }
        LinuxHost.unpark(thread);
    }

    fn host_thread(&self, thread: ThreadId) -> Option<u32> {
        LinuxHost::number_of(thread)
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

    fn host_function(&self, name: &str) -> Option<usize> {
        signals::host_vdso()?.find(name).map(|code| code.start)
    }

    fn hardware_capabilities(&self) -> usize {
        static CAPABILITIES: Once<usize> = Once::new();
        *CAPABILITIES.call_once(|| __cpuid(1).edx as usize)
    }
}

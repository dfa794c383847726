//! The platform, as the kernel sees it.

use alloc::sync::Arc;

use cloister_abi::Errno;
use cloister_enclave::cpuid;
use cloister_hostcall::system::{Account, System, Usage};
use cloister_hostcall::{Host, Reply, Untrusted};
use cloister_paging::{Object, Space};
use cloister_platform::{Code, CodeError, Founder, Identity, MemoryObject, Platform, SpaceKind, ThreadId};

use crate::arena::{DOMAINS, POOL};
use crate::host::HOST;
use crate::identity::ThisEnclave;
use crate::{remote, thread};

pub struct Sgx;

impl Platform for Sgx {
    fn host(&self) -> &dyn Host {
        &HOST
    }

    fn reserve_thread(&self) -> Result<ThreadId, Errno> {
        cloister_enclave::thread::reserve()
    }

    fn reserve_thread_for(&self, kind: SpaceKind) -> Result<ThreadId, Errno> {
        POOL.reserve(kind).map_or_else(|| self.reserve_thread(), Ok)
    }

    fn release_thread(&self, thread: ThreadId) {
        if !POOL.release(thread) {
            cloister_enclave::thread::release(thread);
        }
    }

    fn spawn(&self, thread: ThreadId, founder: Founder<'_>) -> Result<(), Errno> {
        Space::found(&Self, thread, founder)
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

    fn interrupt(&self, thread: ThreadId) {
        thread::interrupt(thread);
        HOST.unpark(thread);
        remote::interrupt(thread);
    }

    fn usage(&self, account: Account) -> Reply<Usage> {
        Untrusted::new(Ok(DOMAINS.usage(account).unwrap_or_else(|| remote::usage(account))))
    }

    fn new_object(&self) -> Result<Arc<dyn MemoryObject>, Errno> {
        Ok(Arc::new(Object::new(&Self)))
    }

    fn random(&self, buffer: &mut [u8]) {
        cloister_enclave::random(buffer);
    }

    fn hardware_capabilities(&self) -> usize {
        let [.., edx] = cpuid::emulate(1, 0);
        edx as usize
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(&ThisEnclave)
    }
}

//! The host calls, with every reply checked. Nothing outside this module opens an `Untrusted` value.

mod files;
mod sockets;
mod streams;
mod system;

use alloc::boxed::Box;
use core::sync::atomic::AtomicU64;

use cloister_boot::Aliases;
use cloister_hostcall::Handle;
pub use sockets::MAX_DATAGRAM;

/// The host, behind the checks. Clones are cheap and share their state.
#[derive(Clone, Copy)]
pub struct Host {
    calls: &'static dyn cloister_hostcall::Host,
    /// The latest readings of the precise and the coarse monotonic clock, in nanoseconds.
    latest: &'static [AtomicU64; 2],
    aliases: &'static Aliases,
}

impl Host {
    /// Puts the checks around `calls`.
    pub fn new(calls: &'static dyn cloister_hostcall::Host) -> Self {
        Self { calls, latest: Box::leak(Box::default()), aliases: Box::leak(Box::default()) }
    }

    /// Shows the owners of the host's files under other numbers.
    pub fn with_aliases(self, aliases: Aliases) -> Self {
        Self { aliases: Box::leak(Box::new(aliases)), ..self }
    }

    /// Takes charge of closing `handle`.
    pub fn own(self, handle: Handle) -> OwnedHandle {
        OwnedHandle { host: self, handle }
    }
}

/// A host handle that is closed when this is dropped. All processes share the handles, so that can happen in any.
pub struct OwnedHandle {
    host: Host,
    handle: Handle,
}

impl OwnedHandle {
    /// The handle, which is good while `self` lives.
    pub fn get(&self) -> Handle {
        self.handle
    }
}

impl Drop for OwnedHandle {
    fn drop(&mut self) {
        self.host.calls.close(self.handle);
    }
}

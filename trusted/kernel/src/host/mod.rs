//! The host calls, with every reply checked. Nothing outside this module opens an `Untrusted` value.

mod files;
mod sockets;
mod streams;
mod system;

use core::sync::atomic::AtomicU64;

use cloister_boot::Aliases;
use cloister_hostcall::Handle;
pub use sockets::MAX_DATAGRAM;

use crate::prelude::*;

/// The host, behind the checks. Clones are cheap and share their state.
#[derive(Clone, Copy)]
pub struct Host {
    calls: &'static dyn cloister_hostcall::Host,
    /// The latest readings of the precise and the coarse monotonic clock, in nanoseconds.
    latest: &'static [AtomicU64; 2],
    aliases: &'static Aliases,
    /// The handles that are in use.
    open: &'static Mutex<BTreeSet<Handle>>,
}

impl Host {
    /// Puts the checks around `calls`.
    pub fn new(calls: &'static dyn cloister_hostcall::Host) -> Self {
        let (latest, aliases, open) = Box::leak(Box::<(_, _, _)>::default());
        Self { calls, latest, aliases, open }
    }

    /// Shows the owners of the host's files under other numbers.
    pub fn with_aliases(self, aliases: Aliases) -> Self {
        Self { aliases: Box::leak(Box::new(aliases)), ..self }
    }

    /// Notes handles from the launcher that are never closed.
    pub fn with_lasting(self, handles: impl IntoIterator<Item = Handle>) -> Self {
        self.open.lock().extend(handles);
        self
    }

    /// Takes charge of closing a handle from the launcher.
    pub fn own(self, handle: Handle) -> OwnedHandle {
        self.open.lock().insert(handle);
        OwnedHandle { host: self, handle }
    }

    /// Takes charge of a handle from a reply, unless it is in use. Tables are keyed by handles, and each is closed once.
    fn own_new(self, handle: Handle) -> Option<OwnedHandle> {
        let is_new = self.open.lock().insert(handle);
        is_new.then(|| OwnedHandle { host: self, handle })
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
        // First, since the host may give the number to another thread as soon as it is closed.
        self.host.open.lock().remove(&self.handle);
        self.host.calls.close(self.handle);
    }
}

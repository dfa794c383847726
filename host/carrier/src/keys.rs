//! The carrier's part in confinement by protection keys. The driver's [`keys`] does the rest.

use alloc::sync::Arc;

use cloister_abi::linux::general::{PROT_READ, PROT_WRITE};
use cloister_cell::fail;
use cloister_sgx_driver::keys::{self, Key, Lack};

use crate::buffers::Reach;
use crate::counters;

/// Takes over the handlers of faults, for the keeper's children to inherit.
pub fn prepare() {
    if let Err(lack) = keys::check() {
        fail(format_args!("cannot confine the enclaves: {lack}; use --confine process"));
    }
}

/// A key for the enclave of the calling process, which has one thread. All of `reach` gets the key, and that thread and those
/// that it starts have it open.
pub fn take(reach: &Reach) -> Result<Arc<Key>, Lack> {
    let key = Arc::new(Key::allocate()?);
    core::mem::forget((key.open(), key.clone()));
    for part in reach.parts().into_iter().chain(counters::pages()) {
        // SAFETY: the pages had these bits, and no signal handler touches them.
        unsafe { key.tag(part, PROT_READ | PROT_WRITE) }?;
    }
    Ok(key)
}

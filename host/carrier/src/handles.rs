//! The descriptors that the carrier keeps for itself, and that no host call may name.
//!
//! With protection keys those include each enclave's device, which comes and goes while calls are under way.

use alloc::vec::Vec;

use cloister_hostcall::Handle;
use cloister_platform::sync::Mutex;

pub struct Handles(Mutex<Books>);

struct Books {
    reserved: Vec<Handle>,
    /// What the calls that are under way have named. It need not be open.
    named: Vec<Handle>,
}

impl Handles {
    pub fn new(reserved: Vec<Handle>) -> Self {
        Self(Mutex::new(Books { reserved, named: Vec::new() }))
    }

    /// Whether a call may use the handle. If so, it stays unreserved until [`Handles::release`].
    pub fn claim(&self, handle: Handle) -> bool {
        let books = &mut *self.0.lock();
        let is_free = !books.reserved.contains(&handle);
        books.named.extend(is_free.then_some(handle));
        is_free
    }

    pub fn release(&self, handle: Handle) {
        let named = &mut self.0.lock().named;
        if let Some(index) = named.iter().position(|&other| other == handle) {
            named.swap_remove(index);
        }
    }

    /// Has `open` give a device that no call can have touched, and reserves it if `build` makes something of it.
    pub fn reserve<D, T, E>(
        &self,
        open: impl Fn() -> Result<(D, Handle), E>,
        build: impl FnOnce(D) -> Result<T, E>,
    ) -> Result<(T, Handle), E> {
        loop {
            let mut books = self.0.lock();
            let (device, handle) = open()?;
            if !books.named.contains(&handle) {
                let built = build(device)?;
                books.reserved.push(handle);
                return Ok((built, handle));
            }
            drop((device, books));
            rustix::thread::sched_yield();
        }
    }

    /// Drops what owns a reserved handle, whose number can then be a program's.
    pub fn close<T>(&self, owner: T, handle: Handle) {
        let mut books = self.0.lock();
        drop(owner);
        books.reserved.retain(|&other| other != handle);
    }
}

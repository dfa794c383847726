//! Entries at the wrong moment, pointers into the enclave, and exceptions that never happened.

use cloister_enclave_abi::{DEFAULT_SIZE, Entry, Exit};
use cloister_platform::sync::Once;

use crate::thread::Thread;

/// An address in the enclave's image.
const INSIDE: usize = DEFAULT_SIZE - 4096;

/// The exception to report whenever a thread was only interrupted.
pub static INVENTION: Once<u8> = Once::new();

pub fn start_twice(thread: &Thread<'_>, entry: Entry) -> Option<Exit> {
    thread.call(entry)?;
    thread.call(entry)
}

pub fn return_to_new_thread(thread: &Thread<'_>, entry: Entry) -> Option<Exit> {
    thread.call(if matches!(entry, Entry::Thread { .. }) { Entry::Return { result: 0 } } else { entry })
}

pub fn restart_ended_thread(thread: &Thread<'_>, entry: Entry) -> Option<Exit> {
    match thread.call(entry)? {
        Exit::EndThread => thread.call(Entry::Thread { area: thread.area.address() }),
        exit => Some(exit),
    }
}

pub fn boot_inside(thread: &Thread<'_>, mut entry: Entry) -> Option<Exit> {
    if let Entry::Start { arguments: [_, address, _], .. } = &mut entry {
        *address = INSIDE;
    }
    thread.call(entry)
}

pub fn queue_inside(thread: &Thread<'_>, entry: Entry) -> Option<Exit> {
    match thread.call(entry)? {
        Exit::Queue => thread.call(Entry::Return { result: INSIDE }),
        exit => Some(exit),
    }
}

pub fn invent<const VECTOR: u8>(thread: &Thread<'_>, entry: Entry) -> Option<Exit> {
    INVENTION.call_once(|| VECTOR);
    thread.call(entry)
}

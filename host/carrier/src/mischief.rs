//! A hostile host, for the tests. A release build has none of this.
//!
//! `CLOISTER_MISCHIEF` names one trick. Each must end in a clean stop, or do no harm.

use alloc::string::String;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::SeqCst;

use cloister_boot::enclave::Launch;
use cloister_cell::fail;
use cloister_enclave_abi::{Entry, Exit};
use cloister_platform::sync::Once;

use crate::thread::Thread;

/// Takes the place of [`Thread::call`] at every entry but an event's. It may enter as often as it likes and with anything,
/// change untrusted memory, answer an exit itself, or alter the exit that the carrier will serve.
type Trick = fn(&Thread<'_>, Entry) -> Option<Exit>;

const TRICKS: &[(&str, Trick)] = &[("start-twice", start_twice), ("invent-exception", invent_exception)];

static CHOSEN: Once<Trick> = Once::new();

pub fn choose(launch: &Launch) {
    let find = |name: &String| match TRICKS.iter().find(|(known, _)| known == name) {
        Some(&(_, trick)) => trick,
        None => fail(format_args!("there is no mischief called {name:?}; check CLOISTER_MISCHIEF")),
    };
    if let Some(trick) = launch.mischief.as_ref().map(find) {
        CHOSEN.call_once(|| trick);
    }
}

pub fn call(thread: &Thread<'_>, entry: Entry) -> Option<Exit> {
    CHOSEN.get().map_or_else(|| thread.call(entry), |trick| trick(thread, entry))
}

/// Is true once in the life of the application.
fn is_first_time() -> bool {
    static DONE: AtomicBool = AtomicBool::new(false);
    !DONE.swap(true, SeqCst)
}

fn start_twice(thread: &Thread<'_>, entry: Entry) -> Option<Exit> {
    thread.call(entry)?;
    thread.call(entry)
}

fn invent_exception(thread: &Thread<'_>, entry: Entry) -> Option<Exit> {
    let is_time = matches!(entry, Entry::Return { .. }) && is_first_time();
    thread.call(if is_time { Entry::Event { vector: Some(cloister_sgx_abi::vector::PAGE), counter: 0 } } else { entry })
}

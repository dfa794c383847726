//! A hostile host, for the tests. A release build has none of this.
//!
//! `CLOISTER_MISCHIEF` names one trick. Each must end in a clean stop, or do no harm.

mod channels;
mod entries;
mod pages;

use alloc::string::String;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::SeqCst;

use cloister_boot::enclave::Launch;
use cloister_cell::fail;
use cloister_enclave_abi::{Entry, Exit, XFRM_ALLOWED};
use cloister_platform::sync::Once;
use cloister_sgx_abi::vector;
use cloister_sgx_driver::Blueprint;

use self::channels::{KERNEL, STUB};
use crate::blueprint;
use crate::thread::Thread;

/// Takes the place of [`Thread::call`] at every entry but an event's. It may enter as often as it likes and with anything,
/// change untrusted memory, answer an exit itself, or alter the exit that the carrier will serve.
type Trick = fn(&Thread<'_>, Entry) -> Option<Exit>;

const TRICKS: &[(&str, Trick)] = &[
    ("start-twice", entries::start_twice),
    ("return-to-new-thread", entries::return_to_new_thread),
    ("restart-ended-thread", entries::restart_ended_thread),
    ("boot-inside", entries::boot_inside),
    ("queue-inside", entries::queue_inside),
    ("invent-page-fault", entries::invent::<{ vector::PAGE }>),
    ("invent-stack-fault", entries::invent::<{ vector::STACK }>),
    ("alter-to-kernel", channels::alter::<KERNEL>),
    ("alter-to-stub", channels::alter::<STUB>),
    ("replay-to-kernel", channels::replay::<KERNEL>),
    ("replay-to-stub", channels::replay::<STUB>),
    ("reorder-to-kernel", channels::reorder::<KERNEL>),
    ("reorder-to-stub", channels::reorder::<STUB>),
    ("drop-to-kernel", channels::lose::<KERNEL>),
    ("drop-to-stub", channels::lose::<STUB>),
    ("cross-to-kernel", channels::cross::<KERNEL>),
    ("cross-to-stub", channels::cross::<STUB>),
    ("forge-child", channels::pose_as_child::<true>),
    ("reflect-child", channels::pose_as_child::<false>),
    ("refuse-child", channels::refuse_child),
    ("skip-restriction", pages::skip_restriction),
    ("keep-writable", pages::keep_writable),
    ("spare-the-last-page", pages::spare_the_last_page),
    ("skip-trimming", pages::skip_trimming),
    ("skip-removal", pages::skip_removal),
    ("hide-block", pages::hide_block),
];

static CHOSEN: Once<Trick> = Once::new();

/// What process enclaves are built from, if not the kernel's blueprint.
pub static STRANGER: Once<Blueprint> = Once::new();

pub fn choose(launch: &Launch, image: &[u8]) {
    /// Only x87 and SSE.
    const LEAST_XFRM: u64 = 0b11;
    if launch.mischief.as_deref() == Some("child-of-other-attributes") {
        STRANGER.call_once(|| blueprint(launch, image, LEAST_XFRM));
        return;
    } else if let Some((measured, sigstruct)) = launch.stranger.clone() {
        STRANGER.call_once(|| blueprint(&Launch { measured, sigstruct, ..launch.clone() }, image, XFRM_ALLOWED));
        return;
    }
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

/// What to report of an asynchronous exit.
pub fn claim(thread: &Thread<'_>, vector: Option<u8>) -> Option<u8> {
    pages::show_block(thread);
    vector.or(entries::INVENTION.get().copied())
}

/// Is true once in the life of a holder, or unconfined of the application.
fn is_first_time() -> bool {
    static DONE: AtomicBool = AtomicBool::new(false);
    !DONE.swap(true, SeqCst)
}

//! Tricks on the channels between enclaves.
//!
//! Each is played on a receiver that has left its enclave to sleep, so it cannot read the mailbox too soon.

use alloc::vec::Vec;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::SeqCst;
use core::time::Duration;

use cloister_abi::{Errno, PAGE_SIZE};
use cloister_enclave_abi::{Entry, Exit};
use cloister_platform::sync::Mutex;

use super::is_first_time;
use crate::futex;
use crate::thread::Thread;

/// Whose sleep a trick waits for.
pub const KERNEL: bool = true;
pub const STUB: bool = false;

/// The bell of a mailbox in which a handshake would be over, and whose receiver sleeps.
const FIRST_SLEEP: usize = 5;

/// A mailbox: the bell, the length at offset 8, and the message at 16.
#[derive(Clone, Copy, PartialEq)]
struct Mailbox(usize);

/// The messages that the victims have been woken for: where, after which bell, and what.
static SEEN: Mutex<Vec<(Mailbox, u32, Vec<u8>)>> = Mutex::new(Vec::new());

impl Mailbox {
    fn bell(self) -> &'static AtomicU32 {
        // SAFETY: an enclave named the word, which is aligned and in the rings.
        unsafe { AtomicU32::from_ptr(self.0 as *mut u32) }
    }

    /// The length and the message.
    fn contents(self) -> Vec<u8> {
        let start = (self.0 + 8) as *const usize;
        // SAFETY: an enclave wrote the length, so that much of the rings follows.
        unsafe { core::slice::from_raw_parts(start.cast(), size_of::<usize>() + start.read_volatile()) }.to_vec()
    }

    fn fill(self, contents: &[u8]) {
        // SAFETY: they came from a mailbox, and all are of one size.
        unsafe { core::ptr::copy_nonoverlapping(contents.as_ptr(), (self.0 + 8) as *mut u8, contents.len()) };
    }

    /// Waits for the message that follows the bell `asleep`, and keeps a copy.
    fn intercept(self, asleep: u32) -> Vec<u8> {
        while self.bell().load(SeqCst) == asleep {
            futex::wait(self.bell(), asleep, Duration::MAX);
        }
        SEEN.lock().push((self, asleep, self.contents()));
        self.contents()
    }

    /// Puts in it the latest message that `suits`. A true one may yet overwrite that, so a trick is played until it is noticed.
    fn substitute(self, suits: impl Fn(Self, u32) -> bool) -> bool {
        let seen = SEEN.lock();
        let found = seen.iter().rfind(|&&(mailbox, bell, _)| suits(mailbox, bell));
        found.map(|(.., contents)| self.fill(contents)).is_some()
    }
}

/// Enters, and lets `trick` see a victim that goes to sleep on a mailbox.
fn on_sleep(victim: bool, thread: &Thread<'_>, entry: Entry, trick: impl FnOnce(Mailbox, u32)) -> Option<Exit> {
    let exit = thread.call(entry)?;
    if let Exit::Wait { address, expected, .. } | Exit::WakeAndWait { address, expected } = exit
        && expected >= FIRST_SLEEP
        && thread.process.reach.desk.is_some() == victim
        && address.is_multiple_of(PAGE_SIZE)
        && let Ok(asleep) = u32::try_from(expected)
    {
        futex::wake(Mailbox(address).bell(), 1);
        trick(Mailbox(address), asleep);
    }
    Some(exit)
}

/// Changes one bit of a message.
pub fn alter<const VICTIM: bool>(thread: &Thread<'_>, entry: Entry) -> Option<Exit> {
    on_sleep(VICTIM, thread, entry, |mailbox, asleep| {
        let mut contents = mailbox.intercept(asleep);
        contents[size_of::<usize>()] ^= u8::from(is_first_time());
        mailbox.fill(&contents);
    })
}

/// Delivers the victim's previous message again, before the next has been sent.
pub fn replay<const VICTIM: bool>(thread: &Thread<'_>, entry: Entry) -> Option<Exit> {
    on_sleep(VICTIM, thread, entry, |mailbox, asleep| {
        if mailbox.bell().load(SeqCst) == asleep
            && mailbox.substitute(|other, bell| other == mailbox && bell + 4 == asleep)
        {
            mailbox.bell().store(asleep + 1, SeqCst);
        } else {
            mailbox.intercept(asleep);
        }
    })
}

/// Delivers an older message in place of a newer.
pub fn reorder<const VICTIM: bool>(thread: &Thread<'_>, entry: Entry) -> Option<Exit> {
    on_sleep(VICTIM, thread, entry, |mailbox, asleep| {
        mailbox.intercept(asleep);
        mailbox.substitute(|other, bell| other == mailbox && bell + 4 < asleep);
    })
}

/// Lets the bell ring, but leaves the mailbox as it was before the message.
pub fn lose<const VICTIM: bool>(thread: &Thread<'_>, entry: Entry) -> Option<Exit> {
    on_sleep(VICTIM, thread, entry, |mailbox, asleep| {
        let before = mailbox.contents();
        if mailbox.intercept(asleep) != before && is_first_time() {
            mailbox.fill(&before);
        }
    })
}

/// Delivers another channel's message that has the right direction and number.
pub fn cross<const VICTIM: bool>(thread: &Thread<'_>, entry: Entry) -> Option<Exit> {
    on_sleep(VICTIM, thread, entry, |mailbox, asleep| {
        mailbox.intercept(asleep);
        mailbox.substitute(|other, bell| other != mailbox && bell == asleep);
    })
}

/// Starts no enclave, and answers the kernel's offer with itself. If `FORGES`, the report's data is changed.
pub fn pose_as_child<const FORGES: bool>(thread: &Thread<'_>, entry: Entry) -> Option<Exit> {
    /// After the length and the public key.
    const REPORT_DATA: usize = 8 + 32 + core::mem::offset_of!(cloister_sgx_abi::ReportBody, report_data);
    let exit = thread.call(entry)?;
    let Exit::StartEnclave { argument } = exit else { return Some(exit) };
    let mut offer = Mailbox(argument).contents();
    offer[REPORT_DATA + 32] ^= u8::from(FORGES);
    Mailbox(argument).fill(&offer);
    Mailbox(argument).bell().fetch_add(2, SeqCst);
    thread.call(Entry::Return { result: 1 })
}

/// Says that there is no room for another enclave.
pub fn refuse_child(thread: &Thread<'_>, entry: Entry) -> Option<Exit> {
    match thread.call(entry)? {
        Exit::StartEnclave { .. } => thread.call(Entry::Return { result: Errno::ENOMEM.to_register() }),
        exit => Some(exit),
    }
}

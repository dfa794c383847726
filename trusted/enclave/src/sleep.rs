//! Locks that sleep. The host cannot see a lock's word, so who waits for what is kept inside, and each thread sleeps on
//! an untrusted word of its own: its bell. A host that rings it falsely, or not at all, only wastes time.

use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicU32, AtomicU64};
use core::time::Duration;

use cloister_enclave_abi::MAX_THREADS;
use cloister_hostcall::system::ThreadId;
use cloister_platform::sync::{self, Once, Sleep};

use crate::thread::{self, Block};
use crate::{Outside, Word, fail, map};

struct Bells(Outside);

static BELLS: Once<Bells> = Once::new();
/// One bit for each thread that may be asleep, so that a waker need not visit every block.
static SLEEPERS: [AtomicU64; MAX_THREADS / 64] = [const { AtomicU64::new(0) }; _];

pub fn install() {
    let bells = Outside::allocate(map().threads() * size_of::<u64>())
        .unwrap_or_else(|error| fail(format_args!("the host gives the enclave no memory: {error}")));
    sync::set_sleep(BELLS.call_once(|| Bells(bells)));
}

pub fn free_bells() {
    if let Some(Bells(bells)) = BELLS.get() {
        bells.free();
    }
}

/// Sleeps for as long as the host likes, which should be `duration`.
pub fn nap(duration: Duration) {
    if let Some(bell) = BELLS.get().map(|bells| bells.of(thread::current())) {
        bell.store(0);
        bell.wait(0, Some(duration));
    }
}

impl Bells {
    fn of(&self, thread: ThreadId) -> Word {
        self.0.word(thread.0 as usize * size_of::<u64>())
    }
}

/// The threads that may be asleep, starting near the caller so that none is always last.
fn sleepers() -> impl Iterator<Item = ThreadId> {
    let (groups, caller) = (thread::count().div_ceil(64), thread::current().0);
    (0..groups).map(move |step| (caller / 64 + step) % groups).flat_map(move |group| {
        let mut bits = SLEEPERS[group as usize].load(SeqCst).rotate_right(caller);
        core::iter::from_fn(move || {
            let place = bits.trailing_zeros();
            bits &= bits.checked_sub(1)?;
            Some(ThreadId(group * 64 + (place + caller) % 64))
        })
    })
}

impl Sleep for Bells {
    fn wait(&self, word: &AtomicU32, expected: u32) {
        let (thread, block) = (thread::current(), Block::current());
        let (group, bit) = (&SLEEPERS[thread.0 as usize / 64], 1 << (thread.0 % 64));
        self.of(thread).store(0);
        block.awaited.store(word.as_ptr().addr(), SeqCst);
        group.fetch_or(bit, SeqCst);
        // Either this sees the word change, or whoever changed it sees the bit.
        if word.load(SeqCst) == expected {
            self.of(thread).wait(0, None);
        }
        group.fetch_and(!bit, SeqCst);
        block.awaited.store(0, SeqCst);
    }

    fn wake(&self, word: &AtomicU32) {
        let claim = |&thread: &_| Block::of(thread).awaited.compare_exchange(word.as_ptr().addr(), 0, SeqCst, SeqCst);
        if let Some(thread) = sleepers().find(|thread| claim(thread).is_ok()) {
            self.of(thread).store(1);
            self.of(thread).wake(1);
        }
    }
}

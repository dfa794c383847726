//! A volume's two threads. The helper encrypts and decrypts beside the program, and the committer waits for the disk.
//!
//! Nothing rests on either for its correctness: what they fail to do, the program does when it needs to.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use cloister_hostcall::system::Clock;
use cloister_platform::{ThreadBody, ThreadId};
use cloister_volume::Volume;

use super::System;
use super::contents::Contents;
use crate::prelude::*;
use crate::wait::Waker;

/// How often changes are made durable.
const PERIOD: Duration = Duration::from_secs(5);
/// Stores through mappings take a search to find, so that happens only in one of so many periods.
const PERIODS_PER_SEARCH: u32 = 6;
/// A commit follows once this many blocks have been written back, so that the disk works while more are encrypted.
const COMMIT_BLOCKS: u64 = 4096;
/// The most jobs that wait.
const MAX_JOBS: usize = 64;

/// Something that the helper does to a file, a step at a time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Job {
    ReadAhead,
    WriteBehind,
}

pub struct Workers {
    helper: Waker,
    committer: Waker,
    /// The one that the helper is at stays first.
    jobs: Mutex<VecDeque<(Arc<Contents>, Job)>>,
    /// The blocks that were written back since the committer last began, other than for a sync.
    uncommitted: AtomicU64,
}

impl Workers {
    pub fn new(kernel: &Kernel) -> Result<Self> {
        let reserve = || kernel.platform.reserve_thread().map(|thread| Waker::new(kernel.platform, thread));
        Ok(Self { helper: reserve()?, committer: reserve()?, jobs: Mutex::default(), uncommitted: AtomicU64::new(0) })
    }

    /// Asks the helper for a job, unless it has that one or too many.
    pub fn request(&self, contents: &Arc<Contents>, job: Job) {
        let mut jobs = self.jobs.lock();
        let was_idle = jobs.is_empty();
        if jobs.len() < MAX_JOBS && !jobs.iter().any(|(other, kind)| Arc::ptr_eq(other, contents) && *kind == job) {
            jobs.push_back((contents.clone(), job));
        }
        drop(jobs);
        if was_idle {
            self.helper.wake();
        }
    }

    /// Counts blocks that were written back to make room.
    pub fn note_written(&self, blocks: u64) {
        let before = self.uncommitted.fetch_add(blocks, Relaxed);
        if before < COMMIT_BLOCKS && before + blocks >= COMMIT_BLOCKS {
            self.committer.wake();
        }
    }
}

impl System {
    /// Starts both threads, in an address space with no program in it. They last as long as the application.
    pub(super) fn start_workers(&'static self) -> Result<()> {
        let (helper, committer) = (self.workers.helper.thread(), self.workers.committer.thread());
        let founder = |space: Arc<dyn cloister_platform::AddressSpace>| -> ThreadBody {
            Box::new(move |_| {
                if self.origin.writable
                    && let Err(error) = space.spawn(committer, Box::new(move |_| self.commit_regularly(committer)))
                {
                    self.kernel.log(format_args!("cannot start a thread ({error}), so only syncs save changes"));
                }
                self.help(helper);
            })
        };
        self.kernel.platform.spawn(helper, Box::new(founder))
    }

    fn help(&self, thread: ThreadId) {
        loop {
            let Some((contents, job)) = self.workers.jobs.lock().front().cloned() else {
                self.kernel.host.park(thread, None, &mut []);
                continue;
            };
            let has_more = match job {
                Job::ReadAhead => contents.read_ahead(),
                Job::WriteBehind => contents.write_behind() == Ok(true),
            };
            let mut jobs = self.workers.jobs.lock();
            if has_more {
                jobs.rotate_left(1)
            } else {
                drop(jobs.pop_front())
            }
            drop(jobs);
        }
    }

    fn commit_regularly(&self, thread: ThreadId) {
        let host = self.kernel.host;
        for period in (1..=PERIODS_PER_SEARCH).cycle() {
            let end = host.now(Clock::Monotonic) + PERIOD;
            while let Some(left) = end.checked_sub(host.now(Clock::Monotonic)).filter(|left| !left.is_zero()) {
                if self.workers.uncommitted.load(Relaxed) >= COMMIT_BLOCKS {
                    self.commit();
                } else {
                    host.park(thread, Some(left), &mut []);
                }
            }
            // What fails stays in the cache, and the next sync tries it again.
            let step = if period == PERIODS_PER_SEARCH { Contents::settle } else { Contents::write_back };
            let _ = self.cache.each_dirty(|contents| step(contents));
            self.commit();
            self.notary.iter().for_each(|notary| notary.renew());
        }
    }

    /// After a failure the engine refuses every sync, so a program still hears of it.
    fn commit(&self) {
        self.workers.uncommitted.store(0, Relaxed);
        let _ = self.call(Volume::sync);
    }
}

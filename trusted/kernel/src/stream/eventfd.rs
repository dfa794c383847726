//! The counter behind `eventfd`.

use cloister_abi::Metadata;

use crate::file::{File, Notifier, Sink, Source, Transfer, anonymous_metadata};
use crate::prelude::*;
use crate::wait::WaitQueue;

const MOST: u64 = u64::MAX - 1;

/// A number that writes add to and reads take from.
pub struct EventCounter {
    count: Mutex<u64>,
    /// Whether a read takes one, or else everything.
    semaphore: bool,
    queue: WaitQueue,
}

impl EventCounter {
    /// A counter that starts at `count`.
    pub fn new(count: u32, semaphore: bool) -> Self {
        Self { count: Mutex::new(count.into()), semaphore, queue: WaitQueue::default() }
    }
}

impl File for EventCounter {
    fn stat(&self, _: &Task) -> Result<Metadata> {
        Ok(anonymous_metadata())
    }

    fn read(&self, _: &mut Transfer<'_>, sink: &mut Sink<'_>) -> SysResult {
        require(sink.remaining() >= size_of::<u64>(), Errno::EINVAL)?;
        let mut count = self.count.lock();
        require(*count > 0, Errno::EAGAIN)?;
        let taken = if self.semaphore { 1 } else { *count };
        *count -= taken;
        drop(count);
        self.queue.wake(Events::WRITABLE);
        sink.write_all(taken.as_bytes())
    }

    fn write(&self, _: &mut Transfer<'_>, source: &mut Source<'_>) -> SysResult {
        let mut added = 0_u64;
        require(source.remaining() == size_of::<u64>(), Errno::EINVAL)?;
        source.clone().read_all(added.as_mut_bytes())?;
        require(added <= MOST, Errno::EINVAL)?;
        let mut count = self.count.lock();
        require(added <= MOST - *count, Errno::EAGAIN)?;
        *count += added;
        drop(count);
        self.queue.wake(Events::READABLE);
        source.skip(size_of::<u64>());
        Ok(size_of::<u64>())
    }

    fn seek(&self, _: &Task, _: u64, _: i64, _: u32) -> Result<u64> {
        Ok(0)
    }

    fn readiness(&self, _: &Task) -> Events {
        match *self.count.lock() {
            0 => Events::OUT,
            MOST => Events::IN,
            _ => Events::IN | Events::OUT,
        }
    }

    fn notifiers(&self, visit: &mut dyn FnMut(Notifier<'_>)) {
        visit(Notifier::Queue(&self.queue));
    }

    fn describe(&self) -> String {
        String::from("anon_inode:[eventfd]")
    }
}

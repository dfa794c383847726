//! Wait queues. Every wait in the kernel is one of these over the host's park and unpark, which may wake falsely.
//!
//! A queue's lock is held while its listeners are told, so a listener must not subscribe to or wake that queue.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::SeqCst;

use cloister_hostcall::system::Watched;
use cloister_platform::{Platform, ThreadId};

use crate::prelude::*;
use crate::time::Deadline;

/// The means to wake one thread. It stays harmless after the thread ends.
#[derive(Clone, Copy)]
pub struct Waker {
    host: &'static dyn cloister_hostcall::Host,
    thread: ThreadId,
}

impl Waker {
    /// The waker of `thread`.
    pub fn new(platform: &'static dyn Platform, thread: ThreadId) -> Self {
        Self { host: platform.host(), thread }
    }

    /// The thread that it wakes.
    pub fn thread(self) -> ThreadId {
        self.thread
    }

    /// Ends the thread's current or next park.
    pub fn wake(self) {
        self.host.unpark(self.thread);
    }
}

/// Something other than a thread that wants to hear from a queue, such as an epoll item.
pub trait Listener: Send + Sync {
    /// Says that `events` may have happened.
    fn notify(&self, events: Events);
}

/// Who a subscription tells.
pub enum Subscriber {
    /// A thread, which is unparked.
    Thread(Waker),
    /// A thread that takes turns with others like it, so that one piece of news does not wake them all. It suits only
    /// a wait in which, if this thread finds nothing to do, neither would any other that waits for the same events.
    InTurn(Waker),
    /// Anything else.
    Listener(Arc<dyn Listener>),
}

struct Entry {
    key: u64,
    interest: Events,
    subscriber: Subscriber,
}

#[derive(Default)]
struct Entries {
    next_key: u64,
    /// In order of key, which is the order of arrival.
    list: VecDeque<Entry>,
    /// The same, for those that take turns.
    line: VecDeque<Entry>,
}

impl Entries {
    /// The threads in line that wait for one of `events`.
    fn in_line(&self, events: Events) -> impl Iterator<Item = Waker> {
        self.line.iter().filter_map(move |entry| match entry.subscriber {
            Subscriber::InTurn(waker) if entry.interest.intersects(events) => Some(waker),
            _ => None,
        })
    }
}

#[derive(Default)]
struct Shared {
    /// The number of entries, so that waking an empty queue takes no lock.
    length: AtomicUsize,
    entries: Mutex<Entries>,
}

/// Those who wait for some state to change. Clones are the same queue.
///
/// Change the state under a lock or with `SeqCst` atomics, then wake the queue. Waiters subscribe before they look at
/// the state, so none misses a change.
#[derive(Clone, Default)]
pub struct WaitQueue(Arc<Shared>);

/// A place in a [`WaitQueue`], given up when it is dropped.
#[must_use]
pub struct Subscription {
    queue: WaitQueue,
    key: u64,
}

impl WaitQueue {
    /// Tells `subscriber` of each wake-up for one of `interest` or [`Events::ALWAYS`].
    pub fn subscribe(&self, interest: Events, subscriber: Subscriber) -> Subscription {
        let mut entries = self.0.entries.lock();
        let key = entries.next_key;
        entries.next_key += 1;
        let list = if matches!(subscriber, Subscriber::InTurn(_)) { &mut entries.line } else { &mut entries.list };
        list.push_back(Entry { key, interest: interest | Events::ALWAYS, subscriber });
        self.0.length.fetch_add(1, SeqCst);
        Subscription { queue: self.clone(), key }
    }

    /// Wakes those who are interested in `events`. Plain news of input or of room wakes only the first of those that
    /// take turns.
    pub fn wake(&self, events: Events) {
        if self.0.length.load(SeqCst) == 0 {
            return;
        }
        // A woken thread often takes this processor at once and leaves the queue, so the lock must be free by then.
        let (mut first, mut others) = (None, Vec::new());
        let mut note = |waker| if first.is_none() { first = Some(waker) } else { others.push(waker) };
        let entries = self.0.entries.lock();
        for entry in entries.list.iter().filter(|entry| entry.interest.intersects(events)) {
            match &entry.subscriber {
                Subscriber::Thread(waker) | Subscriber::InTurn(waker) => note(*waker),
                Subscriber::Listener(listener) => listener.notify(events),
            }
        }
        let turns = if events == Events::READABLE || events == Events::WRITABLE { 1 } else { usize::MAX };
        entries.in_line(events).take(turns).for_each(note);
        drop(entries);
        first.into_iter().chain(others).for_each(Waker::wake);
    }

    /// Wakes everyone.
    pub fn wake_all(&self) {
        self.wake(Events::all());
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut entries = self.queue.0.entries.lock();
        let take =
            |list: &mut VecDeque<Entry>| list.remove(list.binary_search_by_key(&self.key, |entry| entry.key).ok()?);
        let entry = take(&mut entries.list).or_else(|| take(&mut entries.line));
        // This thread may have been woken for more than it took, so the next in line must look.
        let turn = entry.as_ref().filter(|entry| matches!(entry.subscriber, Subscriber::InTurn(_)));
        let next = turn.and_then(|entry| entries.in_line(entry.interest - Events::ALWAYS).next());
        self.queue.0.length.fetch_sub(1, SeqCst);
        // The listener's destructor may take locks of its own.
        drop(entries);
        drop(entry);
        next.into_iter().for_each(Waker::wake);
    }
}

impl Task {
    /// The means to wake this task.
    pub fn waker(&self) -> Waker {
        Waker::new(self.kernel.platform, self.thread.runner)
    }

    /// Sleeps until something wakes this task or a watched handle is ready, or for no reason.
    ///
    /// Fails without sleeping if a signal needs attention (`ERESTARTSYS`) or `deadline` has passed (`ETIMEDOUT`).
    pub fn park(&self, deadline: Option<Deadline>, watched: &mut [Watched]) -> Result<()> {
        let timeout = deadline.map(|deadline| deadline.remaining(self.kernel));
        if timeout == Some(Duration::ZERO) {
            self.kernel.timers.catch_up(self.kernel);
            return Err(Errno::ETIMEDOUT);
        }
        require(!self.interrupted(), Errno::ERESTARTSYS)?;
        self.thread.sleep(self.kernel, timeout, watched);
        Ok(())
    }

    /// Calls `attempt` until it gives a value, and sleeps on `queue` in between. Fails as [`Task::park`] does.
    pub fn wait<T>(
        &self,
        queue: &WaitQueue,
        deadline: Option<Deadline>,
        mut attempt: impl FnMut() -> Option<T>,
    ) -> Result<T> {
        if let Some(value) = attempt() {
            return Ok(value);
        }
        let _place = queue.subscribe(Events::all(), Subscriber::Thread(self.waker()));
        loop {
            match attempt() {
                Some(value) => return Ok(value),
                None => self.park(deadline, &mut [])?,
            }
        }
    }

    /// Sleeps on `queue` until `done`, whatever signals come.
    pub fn wait_uninterrupted(&self, queue: &WaitQueue, mut done: impl FnMut() -> bool) {
        let _place = queue.subscribe(Events::all(), Subscriber::Thread(self.waker()));
        while !done() {
            self.thread.sleep(self.kernel, None, &mut []);
        }
    }
}

//! One `inotify` instance: its watches and its queue of events.

use cloister_abi::Metadata;
use cloister_abi::linux::ioctl::FIONREAD;

use super::{Event, Watch, Watchers, Watches};
use crate::file::{File, Notifier, OpenFile, Sink, Transfer, anonymous_metadata, store_count};
use crate::fs::{Access, FileId, Location, regular};
use crate::prelude::*;
use crate::wait::WaitQueue;

/// Linux's usual limits on the events in one queue, and on one user's watches.
pub const MAX_EVENTS: usize = 16384;
pub const MAX_WATCHES: usize = 1 << 20;

/// `struct inotify_event`.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    watch: i32,
    mask: u32,
    cookie: u32,
    length: u32,
}

fn encode(watch: i32, Event { mask, name, cookie, .. }: Event<'_>) -> Vec<u8> {
    let length = if name.is_empty() { 0 } else { (name.len() + 1).next_multiple_of(size_of::<Header>()) };
    let mut record = [Header { watch, mask, cookie, length: length.try_into().unwrap_or(0) }.as_bytes(), name].concat();
    record.resize(size_of::<Header>() + length, 0);
    record
}

#[derive(Default)]
struct State {
    /// The events, as a read gives them.
    events: VecDeque<Vec<u8>>,
    watched: BTreeMap<i32, FileId>,
    last_watch: i32,
}

#[derive(Default)]
pub(super) struct Queue {
    state: Mutex<State>,
    readers: WaitQueue,
}

impl Queue {
    /// Adds an event, unless it repeats the last one.
    pub fn push(&self, watch: i32, event: Event<'_>) {
        let mut state = self.state.lock();
        let record = match state.events.len() {
            ..MAX_EVENTS => encode(watch, event),
            _ => encode(-1, Event { mask: linux::IN_Q_OVERFLOW, ..Event::default() }),
        };
        if state.events.back() != Some(&record) {
            state.events.push_back(record);
            drop(state);
            self.readers.wake(Events::READABLE);
        }
    }

    /// Forgets a watch, and tells the program.
    pub fn end_watch(&self, watch: i32) {
        self.state.lock().watched.remove(&watch);
        self.push(watch, Event { mask: linux::IN_IGNORED, ..Event::default() });
    }
}

/// An open `inotify` instance.
pub struct Inotify {
    watches: &'static Watches,
    queue: Arc<Queue>,
}

impl Inotify {
    /// An instance with no watches.
    pub fn new(kernel: &Kernel) -> Self {
        Self { watches: &kernel.vfs.tables.watches, queue: Arc::default() }
    }

    fn owns(&self, watch: &Watch) -> bool {
        Arc::ptr_eq(&watch.queue, &self.queue)
    }

    /// Watches a file or changes its watch, with the mask of `inotify_add_watch`, and returns the watch's number.
    pub fn add(&self, task: &Task, file: &Location, mask: u32) -> Result<i32> {
        require(mask & linux::IN_ONLYDIR == 0 || file.entry.is_folder(), Errno::ENOTDIR)?;
        file.check(task, Access::READ)?;
        self.watches.change(file.entry.id, |Watchers { watches, .. }| {
            if let Some(watch) = watches.iter_mut().find(|watch| self.owns(watch)) {
                require(mask & linux::IN_MASK_CREATE == 0, Errno::EEXIST)?;
                watch.mask = mask | if mask & linux::IN_MASK_ADD != 0 { watch.mask } else { 0 };
                return Ok(watch.number);
            }
            let mut state = self.queue.state.lock();
            let number =
                state.last_watch.checked_add(1).filter(|_| state.watched.len() < MAX_WATCHES).ok_or(Errno::ENOSPC)?;
            state.last_watch = number;
            state.watched.insert(number, file.entry.id);
            watches.push(Watch { queue: self.queue.clone(), number, mask });
            Ok(number)
        })
    }

    /// Ends a watch.
    pub fn remove(&self, number: i32) -> Result<()> {
        let file = *self.queue.state.lock().watched.get(&number).ok_or(Errno::EINVAL)?;
        self.watches.change(file, |Watchers { watches, .. }| {
            let index = watches.iter().position(|watch| self.owns(watch) && watch.number == number);
            watches.remove(index.ok_or(Errno::EINVAL)?);
            self.queue.end_watch(number);
            Ok(())
        })
    }
}

impl Drop for Inotify {
    fn drop(&mut self) {
        let watched = core::mem::take(&mut self.queue.state.lock().watched);
        for file in watched.into_values() {
            self.watches.change(file, |Watchers { watches, .. }| watches.retain(|watch| !self.owns(watch)));
        }
    }
}

impl File for Inotify {
    fn stat(&self, _: &Task) -> Result<Metadata> {
        Ok(anonymous_metadata())
    }

    fn read(&self, _: &mut Transfer<'_>, sink: &mut Sink<'_>) -> Result<usize> {
        let (mut state, mut done) = (self.queue.state.lock(), 0);
        while let Some(record) = state.events.pop_front_if(|record| record.len() <= sink.remaining()) {
            require(sink.write(&record)? == record.len(), Errno::EFAULT)?;
            done += record.len();
        }
        regular::progress(done, Err(if state.events.is_empty() { Errno::EAGAIN } else { Errno::EINVAL }))
    }

    fn readiness(&self, _: &Task) -> Events {
        if self.queue.state.lock().events.is_empty() { Events::empty() } else { Events::READABLE }
    }

    fn notifiers(&self, visit: &mut dyn FnMut(Notifier<'_>)) {
        visit(Notifier::Queue(&self.queue.readers));
    }

    fn ioctl(&self, task: &Task, _: &OpenFile, request: u32, argument: usize) -> SysResult {
        require(request == FIONREAD, Errno::ENOTTY)?;
        let queued: usize = self.queue.state.lock().events.iter().map(Vec::len).sum();
        store_count(task, argument, queued)
    }

    fn describe(&self) -> String {
        "anon_inode:inotify".into()
    }
}

//! Telling `inotify` instances and users of `F_NOTIFY` of the changes that guests make. Changes from outside are not
//! reported.
//!
//! `Watches::files` is taken before an instance's queue and the locks of processes.

mod instance;
pub mod signals;

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32};

use cloister_abi::{FileKind, Metadata};
use instance::Queue;
pub use instance::{Inotify, MAX_EVENTS, MAX_WATCHES};

use super::{FileId, Location};
use crate::prelude::*;

/// A rename that stays in its folder. `inotify` has no such event.
const RENAMED_WITHIN: u32 = 0x1000_0000;

/// One instance's interest in one file.
struct Watch {
    queue: Arc<Queue>,
    number: i32,
    mask: u32,
}

/// Those who are interested in one file.
#[derive(Default)]
struct Watchers {
    watches: Vec<Watch>,
    requests: Vec<signals::Request>,
}

/// All the application's watches.
#[derive(Default)]
pub(super) struct Watches {
    /// Whether there are any. Most applications have none, and then a change costs one load here.
    any: AtomicBool,
    files: Mutex<BTreeMap<FileId, Watchers>>,
    last_cookie: AtomicU32,
}

/// Something that happened to a watched file, or to a name in a watched folder.
#[derive(Clone, Copy, Default)]
struct Event<'a> {
    mask: u32,
    name: &'a [u8],
    /// What pairs the two halves of a rename.
    cookie: u32,
    /// Whether it happened through a name that is gone.
    unlinked: bool,
}

impl Watches {
    fn of(location: &Location) -> Option<&'static Self> {
        Some(&location.mount.tables.watches).filter(|watches| watches.any.load(Relaxed))
    }

    /// Calls `change` with the watchers of `file`.
    fn change<T>(&self, file: FileId, change: impl FnOnce(&mut Watchers) -> T) -> T {
        let mut files = self.files.lock();
        let mut watchers = files.remove(&file).unwrap_or_default();
        let result = change(&mut watchers);
        if !(watchers.watches.is_empty() && watchers.requests.is_empty()) {
            files.insert(file, watchers);
        }
        self.any.store(!files.is_empty(), Relaxed);
        result
    }

    fn send(&self, file: FileId, event: Event<'_>) {
        self.change(file, |Watchers { watches, requests }| {
            requests.retain(|request| request.hear(event.mask));
            watches.retain(|watch| {
                let excluded = event.unlinked && watch.mask & linux::IN_EXCL_UNLINK != 0;
                let wanted = watch.mask & event.mask & linux::IN_ALL_EVENTS != 0 && !excluded;
                if wanted {
                    watch.queue.push(watch.number, event);
                }
                let ends = event.mask == linux::IN_DELETE_SELF || (wanted && watch.mask & linux::IN_ONESHOT != 0);
                if ends {
                    watch.queue.end_watch(watch.number);
                }
                !ends
            });
        });
    }
}

fn folder_bit(kind: FileKind) -> u32 {
    if kind == FileKind::Directory { linux::IN_ISDIR } else { 0 }
}

/// Reports a use or a change of a file to its watchers and those of its folder.
pub(super) fn happened(file: &Location, event: u32) {
    let Some(watches) = Watches::of(file) else { return };
    let link = file.entry.link();
    let event = Event { mask: event | folder_bit(file.entry.kind), unlinked: link.removed, ..Event::default() };
    if let Some(parent) = &link.parent {
        watches.send(parent.id, Event { name: &link.name, ..event });
    }
    watches.send(file.entry.id, event);
}

/// Reports a new file.
pub(super) fn created(folder: &Location, name: &[u8], kind: FileKind) {
    if let Some(watches) = Watches::of(folder) {
        watches.send(folder.entry.id, Event { mask: linux::IN_CREATE | folder_bit(kind), name, ..Event::default() });
    }
}

/// Reports a further name of a file.
pub(super) fn linked(folder: &Location, name: &[u8], file: &Location) {
    if let Some(watches) = Watches::of(folder) {
        watches.send(file.entry.id, Event { mask: linux::IN_ATTRIB, ..Event::default() });
        created(folder, name, file.entry.kind);
    }
}

/// Tells a file's own watchers that it lost a name. `before` holds its attributes before that.
pub(super) fn unlinked(file: &Location, before: &Metadata) {
    let Some(watches) = Watches::of(file) else { return };
    if !file.entry.is_folder() {
        watches.send(file.entry.id, Event { mask: linux::IN_ATTRIB, ..Event::default() });
    }
    if file.entry.is_folder() || before.links <= 1 {
        watches.send(file.entry.id, Event { mask: linux::IN_DELETE_SELF, ..Event::default() });
    }
}

/// Reports the removal of a name.
pub(super) fn removed(folder: &Location, name: &[u8], file: &Location, before: &Metadata) {
    if let Some(watches) = Watches::of(folder) {
        unlinked(file, before);
        let mask = linux::IN_DELETE | folder_bit(file.entry.kind);
        watches.send(folder.entry.id, Event { mask, name, ..Event::default() });
    }
}

/// Reports a rename.
pub(super) fn moved(from: (&Location, &[u8]), to: (&Location, &[u8]), file: &Location) {
    let Some(watches) = Watches::of(file) else { return };
    if from.0.entry.id == to.0.entry.id {
        watches.send(from.0.entry.id, Event { mask: RENAMED_WITHIN, ..Event::default() });
    }
    let cookie = watches.last_cookie.fetch_add(1, Relaxed).wrapping_add(1);
    for ((folder, name), event) in [(from, linux::IN_MOVED_FROM), (to, linux::IN_MOVED_TO)] {
        watches
            .send(folder.entry.id, Event { mask: event | folder_bit(file.entry.kind), name, cookie, unlinked: false });
    }
    watches.send(file.entry.id, Event { mask: linux::IN_MOVE_SELF, ..Event::default() });
}

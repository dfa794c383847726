//! The host's half of an epoll set: one watch set that holds the handles of all its members.

use cloister_hostcall::Handle;
use cloister_hostcall::streams::{Interest, Watch};

use super::item::Key;
use crate::host::{Host, OwnedHandle};
use crate::prelude::*;

pub(super) struct HostSet {
    host: Host,
    handle: OwnedHandle,
    /// Who wants what from each handle. Several descriptors can lead to one handle, which the host takes only once.
    wishes: BTreeMap<Handle, Vec<(Key, Interest)>>,
}

impl HostSet {
    pub fn new(host: Host) -> Result<Self> {
        Ok(Self { host, handle: host.new_watch_set()?, wishes: BTreeMap::new() })
    }

    pub fn handle(&self) -> Handle {
        self.handle.get()
    }

    /// Says what one member wants from `handle`, if anything.
    pub fn wish(&mut self, handle: Handle, key: Key, interest: Option<Interest>) -> Result<()> {
        let mut wishes = self.wishes.remove(&handle).unwrap_or_default();
        let was_watched = !wishes.is_empty();
        wishes.retain(|wish| wish.0 != key);
        wishes.extend(interest.map(|interest| (key, interest)));
        let merge = |one: Interest, other: Interest| Interest {
            events: one.events | other.events,
            edge: one.edge && other.edge,
        };
        let result = match (wishes.iter().map(|wish| wish.1).reduce(merge), was_watched) {
            (None, false) => Ok(()),
            (None, true) => self.host.watch(Watch::Remove(self.handle(), handle)),
            (Some(all), true) => self.host.watch(Watch::Change(self.handle(), handle, all)),
            (Some(all), false) => {
                return self.host.watch(Watch::Add(self.handle(), handle, all)).map(|()| self.keep(handle, wishes));
            }
        };
        self.keep(handle, wishes);
        result
    }

    fn keep(&mut self, handle: Handle, wishes: Vec<(Key, Interest)>) {
        if !wishes.is_empty() {
            self.wishes.insert(handle, wishes);
        }
    }

    /// What the host has to report about up to `most` handles, by member.
    pub fn harvest(&self, most: usize) -> BTreeMap<Key, Events> {
        let mut news = BTreeMap::new();
        if !self.wishes.is_empty() {
            for (handle, events) in self.host.harvest(self.handle(), most) {
                for (key, interest) in self.wishes.get(&handle).into_iter().flatten() {
                    if events.intersects(interest.events) {
                        *news.entry(*key).or_default() |= events;
                    }
                }
            }
        }
        news
    }
}

//! The host's half of an epoll set: one watch set that holds the handles of all its members.

use cloister_hostcall::Handle;
use cloister_hostcall::streams::{Interest, Watch};
use cloister_hostcall::system::Watched;

use super::item::Key;
use crate::host::{Host, OwnedHandle};
use crate::prelude::*;

pub(super) struct HostSet {
    host: Host,
    handle: OwnedHandle,
    /// Who wants what from each handle. Several descriptors can lead to one handle, which the host takes only once.
    wishes: BTreeMap<Handle, Vec<(Key, Interest)>>,
    /// How often those have changed.
    changes: u64,
}

/// What the host has to report, in order of member.
pub(super) struct News(Vec<(Key, Events)>);

impl News {
    pub const NONE: Self = Self(Vec::new());

    pub fn members(&self) -> impl Iterator<Item = &Key> {
        self.0.iter().map(|(key, _)| key)
    }

    pub fn about(&self, key: Key) -> Option<Events> {
        self.0.binary_search_by_key(&key, |&(key, _)| key).ok().map(|index| self.0[index].1)
    }
}

/// What a thread watches while it waits for a set.
pub(super) struct Lookout {
    pub watched: Watched,
    /// If that is a member's own handle, the set's count of changes when it was chosen.
    changes: Option<u64>,
}

impl HostSet {
    pub fn new(host: Host) -> Result<Self> {
        Ok(Self { host, handle: host.new_watch_set()?, wishes: BTreeMap::new(), changes: 0 })
    }

    pub fn handle(&self) -> Handle {
        self.handle.get()
    }

    /// Says what one member wants from `handle`, if anything.
    pub fn wish(&mut self, handle: Handle, key: Key, interest: Option<Interest>) -> Result<()> {
        let mut wishes = self.wishes.remove(&handle).unwrap_or_default();
        self.changes += 1;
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

    /// The one handle and what is wanted of it, if there is no other and the host need not remember its edges.
    pub fn sole(&self) -> Option<(Handle, Events)> {
        let (&handle, wishes) = self.wishes.first_key_value().filter(|_| self.wishes.len() == 1)?;
        wishes
            .iter()
            .map(|(_, wish)| (!wish.edge).then_some(wish.events))
            .collect::<Option<_>>()
            .map(|all| (handle, all))
    }

    /// Watching a [sole](Self::sole) handle itself spares a harvest. The thread must be woken if the wishes change.
    ///
    /// That keeps the handle's socket open on the host, so it suits only a member that `stays_open` anyway.
    pub fn lookout(&self, stays_open: impl Fn(Key) -> bool) -> Lookout {
        let may_watch = |_: &_| self.wishes.values().flatten().all(|&(key, _)| stays_open(key));
        let (handle, events) = self.sole().filter(may_watch).unwrap_or((self.handle(), Events::IN));
        Lookout { watched: Watched::new(handle, events), changes: (handle != self.handle()).then_some(self.changes) }
    }

    /// The news about up to `most` handles, unless `seen` has it already.
    pub fn harvest(&self, most: usize, seen: Option<&Lookout>) -> News {
        let seen = seen.filter(|seen| seen.changes == Some(self.changes));
        let reports = match seen.map(|seen| (seen.watched.handle, Host::ready(&seen.watched))) {
            Some(report) if !report.1.is_empty() => vec![report],
            _ if self.wishes.is_empty() => return News::NONE,
            _ => self.host.harvest(self.handle(), most),
        };
        let mut news = Vec::with_capacity(reports.len());
        for (handle, events) in reports {
            let wishes = self.wishes.get(&handle).into_iter().flatten();
            news.extend(wishes.filter(|(_, wish)| events.intersects(wish.events)).map(|&(key, _)| (key, events)));
        }
        news.sort_unstable_by_key(|&(key, _)| key);
        news.dedup_by(|(key, events), (first, all)| {
            *all |= if key == first { *events } else { Events::empty() };
            key == first
        });
        News(news)
    }
}

//! Epoll sets. A wait costs in proportion to the members that have news, not to all of them.
//!
//! Locks, from first taken to last:
//!   Set::members (an outer set's before an inner one's)
//!     the locks of member files
//!       wait queues
//!         ReadyList::line, Memberships, the graph of nested sets
//!
//! A file's last reference takes `Set::members` as it goes, so none is dropped under that lock.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use cloister_abi::Metadata;
use cloister_hostcall::Handle;
use cloister_hostcall::streams::Interest;
use cloister_hostcall::system::Watched;
use cloister_platform::sync::Once;

use super::host_set::{HostSet, Lookout, News};
use super::item::{Item, Key, Marker, ReadyList, key};
use super::nesting::Nesting;
use crate::file::{Fd, File, Notifier, OpenFile, anonymous_metadata};
use crate::host::Host;
use crate::prelude::*;
use crate::wait::{Listener, Subscriber};

/// `struct epoll_event`.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C, packed)]
pub struct Report {
    /// The events, and in a request the flags too.
    pub events: u32,
    /// Whatever the program wants back.
    pub data: u64,
}

const _: () = assert!(size_of::<Report>() == size_of::<linux::epoll_event>());

#[derive(Default)]
struct Members {
    items: BTreeMap<Key, Item>,
    /// Made when a member first needs it.
    host: Option<HostSet>,
}

#[derive(Default)]
pub(super) struct Set {
    members: Mutex<Members>,
    ready: Arc<ReadyList>,
    /// The handle of `Members::host`, for those who hold no lock.
    host_handle: Once<Handle>,
    /// Whether the last wait had several members to report, so that the next is likely to find some at once.
    is_busy: AtomicBool,
}

/// What `epoll_create` makes.
#[derive(Default)]
pub struct Epoll(Arc<Set>);

/// Files that were looked at under a set's lock, to be dropped after it.
type Held = Vec<Arc<OpenFile>>;

impl Members {
    /// Tells the host what a member now wants.
    fn update_host(&mut self, key: Key) -> Result<()> {
        let (Some(item), Some(host)) = (self.items.get(&key), &mut self.host) else { return Ok(()) };
        let interest = Interest { events: item.interest, edge: item.has(linux::EPOLLET) };
        let interest = (!item.interest.is_empty()).then_some(interest);
        item.handles.iter().try_for_each(|&handle| host.wish(handle, key, interest))
    }

    /// Stops listening for a member.
    fn silence(&mut self, key: Key) {
        if let Some(item) = self.items.get_mut(&key) {
            item.interest = Events::empty();
            item.places.clear();
            // What a host goes on reporting is dropped at each harvest.
            let _ = self.update_host(key);
        }
    }

    fn remove(&mut self, key: Key) -> Option<Item> {
        self.silence(key);
        self.items.remove(&key)
    }
}

impl Set {
    pub(super) fn remove(&self, key: Key) {
        self.edit(|members| members.remove(key));
    }

    /// Runs `change` under the lock. If it alters the set's sole handle, those who may be watching that are woken.
    fn edit<T>(&self, change: impl FnOnce(&mut Members) -> T) -> T {
        let mut members = self.members.lock();
        let sole = |members: &Members| members.host.as_ref().and_then(HostSet::sole);
        let before = sole(&members);
        let result = change(&mut members);
        if before.is_some() && before != sole(&members) {
            self.ready.queue.wake_all();
        }
        result
    }

    fn need_host(&self, members: &mut Members, host: Host) -> Result<()> {
        if members.host.is_none() {
            let handle = members.host.insert(HostSet::new(host)?).handle();
            self.host_handle.call_once(|| handle);
            // Those who are waiting must watch it too.
            self.ready.queue.wake_all();
        }
        Ok(())
    }

    fn readiness(&self, task: &Task, held: &mut Held) -> Events {
        self.edit(|members| self.find_ready(task, members, held))
    }

    fn find_ready(&self, task: &Task, members: &mut Members, held: &mut Held) -> Events {
        let last = self.ready.last_ticket();
        while let Some(key) = self.ready.first(last) {
            members.items.get(&key).inspect(|item| item.marker.unmark());
            self.follow(task, members, key, held);
            let Some(item) = members.items.get(&key) else { break };
            if !item.own_events(task, held).is_empty() || !item.host_events(task).is_empty() {
                item.marker.mark();
                return Events::READABLE;
            }
        }
        Events::empty()
    }

    /// Catches up with a member whose handles come and go, as a socket's do. Returns whether they had changed.
    fn follow(&self, task: &Task, members: &mut Members, key: Key, held: &mut Held) -> bool {
        let Some(item) = members.items.get_mut(&key) else { return false };
        let Some(file) = item.file.upgrade() else { return false };
        let (mut known, mut is_same) = (item.handles.iter(), true);
        each_handle(&file, |handle| is_same &= known.next() == Some(&handle));
        let has_changed = !is_same || known.next().is_some();
        if has_changed {
            let mut handles = Vec::new();
            each_handle(&file, |handle| handles.push(handle));
            // There is nobody to tell of a failure. What the host was not asked about goes unreported.
            let _ = self.watch(task, members, key, handles);
        }
        held.push(file);
        has_changed
    }

    /// Has the host watch `handles` for a member, and no others.
    fn watch(&self, task: &Task, members: &mut Members, key: Key, handles: Vec<Handle>) -> Result<()> {
        if !handles.is_empty() {
            self.need_host(members, task.kernel.host)?;
        }
        let item = members.items.get_mut(&key).ok_or(Errno::ENOENT)?;
        let old = core::mem::replace(&mut item.handles, handles);
        if let Some(host) = &mut members.host {
            let mut gone = old.into_iter().filter(|handle| !item.handles.contains(handle));
            gone.try_for_each(|handle| host.wish(handle, key, None))?;
        }
        members.update_host(key)
    }

    /// Makes a member listen for what `request` asks.
    fn arm(
        &self,
        task: &Task,
        members: &mut Members,
        file: &OpenFile,
        key: Key,
        request: Report,
        held: &mut Held,
    ) -> Result<()> {
        let item = members.items.get_mut(&key).ok_or(Errno::ENOENT)?;
        item.interest = Events::from_bits_truncate(request.events) | Events::ALWAYS;
        (item.flags, item.data) = (request.events, request.data);
        item.places.clear();
        let mut handles = Vec::new();
        file.inner().notifiers(&mut |notifier| match notifier {
            Notifier::Host(handle) => handles.push(handle),
            _ => {
                let listener = Subscriber::Listener(item.marker.clone());
                item.places.extend(notifier.queue(task).map(|queue| queue.subscribe(item.interest, listener)));
            }
        });
        if !item.own_events(task, held).is_empty() {
            item.marker.notify(item.interest);
        }
        self.watch(task, members, key, handles)
    }
}

impl Drop for Set {
    fn drop(&mut self) {
        for (key, item) in core::mem::take(&mut self.members.get_mut().items) {
            if let Some(file) = item.file.upgrade() {
                file.memberships().leave(self, key);
            }
        }
    }
}

fn each_handle(file: &OpenFile, mut visit: impl FnMut(Handle)) {
    file.inner().notifiers(&mut |notifier| {
        if let Notifier::Host(handle) = notifier {
            visit(handle);
        }
    });
}

/// A file's readiness, for a caller that holds a set's lock.
fn readiness(task: &Task, file: &OpenFile, held: &mut Held) -> Events {
    match file.downcast::<Epoll>() {
        Some(inner) => inner.0.readiness(task, held),
        None => file.inner().readiness(task),
    }
}

impl Item {
    /// What the kernel knows the file to be ready for.
    fn own_events(&self, task: &Task, held: &mut Held) -> Events {
        let Some(file) = self.file.upgrade() else { return Events::empty() };
        let events = readiness(task, &file, held);
        held.push(file);
        events & self.interest
    }

    /// What the host says that it is ready for.
    fn host_events(&self, task: &Task) -> Events {
        let mut watched: Vec<_> = self.handles.iter().map(|&handle| Watched::new(handle, self.interest)).collect();
        if !watched.is_empty() {
            task.kernel.host.park(task.thread.runner, Some(Duration::ZERO), &mut watched);
        }
        watched.iter().map(Host::ready).collect::<Events>() & self.interest
    }
}

impl Epoll {
    /// Whether `file` can be a member.
    pub fn accepts(file: &OpenFile) -> bool {
        let mut has_news = false;
        file.inner().notifiers(&mut |_| has_news = true);
        has_news
    }

    /// Adds a member.
    pub fn add(&self, task: &Task, file: &Arc<OpenFile>, fd: Fd, request: Report) -> Result<()> {
        let nesting = file.downcast::<Self>().map(|inner| self.nest(task, inner)).transpose()?;
        let mut held = Held::new();
        let key = key(file, fd);
        let item = Item {
            file: Arc::downgrade(file),
            interest: Events::empty(),
            flags: 0,
            data: 0,
            marker: Marker::new(&self.0.ready, key),
            places: Vec::new(),
            handles: Vec::new(),
            _nesting: nesting,
        };
        self.0.edit(|members| {
            require(!members.items.contains_key(&key), Errno::EEXIST)?;
            members.items.insert(key, item);
            self.0.arm(task, members, file, key, request, &mut held).inspect_err(|_| drop(members.remove(key)))?;
            file.memberships().join(&self.0, key);
            Ok(())
        })
    }

    fn nest(&self, task: &Task, inner: &Self) -> Result<Nesting> {
        let nesting = Nesting::new(Arc::as_ptr(&self.0).addr(), Arc::as_ptr(&inner.0).addr())?;
        // A member's handles are collected as it joins, so the inner set cannot leave this until it is needed.
        inner.0.need_host(&mut inner.0.members.lock(), task.kernel.host)?;
        Ok(nesting)
    }

    /// Changes what is reported about a member.
    pub fn change(&self, task: &Task, file: &OpenFile, fd: Fd, request: Report) -> Result<()> {
        let (key, mut held) = (key(file, fd), Held::new());
        self.0.edit(|members| {
            require(!members.items.get(&key).is_some_and(|item| item.has(linux::EPOLLEXCLUSIVE)), Errno::EINVAL)?;
            self.0.arm(task, members, file, key, request, &mut held)
        })
    }

    /// Takes a member out.
    pub fn remove(&self, file: &OpenFile, fd: Fd) -> Result<()> {
        let key = key(file, fd);
        self.0.edit(|members| {
            members.remove(key).ok_or(Errno::ENOENT)?;
            file.memberships().leave(&self.0, key);
            Ok(())
        })
    }

    /// Waits until there are reports or `timeout` passes. Stores up to `most` at `out`, and returns the count.
    pub fn wait(&self, task: &Task, out: UserPtr<Report>, most: usize, timeout: Option<Duration>) -> SysResult {
        let collect = |seen: Option<&Lookout>| -> SysResult {
            let mut held = Held::new();
            let count = self.0.edit(|members| self.collect(task, members, (out, most), seen, &mut held))?;
            self.0.is_busy.store(count > 1, Relaxed);
            Ok(count)
        };
        // A park also says whether the host has news, so only a set that is likely to have some asks first.
        if timeout == Some(Duration::ZERO) || self.0.is_busy.load(Relaxed) || self.0.ready.first(u64::MAX).is_some() {
            let count = collect(None)?;
            if count > 0 || timeout == Some(Duration::ZERO) {
                return Ok(count);
            }
        }
        let deadline = timeout.map(|timeout| task.deadline_after(timeout));
        let _place = self.0.ready.queue.subscribe(Events::READABLE, Subscriber::InTurn(task.waker()));
        let stays_open =
            |(address, fd)| !task.shares_files() && task.files().holds(fd, |file| key(file, fd).0 == address);
        loop {
            // Under the lock, no other thread has taken a member off the list only to put it back.
            let members = self.0.members.lock();
            let is_quiet = self.0.ready.first(u64::MAX).is_none();
            let mut lookout = members.host.as_ref().map(|host| host.lookout(stays_open));
            drop(members);
            let watched = lookout.as_mut().map_or(&mut [][..], |lookout| core::slice::from_mut(&mut lookout.watched));
            let parked = if is_quiet { task.park(deadline, watched) } else { Ok(()) };
            match (collect(lookout.as_ref())?, parked) {
                (0, Ok(())) => {}
                (0, Err(error)) if error != Errno::ETIMEDOUT => return Err(Errno::ERESTARTNOHAND),
                (count, _) => return Ok(count),
            }
        }
    }

    /// Reports the members that are ready now.
    fn collect(
        &self,
        task: &Task,
        members: &mut Members,
        (out, most): (UserPtr<Report>, usize),
        seen: Option<&Lookout>,
        held: &mut Held,
    ) -> SysResult {
        let news = members.host.as_ref().map_or(News::NONE, |host| host.harvest(most, seen));
        news.members().filter_map(|key| members.items.get(key)).for_each(|item| item.marker.mark());
        // Members that go back on the list get later tickets, and wait for the next call.
        let (last, mut count) = (self.0.ready.last_ticket(), 0);
        let mut result = Ok(());
        while let Some(key) = self.0.ready.first(last).filter(|_| count < most) {
            members.items.get(&key).inspect(|item| item.marker.unmark());
            let is_stale = self.0.follow(task, members, key, held);
            let Some(item) = members.items.get(&key) else { break };
            let own = item.own_events(task, held);
            let reported = news.about(key).filter(|_| !is_stale);
            let events = own | reported.map_or_else(|| item.host_events(task), |events| events & item.interest);
            if events.is_empty() {
                continue;
            }
            result = task.memory.write(out.add(count), &Report { events: events.bits(), data: item.data });
            if result.is_err() {
                item.marker.mark();
                break;
            }
            count += 1;
            if item.has(linux::EPOLLONESHOT) {
                members.silence(key);
            } else if !item.has(linux::EPOLLET) && !own.is_empty() {
                // The host repeats its own events for as long as they last.
                item.marker.mark();
            }
        }
        if count == most && news.members().next().is_some() {
            // The host will not repeat an edge that did not fit.
            self.0.ready.queue.wake(Events::READABLE);
        }
        if count > 0 { Ok(count) } else { result.map(|()| 0) }
    }
}

impl File for Epoll {
    fn stat(&self, _: &Task) -> Result<Metadata> {
        Ok(anonymous_metadata())
    }

    fn seek(&self, _: &Task, _: u64, _: i64, _: u32) -> Result<u64> {
        Ok(0)
    }

    fn readiness(&self, task: &Task) -> Events {
        self.0.readiness(task, &mut Held::new())
    }

    fn notifiers(&self, visit: &mut dyn FnMut(Notifier<'_>)) {
        visit(Notifier::Queue(&self.0.ready.queue));
        if let Some(&handle) = self.0.host_handle.get() {
            visit(Notifier::Host(handle));
        }
    }

    fn describe(&self) -> String {
        String::from("anon_inode:[eventpoll]")
    }
}

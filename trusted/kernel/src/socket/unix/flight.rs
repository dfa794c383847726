//! Files in flight: those that `SCM_RIGHTS` has sent and nobody has received.
//!
//! A socket in flight may hold others in its inbox. Such chains are closed one link at a time, never by recursion.
//! They can also form a cycle that no descriptor leads to, which is looked for whenever a Unix socket closes.

use core::mem::take;
use core::sync::atomic::Ordering::{Acquire, SeqCst};
use core::sync::atomic::fence;

use super::endpoint::Endpoint;
use crate::file::OpenFile;
use crate::prelude::*;
use crate::socket::Socket;

fn endpoint_of(file: &OpenFile) -> Option<&Arc<Endpoint>> {
    Some(&file.downcast::<Socket>()?.as_unix()?.end)
}

/// A Unix socket in flight.
struct Traveller {
    file: Weak<OpenFile>,
    end: Arc<Endpoint>,
    /// The sockets in whose inboxes it lies, by id, and how many times in each.
    holders: BTreeMap<u64, (Arc<Endpoint>, usize)>,
}

#[derive(Default)]
struct Table {
    /// By id.
    travellers: BTreeMap<u64, Traveller>,
    /// How many files of any kind each user has in flight.
    counts: BTreeMap<u32, usize>,
    /// Whether one traveller may hold another. If not, there is no cycle.
    is_nested: bool,
    /// Sockets that wait to be dropped.
    doomed: Vec<Arc<OpenFile>>,
    /// Whether some thread is dropping them.
    is_busy: bool,
}

impl Table {
    /// The travellers that no descriptor leads to.
    ///
    /// A file leaves an inbox only under the table's lock, and by a call that holds the inbox's own file. So one that
    /// has no reference but those in flight gains none while this runs.
    fn unreachable(&mut self) -> Vec<Arc<Endpoint>> {
        let in_flight = |traveller: &Traveller| traveller.holders.values().map(|holder| holder.1).sum::<usize>();
        let is_open = |traveller: &&Traveller| traveller.file.strong_count() > in_flight(traveller);
        let mut reached: Vec<u64> = self.travellers.values().filter(is_open).map(|it| it.end.id).collect();
        // A thread that accepted a connection and closed the listener has changed the connection's keeper.
        fence(Acquire);
        let mut held = BTreeMap::<u64, Vec<u64>>::new();
        for (&id, traveller) in &self.travellers {
            for keeper in traveller.holders.values().map(|holder| holder.0.keeper.load(SeqCst)) {
                if self.travellers.contains_key(&keeper) { held.entry(keeper).or_default() } else { &mut reached }
                    .push(id);
            }
        }
        self.is_nested = !held.is_empty();
        while let Some(id) = reached.pop() {
            reached.extend(held.remove(&id).unwrap_or_default());
        }
        held.keys().filter_map(|id| Some(self.travellers.get(id)?.end.clone())).collect()
    }
}

#[derive(Default)]
pub struct Flights(Mutex<Table>);

impl Flights {
    /// Fails if the task's user has more files in flight than it may have open.
    pub fn check_limit(&self, task: &Task) -> Result<()> {
        let who = task.credentials().clone();
        let is_within = || self.0.lock().counts.get(&who.user.real).is_none_or(|&n| n <= task.descriptor_limit());
        if is_within() {
            return Ok(());
        }
        self.collect();
        let is_exempt = who.capable(linux::CAP_SYS_RESOURCE) || who.capable(linux::CAP_SYS_ADMIN);
        require(is_exempt || is_within(), Errno::ETOOMANYREFS)
    }

    /// Closes the sockets that only cycles keep open.
    pub fn collect(&self) {
        self.work(self.0.lock(), true);
    }

    /// Drops the doomed sockets, unless a caller further up, or another thread, is already doing so.
    fn work<'a>(&'a self, mut table: MutexGuard<'a, Table>, mut collects: bool) {
        if table.is_busy {
            return;
        }
        table.is_busy = true;
        loop {
            if let Some(file) = table.doomed.pop() {
                MutexGuard::unlocked(&mut table, || drop(file));
            } else if take(&mut collects) && table.is_nested {
                let lost = table.unreachable();
                MutexGuard::unlocked(&mut table, || lost.iter().for_each(|end| drop(end.take_parcels())));
            } else {
                table.is_busy = false;
                return;
            }
        }
    }
}

/// The files that go with one message.
pub struct Parcel {
    flights: &'static Flights,
    files: Vec<Arc<OpenFile>>,
    user: u32,
    /// The id of the socket in whose inbox it lies.
    holder: u64,
}

impl Parcel {
    /// Puts `files` in flight to `receiver`.
    pub fn new(task: &Task, files: Vec<Arc<OpenFile>>, receiver: &Arc<Endpoint>) -> Self {
        let (flights, user) = (&task.kernel.unix.flights, task.credentials().user.real);
        let mut table = flights.0.lock();
        *table.counts.entry(user).or_default() += files.len();
        for (file, end) in files.iter().filter_map(|file| Some((file, endpoint_of(file)?))) {
            let new = || Traveller { file: Arc::downgrade(file), end: end.clone(), holders: BTreeMap::new() };
            let traveller = table.travellers.entry(end.id).or_insert_with(new);
            traveller.holders.entry(receiver.id).or_insert_with(|| (receiver.clone(), 0)).1 += 1;
        }
        // The step that completes a cycle is always a send to a socket that is itself in flight.
        table.is_nested |= table.travellers.contains_key(&receiver.keeper.load(SeqCst));
        Self { flights, files, user, holder: receiver.id }
    }

    /// The files, which stay in flight too.
    pub fn peek(&self) -> Vec<Arc<OpenFile>> {
        let _table = self.flights.0.lock();
        self.files.clone()
    }

    /// The files, which are no longer in flight.
    pub fn open(mut self) -> Vec<Arc<OpenFile>> {
        self.land()
    }

    fn land(&mut self) -> Vec<Arc<OpenFile>> {
        let mut table = self.flights.0.lock();
        *table.counts.entry(self.user).or_default() -= self.files.len();
        for end in self.files.iter().filter_map(|file| endpoint_of(file)) {
            let Some(Traveller { holders, .. }) = table.travellers.get_mut(&end.id) else { continue };
            match holders.get_mut(&self.holder) {
                Some((_, count @ 2..)) => *count -= 1,
                _ => drop(holders.remove(&self.holder)),
            }
            if holders.is_empty() {
                table.travellers.remove(&end.id);
            }
        }
        take(&mut self.files)
    }
}

impl Drop for Parcel {
    fn drop(&mut self) {
        if self.files.is_empty() {
            return;
        }
        let mut sockets = self.land();
        sockets.retain(|file| endpoint_of(file).is_some());
        let mut table = self.flights.0.lock();
        table.doomed.append(&mut sockets);
        self.flights.work(table, false);
    }
}

//! The threads of an address space, and holding them still.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicUsize};

use cloister_platform::ThreadId;
use cloister_platform::sync::Mutex;

use crate::Space;
use crate::table::Table;

struct Member {
    thread: ThreadId,
    /// Locked while it runs guest code.
    running: Mutex<()>,
}

#[derive(Default)]
pub struct Crew {
    /// It changes only under the table's lock.
    members: Mutex<Vec<Arc<Member>>>,
    /// Set, under the table's lock, while no thread may run.
    is_paused: AtomicBool,
    /// How many of the kernel's writes to private pages are under way. It rises only under the table's lock.
    pub writes: AtomicUsize,
}

/// A thread's place in an address space, which ends with the last of these.
pub struct Berth {
    pub space: Arc<Space>,
    member: Arc<Member>,
}

impl Berth {
    pub fn new(space: Arc<Space>, thread: ThreadId) -> Self {
        let (member, table) = (Arc::new(Member { thread, running: Mutex::new(()) }), space.table.lock());
        space.crew.members.lock().push(member.clone());
        drop(table);
        Self { space, member }
    }

    pub fn thread(&self) -> ThreadId {
        self.member.thread
    }

    /// Runs guest code, once the address space is not paused.
    #[inline]
    pub fn run<T>(&self, guest: impl FnOnce() -> T) -> T {
        loop {
            let running = self.member.running.lock();
            if !self.space.crew.is_paused.load(SeqCst) {
                return guest();
            }
            drop(running);
            drop(self.space.table.lock());
        }
    }
}

impl Drop for Berth {
    fn drop(&mut self) {
        let (mut table, mut members) = (self.space.table.lock(), self.space.crew.members.lock());
        members.retain(|member| !Arc::ptr_eq(member, &self.member));
        if members.is_empty() && !self.space.is_lasting {
            table.end();
        }
    }
}

impl Space {
    /// Does `work` while no private page can change. The host can put off an interrupt, but cannot feign its effect.
    pub(crate) fn while_paused<T>(&self, work: impl FnOnce(&mut Table) -> T) -> T {
        let (mut table, members) = (self.table.lock(), self.crew.members.lock());
        self.crew.is_paused.store(true, SeqCst);
        let running = members.iter().filter(|member| member.running.try_lock().is_none());
        let running: Vec<_> = running.inspect(|member| self.machine.interrupt(member.thread)).collect();
        running.iter().for_each(|member| drop(member.running.lock()));
        while self.crew.writes.load(SeqCst) != 0 {
            self.machine.nap(1);
        }
        let result = work(&mut table);
        self.crew.is_paused.store(false, SeqCst);
        result
    }
}

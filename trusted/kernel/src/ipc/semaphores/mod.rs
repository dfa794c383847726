//! Semaphore sets. Calls that wait are served in order of arrival, by whoever changes the value.

mod set;

use set::Caller;
pub use set::{Need, Operation, Set};

use super::access::{READ, WRITE};
use super::sleeper::{Sleeper, Wakeups};
use super::table::Object;
use super::undo::Owner;
use super::{Id, Key, Kind, Permissions, Table, now};
use crate::prelude::*;
use crate::process::Pid;
use crate::time::Deadline;

/// The most semaphores in a set.
const MOST_IN_SET: usize = 32_000;
/// The most operations in a call.
pub const MOST_OPERATIONS: usize = 500;

/// The text of /proc/sys/kernel/sem.
pub fn limits() -> String {
    format!("{MOST_IN_SET}\t{}\t{MOST_OPERATIONS}\t{}", Set::MOST * MOST_IN_SET, Set::MOST)
}

/// `struct semid64_ds`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Status {
    permissions: Permissions,
    operated: u64,
    unused_1: u64,
    changed: u64,
    unused_2: u64,
    count: usize,
    unused_3: [u64; 2],
}

const _: () = assert!(size_of::<Status>() == 104);

impl Kind for Set {
    const MOST: usize = 32_000;
    const HEADING: &str = "       key      semid perms      nsems   uid   gid  cuid  cgid      otime      ctime";
    type Status = Status;

    fn status(set: &Object<Self>) -> Status {
        let (permissions, operated, changed, count) =
            (set.permissions, set.operated, set.changed, set.semaphores.len());
        Status { permissions, operated, changed, count, unused_1: 0, unused_2: 0, unused_3: [0; 2] }
    }

    fn columns(Status { permissions, operated, changed, count, .. }: &Status) -> String {
        format!("{count:10} {} {operated:10} {changed:10}", permissions.owners())
    }
}

/// What `semctl` can ask about one semaphore.
#[derive(Clone, Copy)]
pub enum Question {
    /// Its value.
    Value,
    /// The process that last used it.
    Process,
    /// How many calls wait for it.
    Waiters(Need),
}

impl Set {
    fn check_index(&self, index: i32) -> Result<u16> {
        u16::try_from(index).ok().filter(|&index| usize::from(index) < self.semaphores.len()).ok_or(Errno::EINVAL)
    }
}

impl Object<Set> {
    fn overwrite(&mut self, task: &Task, first: u16, values: &[i16], wakeups: &mut Wakeups) {
        let now = now(task.kernel);
        self.changed = now;
        self.assign(first, values, task.process.id);
        self.serve((first..).take(values.len()), now, wakeups);
    }
}

impl Table<Set> {
    /// Does what `semget` does.
    pub fn get(&self, task: &Task, key: Key, count: usize, flags: u32) -> Result<Id> {
        require(count <= MOST_IN_SET, Errno::EINVAL)?;
        let make = |_| require(count > 0, Errno::EINVAL).and_then(|()| Set::new(count));
        self.open(task, (key, flags), |set| count <= set.semaphores.len(), make)
    }

    /// Applies all of `operations` in one step, once that is possible. Fails as [`Task::park`] does.
    pub fn operate(&self, task: &Task, id: Id, operations: &[Operation], timeout: Option<Duration>) -> Result<()> {
        let (found, mut wakeups) = (self.find(id)?, Wakeups::default());
        let mut set = found.lock()?;
        require(operations.iter().all(|step| usize::from(step.index) < set.semaphores.len()), Errno::EFBIG)?;
        let changed = || operations.iter().filter(|step| step.change != 0).map(|step| step.index);
        set.permissions.check(task, if changed().next().is_some() { WRITE } else { READ })?;
        let caller = Caller { process: task.process.id, owner: task.undo.borrow().owner() };
        if operations.iter().any(Operation::is_undone) {
            task.undo.borrow().remember(id, caller.process);
        }
        let Some(obstacle) = set.attempt(operations, caller)? else {
            let now = now(task.kernel);
            set.operated = now;
            set.serve(changed(), now, &mut wakeups);
            return Ok(());
        };
        let sleeper = Sleeper::new(task);
        let ticket = set.enqueue(operations, caller, obstacle, sleeper.clone());
        drop(set);
        let deadline = timeout.map(|timeout| Deadline::after(task.kernel, timeout));
        sleeper.sleep(task, deadline, || found.lock_regardless().withdraw(ticket))
    }

    /// Applies and forgets the adjustments of an owner that has gone.
    pub(super) fn undo(&self, kernel: &Kernel, id: Id, owner: Owner, process: Pid) -> Result<()> {
        let (found, mut wakeups) = (self.find(id)?, Wakeups::default());
        let mut set = found.lock()?;
        let (changed, now) = (set.undo(Caller { process, owner }), now(kernel));
        set.operated = now;
        set.serve(changed, now, &mut wakeups);
        Ok(())
    }

    /// Answers a question about one semaphore.
    pub fn ask(&self, task: &Task, id: Id, index: i32, question: Question) -> Result<usize> {
        let found = self.find(id)?;
        let set = found.lock()?;
        set.permissions.check(task, READ)?;
        let index = set.check_index(index)?;
        Ok(match question {
            Question::Value => set.semaphores[usize::from(index)].value.unsigned_abs().into(),
            Question::Process => set.semaphores[usize::from(index)].process.widen(),
            Question::Waiters(need) => set.line((index, need), 0).count(),
        })
    }

    /// Every value.
    pub fn values(&self, task: &Task, id: Id) -> Result<Vec<i16>> {
        let found = self.find(id)?;
        let set = found.lock()?;
        set.permissions.check(task, READ)?;
        Ok(set.semaphores.iter().map(|semaphore| semaphore.value).collect())
    }

    /// Sets one value.
    pub fn set_value(&self, task: &Task, id: Id, index: i32, value: i32) -> Result<()> {
        let value = i16::try_from(value).ok().filter(|&value| value >= 0).ok_or(Errno::ERANGE)?;
        let (found, mut wakeups) = (self.find(id)?, Wakeups::default());
        let mut set = found.lock()?;
        let index = set.check_index(index)?;
        set.permissions.check(task, WRITE)?;
        set.overwrite(task, index, &[value], &mut wakeups);
        Ok(())
    }

    /// Sets every value.
    pub fn set_values(&self, task: &Task, id: Id, values: UserPtr<i16>) -> Result<()> {
        let (found, mut wakeups) = (self.find(id)?, Wakeups::default());
        let mut set = found.lock()?;
        set.permissions.check(task, WRITE)?;
        let values = task.memory.read_vec(values, set.semaphores.len())?;
        require(values.iter().all(|&value| value >= 0), Errno::ERANGE)?;
        set.overwrite(task, 0, &values, &mut wakeups);
        Ok(())
    }

    /// Carries out `IPC_SET`.
    pub fn configure(&self, task: &Task, id: Id, new: &Status) -> Result<()> {
        self.set(task, id, &new.permissions, Ok(())).map(drop)
    }

    /// Carries out `IPC_RMID`.
    pub fn destroy(&self, task: &Task, id: Id) -> Result<()> {
        let mut wakeups = Wakeups::default();
        self.remove(task, id, |set| set.dismiss(&mut wakeups))
    }

    /// The highest index in use, and a `struct seminfo`: the limits, with two fields given over to `usage` if asked.
    pub fn info(&self, usage: bool) -> (usize, [i32; 10]) {
        const UNDO_SIZE: usize = 20;
        let (mut sets, mut semaphores) = (0, 0);
        let highest = self.survey(|set| (sets, semaphores) = (sets + 1, semaphores + set.semaphores.len()));
        let (total, largest) = (Set::MOST * MOST_IN_SET, i16::MAX.unsigned_abs().into());
        let (size, adjustment) = if usage { (sets, semaphores) } else { (UNDO_SIZE, largest) };
        let fields =
            [total, Set::MOST, total, total, MOST_IN_SET, MOST_OPERATIONS, MOST_OPERATIONS, size, largest, adjustment];
        (highest, fields.map(saturate))
    }
}

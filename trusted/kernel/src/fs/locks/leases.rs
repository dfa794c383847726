//! Leases, whose holders hear of another open before it happens.
//!
//! An open is counted in `Usage` before it looks for leases, and a lease is announced in `Leases::any` before it looks
//! at that count. So one of the two always sees the other. `Leases::files` is taken before the count's lock.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::SeqCst;

use cloister_abi::FileKind;

use super::table::Mode;
use crate::file::{Fd, OpenFile, Owner, Sender};
use crate::fs::{FileId, Location};
use crate::prelude::*;
use crate::time::Deadline;
use crate::wait::WaitQueue;

/// How long a holder has to give way, as on Linux.
pub const BREAK_TIME: Duration = Duration::from_secs(45);

struct Lease {
    /// The [id](OpenFile::id) of the open file that holds it.
    holder: usize,
    mode: Mode,
    /// The mode that its holder has been asked to go down to, and when that happens anyway.
    demand: Option<(Mode, Deadline)>,
    sender: Sender,
}

impl Lease {
    fn target(&self) -> Mode {
        self.demand.map_or(self.mode, |(mode, _)| mode)
    }

    fn set_mode(&mut self, mode: Mode) {
        self.mode = mode;
        self.demand.take_if(|&mut (demanded, _)| mode <= demanded);
    }
}

/// All the application's leases.
#[derive(Default)]
pub struct Leases {
    /// Whether there are any. Most applications have none, and then an open costs one load here.
    any: AtomicBool,
    files: Mutex<BTreeMap<FileId, Vec<Lease>>>,
    /// Woken when a lease is weakened or ends.
    yielded: WaitQueue,
}

impl Leases {
    /// Where `file` is, if it may have a lease.
    fn concerning(file: &OpenFile) -> Option<&Location> {
        file.location().filter(|location| location.mount.tables.leases.any.load(SeqCst))
    }

    /// Calls `change` with the leases on a file, and then drops those that it has unlocked.
    fn change<T>(location: &Location, change: impl FnOnce(&mut Vec<Lease>) -> T) -> T {
        let this = &location.mount.tables.leases;
        let mut files = this.files.lock();
        this.any.store(true, SeqCst);
        let mut leases = files.remove(&location.entry.id).unwrap_or_default();
        let modes = |leases: &[Lease]| leases.iter().map(|lease| lease.mode).collect::<Vec<_>>();
        let (before, result) = (modes(&leases), change(&mut leases));
        leases.retain(|lease| lease.mode != Mode::Unlocked);
        if modes(&leases) != before {
            this.yielded.wake_all();
        }
        if !leases.is_empty() {
            files.insert(location.entry.id, leases);
        }
        this.any.store(!files.is_empty(), SeqCst);
        result
    }

    /// The same, once the holders whose time is up have been made to give way.
    fn current<T>(task: &Task, location: &Location, change: impl FnOnce(&mut Vec<Lease>) -> T) -> T {
        Self::change(location, |leases| {
            for lease in leases.iter_mut() {
                if lease.demand.is_some_and(|(_, deadline)| deadline.remaining(task.kernel).is_zero()) {
                    lease.set_mode(lease.target());
                }
            }
            leases.retain(|lease| lease.mode != Mode::Unlocked);
            change(leases)
        })
    }
}

/// Carries out `F_GETLEASE`.
pub fn get(task: &Task, file: &OpenFile) -> usize {
    let own = |leases: &mut Vec<Lease>| leases.iter().find(|lease| lease.holder == file.id()).map(Lease::target);
    let mode = Leases::concerning(file).and_then(|location| Leases::current(task, location, own));
    mode.unwrap_or(Mode::Unlocked).kind().widen()
}

/// Carries out `F_SETLEASE`.
pub fn set(task: &Task, fd: Fd, file: &OpenFile, kind: u32) -> Result<()> {
    let (mode, metadata) = (Mode::from_kind(kind)?, file.stat(task)?);
    require(metadata.uid == task.credentials().user.fs || task.credentials().capable(linux::CAP_LEASE), Errno::EACCES)?;
    let location = file.location().filter(|_| metadata.kind() == FileKind::Regular).ok_or(Errno::EINVAL)?;
    Leases::current(task, location, |leases| {
        let (usage, id) = (&location.mount.tables.usage, location.entry.id);
        let mut others = leases.iter().filter(|lease| lease.holder != file.id());
        let allowed = match mode {
            Mode::Exclusive => usage.opens(id) == 1,
            Mode::Shared => !usage.has_writer(id) && others.all(|lease| lease.target() != Mode::Unlocked),
            Mode::Unlocked => true,
        };
        require(allowed, Errno::EAGAIN)?;
        match leases.iter_mut().find(|lease| lease.holder == file.id()) {
            Some(own) => own.set_mode(mode),
            None if mode == Mode::Unlocked => return Err(Errno::EAGAIN),
            None => leases.push(Lease { holder: file.id(), mode, demand: None, sender: file.claim_signals(task, fd) }),
        }
        Ok(())
    })?;
    file.set_async(task, fd, mode != Mode::Unlocked);
    if mode == Mode::Unlocked {
        file.set_owner(task, Owner::Process(0));
        file.set_io_signal(None);
    }
    Ok(())
}

/// Waits until no lease stands in the way of `file`, which is being opened.
pub fn make_way(task: &Task, file: &OpenFile) -> Result<()> {
    let Some(location) = Leases::concerning(file) else { return Ok(()) };
    let tolerated = if file.flags() & linux::O_ACCMODE == linux::O_RDONLY { Mode::Shared } else { Mode::Unlocked };
    // Asks each holder that has not been asked, and gives the first time at which one must obey.
    let demand = || {
        Leases::current(task, location, |leases| {
            let deadlines = leases.iter_mut().filter(|lease| lease.mode > tolerated).filter_map(|lease| {
                if lease.target() > tolerated {
                    lease.demand = Some((tolerated, Deadline::after(task.kernel, BREAK_TIME)));
                    lease.sender.announce();
                }
                Some(lease.demand?.1)
            });
            deadlines.min_by_key(|deadline| deadline.time)
        })
    };
    while let Some(deadline) = demand() {
        require(file.flags() & linux::O_NONBLOCK == 0, Errno::EAGAIN)?;
        match task.wait(&location.mount.tables.leases.yielded, Some(deadline), || demand().is_none().then_some(())) {
            Err(Errno::ETIMEDOUT) => {}
            result => return result,
        }
    }
    Ok(())
}

/// Ends an open file's lease, at its last close.
pub(super) fn file_closed(file: &OpenFile) {
    if let Some(location) = Leases::concerning(file) {
        Leases::change(location, |leases| leases.retain(|lease| lease.holder != file.id()));
    }
}

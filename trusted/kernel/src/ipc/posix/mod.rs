//! POSIX message queues: their names, and what each user may spend on them.
//!
//! Locks, from first taken to last:
//!   Queues::names
//!     Queue::state
//!       Queues::charges, and what sending a signal takes

mod file;
mod queue;

use cloister_abi::FileKind;
pub use file::QueueFile;
pub use queue::{Message, Notice, Queue};

use crate::file::{OpenFile, pathless_metadata};
use crate::fs::{Access, Ownership};
use crate::prelude::*;

/// The most queues that can exist before only a privileged user can make another.
pub const MOST_QUEUES: usize = 256;
/// The shape of a queue for which none is given, and the largest that an ordinary user may ask for.
pub const USUAL: Shape = Shape { capacity: 10, longest: 8192 };
const LARGEST: Shape = Shape { capacity: 65_536, longest: 16 << 20 };
/// One more than the highest priority.
pub const PRIORITIES: u32 = 32_768;

/// What a queue can hold.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Shape {
    /// How many messages.
    pub capacity: usize,
    /// The most bytes in each.
    pub longest: usize,
}

impl Shape {
    /// What it counts against `RLIMIT_MSGQUEUE`. Linux adds a header for each message and each priority in use.
    fn cost(self) -> u64 {
        const HEADER: usize = 48;
        (self.capacity * (self.longest + HEADER) + self.capacity.min(PRIORITIES.widen()) * HEADER) as u64
    }
}

#[derive(Default)]
struct Charges {
    queues: usize,
    by_user: BTreeMap<u32, u64>,
}

/// One queue's part of the [`Charges`], which is given back when it is dropped.
struct Charge {
    kernel: &'static Kernel,
    user: u32,
    cost: u64,
}

impl Charge {
    fn new(task: &Task, shape: Shape) -> Result<Self> {
        let (user, privileged) = (task.credentials().user.real, task.credentials().capable(linux::CAP_SYS_RESOURCE));
        let charges = &mut *task.kernel.ipc.posix.charges.lock();
        require(privileged || charges.queues < MOST_QUEUES, Errno::ENOSPC)?;
        let most = if privileged { LARGEST } else { USUAL };
        require((1..=most.capacity).contains(&shape.capacity), Errno::EINVAL)?;
        require((1..=most.longest).contains(&shape.longest), Errno::EINVAL)?;
        let (spent, cost) = (charges.by_user.entry(user).or_default(), shape.cost());
        let limit = task.process.limits.soft(linux::RLIMIT_MSGQUEUE);
        *spent = spent.checked_add(cost).filter(|&total| total <= limit).ok_or(Errno::EMFILE)?;
        charges.queues += 1;
        Ok(Self { kernel: task.kernel, user, cost })
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        let mut charges = self.kernel.ipc.posix.charges.lock();
        charges.queues -= 1;
        charges.by_user.entry(self.user).and_modify(|spent| *spent -= self.cost);
    }
}

/// The application's queues.
#[derive(Default)]
pub struct Queues {
    names: Mutex<BTreeMap<Vec<u8>, Arc<Queue>>>,
    charges: Mutex<Charges>,
}

/// Checks a name, from which the C library has taken the leading slash.
fn check_name(name: &[u8]) -> Result<()> {
    require(!name.is_empty(), Errno::ENOENT)?;
    require(!name.contains(&b'/') && name != b"." && name != b"..", Errno::EACCES)?;
    require(name.len() <= linux::NAME_MAX.widen(), Errno::ENAMETOOLONG)
}

impl Queues {
    /// Does what `mq_open` does, short of choosing a descriptor.
    pub fn open(&self, task: &Task, name: &[u8], flags: u32, mode: u32, shape: Shape) -> Result<Arc<OpenFile>> {
        check_name(name)?;
        let mut names = self.names.lock();
        let queue = if let Some(queue) = names.get(name) {
            require(flags & (linux::O_CREAT | linux::O_EXCL) != linux::O_CREAT | linux::O_EXCL, Errno::EEXIST)?;
            let access = match flags & linux::O_ACCMODE {
                linux::O_RDONLY => Access::READ,
                linux::O_WRONLY => Access::WRITE,
                linux::O_RDWR => Access::READ | Access::WRITE,
                _ => return Err(Errno::EINVAL),
            };
            let allowed = Ownership::from(&queue.metadata()).allows(&task.credentials(), FileKind::Regular, access);
            require(allowed, Errno::EACCES)?;
            queue.clone()
        } else {
            require(flags & linux::O_CREAT != 0, Errno::ENOENT)?;
            let metadata = pathless_metadata(task, FileKind::Regular, mode & 0o7777 & !task.fs().umask());
            let queue = Arc::new(Queue::new(name, shape, metadata, Charge::new(task, shape)?));
            names.insert(name.to_vec(), queue.clone());
            queue
        };
        Ok(OpenFile::new(QueueFile(queue), flags & (linux::O_ACCMODE | linux::O_NONBLOCK)))
    }

    /// Takes away a queue's name. It lasts for as long as it is open.
    pub fn unlink(&self, task: &Task, name: &[u8]) -> Result<()> {
        check_name(name)?;
        let mut names = self.names.lock();
        let queue = names.get(name).ok_or(Errno::ENOENT)?;
        require(Ownership::from(&queue.metadata()).is_controlled_by(&task.credentials()), Errno::EPERM)?;
        queue.mark_unlinked();
        names.remove(name);
        Ok(())
    }
}

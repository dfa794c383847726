//! /proc, /sys and /dev/attestation. Each folder is a table of rows, and each file's text is made when it is read from the start.

mod attestation;
mod file;
mod machine;
mod maps;
mod node;
mod process;
mod status;

use core::any::Any;

use cloister_abi::{DeviceId, FsStat};

pub use self::attestation::NextReport;
use self::node::ProcNode;
use super::{At, Caching, FileSystem, Found, Jump};
use crate::file::{Fd, OpenFile};
use crate::prelude::*;
use crate::process::{Pid, Process, Resources, Thread};

/// Makes a file's text.
type Show = fn(&Task, Subject) -> Result<Vec<u8>>;

/// What a name holds.
#[derive(Clone, Copy)]
enum Content {
    /// A folder with fixed names.
    Folder(&'static [Row]),
    /// The top of /proc: fixed names, and a folder for each process.
    Top,
    /// A folder with fixed names, and a folder for each processor.
    Processors,
    /// A folder with a folder for each thread.
    Threads,
    /// A folder with this for each descriptor.
    Descriptors(&'static Content),
    /// A file that anyone may read.
    Text(Show),
    /// A file for those who may look into its process.
    Secret(Show),
    /// A file that its owner may write too.
    Setting(Show, fn(&Task, Subject, &[u8]) -> Result<()>),
    /// A file that anyone may read, and write at any offset.
    Bytes(Show, fn(&Task, usize, &[u8])),
    /// A symbolic link.
    Link(fn(&Task, Subject) -> Result<Jump>),
}

type Row = (&'static str, Content);

/// What a file is about. It holds numbers, since a thread's record is replaced by `execve`.
#[derive(Clone, Copy)]
struct Subject {
    /// The thread, or the process by its leader. Zero is the machine.
    id: Pid,
    /// Whether it is about a whole process.
    whole: bool,
    fd: Fd,
}

impl Subject {
    const MACHINE: Self = Self { id: 0, whole: true, fd: Fd(-1) };

    fn find(self, task: &Task) -> Result<(Arc<Process>, Arc<Thread>)> {
        task.kernel.processes.find(self.id)
    }

    /// Checks that `task` may look into the thread.
    fn check_access(self, task: &Task) -> Result<Arc<Thread>> {
        let ((process, thread), own) = (self.find(task)?, task.credentials());
        let dumpable = || thread.resources().is_none_or(|resources| resources.memory.swap_dumpable(None));
        let is_traceable = own.capable(linux::CAP_SYS_PTRACE)
            || (own.may_inspect(&thread.credentials(), linux::CAP_SYS_PTRACE) && dumpable());
        require(task.may_look_into(process.id, is_traceable), Errno::EACCES).map(|()| thread)
    }

    /// The thread's resources, if `task` may look into them.
    fn resources(self, task: &Task) -> Result<Resources> {
        self.check_access(task)?.resources().ok_or(Errno::ENOENT)
    }
}

struct Synthetic {
    name: &'static str,
    magic: u32,
}

impl FileSystem for Synthetic {
    fn name(&self) -> &'static str {
        self.name
    }

    fn caching(&self) -> Caching {
        Caching::Never
    }

    fn stat(&self, _: At<'_>) -> Result<FsStat> {
        Ok(FsStat { magic: self.magic.into(), block_size: PAGE_SIZE as u64, ..FsStat::default() })
    }
}

/// A file system for /proc.
pub fn processes(task: &Task, device: DeviceId) -> (Arc<dyn FileSystem>, Found) {
    (Arc::new(Synthetic { name: "proc", magic: linux::PROC_SUPER_MAGIC }), ProcNode::top(task, device, Content::Top))
}

/// A file system for /sys.
pub fn system(task: &Task, device: DeviceId) -> (Arc<dyn FileSystem>, Found) {
    let top = ProcNode::top(task, device, Content::Folder(machine::SYS));
    (Arc::new(Synthetic { name: "sysfs", magic: linux::SYSFS_MAGIC }), top)
}

/// A file system for /dev/attestation.
pub fn attestation(task: &Task, device: DeviceId) -> (Arc<dyn FileSystem>, Found) {
    let top = ProcNode::top(task, device, Content::Folder(attestation::ROWS));
    (Arc::new(Synthetic { name: "sysfs", magic: linux::SYSFS_MAGIC }), top)
}

/// The process whose folder `file` is, if it is one.
pub fn process_of_folder(file: &OpenFile) -> Option<Pid> {
    let node: &ProcNode = (&*file.location()?.entry.node as &dyn Any).downcast_ref()?;
    let Subject { id, whole, .. } = node.subject;
    (matches!(node.content, Content::Folder(_)) && whole && id != 0).then_some(id)
}

/// A value and a newline.
fn line(value: impl core::fmt::Display) -> Result<Vec<u8>> {
    Ok(format!("{value}\n").into())
}

/// `text` with each byte of `special` in octal, so that a name cannot pass for more fields or lines.
fn escape(text: &[u8], special: &[u8]) -> Vec<u8> {
    let spell = |&byte: &u8| if special.contains(&byte) { format!("\\{byte:03o}").into() } else { vec![byte] };
    text.iter().flat_map(spell).collect()
}

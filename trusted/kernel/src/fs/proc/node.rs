//! The names in /proc and /sys.

use cloister_abi::{DeviceId, FileKind, Metadata};
use cloister_hostcall::system::Clock;

use super::file::TextFile;
use super::{Content, Row, Subject, machine, process};
use crate::file::{Fd, File, OpenFile};
use crate::fs::{At, Found, Jump, Listed, Node, Target, Visitor};
use crate::prelude::*;

/// The position in a listing at which numbered names start, after the fixed ones.
const NUMBERED: u64 = 256;

#[derive(Clone, Copy)]
pub struct ProcNode {
    pub(super) content: Content,
    pub(super) subject: Subject,
    device: DeviceId,
    inode: u64,
}

impl ProcNode {
    pub(super) fn top(task: &Task, device: DeviceId, content: Content) -> Found {
        Self { content, subject: Subject::MACHINE, device, inode: 1 }.found(task)
    }

    fn found(self, task: &Task) -> Found {
        Found { metadata: self.metadata(task), node: Arc::new(self) }
    }

    fn kind(&self) -> FileKind {
        match self.content {
            Content::Folder(_) | Content::Top | Content::Processors | Content::Threads | Content::Descriptors(_) => {
                FileKind::Directory
            }
            Content::Text(_) | Content::Secret(_) | Content::Setting(..) | Content::Bytes(..) => FileKind::Regular,
            Content::Link(_) => FileKind::Symlink,
        }
    }

    pub fn metadata(&self, task: &Task) -> Metadata {
        let permissions = match self.content {
            Content::Folder(_) | Content::Top | Content::Processors | Content::Threads => 0o555,
            Content::Descriptors(_) => 0o500,
            Content::Text(_) => 0o444,
            Content::Secret(_) => 0o400,
            Content::Setting(..) => 0o644,
            Content::Bytes(..) => 0o666,
            Content::Link(_) => 0o777,
        };
        let owner = self.subject.find(task).map(|(_, thread)| thread.credentials());
        let (uid, gid) = owner.map_or((0, 0), |owner| (owner.user.effective, owner.group.effective));
        // Programs count their threads by the links of this folder.
        let folders = match self.content {
            Content::Threads => self.subject.find(task).map_or(0, |(process, _)| process.crew.lock().thread_count()),
            _ => 0,
        };
        let now = task.kernel.host.now(Clock::RealtimeCoarse).into();
        Metadata {
            device: self.device,
            inode: self.inode,
            mode: self.kind() as u32 | permissions,
            links: if self.kind() == FileKind::Directory { u32::try_from(folders + 2).unwrap_or(1) } else { 1 },
            uid,
            gid,
            block_size: 1024,
            accessed: now,
            modified: now,
            changed: now,
            ..Metadata::default()
        }
    }

    /// A child. Its number is a hash of its path (FNV-1a), so that it is the same at each lookup.
    fn child(&self, name: &[u8], content: Content, subject: Subject) -> Self {
        let mix = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        Self { content, subject, device: self.device, inode: b"/".iter().chain(name).fold(self.inode, mix) >> 1 }
    }

    fn rows(&self) -> impl Iterator<Item = &'static Row> {
        let is_thread = !self.subject.whole;
        let rows = match self.content {
            Content::Folder(rows) => rows,
            Content::Top => machine::PROC,
            Content::Processors => machine::PROCESSORS,
            _ => &[],
        };
        rows.iter().filter(move |(_, content)| !(is_thread && matches!(content, Content::Threads)))
    }

    /// The numbered names, in order.
    fn numbers(&self, task: &Task) -> Result<Vec<u32>> {
        Ok(match self.content {
            Content::Top => task.kernel.processes.all().iter().map(|process| process.id).collect(),
            Content::Processors => (0..task.kernel.machine.processors).collect(),
            Content::Threads => {
                let process = self.subject.find(task).map_err(|_| Errno::ENOENT)?.0;
                let ids: BTreeSet<_> = process.threads().iter().map(|thread| thread.id).chain([process.id]).collect();
                ids.into_iter().collect()
            }
            Content::Descriptors(_) => {
                let resources = self.subject.check_access(task)?.resources();
                resources
                    .iter()
                    .flat_map(|resources| resources.files.descriptors())
                    .map(|fd| fd.0.unsigned_abs())
                    .collect()
            }
            _ => Vec::new(),
        })
    }

    /// The name that a number has in this folder.
    fn spell(&self, number: u32) -> String {
        format!("{}{number}", if matches!(self.content, Content::Processors) { "cpu" } else { "" })
    }

    /// What a numbered name holds, if it exists.
    fn numbered(&self, number: u32) -> Option<(Content, Subject)> {
        let about = |whole| (Content::Folder(process::ROWS), Subject { id: number, whole, ..self.subject });
        match self.content {
            Content::Top => Some(about(true)),
            Content::Processors => Some((Content::Folder(machine::PROCESSOR), self.subject)),
            Content::Threads => Some(about(false)),
            Content::Descriptors(&each) => Some((each, Subject { fd: Fd(number.cast_signed()), ..self.subject })),
            _ => None,
        }
    }

    fn exists(&self, task: &Task, number: u32, child: Subject) -> Result<bool> {
        let process_of = |subject: Subject| subject.find(task).ok().map(|(process, _)| process.id);
        Ok(match self.content {
            Content::Processors => number < task.kernel.machine.processors,
            Content::Descriptors(_) => self.subject.resources(task)?.files.get(child.fd).is_ok(),
            Content::Threads => process_of(child).is_some_and(|process| Some(process) == process_of(self.subject)),
            _ => process_of(child).is_some(),
        })
    }
}

impl Node for ProcNode {
    fn stat(&self, at: At<'_>) -> Result<Metadata> {
        Ok(self.metadata(at.task))
    }

    fn open(self: Arc<Self>, at: At<'_>, flags: u32) -> Result<Option<Box<dyn File>>> {
        let show = match self.content {
            Content::Setting(show, _) | Content::Bytes(show, _) => show,
            Content::Text(_) | Content::Secret(_) if flags & linux::O_ACCMODE != linux::O_RDONLY => {
                return Err(Errno::EACCES);
            }
            Content::Text(show) => show,
            Content::Secret(show) => self.subject.check_access(at.task).map(|_| show)?,
            _ => return Ok(None),
        };
        Ok(Some(Box::new(TextFile::new(*self, show))))
    }

    fn lookup(&self, at: At<'_>, name: &[u8]) -> Result<Found> {
        require(self.subject.id == 0 || self.subject.find(at.task).is_ok(), Errno::ENOENT)?;
        if let Some(&(_, content)) = self.rows().find(|(known, _)| known.as_bytes() == name) {
            return Ok(self.child(name, content, self.subject).found(at.task));
        }
        let number =
            core::str::from_utf8(name).ok().and_then(|name| name.trim_start_matches(char::is_alphabetic).parse().ok());
        let number = number.filter(|&number| self.spell(number).as_bytes() == name).ok_or(Errno::ENOENT)?;
        let (content, subject) = self.numbered(number).ok_or(Errno::ENOENT)?;
        require(self.exists(at.task, number, subject)?, Errno::ENOENT)?;
        Ok(self.child(name, content, subject).found(at.task))
    }

    fn list(&self, at: At<'_>, from: u64, visit: &mut Visitor<'_>) -> Result<()> {
        let fixed =
            (0..).zip(self.rows()).map(|(position, &(name, content))| (position, name.into(), (content, self.subject)));
        let numbers = self.numbers(at.task)?.into_iter().filter(|&number| NUMBERED + u64::from(number) >= from);
        let numbered = numbers
            .filter_map(|number| Some((NUMBERED + u64::from(number), self.spell(number), self.numbered(number)?)));
        for (position, name, (content, subject)) in fixed.chain(numbered).filter(|&(position, ..)| position >= from) {
            let name: &[u8] = String::as_bytes(&name);
            let child = self.child(name, content, subject);
            if !visit(Listed { name, inode: child.inode, kind: child.kind(), next: position + 1 }) {
                break;
            }
        }
        Ok(())
    }

    fn read_link(&self, at: At<'_>) -> Result<Arc<[u8]>> {
        Ok(match self.follow(at)? {
            Jump::Path(path) => path,
            Jump::To(Target::Location(location)) => location.path(at.task).into(),
            Jump::To(Target::File(file)) => file.path(at.task).into(),
        })
    }

    fn follow(&self, at: At<'_>) -> Result<Jump> {
        let Content::Link(follow) = self.content else { return Err(Errno::EINVAL) };
        follow(at.task, self.subject).map_err(|error| if error == Errno::EACCES { error } else { Errno::ENOENT })
    }

    /// A shell opens a setting with `O_TRUNC`, which has no effect.
    fn resize(&self, _: At<'_>, _: &OpenFile, _: u64) -> Result<()> {
        Ok(())
    }
}

//! Building the application's tree from the launcher's list.

use cloister_abi::FileKind;
use cloister_boot::{Boot, Content};

use super::entry::Link;
use super::trusted::Signed;
use super::{Entry, FileSystem, Found, Location, MAX_NAME, New, Ownership, host, layer, proc, tmp};
use crate::device;
use crate::prelude::*;

/// A file system that is ready to be mounted.
pub(super) struct Part {
    pub system: Arc<dyn FileSystem>,
    pub top: Found,
    pub writable: bool,
}

impl Part {
    /// A file for it to hide.
    pub fn placeholder(&self) -> New<'static> {
        match self.top.metadata.kind() {
            FileKind::Directory => FOLDER,
            FileKind::Symlink => New { target: b".", ..New::plain(FileKind::Symlink, 0o777) },
            _ => New::plain(FileKind::Regular, 0),
        }
    }
}

/// Once the volumes are open, mounts or makes each entry, and puts `task` at the top of the result.
pub fn build_tree(task: &Task, boot: &Boot) -> Result<(), String> {
    let signed: Vec<_> = boot.signed.iter().map(|file| Signed::new(task.kernel, file)).collect();
    let mut above_layer = boot.layer.map(|_| layer::Postponed::default());
    for entry in &boot.tree {
        let add = |part| match &mut above_layer {
            Some(postponed) => postponed.add(task, entry, part),
            None => add(task, entry, part),
        };
        make(task, boot, entry, &signed).and_then(add).map_err(|error| explain(entry, error))?;
    }
    enter(task);
    task.kernel.policy.find_mounts(task);
    if let Some((postponed, index)) = above_layer.zip(boot.layer) {
        postponed.finish(task, boot, index)?;
        enter(task);
    }
    Ok(())
}

/// Puts a file that only the first process's user may read at `path`, which must lie in memory.
pub fn add_secret(task: &Task, path: &str, contents: &[u8]) -> Result<(), String> {
    let who = task.credentials().clone();
    let new = New {
        ownership: Ownership { uid: who.user.fs, gid: who.group.fs, mode: 0o600 },
        ..New::plain(FileKind::Regular, 0)
    };
    let added = reach(task, path.as_bytes(), new).and_then(|file| tmp::fill(task, &file.entry, contents));
    added.map_err(|error| format!("cannot make {path}: {error}; see that the manifest puts nothing else there"))
}

fn enter(task: &Task) {
    task.fs().reset(&task.kernel.vfs.root.clone().uncovered());
}

pub(super) fn explain(entry: &cloister_boot::Entry, error: Errno) -> String {
    let reason = match error {
        Errno::ENOTDIR => "a file is where a folder must be, or the reverse".into(),
        error => format!("{error}"),
    };
    format!("cannot put {} in the program's file tree: {reason}", crate::log::shown(&entry.path))
}

/// The file system that an entry shows, unless it is only a folder or a link.
fn make(
    task: &Task,
    boot: &Boot,
    entry: &cloister_boot::Entry,
    signed_files: &[&'static Signed],
) -> Result<Option<Part>> {
    let vfs = &task.kernel.vfs;
    let memory = |mode| tmp::new(vfs.memory, vfs.new_device(), mode);
    let ((system, top), writable) = match &entry.content {
        Content::Folder | Content::Link(_) => return Ok(None),
        Content::Host { folder, file, writable } => {
            (host::new(&vfs.handles, task.kernel.host.own(*folder), file.as_deref())?, *writable)
        }
        Content::Trusted { signed, node } => {
            (signed_files.get(*signed).ok_or(Errno::EINVAL)?.mount(&entry.path, node), false)
        }
        Content::Volume { index } => (vfs.volumes.top(*index)?, boot.volumes.get(*index).is_some_and(|it| it.writable)),
        Content::Text(text) => (tmp::with_text(task, text)?, false),
        Content::Memory => (memory(0o1777), true),
        Content::Devices => (memory(0o755), true),
        Content::Processes => (proc::processes(task, vfs.new_device()), true),
        Content::System => (proc::system(task, vfs.new_device()), false),
    };
    Ok(Some(Part { system, top, writable }))
}

/// Mounts `part` where an entry says, or with none makes its folder or link.
pub(super) fn add(task: &Task, entry: &cloister_boot::Entry, part: Option<Part>) -> Result<()> {
    let point = match (part, &entry.content) {
        (Some(part), _) => mount(task, &entry.path, part)?,
        (None, Content::Link(target)) => {
            return reach(task, &entry.path, New { target, ..New::plain(FileKind::Symlink, 0o777) }).map(drop);
        }
        (None, _) => return reach(task, &entry.path, FOLDER).map(drop),
    };
    // Otherwise a host could replace a folder on the way with one of its own, and the path would miss the mount. In a
    // layer a program could, for every later run.
    let is_guarded = matches!(entry.content, Content::Trusted { .. } | Content::Volume { .. })
        || (matches!(entry.content, Content::Memory | Content::Devices) && task.kernel.is_private)
        || point.clone().uncovered().mount.is_layer();
    let above = |here: &Location| here.above(&task.kernel.vfs.root).map(|(folder, _)| folder);
    let folders = core::iter::successors(above(&point), above);
    folders.filter(|folder| is_guarded || folder.mount.is_layer()).for_each(|folder| folder.entry.pin());
    if matches!(entry.content, Content::Devices) {
        add_devices(task, &point.uncovered())?;
    }
    Ok(())
}

/// Mounts `part`, and returns what it hides.
pub(super) fn mount(task: &Task, path: &[u8], part: Part) -> Result<Location> {
    let point = reach(task, path, part.placeholder())?;
    task.kernel.vfs.mount(point.clone(), part.system, part.top, part.writable).map(|()| point)
}

const FOLDER: New<'static> = New::plain(FileKind::Directory, 0o755);

fn add_devices(task: &Task, top: &Location) -> Result<()> {
    for &(name, special) in device::NODES {
        reach_from(task, top.clone(), name.as_bytes(), New { special, ..New::plain(FileKind::CharDevice, 0o666) })?;
    }
    for &(name, target) in device::LINKS {
        let link = New { target: target.as_bytes(), ..New::plain(FileKind::Symlink, 0o777) };
        reach_from(task, top.clone(), name.as_bytes(), link)?;
    }
    if task.kernel.platform.identity().is_some() {
        let (system, files) = proc::attestation(task, task.kernel.vfs.new_device());
        task.kernel.vfs.mount(reach_from(task, top.clone(), b"attestation", FOLDER)?, system, files, true)?;
    }
    task.kernel.terminals.mount(task, reach_from(task, top.clone(), b"pts", FOLDER)?)
}

/// Walks to `path`. It makes the folders on the way, and `new` at the end, where they are missing.
fn reach(task: &Task, path: &[u8], new: New<'_>) -> Result<Location> {
    reach_from(task, task.kernel.vfs.root.clone().uncovered(), path, new)
}

fn reach_from(task: &Task, mut here: Location, path: &[u8], new: New<'_>) -> Result<Location> {
    let mut names = path.split(|&byte| byte == b'/').filter(|name| !name.is_empty()).peekable();
    while let Some(name) = names.next() {
        require(here.entry.is_folder(), Errno::ENOTDIR)?;
        require(name.len() <= MAX_NAME, Errno::ENAMETOOLONG)?;
        require(!matches!(name, b"." | b".."), Errno::EINVAL)?;
        here = child(task, &here, name, if names.peek().is_some() { FOLDER } else { new })?.uncovered();
    }
    Ok(here)
}

fn child(task: &Task, folder: &Location, name: &[u8], mut new: New<'_>) -> Result<Location> {
    let _changes = folder.entry.changes.lock();
    match folder.lookup(task, name) {
        Err(Errno::ENOENT) if folder.mount.system.name() == tmp::NAME || folder.mount.is_layer() => {
            // What lies in a folder that anyone may write, such as /tmp, should be as if the user had made it.
            if folder.entry.ownership().mode & linux::S_IWOTH != 0 || folder.entry.ownership().uid != 0 {
                let who = task.credentials();
                new.ownership = Ownership { uid: who.user.fs, gid: who.group.fs, ..new.ownership };
            }
            folder.entry.node.create(folder.at(task), name, new)?;
            Ok(folder.lookup(task, name)?.0)
        }
        Err(Errno::ENOENT) => graft(task, folder, name, new),
        found => Ok(found?.0),
    }
}

/// Gives a folder that is not ours to change a name that only lookups see, and mounts `new` on it.
fn graft(task: &Task, folder: &Location, name: &[u8], new: New<'_>) -> Result<Location> {
    let vfs = &task.kernel.vfs;
    let (system, top) = tmp::with_top(vfs.memory, vfs.new_device(), new);
    let point = folder.with(Entry::new(Found { node: top.node.clone(), metadata: top.metadata }, Link::default()));
    folder.entry.attach(name, &point.entry);
    vfs.mount(point.clone(), system, top, false)?;
    Ok(point)
}

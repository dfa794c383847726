//! The layer over file systems in memory. `tests/volumes/run-layer*.sh` run it on volumes and host folders.

mod cases;
mod failing;
mod model;
mod operations;

use cloister_abi::{FileKind, Metadata};

use super::{Layer, Unfit};
use crate::file::{OpenFile, Options, Source};
use crate::fs::tree::{self, Part};
use crate::fs::{self, Follow, How, Location, Mount, New, Path, tmp};
use crate::prelude::*;
use crate::tests::application::Application;

fn as_root(body: impl FnOnce(&Task) + Send + 'static) {
    let mut application = Application::new(false);
    application.user = 0;
    assert_eq!(application.with_task(body), Ok(0));
}

/// An empty file system that is not in the tree.
fn new_upper(task: &Task) -> &'static Mount {
    let vfs = &task.kernel.vfs;
    let (system, top) = tmp::new(vfs.memory, vfs.new_device(), 0o755);
    vfs.mount_aside(system, top)
}

/// Does what the start of a run does, and returns the new folder that shows the result.
fn start(task: &Task, lower: &str, upper: &'static Mount) -> Result<String, Unfit> {
    let layer = Layer::new(task, locate(task, lower)?, upper)?;
    let (system, top) = layer.mount(task, b"/")?.unwrap();
    let path = format!("/run-{}", layer.device.minor);
    tree::mount(task, path.as_bytes(), Part { system, top, writable: true })?;
    Ok(path)
}

fn path(text: &str) -> Path<'_> {
    Path::new(text.as_bytes())
}

fn locate(task: &Task, text: &str) -> Result<Location> {
    path(text).resolve(task, Follow::No)?.into_location(Errno::EINVAL)
}

fn stat(task: &Task, text: &str) -> Result<Metadata> {
    locate(task, text)?.stat(task)
}

fn open(task: &Task, text: &str, flags: u32) -> Result<Arc<OpenFile>> {
    fs::open(task, path(text), How { flags: flags | linux::O_NOFOLLOW, mode: 0o644 })
}

fn make_folder(task: &Task, text: &str) -> Result<()> {
    fs::create(task, path(text), New::plain(FileKind::Directory, 0o755))
}

fn write(task: &Task, file: &OpenFile, offset: u64, bytes: &[u8]) -> Result<()> {
    file.write(task, &mut Source::kernel(bytes), Options::at(offset)).map(|count| assert_eq!(count, bytes.len()))
}

fn contents(task: &Task, file: &OpenFile) -> Vec<u8> {
    let mut bytes = vec![0; file.stat(task).unwrap().size.widen() + 1];
    let count = file.read_at(task, 0, &mut bytes).unwrap();
    assert_eq!(count, bytes.len() - 1);
    bytes[..count].to_vec()
}

/// The next names in an open folder, at most `room`, each with its number and type.
fn list_some(task: &Task, folder: &OpenFile, room: usize) -> Vec<(String, u64, FileKind)> {
    let mut names = Vec::new();
    let mut visit = |it: fs::Listed<'_>| {
        let fits = names.len() < room;
        if fits && !matches!(it.name, b"." | b"..") {
            names.push((String::from_utf8(it.name.into()).unwrap(), it.inode, it.kind));
        }
        fits
    };
    fs::list(task, folder, 4096, &mut visit).unwrap();
    names
}

fn list(task: &Task, text: &str) -> Vec<(String, u64, FileKind)> {
    let folder = open(task, text, linux::O_DIRECTORY).unwrap();
    core::iter::from_fn(|| Some(list_some(task, &folder, 3)).filter(|names| !names.is_empty())).flatten().collect()
}

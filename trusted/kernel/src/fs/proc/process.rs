//! The folder of a process or thread.

use core::ops::Range;

use super::Content::{Descriptors, Folder, Link, Secret, Setting, Text, Threads};
use super::file::TextFile;
use super::{Row, Subject, escape, maps, status};
use crate::fs::{Jump, Target};
use crate::memory::Image;
use crate::prelude::*;
use crate::socket::{inet, listing, net};

pub const ROWS: &[Row] = &[
    ("auxv", Secret(|task, subject| Ok(subject.resources(task)?.memory.image().auxiliary.as_bytes().into()))),
    ("cgroup", Text(|_, _| Ok(b"0::/\n".into()))),
    ("children", Text(children)),
    ("cmdline", Text(|task, subject| strings(task, subject, |image| (&image.arguments_at, &image.arguments)))),
    ("comm", Setting(name, rename)),
    ("cwd", Link(|task, subject| Ok(Jump::To(Target::Location(subject.resources(task)?.fs.folder()))))),
    ("environ", Secret(|task, subject| strings(task, subject, |image| (&image.environment_at, &image.environment)))),
    (
        "exe",
        Link(|task, subject| {
            Ok(Jump::To(subject.resources(task)?.memory.image().file.clone().ok_or(Errno::ENOENT)?.into()))
        }),
    ),
    ("fd", Descriptors(&Link(|task, subject| Ok(Jump::To(subject.resources(task)?.files.get(subject.fd)?.into()))))),
    ("fdinfo", Descriptors(&Secret(descriptor))),
    ("limits", Text(limits)),
    ("maps", Secret(maps::maps)),
    ("mountinfo", Text(|task, _| Ok(mounts(task, true)))),
    ("mounts", Text(|task, _| Ok(mounts(task, false)))),
    ("net", Folder(NET)),
    ("root", Link(|task, subject| Ok(Jump::To(Target::Location(subject.resources(task)?.fs.root()))))),
    ("smaps", Secret(maps::smaps)),
    ("stat", Text(status::stat)),
    ("statm", Text(status::statm)),
    ("status", Text(status::status)),
    ("task", Threads),
];

const NET: &[Row] = &[
    ("dev", Text(|task, _| Ok(inet::traffic_listing(task).into()))),
    ("if_inet6", Text(|task, _| Ok(inet::v6_listing(task).into()))),
    ("tcp", Text(|task, _| Ok(listing::inet(task, net::AF_INET, net::SOCK_STREAM).into()))),
    ("tcp6", Text(|task, _| Ok(listing::inet(task, net::AF_INET6, net::SOCK_STREAM).into()))),
    ("udp", Text(|task, _| Ok(listing::inet(task, net::AF_INET, net::SOCK_DGRAM).into()))),
    ("udp6", Text(|task, _| Ok(listing::inet(task, net::AF_INET6, net::SOCK_DGRAM).into()))),
    ("unix", Text(|task, _| Ok(listing::unix(task)))),
];

fn children(task: &Task, subject: Subject) -> Result<Vec<u8>> {
    Ok(task.kernel.processes.children(subject.id).iter().flat_map(|id| format!("{id} ").into_bytes()).collect())
}

/// The arguments or the environment. Only a thread in the same memory sees what the program has written over them.
fn strings(task: &Task, subject: Subject, part: fn(&Image) -> (&Range<usize>, &Vec<u8>)) -> Result<Vec<u8>> {
    let Some(resources) = subject.find(task)?.1.resources() else { return Ok(Vec::new()) };
    let image = resources.memory.image();
    let (addresses, original) = part(&image);
    if Arc::ptr_eq(&resources.memory, &task.memory) {
        return Ok(task.memory.read_vec(UserPtr::new(addresses.start), addresses.len()).unwrap_or_default());
    }
    Ok(original.clone())
}

fn name(task: &Task, subject: Subject) -> Result<Vec<u8>> {
    Ok([&subject.find(task)?.1.settings.lock().name[..], b"\n"].concat())
}

fn rename(task: &Task, subject: Subject, text: &[u8]) -> Result<()> {
    let (process, thread) = subject.find(task)?;
    require(process.id == task.process.id, Errno::EINVAL)?;
    thread.settings.lock().rename(text.split(|&byte| byte == 0).next().unwrap_or_default());
    Ok(())
}

fn descriptor(task: &Task, subject: Subject) -> Result<Vec<u8>> {
    let files = subject.resources(task)?.files;
    let file = files.get(subject.fd).map_err(|_| Errno::ENOENT)?;
    let flags = file.flags() | if files.close_on_exec(subject.fd)? { linux::O_CLOEXEC } else { 0 };
    let (mount, inode) = (file.location().map_or(0, |location| location.mount.id), file.stat(task)?.inode);
    // A file of /proc may be in the middle of this very read, with its offset locked.
    let position =
        if file.downcast::<TextFile>().is_some() { 0 } else { file.seek(task, 0, linux::SEEK_CUR).unwrap_or(0) };
    Ok(format!("pos:\t{position}\nflags:\t0{flags:o}\nmnt_id:\t{mount}\nino:\t{inode}\n").into())
}

fn limits(task: &Task, subject: Subject) -> Result<Vec<u8>> {
    const NAMES: [(&str, &str); 16] = [
        ("cpu time", "seconds"),
        ("file size", "bytes"),
        ("data size", "bytes"),
        ("stack size", "bytes"),
        ("core file size", "bytes"),
        ("resident set", "bytes"),
        ("processes", "processes"),
        ("open files", "files"),
        ("locked memory", "bytes"),
        ("address space", "bytes"),
        ("file locks", "locks"),
        ("pending signals", "signals"),
        ("msgqueue size", "bytes"),
        ("nice priority", ""),
        ("realtime priority", ""),
        ("realtime timeout", "us"),
    ];
    let process = subject.find(task)?.0;
    let mut text = format!("{:25} {:20} {:20} {:10}\n", "Limit", "Soft Limit", "Hard Limit", "Units");
    for (resource, (name, unit)) in (0..).zip(NAMES) {
        let limit = process.limits.swap(resource, None, false)?;
        let [soft, hard] = [limit.soft, limit.hard]
            .map(|value| if value == u64::MAX { "unlimited".into() } else { format!("{value}") });
        text += &format!("Max {name:21} {soft:20} {hard:20} {unit:10}\n");
    }
    Ok(text.into())
}

/// The mounts that can be seen, in the form of `mountinfo` or of `mounts`.
fn mounts(task: &Task, detailed: bool) -> Vec<u8> {
    let (root, mut text) = (task.fs().root(), Vec::new());
    for mount in task.kernel.vfs.mounts() {
        let top = mount.top();
        let (path, true) = top.path_from(&root) else { continue };
        let (kind, device) = (mount.system.name(), top.entry.id.device);
        let options = if mount.writable { "rw,nosuid" } else { "ro,nosuid" };
        let (before, after) = if detailed {
            let parent = mount.point.as_ref().map_or(mount.id, |point| point.mount.id);
            let access = &options[..2];
            (
                format!("{} {parent} {}:{} / ", mount.id, device.major, device.minor),
                format!(" {options} - {kind} {kind} {access}\n"),
            )
        } else {
            (format!("{kind} "), format!(" {kind} {options} 0 0\n"))
        };
        text.extend([before.into(), escape(&path, b" \t\n\\"), after.into()].concat());
    }
    text
}

//! Extended attributes.

use super::{HERE, PathPtr, with_file};
use crate::file::Fd;
use crate::fs::xattr::{self, MAX_VALUE};
use crate::fs::{Location, MAX_NAME, Target};
use crate::prelude::*;

/// How a call names its file.
#[derive(Clone, Copy)]
enum Subject {
    Path(PathPtr),
    Link(PathPtr),
    Open(Fd),
}

impl Subject {
    fn with<T>(self, task: &Task, mut action: impl FnMut(Target) -> Result<T>) -> Result<T> {
        match self {
            Self::Path(path) => with_file(task, HERE, path, 0, action),
            Self::Link(path) => with_file(task, HERE, path, linux::AT_SYMLINK_NOFOLLOW, action),
            Self::Open(fd) => action(task.file(fd)?.into()),
        }
    }

    fn with_location<T>(self, task: &Task, action: impl Fn(&Location) -> Result<T>) -> Result<T> {
        self.with(task, |target| action(&target.into_location(Errno::EOPNOTSUPP)?))
    }
}

fn read_name(task: &Task, name: UserPtr<u8>) -> Result<Vec<u8>> {
    let name = task.memory.read_string(name, MAX_NAME + 1)?;
    require((1..=MAX_NAME).contains(&name.len()), Errno::ERANGE)?;
    Ok(name)
}

/// Gives the program `bytes`, or only their length if it offers no room.
fn deliver(task: &Task, bytes: &[u8], out: UserPtr<u8>, room: usize) -> SysResult {
    if room > 0 {
        require(bytes.len() <= room.min(MAX_VALUE), if room < MAX_VALUE { Errno::ERANGE } else { Errno::E2BIG })?;
        task.memory.write_slice(out, bytes)?;
    }
    Ok(bytes.len())
}

fn get(task: &Task, subject: Subject, name: UserPtr<u8>, out: UserPtr<u8>, room: usize) -> SysResult {
    let name = read_name(task, name)?;
    deliver(task, &subject.with_location(task, |file| xattr::get(task, file, &name))?, out, room)
}

fn list(task: &Task, subject: Subject, out: UserPtr<u8>, room: usize) -> SysResult {
    subject.with(task, |target| match target {
        Target::Location(file) => deliver(task, &xattr::list(task, &file)?, out, room),
        Target::File(_) => Ok(0),
    })
}

fn set(task: &Task, subject: Subject, name: UserPtr<u8>, value: UserPtr<u8>, size: usize, flags: u32) -> SysResult {
    require(flags & !(linux::XATTR_CREATE | linux::XATTR_REPLACE) == 0, Errno::EINVAL)?;
    let name = read_name(task, name)?;
    require(size <= MAX_VALUE, Errno::E2BIG)?;
    let value = task.memory.read_vec(value, size)?;
    subject.with_location(task, |file| xattr::set(task, file, &name, Some(&value), flags))?;
    Ok(0)
}

fn remove(task: &Task, subject: Subject, name: UserPtr<u8>) -> SysResult {
    let name = read_name(task, name)?;
    subject.with_location(task, |file| xattr::set(task, file, &name, None, 0))?;
    Ok(0)
}

/// Defines the four calls that name their file in one way.
macro_rules! calls {
    ($subject:ident($type:ty): $get:ident $list:ident $set:ident $remove:ident) => {
        pub fn $get(task: &Task, file: $type, name: UserPtr<u8>, out: UserPtr<u8>, room: usize) -> SysResult {
            get(task, Subject::$subject(file), name, out, room)
        }

        pub fn $list(task: &Task, file: $type, out: UserPtr<u8>, room: usize) -> SysResult {
            list(task, Subject::$subject(file), out, room)
        }

        pub fn $set(
            task: &Task,
            file: $type,
            name: UserPtr<u8>,
            value: UserPtr<u8>,
            size: usize,
            flags: u32,
        ) -> SysResult {
            set(task, Subject::$subject(file), name, value, size, flags)
        }

        pub fn $remove(task: &Task, file: $type, name: UserPtr<u8>) -> SysResult {
            remove(task, Subject::$subject(file), name)
        }
    };
}

calls!(Path(PathPtr): sys_getxattr sys_listxattr sys_setxattr sys_removexattr);
calls!(Link(PathPtr): sys_lgetxattr sys_llistxattr sys_lsetxattr sys_lremovexattr);
calls!(Open(Fd): sys_fgetxattr sys_flistxattr sys_fsetxattr sys_fremovexattr);

//! Extended attributes: who may use which.

use cloister_abi::FileKind;

use super::{Access, Location, Ownership, notify};
use crate::prelude::*;

/// The longest value, and the longest list of names.
pub const MAX_VALUE: usize = 64 * 1024;

fn check(task: &Task, file: &Location, name: &[u8], access: Access) -> Result<()> {
    let writes = access == Access::WRITE;
    let hidden = if writes { Errno::EPERM } else { Errno::ENODATA };
    let (who, ownership) = (task.credentials().clone(), Ownership::from(&file.stat(task)?));
    let (space, rest) = name.split_at(name.iter().position(|&byte| byte == b'.').map_or(0, |dot| dot + 1));
    match space {
        b"trusted." => require(who.capable(linux::CAP_SYS_ADMIN), hidden)?,
        b"security." => require(!writes || who.capable(linux::CAP_SYS_ADMIN), Errno::EPERM)?,
        b"system." => require(!writes || ownership.is_controlled_by(&who), Errno::EPERM)?,
        b"user." => {
            require(matches!(file.entry.kind, FileKind::Regular | FileKind::Directory), hidden)?;
            let sticky = file.entry.is_folder() && ownership.mode & linux::S_ISVTX != 0;
            require(!writes || !sticky || ownership.is_controlled_by(&who), Errno::EPERM)?;
            require(ownership.allows(&who, file.entry.kind, access), Errno::EACCES)?;
        }
        _ => return Err(Errno::EOPNOTSUPP),
    }
    require(!rest.is_empty(), Errno::EINVAL)
}

/// Fails for the attributes that are access control lists, which the kernel's own file systems would not enforce.
pub(super) fn refuse_access_lists(name: &[u8]) -> Result<()> {
    require(!name.starts_with(b"system."), Errno::EOPNOTSUPP)
}

/// The value of an attribute.
pub fn get(task: &Task, file: &Location, name: &[u8]) -> Result<Vec<u8>> {
    check(task, file, name, Access::READ)?;
    file.entry.node.attribute(file.at(task), name)
}

/// The names of the attributes that `task` may know of, each followed by a NUL.
pub fn list(task: &Task, file: &Location) -> Result<Vec<u8>> {
    let names = file.entry.node.attribute_names(file.at(task))?;
    let trusted = task.credentials().capable(linux::CAP_SYS_ADMIN);
    let visible = names.split_inclusive(|&byte| byte == 0).filter(|name| trusted || !name.starts_with(b"trusted."));
    Ok(visible.flatten().copied().collect())
}

/// Sets an attribute, with the flags of `setxattr`, or with `None` removes it.
pub fn set(task: &Task, file: &Location, name: &[u8], value: Option<&[u8]>, flags: u32) -> Result<()> {
    file.require_writable()?;
    let _same_file = file.hold(task)?;
    check(task, file, name, Access::WRITE)?;
    file.entry.node.set_attribute(file.at(task), name, value, flags)?;
    // An access control list sets the permission bits too.
    file.entry.observe(&file.stat(task)?);
    notify::happened(file, linux::IN_ATTRIB);
    Ok(())
}

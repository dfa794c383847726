//! The lists of a process's memory regions.

use cloister_platform::Protection;

use super::{Subject, escape};
use crate::memory::{Region, Role, Traits};
use crate::prelude::*;

/// The column at which names start.
const NAME_COLUMN: usize = 73;

fn regions(task: &Task, subject: Subject) -> Result<Vec<Region>> {
    Ok(subject.check_access(task)?.resources().map(|resources| resources.memory.regions()).unwrap_or_default())
}

pub fn maps(task: &Task, subject: Subject) -> Result<Vec<u8>> {
    Ok(regions(task, subject)?.iter().flat_map(heading).collect())
}

/// The sizes that the kernel knows. The host alone knows which pages are in memory.
pub fn smaps(task: &Task, subject: Subject) -> Result<Vec<u8>> {
    let describe = |region: &Region| {
        let size = region.range.len() / 1024;
        let locked = if region.traits.contains(Traits::LOCKED) { size } else { 0 };
        let sizes = [("Size:", size), ("KernelPageSize:", 4), ("MMUPageSize:", 4), ("Locked:", locked)];
        heading(region)
            .into_iter()
            .chain(sizes.into_iter().flat_map(|(name, size)| format!("{name:16}{size:8} kB\n").into_bytes()))
    };
    Ok(regions(task, subject)?.iter().flat_map(describe).collect())
}

fn heading(region: &Region) -> Vec<u8> {
    let letters = [(Protection::READ, 'r'), (Protection::WRITE, 'w'), (Protection::EXECUTE, 'x')];
    let access: String =
        letters.iter().map(|&(flag, letter)| if region.protection.contains(flag) { letter } else { '-' }).collect();
    let shared = region.traits.contains(Traits::SHARED);
    let (device, inode) = region.label.as_ref().map(|label| (label.device, label.inode)).unwrap_or_default();
    let name = match (&region.label, region.role) {
        (Some(label), _) => escape(&label.path, b"\n"),
        (None, Role::Plain) => Vec::new(),
        (None, Role::Heap) => b"[heap]".into(),
        (None, Role::Stack) => b"[stack]".into(),
        (None, Role::Vdso) => b"[vdso]".into(),
        (None, Role::Stubs) => b"[stubs]".into(),
    };
    let numbers = format!(
        "{:08x}-{:08x} {access}{} {:08x} {:02x}:{:02x} {inode} ",
        region.range.start,
        region.range.end,
        if shared { 's' } else { 'p' },
        if region.is_anonymous() { 0 } else { region.offset },
        device.major,
        device.minor,
    );
    let width = if name.is_empty() { 0 } else { NAME_COLUMN };
    [format!("{numbers:width$}").as_bytes(), &name, b"\n"].concat()
}

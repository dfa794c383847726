//! `F_NOTIFY`: a signal for each change in a folder.

use super::{RENAMED_WITHIN, Watches};
use crate::file::{Fd, OpenFile, Sender};
use crate::prelude::*;

/// The events that each flag asks for.
const EVENTS: [(u32, u32); 6] = [
    (linux::DN_ACCESS, linux::IN_ACCESS),
    (linux::DN_MODIFY, linux::IN_MODIFY),
    (linux::DN_CREATE, linux::IN_CREATE | linux::IN_MOVED_TO),
    (linux::DN_DELETE, linux::IN_DELETE | linux::IN_MOVED_FROM),
    (linux::DN_RENAME, RENAMED_WITHIN),
    (linux::DN_ATTRIB, linux::IN_ATTRIB),
];

/// What one table of descriptors has asked of one open folder.
pub(super) struct Request {
    file: usize,
    table: usize,
    flags: u32,
    sender: Sender,
}

impl Request {
    /// Sends a signal if it asks for `event`, and returns whether it goes on.
    pub fn hear(&self, event: u32) -> bool {
        let wanted = EVENTS.iter().any(|&(flag, events)| self.flags & flag != 0 && event & events != 0);
        if wanted {
            self.sender.announce();
        }
        !wanted || self.flags & linux::DN_MULTISHOT != 0
    }
}

/// Carries out `F_NOTIFY`. The flags add to those of earlier calls.
pub fn request(task: &Task, fd: Fd, file: &OpenFile, flags: u32) -> Result<()> {
    let table = task.files().id();
    if flags & !linux::DN_MULTISHOT == 0 {
        withdraw(file, Some(table));
        return Ok(());
    }
    let folder = file.location().filter(|location| location.entry.is_folder()).ok_or(Errno::ENOTDIR)?;
    let mut new = Request { file: file.id(), table, flags, sender: file.claim_signals(task, fd) };
    folder.mount.tables.watches.change(folder.entry.id, |watchers| {
        let same = |old: &mut Request| (old.file, old.table) == (file.id(), table);
        new.flags |= watchers.requests.extract_if(.., same).next().map_or(0, |old| old.flags);
        watchers.requests.push(new);
    });
    Ok(())
}

/// Ends the requests that were made of `file` through one table of descriptors or, with none, through any.
pub fn withdraw(file: &OpenFile, table: Option<usize>) {
    if let Some(folder) = file.location().filter(|location| location.entry.is_folder())
        && let Some(watches) = Watches::of(folder)
    {
        let ends = |request: &Request| request.file == file.id() && table.is_none_or(|table| table == request.table);
        watches.change(folder.entry.id, |watchers| watchers.requests.retain(|request| !ends(request)));
    }
}

//! FIFOs and character devices in host folders.
//!
//! The host opens them without waiting, so the wait for a FIFO's other end happens here.

use cloister_hostcall::system::Watched;

use super::node::HostNode;
use crate::file::{Notifier, OpenFile};
use crate::fs::At;
use crate::host::{Host, OwnedHandle};
use crate::prelude::*;
use crate::time::Deadline;
use crate::wait::Subscriber;

/// How often a writer looks for a reader outside, of which the host gives no news.
const READER_POLL: Duration = Duration::from_millis(20);

/// Opens a FIFO or a device. Opening a FIFO to write waits for a reader.
pub fn open(node: &HostNode, at: At<'_>, flags: u32) -> Result<OwnedHandle> {
    let task = at.task;
    let waits = at.entry.kind == cloister_abi::FileKind::Fifo && flags & linux::O_NONBLOCK == 0;
    loop {
        let deadline = Deadline::after(task.kernel, READER_POLL);
        let attempt = || match node.reopen(at.entry, flags & linux::O_ACCMODE) {
            Err(Errno::ENXIO) if waits => None,
            result => Some(result),
        };
        match task.wait(&task.kernel.vfs.tables.usage.fifo_opened, Some(deadline), attempt) {
            Err(Errno::ETIMEDOUT) => {}
            result => return result?,
        }
    }
}

/// Waits until a FIFO that was just opened to read has a writer. One outside shows only when it writes or closes.
pub fn await_writer(at: At<'_>, file: &OpenFile) -> Result<()> {
    let (task, usage) = (at.task, &at.task.kernel.vfs.tables.usage);
    let mut watched = Vec::new();
    file.inner().notifiers(&mut |notifier| {
        if let Notifier::Host(handle) = notifier {
            watched.push(Watched::new(handle, Events::IN));
        }
    });
    let _place = usage.fifo_opened.subscribe(Events::all(), Subscriber::Thread(task.waker()));
    usage.await_writer(at.entry.id, |guest_came| {
        while !guest_came() && watched.iter().all(|watched| Host::ready(watched).is_empty()) {
            task.park(None, &mut watched)?;
        }
        Ok(())
    })
}

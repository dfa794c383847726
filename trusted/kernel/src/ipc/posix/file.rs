//! A POSIX message queue as a file, which can be polled and read for a line about its state.

use cloister_abi::Metadata;

use super::Queue;
use crate::file::{File, Notifier, Sink, Transfer};
use crate::fs::regular;
use crate::prelude::*;

/// The size that Linux reports, whatever the line's length.
const SIZE: u64 = 80;

/// What `mq_open` makes.
pub struct QueueFile(pub Arc<Queue>);

impl File for QueueFile {
    fn stat(&self, _: &Task) -> Result<Metadata> {
        Ok(Metadata { size: SIZE, ..self.0.metadata() })
    }

    fn read(&self, transfer: &mut Transfer<'_>, sink: &mut Sink<'_>) -> SysResult {
        sink.write(self.0.summary().as_bytes().get(transfer.offset.widen()..).unwrap_or_default())
    }

    fn seekable(&self) -> bool {
        true
    }

    fn seek(&self, _: &Task, current: u64, offset: i64, whence: u32) -> Result<u64> {
        regular::seek((current, offset, whence), || Ok(SIZE), |_, _| Err(Errno::EINVAL))
    }

    fn readiness(&self, _: &Task) -> Events {
        match self.0.count() {
            0 => Events::WRITABLE,
            count if count == self.0.shape.capacity => Events::READABLE,
            _ => Events::READABLE | Events::WRITABLE,
        }
    }

    fn notifiers(&self, visit: &mut dyn FnMut(Notifier<'_>)) {
        visit(Notifier::Queue(&self.0.changed));
    }

    fn descriptor_closed(&self, table: usize) {
        self.0.closed_in(table);
    }

    fn describe(&self) -> String {
        let suffix = if self.0.metadata().links == 0 { " (deleted)" } else { "" };
        format!("/{}{suffix}", String::from_utf8_lossy(&self.0.name))
    }
}

//! An open file of /proc or /sys.

use cloister_abi::Metadata;

use super::node::ProcNode;
use super::{Content, Show};
use crate::file::{File, Sink, Source, Transfer};
use crate::fs::folder;
use crate::prelude::*;

pub struct TextFile {
    node: ProcNode,
    show: Show,
    /// The text as of the last read from the start, so that reading in pieces gives one consistent whole.
    text: Mutex<Option<Vec<u8>>>,
}

impl TextFile {
    pub(super) fn new(node: ProcNode, show: Show) -> Self {
        Self { node, show, text: Mutex::new(None) }
    }
}

impl File for TextFile {
    fn stat(&self, task: &Task) -> Result<Metadata> {
        Ok(self.node.metadata(task))
    }

    fn read(&self, transfer: &mut Transfer<'_>, sink: &mut Sink<'_>) -> Result<usize> {
        let mut kept = self.text.lock();
        let text = match kept.take().filter(|_| transfer.offset != 0) {
            Some(text) => text,
            None => (self.show)(transfer.task, self.node.subject)?,
        };
        sink.write(kept.insert(text).get(transfer.offset.widen()..).unwrap_or_default())
    }

    fn write(&self, transfer: &mut Transfer<'_>, source: &mut Source<'_>) -> Result<usize> {
        let mut text = vec![0; source.remaining().min(PAGE_SIZE)];
        let count = source.read(&mut text)?;
        match self.node.content {
            Content::Setting(_, store) => store(transfer.task, self.node.subject, &text[..count])?,
            Content::Bytes(_, store) => store(transfer.task, transfer.offset.widen(), &text[..count]),
            _ => return Err(Errno::EINVAL),
        }
        Ok(count)
    }

    fn seekable(&self) -> bool {
        true
    }

    fn seek(&self, _: &Task, current: u64, offset: i64, whence: u32) -> Result<u64> {
        folder::seek(current, offset, whence)
    }
}

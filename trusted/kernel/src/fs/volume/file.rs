//! An open regular file in a volume.

use cloister_abi::Metadata;

use super::contents::{Contents, Stream};
use super::node::VolumeNode;
use crate::file::{File, OpenFile, Sink, Source, Transfer};
use crate::fs::regular;
use crate::memory::Pages;
use crate::prelude::*;

pub struct VolumeFile {
    node: Arc<VolumeNode>,
    contents: Arc<Contents>,
    /// How it has been read lately.
    stream: Mutex<Stream>,
    may_write: bool,
}

impl VolumeFile {
    pub fn open(node: Arc<VolumeNode>, flags: u32) -> Result<Box<dyn File>> {
        let (contents, may_write) = (node.contents()?, flags & linux::O_ACCMODE != linux::O_RDONLY);
        contents.note_open();
        Ok(Box::new(Self { node, contents, stream: Mutex::default(), may_write }))
    }

    fn note_read(&self, file: &OpenFile) {
        if file.flags() & linux::O_NOATIME == 0 {
            self.contents.note_read();
        }
    }
}

impl Drop for VolumeFile {
    fn drop(&mut self) {
        self.contents.note_close(self.may_write);
    }
}

impl File for VolumeFile {
    fn stat(&self, _: &Task) -> Result<Metadata> {
        self.contents.metadata()
    }

    fn read(&self, transfer: &mut Transfer<'_>, sink: &mut Sink<'_>) -> Result<usize> {
        regular::reading(transfer.file, || {
            let streamed = self.stream.lock().advance(transfer.offset, sink.remaining());
            self.note_read(transfer.file);
            self.contents.read(transfer.task, transfer.offset, streamed, sink)
        })
    }

    fn write(&self, transfer: &mut Transfer<'_>, source: &mut Source<'_>) -> Result<usize> {
        regular::writing(transfer, source, |transfer, source| {
            let count = self.contents.write(transfer, source)?;
            if transfer.file.flags() & linux::O_DSYNC != 0 {
                self.contents.sync()?;
            }
            Ok(count)
        })
    }

    fn seekable(&self) -> bool {
        true
    }

    fn seek(&self, _: &Task, current: u64, offset: i64, whence: u32) -> Result<u64> {
        let contents = &self.contents;
        regular::seek((current, offset, whence), || Ok(contents.size()), |extent, from| contents.find(extent, from))
            .inspect(|_| contents.await_mappings())
    }

    fn pages(&self, _: &Task, _shared_write: bool) -> Result<Pages> {
        self.contents.pages(self.node.clone()).map(Pages::Paged)
    }

    fn note_mapping(&self, file: &OpenFile, _stores: bool) {
        self.note_read(file);
    }

    fn sync(&self, _: &Task, _data_only: bool) -> Result<()> {
        self.contents.sync()
    }
}

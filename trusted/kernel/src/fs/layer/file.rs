//! An open regular file, which moves to the upper file once there is one.

use cloister_abi::Metadata;
use cloister_platform::sync::Once;

use super::node::LayerNode;
use crate::file::{File, OpenFile, Sink, Source, Transfer};
use crate::memory::Pages;
use crate::prelude::*;

/// An open regular file of the layer. Transfers keep the program's own open file, with its flags and its watchers.
pub struct LayerFile {
    node: Arc<LayerNode>,
    /// The flags that it was opened with.
    pub(super) flags: u32,
    /// The lower file, if it was opened to read before there was a copy.
    lower: Option<Arc<OpenFile>>,
    /// Whether it stays with the lower file, because it may have been judged fit to execute.
    stays: bool,
    upper: Once<Arc<OpenFile>>,
}

impl LayerFile {
    /// A file that is opened to write is of no use until it has been copied up.
    pub(super) fn open(task: &Task, node: Arc<LayerNode>, flags: u32) -> Result<Self> {
        let (file, is_upper) = node.current()?;
        if is_upper {
            return Ok(Self::made(node, file.open_unseen(task, flags)?, flags));
        }
        let writes = matches!(flags & linux::O_ACCMODE, linux::O_WRONLY | linux::O_RDWR);
        let lower = (!writes).then(|| file.open_unseen(task, linux::O_RDONLY)).transpose()?;
        let stays = lower.as_ref().is_some_and(|lower| task.kernel.policy.relies_on(lower));
        Ok(Self { node, flags, lower, stays, upper: Once::new() })
    }

    pub(super) fn made(node: Arc<LayerNode>, upper: Arc<OpenFile>, flags: u32) -> Self {
        Self { node, flags, lower: None, stays: false, upper: Once::initialized(upper) }
    }

    fn original(&self) -> Option<&OpenFile> {
        self.lower.as_deref().filter(|_| self.stays || !self.node.upper.is_completed())
    }

    /// The file that it reads and writes now.
    pub(super) fn current(&self, task: &Task) -> Result<&OpenFile> {
        if let Some(file) = self.upper.get().map(|upper| &**upper).or_else(|| self.original()) {
            return Ok(file);
        }
        let opened = self.node.upper.get().ok_or(Errno::EBADF)?.open_unseen(task, self.flags)?;
        Ok(self.upper.call_once(|| opened))
    }
}

/// The lower file, if `file` is in the layer and still shows that. Otherwise it is `file` itself.
pub fn original(file: &OpenFile) -> &OpenFile {
    file.downcast().and_then(LayerFile::original).unwrap_or(file)
}

impl File for LayerFile {
    fn stat(&self, task: &Task) -> Result<Metadata> {
        match self.original() {
            Some(lower) => Ok(self.node.disguise(lower.stat(task)?, false)),
            None => self.node.metadata(task),
        }
    }

    fn read(&self, transfer: &mut Transfer<'_>, sink: &mut Sink<'_>) -> Result<usize> {
        self.current(transfer.task)?.inner().read(transfer, sink)
    }

    fn write(&self, transfer: &mut Transfer<'_>, source: &mut Source<'_>) -> Result<usize> {
        self.current(transfer.task)?.inner().write(transfer, source)
    }

    fn seekable(&self) -> bool {
        true
    }

    fn seek(&self, task: &Task, current: u64, offset: i64, whence: u32) -> Result<u64> {
        self.current(task)?.inner().seek(task, current, offset, whence)
    }

    fn pages(&self, task: &Task, shared_write: bool) -> Result<Pages> {
        self.current(task)?.inner().pages(task, shared_write)
    }

    fn note_mapping(&self, file: &OpenFile, stores: bool) {
        self.upper.get().inspect(|upper| upper.inner().note_mapping(file, stores));
    }

    fn sync(&self, task: &Task, data_only: bool) -> Result<()> {
        match (self.original(), self.node.upper.get()) {
            (None, _) => self.current(task)?.inner().sync(task, data_only),
            // It stays with the lower file, but a sync is of the file, whoever has written to it.
            (Some(_), Some(upper)) => upper.open_unseen(task, linux::O_RDONLY)?.inner().sync(task, data_only),
            (Some(_), None) => Ok(()),
        }
    }
}

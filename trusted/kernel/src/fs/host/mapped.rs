//! Mappings of host files, on a platform that cannot map one.
//!
//! The kernel keeps the pages, and every change that the application makes to the file passes through them. The host sees
//! stores at a sync, or as the mapping or the application ends. A page that is kept does not show the host's own changes.

use core::ops::Range;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::SeqCst;

use cloister_abi::Metadata;
use cloister_hostcall::files::Change;
use cloister_platform::sync::Once;

use crate::file::OpenFile;
use crate::fs::FileId;
use crate::host::{Host, OwnedHandle};
use crate::memory::{Destination, Need, Origin, Paged};
use crate::prelude::*;
use crate::stream::InheritedFile;

/// The host files that are mapped.
#[derive(Default)]
pub struct MappedFiles {
    /// Whether there has been one. It spares other platforms the lock.
    is_used: AtomicBool,
    files: Mutex<BTreeMap<FileId, Known>>,
    /// Why files have lost stores, until a sync of each has said so.
    losses: Mutex<BTreeMap<FileId, Errno>>,
}

struct Known(Weak<Paged>, Weak<Handles>);

impl Known {
    fn get(&self) -> Option<(Arc<Paged>, Arc<Handles>)> {
        self.0.upgrade().zip(self.1.upgrade())
    }
}

/// A file as its pages see it.
struct Handles {
    kernel: &'static Kernel,
    id: FileId,
    reader: Arc<OwnedHandle>,
    /// That of the first mapping that could store.
    writer: Once<Arc<OwnedHandle>>,
}

impl MappedFiles {
    /// The pages of the file that `handle` has open for reading, and for writing too if `stores`.
    pub fn pages(
        &self,
        kernel: &'static Kernel,
        handle: Arc<OwnedHandle>,
        file: &Metadata,
        stores: bool,
    ) -> Result<Arc<Paged>> {
        self.is_used.store(true, SeqCst);
        let mut files = self.files.lock();
        let known = files.get(&file.into()).and_then(Known::get);
        let (pages, handles) = match known {
            Some(known) => known,
            None => {
                let handles =
                    Arc::new(Handles { kernel, id: file.into(), reader: handle.clone(), writer: Once::new() });
                let pages = Paged::of(kernel, file.into(), file.size, handles.clone())?;
                files.retain(|_, Known(pages, _)| pages.strong_count() > 0);
                files.insert(file.into(), Known(Arc::downgrade(&pages), Arc::downgrade(&handles)));
                (pages, handles)
            }
        };
        drop(files);
        if stores {
            handles.writer.call_once(|| handle.clone());
        }
        pages.reshape_with(|| Ok((0..0, kernel.host.stat(handle.get().into())?.size)))?;
        Ok(pages)
    }

    fn find(&self, file: &OpenFile) -> Option<(Arc<Paged>, Arc<Handles>)> {
        let id = self.is_used.load(SeqCst).then(|| match file.location() {
            Some(location) => Some(location.entry.id),
            None => file.downcast::<InheritedFile>().map(|file| file.id),
        })??;
        self.files.lock().get(&id).and_then(Known::get)
    }

    /// Whether any file has ever been mapped through them.
    pub fn is_used(&self) -> bool {
        self.is_used.load(SeqCst)
    }

    fn by_id(&self, id: FileId) -> Option<Arc<Paged>> {
        self.is_used.load(SeqCst).then(|| self.files.lock().get(&id)?.0.upgrade())?
    }

    /// A change reaches the host before the mappings. So this comes between asking the host and telling a program.
    pub fn await_change(&self, file: &Metadata) {
        self.by_id(file.into()).inspect(|pages| pages.await_change());
    }

    /// The pages of `file`, if it is mapped.
    pub fn of(&self, file: &OpenFile) -> Option<Arc<Paged>> {
        self.find(file).map(|(pages, _)| pages)
    }

    /// The same, if they may hold stores that the host lacks.
    pub fn stored_to(&self, file: &OpenFile) -> Option<Arc<Paged>> {
        self.find(file).filter(|(_, handles)| handles.writer.get().is_some()).map(|(pages, _)| pages)
    }

    /// Gives the host what has been stored to the file that `handle` has open. It also fails, once, after a loss.
    pub fn collect_one(&self, host: Host, handle: &OwnedHandle) -> Result<()> {
        if !self.is_used.load(SeqCst) {
            return Ok(());
        }
        let id = FileId::from(&host.stat(handle.get().into())?);
        self.collect_file(id)?;
        self.losses.lock().remove(&id).map_or(Ok(()), Err)
    }

    /// Gives the host what has been stored to the file with this identity.
    pub fn collect_file(&self, id: FileId) -> Result<()> {
        self.by_id(id).map_or(Ok(()), |pages| pages.collect())
    }

    /// Gives the host all that has been stored. It also fails if no program has heard of some loss.
    pub fn collect(&self) -> Result<()> {
        let all: Vec<_> = self.files.lock().values().filter_map(|Known(pages, _)| pages.upgrade()).collect();
        all.iter().map(|pages| pages.collect()).fold(Ok(()), Result::and)?;
        self.losses.lock().values().next().map_or(Ok(()), |&error| Err(error))
    }

    /// Changes the length or the extents of `file`, which `handle` has open.
    pub fn reshape(&self, host: Host, (file, handle): (&OpenFile, &OwnedHandle), change: Change<'_>) -> Result<()> {
        const ZEROES: u32 = linux::FALLOC_FL_PUNCH_HOLE | linux::FALLOC_FL_ZERO_RANGE;
        const MOVES: u32 = linux::FALLOC_FL_COLLAPSE_RANGE | linux::FALLOC_FL_INSERT_RANGE;
        let place = handle.get().into();
        let Some(pages) = self.of(file) else { return host.change(place, change) };
        let zeroed: Range<u64> = match &change {
            Change::Allocate(mode, _) if mode & MOVES != 0 => return Err(Errno::EOPNOTSUPP),
            Change::Allocate(mode, range) if mode & ZEROES != 0 => range.clone(),
            _ => 0..0,
        };
        pages.reshape_with(|| host.change(place, change).and_then(|()| Ok((zeroed, host.stat(place)?.size))))
    }
}

impl Origin for Handles {
    fn read(&self, offset: u64, buffer: &mut [u8], _: Need) -> Result<()> {
        // The host may have cut the file short.
        let count = self.kernel.host.read_all(self.reader.get(), offset, buffer)?;
        buffer[count..].fill(0);
        Ok(())
    }

    fn destination(&self) -> Option<&dyn Destination> {
        Some(self)
    }
}

/// The host keeps no room, and sets the file's times when it is written.
impl Destination for Handles {
    fn reserve(&self, _: u64) -> Result<()> {
        Ok(())
    }

    fn release(&self, _: u64) {}

    fn touch(&self) {}

    fn store(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.kernel.host.write_all(self.writer.get().ok_or(Errno::EBADF)?.get(), offset, bytes)
    }

    fn note_loss(&self, error: Errno) {
        self.kernel.vfs.mapped_files.losses.lock().insert(self.id, error);
    }
}

//! Getting a mapping ready. All that involves a file happens here, before the address space is locked.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use cloister_abi::{DeviceId, FileKind};
use cloister_boot::Patching;
use cloister_hostcall::MAX_TRANSFER;
use cloister_platform::{MemoryObject, Protection};

use super::text_cache::Unpatched;
use super::{FileLabel, Pages, Region, Role, Text, Traits};
use crate::domain::{self, Kept, PieceError, Source, Subject};
use crate::file::OpenFile;
use crate::log::shown;
use crate::prelude::*;

/// What the labels of anonymous shared memory give as their file system. No mounted one has this number.
const SHARED_ZEROS: DeviceId = DeviceId { major: 0, minor: 0xf_fffc };

/// Reads a file from an offset and gives the count, which is short only at the end.
pub type Read<'a> = &'a dyn Fn(u64, &mut [u8]) -> Result<usize>;

/// A mapping that has yet to be given an address.
pub struct Mapping {
    /// Its length, in whole pages.
    pub length: usize,
    /// What the program may do with it.
    pub protection: Protection,
    /// Its other attributes.
    pub traits: Traits,
    /// What it is for.
    pub role: Role,
    pub(super) pages: Pages,
    pub(super) offset: u64,
    pub(super) label: Option<Arc<FileLabel>>,
    /// Patched code to show in place of `pages`, if there is room for its stubs.
    pub(super) text: Option<Arc<Text>>,
    pub(super) unpatched: Option<Arc<Unpatched>>,
}

impl Mapping {
    /// Private pages of zeros.
    pub fn zeros(length: usize, protection: Protection) -> Self {
        let (traits, role) = (Traits::empty(), Role::Plain);
        Self {
            length,
            protection,
            traits,
            role,
            pages: Pages::Zero,
            offset: 0,
            label: None,
            text: None,
            unpatched: None,
        }
    }

    /// Pages of zeros that a child shares.
    pub fn shared_zeros(kernel: &Kernel, length: usize, protection: Protection) -> Result<Self> {
        static LAST_NUMBER: AtomicU64 = AtomicU64::new(0);
        let id = (SHARED_ZEROS, LAST_NUMBER.fetch_add(1, Relaxed) + 1);
        let (object, label) = FileLabel::shared_memory(kernel, b"/dev/zero (deleted)".into(), id, length)?;
        Ok(Self::shared_object(object, length, protection).labelled(label))
    }

    /// The start of a memory object, shared.
    pub fn shared_object(object: Arc<dyn MemoryObject>, length: usize, protection: Protection) -> Self {
        Self { pages: Pages::Object(object), traits: Traits::SHARED, ..Self::zeros(length, protection) }
    }

    /// Whether its pages are checked as they are touched.
    pub fn is_paged(&self) -> bool {
        matches!(self.pages, Pages::Paged(_))
    }

    /// The same, under a name.
    pub fn labelled(self, label: Arc<FileLabel>) -> Self {
        Self { label: Some(label), ..self }
    }

    /// Code of the kernel's own making.
    pub fn code(task: &Task, text: &Arc<Text>, role: Role) -> Result<Self> {
        let pages = Pages::Object(text.form(task.memory.state.lock().patching)?.clone());
        let blank = Self::zeros(text.length, Protection::READ | Protection::EXECUTE);
        Ok(Self { role, pages, text: Some(text.clone()), ..blank })
    }

    /// Another part of what the shared region at `start` maps, to go in its place.
    pub fn in_place_of(task: &Task, start: usize, (offset, length): (u64, usize)) -> Result<Self> {
        let region = task.memory.state.lock().regions.at(start).cloned();
        let fits = |region: &Region| region.traits.contains(Traits::SHARED) && length <= region.range.end - start;
        let region = region.filter(fits).ok_or(Errno::EINVAL)?;
        require(offset.checked_add(length as u64).is_some_and(|end| i64::try_from(end).is_ok()), Errno::EINVAL)?;
        let mapping = match (region.object, region.label.as_ref().and_then(|label| label.file.as_ref())) {
            (Some(object), _) => Self::shared_object(object, length, region.protection),
            (None, Some(file)) => Self::of_file(task, file, (offset, length), region.protection, true)?,
            (None, None) => return Err(Errno::EINVAL),
        };
        Ok(Self { traits: region.traits, offset, label: region.label, ..mapping })
    }

    /// The kernel's copy of part of a file, which starts at `offset` there.
    pub fn of_copy(
        pages: Pages,
        label: Arc<FileLabel>,
        (offset, length): (u64, usize),
        protection: Protection,
    ) -> Self {
        Self { pages, offset, ..Self::zeros(length, protection) }.labelled(label)
    }

    /// Part of a file, as code for a domain.
    fn verified(task: &Task, file: &OpenFile, (offset, length): (u64, usize), protection: Protection) -> Result<Self> {
        let (source, cache, subject) = (Source::of(task, file)?, &task.kernel.code, Subject::Piece(offset, length));
        require(source.metadata.kind() == FileKind::Regular, Errno::EACCES)?;
        let verify = || {
            let _room = domain::room_for(task.kernel, length)?;
            domain::verify(&source, (offset, length), offset.widen()).map(|code| Kept::new(code, length))
        };
        let code = match cache.find(&source, subject).map_or_else(|| cache.make(&source, subject, verify), Ok) {
            Ok(code) => code,
            Err(PieceError::Failed(error)) => return Err(error),
            Err(PieceError::Refused(breach)) => {
                let path = shown(&file.path(task));
                task.kernel.explain(format_args!("cannot map {path} as code: {breach}; {}", domain::REMEDY));
                return Err(Errno::EACCES);
            }
        };
        let label = FileLabel::of_copy(file.path(task), &source.metadata, code.charge(task.kernel)?);
        Ok(Self::of_copy(Pages::Code(Arc::clone(&**code)), label, (offset, length), protection))
    }

    /// Part of a file.
    pub fn of_file(
        task: &Task,
        file: &Arc<OpenFile>,
        (offset, length): (u64, usize),
        protection: Protection,
        shared: bool,
    ) -> Result<Self> {
        require(offset.checked_add(length as u64).is_some_and(|end| i64::try_from(end).is_ok()), Errno::EOVERFLOW)?;
        let writes = shared && protection.contains(Protection::WRITE);
        require(file.readable() && (file.writable() || !writes), Errno::EACCES)?;
        if protection.contains(Protection::EXECUTE) && task.memory.is_domain() {
            require(!shared && !protection.contains(Protection::WRITE), Errno::EACCES)?;
            return Self::verified(task, file, (offset, length), protection);
        }
        // A file may refuse stores that the descriptor allows, as a sealed one does.
        let (pages, may_write) = match file.inner().pages(task, shared && file.writable()) {
            Err(Errno::EPERM) if shared && !writes => (file.inner().pages(task, false)?, false),
            pages => (pages?, !shared || file.writable()),
        };
        // Patched code is kept by the identity of the file that the pages come from.
        let metadata = crate::fs::layer::original(file).stat(task)?;
        let pages = match pages {
            Pages::Zero if shared => {
                let mut zeros = Self::shared_zeros(task.kernel, length, protection)?;
                zeros.traits.set(Traits::NEVER_WRITABLE, !may_write);
                return Ok(zeros);
            }
            Pages::Zero => return Ok(Self::zeros(length, protection)),
            Pages::HostFile(handle) if !task.memory.space.maps_host_files() => {
                Pages::Paged(task.kernel.vfs.mapped_files.pages(task.kernel, handle, &metadata, shared && may_write)?)
            }
            pages => pages,
        };

        if let Pages::Paged(file) = &pages {
            file.note_mapping(offset..offset + length as u64, protection);
        }

        let is_code = !shared && protection.contains(Protection::EXECUTE) && !protection.contains(Protection::WRITE);
        let patchable = is_code && metadata.kind() == FileKind::Regular && task.memory.state.lock().patching;
        let (text, unpatched) =
            match patchable.then(|| task.kernel.texts.get(task.kernel, &metadata, &pages, (offset, length))) {
                Some(code) if task.kernel.patching != Patching::WhenHot || code.outcome().is_some() => {
                    (code.defer(&pages).patch(task), None)
                }
                code => (None, code.map(|code| code.defer(&pages))),
            };
        let label = FileLabel::of_file(file.path(task), &metadata, shared.then(|| file.clone()));
        let mut traits = Traits::empty();
        traits.set(Traits::SHARED, shared);
        traits.set(Traits::TRUSTED, !protection.contains(Protection::WRITE) && task.kernel.policy.trusts(file));
        traits.set(Traits::NEVER_WRITABLE, !may_write);
        Ok(Self { traits, pages, offset, label: Some(label), text, unpatched, ..Self::zeros(length, protection) })
    }
}

/// Shows `store` part of a file, piece by piece, with the count before each. It stops short at the end of the file.
pub fn copy_from_file(
    task: &Task,
    file: Read<'_>,
    (offset, length): (u64, usize),
    mut store: impl FnMut(usize, &mut [u8]) -> Result<()>,
) -> Result<()> {
    // A small buffer stays in the processor's cache, and takes few page faults to fill.
    const PIECE: usize = MAX_TRANSFER / 4;
    (0..length).step_by(PIECE).try_for_each(|done| {
        task.with_scratch(PIECE.min(length - done), |buffer| {
            let count = file(offset + done as u64, buffer)?;
            store(done, &mut buffer[..count])
        })
    })
}

//! What a file offers to `mmap`.

use cloister_platform::{Backing, Code, MemoryObject};

use super::paged::{Paged, View};
use crate::host::OwnedHandle;
use crate::prelude::*;

/// The pages behind a mapping of a file.
#[derive(Clone)]
pub enum Pages {
    /// Zeros, as from anonymous memory.
    Zero,
    /// A memory object, whose length is the file's. Every mapping of one file gives the same object.
    Object(Arc<dyn MemoryObject>),
    /// A host file that needs no authentication. The kernel pages it if the platform cannot map it.
    HostFile(Arc<OwnedHandle>),
    /// A file whose pages are checked as they are touched.
    Paged(Arc<Paged>),
    /// A verified copy of part of a file, for a domain.
    Code(Arc<dyn Code>),
}

impl Pages {
    pub(super) fn backing(&self, offset: u64, shared: bool) -> Backing<'_> {
        match self {
            Self::Zero => Backing::Zero,
            Self::Object(object) => Backing::Object { object, offset, shared },
            Self::HostFile(handle) => Backing::HostFile { handle: handle.get(), offset, shared },
            Self::Paged(file) => Backing::Object { object: &file.object, offset, shared },
            Self::Code(code) => Backing::Code(code),
        }
    }

    pub(super) fn object(&self) -> Option<Arc<dyn MemoryObject>> {
        match self {
            Self::Object(object) => Some(object.clone()),
            Self::Zero | Self::HostFile(_) | Self::Paged(_) | Self::Code(_) => None,
        }
    }

    /// The view for a new mapping, if it needs one.
    pub(super) fn view(&self) -> Option<Arc<View>> {
        match self {
            Self::Paged(file) => Some(Arc::new(View::new(file))),
            Self::Zero | Self::Object(_) | Self::HostFile(_) | Self::Code(_) => None,
        }
    }
}

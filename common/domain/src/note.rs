//! The ELF note that marks a domain binary.

use object::LittleEndian;
use object::elf::FileHeader64;
use object::read::elf::NoteIterator;

use crate::VERSION;

/// What a domain binary says of itself. It only picks the kind of address space: safety rests on verification.
///
/// The descriptor is two 32-bit words: the version, then flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Note {
    /// Whether the program starts in [`DYNAMIC_LOADER`](crate::DYNAMIC_LOADER).
    pub needs_loader: bool,
}

/// Why a domain's note cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoteError {
    /// It is of this other version.
    #[error("it is a domain binary of version {0}, and this Cloister knows version {VERSION}")]
    Version(u32),
    /// It is too short, or has flags that its version lacks.
    #[error("its domain note is damaged")]
    Damaged,
}

impl Note {
    /// The note's owner.
    pub const OWNER: &str = "Cloister";
    /// The note's type.
    pub const TYPE: u32 = 1;
    /// The flag for [`Self::needs_loader`].
    pub const NEEDS_LOADER: u32 = 1;

    /// Looks in the contents of a `PT_NOTE` segment with this alignment. Like Linux, it does not mind if others' notes
    /// are damaged.
    pub fn find(segment: &[u8], alignment: u64) -> Result<Option<Self>, NoteError> {
        let notes = NoteIterator::<FileHeader64<LittleEndian>>::new(LittleEndian, alignment, segment);
        let mut notes = notes.into_iter().flatten().map_while(Result::ok);
        let ours =
            notes.find(|note| note.name() == Self::OWNER.as_bytes() && note.n_type(LittleEndian).0 == Self::TYPE);
        ours.map(|note| Self::read(note.desc())).transpose()
    }

    fn read(descriptor: &[u8]) -> Result<Self, NoteError> {
        let mut words = descriptor.as_chunks().0.iter().copied().map(u32::from_le_bytes);
        match (words.next(), words.next()) {
            (Some(VERSION), Some(flags @ (0 | Self::NEEDS_LOADER))) => Ok(Self { needs_loader: flags != 0 }),
            (Some(VERSION) | None, _) => Err(NoteError::Damaged),
            (Some(version), _) => Err(NoteError::Version(version)),
        }
    }
}

//! What can go wrong.

use alloc::format;
use alloc::string::String;

use cloister_abi::Errno;

use crate::header::{Root, VERSION};

/// The result of anything that a volume does.
pub type Result<T> = core::result::Result<T, Error>;

/// Why a volume did not do something.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Neither header starts as a volume's does.
    #[error("it is not a volume")]
    NotAVolume,
    /// The format has this version.
    #[error("its format is version {0}, and this Cloister reads only up to version {VERSION}")]
    Newer(u32),
    /// The volume was made with another key.
    #[error("wrong key")]
    WrongKey,
    /// The volume has this root, and another was expected.
    #[error("its root is {0}, which is not the one expected")]
    WrongRoot(Root),
    /// Whoever keeps the latest root did not accept the volume's state.
    #[error("the key server did not accept its state")]
    Unwitnessed,
    /// Something that was needed failed authentication, or makes no sense.
    #[error("a block is damaged")]
    Damaged,
    /// The log goes on past a commit that cannot be read.
    #[error("its log is damaged, so its latest changes are lost")]
    DamagedLog,
    /// The disk has no room. Nothing was lost.
    #[error("the disk is full")]
    Full,
    /// The disk failed.
    #[error("the disk failed with {0}")]
    Disk(Errno),
    /// A commit failed in a way that leaves the disk's state unknown. Opening the volume again finds it out.
    #[error("it takes no more changes, since the disk or the key server failed during a commit")]
    Stopped,
    /// Any file system would refuse, with this error.
    #[error("{0}")]
    Refused(Errno),
}

impl Error {
    /// The fault and the next step, for the user.
    pub fn explain(self) -> String {
        let advice = match self {
            Self::Refused(errno) => return format!("{errno}"),
            Self::NotAVolume => "`cloister volume create` makes one",
            Self::Newer(_) => "use a newer Cloister",
            Self::WrongKey => "check --key-file or --key-fd",
            Self::WrongRoot(_) => "it may be an older copy, or have changed since you noted its root",
            Self::Unwitnessed => "`cloister keyserver audit` says more",
            Self::Damaged => "`cloister volume check` names the files that are touched",
            Self::DamagedLog => "`cloister volume get --salvage` reads the state before them",
            Self::Full => "make room on it, or delete files from the volume",
            Self::Disk(_) | Self::Stopped => "check the disk, then try again",
        };
        format!("{self}; {advice}")
    }

    pub(crate) fn of_disk(errno: Errno) -> Self {
        match errno {
            Errno::ENOSPC | Errno::EDQUOT | Errno::EFBIG => Self::Full,
            _ => Self::Disk(errno),
        }
    }
}

impl From<Error> for Errno {
    fn from(error: Error) -> Self {
        match error {
            Error::NotAVolume | Error::Newer(_) => Self::EINVAL,
            Error::WrongKey => Self::EKEYREJECTED,
            Error::WrongRoot(_) => Self::ESTALE,
            Error::Damaged | Error::DamagedLog | Error::Disk(_) | Error::Stopped | Error::Unwitnessed => Self::EIO,
            Error::Full => Self::ENOSPC,
            Error::Refused(errno) => errno,
        }
    }
}

/// Refuses with `errno` unless the condition holds.
pub fn require(condition: bool, errno: Errno) -> Result<()> {
    if condition { Ok(()) } else { Err(Error::Refused(errno)) }
}

/// Reports damage unless the condition holds.
pub fn sound(condition: bool) -> Result<()> {
    if condition { Ok(()) } else { Err(Error::Damaged) }
}

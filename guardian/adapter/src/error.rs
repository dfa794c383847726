//! Why a program could not be adapted or checked.

use std::io;
use std::path::{Path, PathBuf};

use cloister_guardian_format::envelope;

/// Why a program could not be adapted or checked.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error("cannot adapt {}: {fault}", path.display())]
    Unfit { path: PathBuf, fault: Fault },
    #[error("cannot find {name}, which {} needs, in {}; name the arm64 system's root with --sysroot", user.display(), root.display())]
    NoLibrary { name: String, user: PathBuf, root: PathBuf },
    #[error("{} cannot start: {fault}; check --key and --signer, or adapt the program again", path.display())]
    Refused { path: PathBuf, fault: envelope::Fault },
    #[error("{} is not {kind} Ed25519 key in PEM; make one with `cloister key new --guardian`", path.display())]
    Key { path: PathBuf, kind: &'static str },
    #[error("there is nowhere to keep the default keys; set HOME, or name the keys")]
    NoHome,
    #[error("cannot get random bytes: {0}")]
    Random(getrandom::Error),
}

impl Error {
    pub(crate) fn at(path: &Path, cause: io::Error) -> Self {
        Self::File { path: path.into(), cause }
    }

    pub(crate) fn unfit(path: &Path, fault: Fault) -> Self {
        Self::Unfit { path: path.into(), fault }
    }
}

/// What is wrong with a program or a library.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum Fault {
    #[error(
        "it is not an ELF program for arm64; build it with aarch64-linux-gnu-gcc, or take it from an arm64 package"
    )]
    NotArm64,
    #[error("its headers are damaged; build or install it again")]
    Damaged,
    #[error("its segments share pages or are more than 16; link it with the usual options")]
    Segments,
    #[error("it is adapted already; give the original")]
    Adapted,
    #[error("its dynamic linker is not glibc's; link it statically")]
    OtherLinker,
    #[error("another of the program's libraries has the same name; rename one")]
    SameName,
    #[error("with its libraries it is larger than 512 MiB; move its data to files")]
    TooLarge,
}

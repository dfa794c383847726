//! Verifying part of a file.

use core::fmt;

use cloister_domain_abi::MAX_PIECE_SIZE;
use cloister_platform::{Code, CodeError};
use cloister_verifier::Refusal;

use super::Source;
use crate::prelude::*;
use crate::quota::Share;

/// Why a file's code is unfit for a domain.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Breach {
    #[error("the instruction at {address:#x} ({}) is refused: {}", Hex(.refusal.bytes()), .refusal.rule)]
    Instruction { address: usize, refusal: Refusal },
    /// The same in a private application, whose code the host must not be shown.
    #[error("an instruction is refused")]
    Undisclosed,
    #[error("its code at {0:#x} is longer than {limit} MiB", limit = MAX_PIECE_SIZE >> 20)]
    TooLong(usize),
    #[error("its code at {0:#x} is writable, or is longer in memory than in the file")]
    Writable(usize),
    #[error("its code at {0:#x} shares a page with another segment")]
    SharedPage(usize),
    #[error("its segments lie outside a domain's 4 GiB")]
    OutOfBounds,
}

struct Hex<'a>(&'a [u8]);

impl fmt::Display for Hex<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("bytes")?;
        self.0.iter().try_for_each(|byte| write!(out, " {byte:02x}"))
    }
}

/// Why part of a file did not become code.
#[derive(Clone, Copy, Debug)]
pub enum PieceError {
    /// It is unfit.
    Refused(Breach),
    /// It could not be read or kept.
    Failed(Errno),
}

impl From<Errno> for PieceError {
    fn from(error: Errno) -> Self {
        Self::Failed(error)
    }
}

/// Counts copies of so many bytes against the application's memory. Hold it while they are made.
pub fn room_for(kernel: &Kernel, bytes: usize) -> Result<Share> {
    kernel.memory.take((bytes / PAGE_SIZE) as u64).map_err(|_| Errno::ENOMEM)
}

/// Verifies whole pages of a file, which end in zeros if it is too short. A refusal counts from the address `start`.
pub fn verify(source: &Source<'_>, (offset, length): (u64, usize), start: usize) -> Result<Arc<dyn Code>, PieceError> {
    if length > MAX_PIECE_SIZE {
        return Err(PieceError::Refused(Breach::TooLong(start)));
    }
    let kernel = source.task.kernel;
    // The file may change at any time, so it is read once, and the platform copies the very bytes that it verifies.
    let mut bytes = <u8 as zerocopy::FromZeros>::new_vec_zeroed(length).map_err(|_| Errno::ENOMEM)?;
    source.read(offset, &mut bytes)?;
    kernel.platform.verify(&bytes).map_err(|error| match error {
        CodeError::Refused(_) if kernel.is_private => PieceError::Refused(Breach::Undisclosed),
        CodeError::Refused(refusal) => {
            PieceError::Refused(Breach::Instruction { address: start + refusal.offset, refusal })
        }
        CodeError::Failed(error) => PieceError::Failed(error),
    })
}

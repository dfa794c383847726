//! The code that domains run: private copies of files' pages, which have passed the verifier.
//!
//! The platform lets a domain execute nothing else, whatever the kernel asks. So a mistake in the cache could run the wrong
//! version of a file, but never code that was not verified.

mod cache;
mod piece;
mod source;

pub use cache::{CodeCache, Kept, Subject};
pub use piece::{Breach, PieceError, room_for, verify};
pub use source::Source;

/// The next step for a user whose file is refused.
pub const REMEDY: &str = "build it with `cloister cc`, and check it with `cloister verify`";

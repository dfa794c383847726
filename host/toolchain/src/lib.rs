//! Builds programs that run as domains.

#![forbid(unsafe_code)]

mod apt;
mod cache;
mod error;
mod gcc;
mod published;
mod sources;
pub mod stub;
pub mod tool;

pub use cache::{Cache, Draft, Key};
pub use error::Error;
pub use gcc::Gcc;
pub use sources::Package;

//! Builds programs that run as domains.

#![forbid(unsafe_code)]

mod apt;
mod arguments;
mod assemble;
mod cache;
mod driver;
mod error;
mod gcc;
mod hooks;
mod libc;
mod link;
mod published;
mod rewrite;
mod sources;
pub mod stub;
pub mod tool;

pub use cache::{Cache, Draft, Key};
pub use driver::{Driver, Language};
pub use error::{About, Error};
pub use gcc::Gcc;
pub use sources::Package;

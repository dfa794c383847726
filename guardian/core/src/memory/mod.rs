//! Frames, the tables that map them, and the plaintext that some hold.

mod entry;
mod frames;
mod linear;
mod pages;
mod tables;
mod user;

pub use entry::Entry;
pub use frames::{Frames, Place, Role};
pub use pages::{Private, Version};
pub use user::{Miss, Need};

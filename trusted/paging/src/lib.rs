//! Address spaces and memory objects for enclaves, which can share no page.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod pages;

pub use pages::{Machine, Pages};

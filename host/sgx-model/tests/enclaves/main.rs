//! Small enclaves that break each rule, and then keep it.

#![allow(clippy::unwrap_used, clippy::undocumented_unsafe_blocks, clippy::cast_possible_truncation)]

#[macro_use]
mod rig;

mod access;
mod building;
mod driver;
mod instructions;
mod keys;
mod pages;
mod threads;

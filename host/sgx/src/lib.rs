//! Builds and runs enclaves through Linux's SGX interface. It needs no libc.

#![no_std]

mod device;

pub use device::{Device, Passed, Seat};

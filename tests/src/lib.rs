//! Runs programs on Linux and on Cloister, and compares them. `docs/testing.md` describes the tests.

#![forbid(unsafe_code)]

pub mod compile;
pub mod configuration;
pub mod domain;
pub mod example;
pub mod host;
pub mod keys;
pub mod manual;
pub mod page;
pub mod product;
mod rehearsal;
pub mod run;
pub mod scratch;
pub mod suite;
pub mod terminal;

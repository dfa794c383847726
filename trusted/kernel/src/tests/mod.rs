//! Tests of the whole kernel on a mock platform. `docs/testing.md` describes them.

mod application;
mod executable;
mod guest;
mod mock;

mod contract;
mod files;
mod host_calls;
mod lies;
mod memory;
mod network;
mod processes;
mod regions;
mod signals;

/// What every test uses.
mod prelude {
    pub use cloister_abi::linux::general::*;

    pub(super) use super::application::{Application, run};
    pub(super) use super::guest::{ANONYMOUS, Guest, READ_WRITE, sys};
    pub use crate::prelude::*;
}

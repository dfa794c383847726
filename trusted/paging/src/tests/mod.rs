//! Tests on enclaves that are tables of heap pages.

mod costs;
mod mock;
mod model;
mod process;
mod races;

mod prelude {
    pub use core::sync::atomic::Ordering::SeqCst;
    pub use std::prelude::rust_2024::*;
    pub use std::sync::Arc;
    pub use std::vec;

    pub use cloister_abi::linux::general as linux;
    pub use cloister_abi::{Errno, PAGE_SIZE};
    pub use cloister_platform::{AddressSpace, Advice, Backing, Fault, MemoryObject, Protection};

    pub use super::mock::{BOUNDS, Instruction, Mock};
    pub use super::process::{Process, within_time};
    pub use crate::Object;

    pub const READ_WRITE: Protection = Protection::READ.union(Protection::WRITE);

    /// The address of a guest's page.
    pub const fn page(index: usize) -> usize {
        0x100_0000 + index * PAGE_SIZE
    }
}

impl crate::Object {
    /// The same object, as the kernel holds one.
    fn share(&self) -> alloc::sync::Arc<dyn cloister_platform::MemoryObject> {
        alloc::sync::Arc::new(Self::of(self.machine, &self.book))
    }
}

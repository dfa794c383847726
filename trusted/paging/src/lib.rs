//! Address spaces and memory objects for enclaves, which can share no page.
//!
//! Every page table lives here, in the kernel's enclave. An enclave gets a page when it first touches it. A page of a
//! memory object is lent to many readers or to one writer, and taken back when another needs it.
//!
//! Locks, from first taken to last. The kernel may hold any of its own, since nothing here calls it.
//!   `GATHERING`
//!     `Space::table` (a parent's before its new child's)
//!       `Member::running` and `SPARE`
//!         `Object::ledger`
//!           whatever [`Pages`] takes
//!
//! A thread waits for a `Hold` with no lock but `GATHERING`.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;
#[cfg(test)]
extern crate std;

mod ahead;
mod commit;
mod cpu;
mod crew;
mod frame;
mod hold;
mod ledger;
mod object;
mod pages;
mod parts;
mod regions;
mod space;
mod table;
#[cfg(test)]
mod tests;
mod twins;

pub use object::Object;
pub use pages::{Machine, Pages};
pub use parts::Parts;
pub use space::Space;

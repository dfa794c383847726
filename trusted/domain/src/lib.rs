//! Turns one real address space, the arena, into many slots, each of which is an address space of offsets.
//!
//! The verifier's rules keep code inside its slot if it is entered at a proper place and never changes. This crate sees to
//! those two conditions, and to the bounds of the kernel's copies, whatever the kernel asks of it.
//!
//! Locks, from first taken to last. The kernel may hold any of its own, since nothing here calls it under one of these.
//!   `Slot::table` (a parent's before its new child's)
//!     `Member::running`
//!       `Slot::crew`, `Domains::members` and `Domains::vacancies`
//!         whatever the [`Arena`] takes

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;
#[cfg(test)]
extern crate std;

mod arena;
mod cpu;
mod crew;
mod domains;
mod fork;
mod leftovers;
mod region;
mod slot;
mod table;
#[cfg(test)]
mod tests;
mod window;

pub use arena::Arena;
pub use domains::Domains;

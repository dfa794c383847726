//! What a domain's code, its toolchain, the verifier and the kernel agree on.
//!
//! A domain lives in a slot. GS holds the slot's base, and every pointer that the program sees is an offset from it. FS
//! holds the address of a block that belongs to the thread and lies outside every slot.

#![no_std]
#![forbid(unsafe_code)]

mod note;

use core::ops::Range;

pub use note::{Note, NoteError};

/// The version of everything in this crate.
pub const VERSION: u32 = 1;

/// A slot's size, and its alignment.
pub const SLOT_SIZE: usize = 1 << 32;
/// How much on each side of a slot must stay inaccessible. Neighbours may share it.
pub const GUARD_SIZE: usize = 1 << 32;
/// The offsets that a program may map.
pub const GUEST: Range<usize> = 0x1_0000..SLOT_SIZE - 0x1_0000;

/// Indirect branches land on multiples of this. No instruction or guard crosses one.
pub const BUNDLE_SIZE: usize = 32;
/// The largest piece of code, which is what one executable mapping holds.
pub const MAX_PIECE_SIZE: usize = 256 << 20;
/// How far rsp may move without a guard before the stack is touched, and how near rsp a touch must be.
pub const MAX_STACK_DRIFT: u32 = 1 << 28;

/// Where the block at FS holds the program's thread pointer.
pub const FS_THREAD_POINTER: u32 = 0;
/// Where it holds the slot's base.
pub const FS_SLOT_BASE: u32 = 8;
/// Where it holds the address of the gate, the one way into the kernel.
pub const FS_GATE: u32 = 16;

/// Where a domain sees the toolchain's libraries.
pub const LIBRARY_FOLDER: &str = "/cloister/1/lib";
/// The dynamic loader of every domain that needs one.
pub const DYNAMIC_LOADER: &str = "/cloister/1/lib/libc.so";

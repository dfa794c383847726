//! The private memory that a message is read into.

use alloc::alloc::{Layout, alloc_zeroed, dealloc};
use alloc::collections::BTreeMap;

use crate::{Refusal, Span, Type};

/// What `malloc` gives, since a buffer of `void` may hold anything.
const LEAST_ALIGNMENT: usize = 16;

/// How much more memory a message may stand for. The writer counts as the reader will, and so refuses first.
pub struct Budget(pub usize);

impl Budget {
    pub fn spend(&mut self, length: usize) -> Result<(), Refusal> {
        let left = self.0.checked_sub(length).and_then(|left| left.checked_sub(LEAST_ALIGNMENT));
        left.map(|left| self.0 = left).ok_or(Refusal::TooLarge)
    }
}

/// A frame, and all that it points to.
pub struct Arena {
    pub frame: *mut u8,
    blocks: BTreeMap<*mut u8, Layout>,
}

impl Arena {
    pub fn new(frame: &Type) -> Result<Self, Refusal> {
        let mut arena = Self { frame: core::ptr::null_mut(), blocks: BTreeMap::new() };
        arena.frame = arena.allocate(frame.size, frame)?;
        Ok(arena)
    }

    /// Zeroed room for elements of a type.
    pub fn allocate(&mut self, length: usize, element: &Type) -> Result<*mut u8, Refusal> {
        let layout = Layout::from_size_align(length.max(1), element.alignment.max(LEAST_ALIGNMENT));
        let layout = layout.map_err(|_| Refusal::TooLarge)?;
        // SAFETY: the size is not zero.
        let block = Some(unsafe { alloc_zeroed(layout) }).filter(|block| !block.is_null()).ok_or(Refusal::NoMemory)?;
        self.blocks.insert(block, layout);
        Ok(block)
    }

    /// Whether a span starts one of the blocks, and ends in it.
    pub fn holds(&self, span: Span) -> bool {
        self.blocks.get(&span.start).is_some_and(|layout| span.length <= layout.size())
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        for (&block, &layout) in &self.blocks {
            // SAFETY: `allocate` made it, and the function that was lent it has returned.
            unsafe { dealloc(block, layout) };
        }
    }
}

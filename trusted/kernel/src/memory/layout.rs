//! Where things go in an address space. From the top: the stack, stubs, libraries, other mappings, the heap, the program.

use core::ops::Range;

use super::page_down;

const MIB: usize = 1 << 20;
const GIB: usize = 1 << 30;

/// How far above a mapping of code its stubs lie. Since it is the same everywhere, processes can share patched code.
pub(super) const STUB_DISTANCE: usize = GIB;
/// Where `MAP_32BIT` puts things.
pub const LOW_ZONE: Range<usize> = GIB..2 * GIB;
/// The room that is kept free below a stack.
pub const STACK_GUARD: usize = 1 << 20;

/// Where a new mapping should go.
#[derive(Clone, Copy)]
pub enum Placement {
    /// At this hint if that is free, or else wherever there is room. Zero is no hint.
    Near(usize),
    /// The same, but in the first 2 GiB.
    Low(usize),
    /// Here, replacing what is there.
    Over(usize),
    /// Here, or `EEXIST`.
    At(usize),
}

/// The addresses chosen for one program.
#[derive(Clone)]
pub struct Layout {
    /// The end of the first thread's stack.
    pub stack_top: usize,
    /// For mappings that may be libraries. The same length above it is kept for their stubs.
    pub(super) code: Range<usize>,
    /// For other mappings.
    pub(super) general: Range<usize>,
    /// Where a position-independent program goes.
    pub program: usize,
    /// The gap before the heap.
    pub heap_gap: usize,
    /// How much more it must be after a program that makes its own system calls, for their stubs.
    pub stub_room: usize,
    /// How much is mapped below the first stack pointer, if the limit allows. The rest comes as it is touched.
    pub stack_room: usize,
}

impl Layout {
    /// The layout of an address space that ends at `end`. A small one keeps no room for stubs.
    pub(super) fn new(end: usize, stack_limit: usize, entropy: [usize; 4]) -> Self {
        let shift = |random: usize, most: usize| page_down(random % most);
        let stack_top = end - shift(entropy[0], end / 8192);
        let stack = page_down(stack_limit.max(GIB).min(end / 16)) + STACK_GUARD;
        let stub_room = if end >= 12 * STUB_DISTANCE { STUB_DISTANCE } else { 0 };
        let code_end = stack_top - stack - shift(entropy[1], end / 128) - stub_room;
        let code = code_end - stub_room..code_end;
        let program = page_down(end / 4) + shift(entropy[2], end / 128);
        Self {
            stack_top,
            general: page_down(end / 8 * 3)..code.start,
            code,
            program,
            heap_gap: shift(entropy[3], (32 * MIB).min(end / 128)),
            stub_room,
            stack_room: 512 << 10,
        }
    }

    /// The layout of a domain, in which the heap and the other mappings grow towards each other.
    ///
    /// Nothing is random and the stack starts small, so that a slot can keep its mappings for the next run of a program.
    pub(super) fn of_domain(end: usize, stack_limit: usize) -> Self {
        let (program, stack) = (4 * MIB, page_down(stack_limit.clamp(128 * MIB, GIB)) + STACK_GUARD);
        let general = program..end - stack;
        Self { stack_top: end, code: 0..0, general, program, heap_gap: 0, stub_room: 0, stack_room: 28 << 10 }
    }
}

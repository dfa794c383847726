//! XSAVE areas in the standard format.

use core::ops::Range;

/// The components that we ever save, if the processor has them: x87, SSE, AVX, AVX-512 and APX.
pub const COMPONENTS: u64 = 0b1110_0111 | 1 << 19;
/// More than those components take.
pub const AREA_SIZE: usize = 3072;
/// Where MXCSR is in an area.
pub const MXCSR: Range<usize> = 24..28;

/// Room for [`COMPONENTS`].
#[repr(C, align(64))]
pub struct Area(pub [u8; AREA_SIZE]);

/// An empty header puts every component in its initial state, but MXCSR is always loaded: 0x1f80.
pub static INITIAL: Area = {
    let mut area = Area([0; AREA_SIZE]);
    (area.0[MXCSR.start], area.0[MXCSR.start + 1]) = (0x80, 0x1f);
    area
};

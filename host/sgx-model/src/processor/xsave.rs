//! XSAVE areas, in the standard format.

use core::arch::x86_64::__cpuid_count;
use core::ops::Range;

use cloister_sgx_abi::{XFRM_LEGACY, XFRM_PKRU, vector};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::is_zero;

const AVX: u64 = 1 << 2;
const MPX: u64 = 0b11 << 3;
const AVX512: u64 = 0b111 << 5;
const APX: u64 = 1 << 19;
/// The components that Linux always puts in a signal frame, if the processor has them.
const KNOWN: u64 = XFRM_LEGACY | AVX | MPX | AVX512 | XFRM_PKRU | APX;

const CONTROL_WORD: usize = 0;
const STATUS_WORD: usize = 2;
const MXCSR: usize = 24;
const MXCSR_MASK: usize = 28;
/// The x87 and SSE registers. The processor leaves the rest of the first 512 bytes to software.
const LEGACY: Range<usize> = 0..416;
/// XSTATE_BV: which components are not in their initial state.
const PRESENT: usize = 512;
/// The bytes of the header that must be zero.
const RESERVED: Range<usize> = 520..536;
const HEADER_END: usize = 576;

fn get<T: FromBytes + IntoBytes>(area: &[u8], at: usize) -> T {
    let mut value = T::new_zeroed();
    value.as_mut_bytes().copy_from_slice(&area[at..][..size_of::<T>()]);
    value
}

fn set<T: IntoBytes + Immutable>(area: &mut [u8], at: usize, value: T) {
    area[at..][..size_of::<T>()].copy_from_slice(value.as_bytes());
}

/// Where this machine keeps each component.
#[derive(Clone)]
pub struct Xsave {
    /// The components that XFRM may name.
    pub components: u64,
    places: [Range<usize>; APX.ilog2() as usize + 1],
}

impl Xsave {
    /// More than all the known components take.
    pub const LARGEST: usize = 3072;

    /// `enabled` is this machine's XCR0.
    pub fn new(enabled: u64) -> Self {
        let components = enabled & KNOWN;
        let places = core::array::from_fn(|index| match u32::try_from(index) {
            Ok(index @ 2..) if components >> index & 1 == 1 => {
                let leaf = __cpuid_count(0xd, index);
                leaf.ebx as usize..(leaf.ebx + leaf.eax) as usize
            }
            _ => 0..0,
        });
        Self { components, places }
    }

    /// Whether XCR0 could be `xfrm`, and an enclave may ask for that.
    pub fn is_legal(&self, xfrm: u64) -> bool {
        let is_whole = |group| xfrm & group == 0 || xfrm & group == group;
        xfrm & XFRM_LEGACY == XFRM_LEGACY
            && xfrm & !self.components == 0
            && is_whole(MPX)
            && is_whole(AVX512)
            && (xfrm & AVX512 == 0 || xfrm & AVX != 0)
    }

    fn places(&self, xfrm: u64) -> impl Iterator<Item = Range<usize>> {
        self.places.iter().enumerate().filter(move |(index, _)| xfrm >> index & 1 == 1).map(|(_, place)| place.clone())
    }

    /// The size of an area for these components.
    pub fn size(&self, xfrm: u64) -> usize {
        self.places(xfrm).map(|place| place.end).fold(HEADER_END, usize::max)
    }

    /// PKRU, which is zero at first.
    pub fn rights(&self, area: &[u8]) -> u32 {
        self.places(self.components & get::<u64>(area, PRESENT) & XFRM_PKRU).next().map_or(0, |it| get(area, it.start))
    }

    /// Copies these components from one area to another, which keeps its others.
    pub fn copy(&self, xfrm: u64, from: &[u8], to: &mut [u8]) {
        for place in self.places(xfrm).chain([LEGACY]) {
            to[place.clone()].copy_from_slice(&from[place]);
        }
        set(to, PRESENT, get::<u64>(to, PRESENT) & !xfrm | get::<u64>(from, PRESENT) & xfrm);
    }

    /// Saves the registers in a frame, as an asynchronous exit does.
    pub fn save(&self, xfrm: u64, registers: &[u8], frame: &mut [u8]) {
        frame[PRESENT..RESERVED.end].fill(0);
        self.copy(xfrm, registers, frame);
    }

    /// XRSTOR. Says whether the area was valid, and otherwise changes nothing.
    pub fn restore(&self, xfrm: u64, area: &[u8], registers: &mut [u8]) -> bool {
        let mask: u32 = get(registers, MXCSR_MASK);
        let is_valid =
            get::<u64>(area, PRESENT) & !xfrm == 0 && is_zero(&area[RESERVED]) && get::<u32>(area, MXCSR) & !mask == 0;
        if is_valid {
            self.copy(xfrm, area, registers);
            set(registers, MXCSR_MASK, mask);
        }
        is_valid
    }

    /// Leaves the synthetic state of an asynchronous exit, which keeps a floating-point exception pending.
    pub fn scrub(&self, xfrm: u64, registers: &mut [u8], exception: Option<u8>) {
        let mask: u32 = get(registers, MXCSR_MASK);
        self.places(xfrm).chain([LEGACY]).for_each(|place| registers[place].fill(0));
        let (control, status) = if exception == Some(vector::X87) { (0x37e, 0x8081) } else { (0x37f, 0) };
        set::<u16>(registers, CONTROL_WORD, control);
        set::<u16>(registers, STATUS_WORD, status);
        set::<u32>(registers, MXCSR, if exception == Some(vector::SIMD) { 0x1f01 } else { 0x1fb0 });
        set(registers, MXCSR_MASK, mask);
        set(registers, PRESENT, get::<u64>(registers, PRESENT) & !xfrm | XFRM_LEGACY);
    }

    /// An area with every component as a new process has it.
    pub fn initial() -> [u8; Self::LARGEST] {
        let mut area = [0; _];
        set::<u16>(&mut area, CONTROL_WORD, 0x37f);
        set::<u32>(&mut area, MXCSR, 0x1f80);
        area
    }
}

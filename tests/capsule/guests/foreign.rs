// What foreign.h defines.
const PAIR: usize = 2;
#[expect(non_camel_case_types, reason = "they are C's names")]
mod names {
    pub type length_t = i16;
    pub type cell_t = *mut u32;
    pub type digest_t = [u8; 4];
    pub type gapped_t = [u32; 2];
}
use names::*;

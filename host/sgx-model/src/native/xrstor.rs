//! XRSTOR, which on hardware loads only the components in XFRM. The model cannot put XFRM in XCR0, so it finds the
//! instruction, steps through its page, and takes PKRU out of what it asks for.

#![forbid(unsafe_code)]

use cloister_sgx_abi::{PAGE_SIZE, XFRM_PKRU};

use super::memory::Memory;
use crate::PAGE;
use crate::processor::Epc;

/// The opcode and its ModRM byte.
const LENGTH: usize = 3;
/// The length of `mov eax, N`, `xor edx, edx` and a REX prefix.
const LEAD: usize = 8;

/// Whether these bytes start with its opcode. With a register for an operand, that is `lfence`.
pub fn starts(bytes: &[u8]) -> bool {
    matches!(*bytes, [0x0f, 0xae, modrm, ..] if modrm >> 3 & 7 == 5 && modrm < 0xc0)
}

/// Every entry and exit has such a one, so stepping through their page would take most of the time.
fn asks_for_no_keys(lead: &[u8]) -> bool {
    matches!(*lead, [0xb8, low, high, _, _, 0x31, 0xd2, 0x48] if u64::from(u16::from_le_bytes([low, high])) & XFRM_PKRU == 0)
}

/// Whether one that could load PKRU has a byte in this page.
pub fn may_be_in(memory: &Memory, page: u64) -> bool {
    const BEFORE: usize = LEAD + LENGTH - 1;
    let mut bytes = [0; BEFORE + PAGE_SIZE + LENGTH - 1];
    let (before, rest) = bytes.split_at_mut(BEFORE);
    let (within, after) = rest.split_at_mut(PAGE_SIZE);
    memory.read(page - BEFORE as u64, before);
    memory.read(page, within);
    memory.read(page + PAGE, after);
    bytes.windows(LEAD + LENGTH).any(|window| starts(&window[LEAD..]) && !asks_for_no_keys(&window[..LEAD]))
}

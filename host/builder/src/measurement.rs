//! MRENCLAVE, as ECREATE, EADD and EEXTEND will compute it.

use cloister_enclave_abi::{Layout, SSA_FRAME_PAGES};
use cloister_sgx_abi::{EADD_TAG, ECREATE_TAG, EEXTEND_SIZE, EEXTEND_TAG, Measurement, PAGE_SIZE, SecInfo};
use sha2::{Digest, Sha256};
use zerocopy::IntoBytes;

/// The measurement of an enclave whose pages are added in order, and each extended whole before the next.
pub fn measure(layout: &Layout<'_>) -> Measurement {
    let mut hasher = Sha256::new();
    hasher.update(record(&[&ECREATE_TAG, &SSA_FRAME_PAGES.to_le_bytes(), &layout.size.to_le_bytes()]));
    for pages in &layout.pages {
        let contents = pages.contents();
        for (offset, chunk) in pages.range.clone().step_by(EEXTEND_SIZE).zip(contents.chunks(EEXTEND_SIZE)) {
            if offset.is_multiple_of(PAGE_SIZE) {
                hasher.update(record(&[&EADD_TAG, &offset.to_le_bytes(), &pages.info.as_bytes()[..SecInfo::MEASURED]]));
            }
            hasher.update(record(&[&EEXTEND_TAG, &offset.to_le_bytes()]));
            hasher.update(chunk);
        }
    }
    hasher.finalize().into()
}

/// The fields, and then zeros.
fn record(fields: &[&[u8]]) -> [u8; 64] {
    let mut record = [0; 64];
    fields.iter().fold(0, |at, field| {
        record[at..][..field.len()].copy_from_slice(field);
        at + field.len()
    });
    record
}

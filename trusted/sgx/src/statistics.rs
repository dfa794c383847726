//! The counters of `--statistics` that only an enclave can keep.

use cloister_enclave::{Exit, Outside, ask, report};
use cloister_enclave_abi::Counter;
use cloister_platform::sync::Once;
use cloister_sgx_abi::AttributeFlags;

/// Adds to a counter. Only a debug enclave does, since the host can read all of that anyway.
pub fn add(counter: Counter, amount: usize) {
    static COUNTERS: Once<Option<Outside>> = Once::new();
    let find = || {
        report::identity().attributes.flags.contains(AttributeFlags::DEBUG).then_some(())?;
        Outside::new(ask(Exit::Counters).ok()?, Counter::ALL.len() * size_of::<u64>())
    };
    if let Some(counters) = COUNTERS.call_once(find) {
        let _ = counters.word(counter as usize * size_of::<u64>()).fetch_add(amount as u64);
    }
}

//! The processor time of an enclave's threads.

use alloc::collections::BTreeMap;
use core::time::Duration;

use cloister_abi::Errno;
use cloister_linux::LinuxHost;
use cloister_sgx_driver::Enclave;

struct Clock {
    host_thread: u32,
    tcs: usize,
    /// The reading when the thread started, since both the host's thread and the TCS may have had other work.
    start: Duration,
    is_aside: bool,
}

impl Clock {
    fn read(&self, enclave: &Enclave) -> Duration {
        let time = LinuxHost::thread_time(self.host_thread).unwrap_or_default() + enclave.time_elsewhere(self.tcs);
        time.saturating_sub(self.start)
    }
}

/// The clocks of one enclave, by its numbers for its threads.
#[derive(Default)]
pub struct Clocks {
    live: BTreeMap<usize, Clock>,
    /// The time of those that have ended, and were not set aside.
    past: Duration,
}

impl Clocks {
    pub fn start(&mut self, enclave: &Enclave, number: usize, host_thread: u32, tcs: usize) {
        let clock = Clock { host_thread, tcs, start: Duration::ZERO, is_aside: false };
        self.live.insert(number, Clock { start: clock.read(enclave), ..clock });
    }

    pub fn stop(&mut self, enclave: &Enclave, number: usize) {
        let counted = self.live.remove(&number).filter(|clock| !clock.is_aside && !enclave.is_closed());
        self.past += counted.map_or(Duration::ZERO, |clock| clock.read(enclave));
    }

    pub fn set_aside(&mut self, number: usize) {
        self.live.entry(number).and_modify(|clock| clock.is_aside = true);
    }

    /// The time of a live thread, or of the whole enclave if that thread counts towards it.
    pub fn read(&self, enclave: &Enclave, number: usize, whole: bool) -> Result<Duration, Errno> {
        let own = self.live.get(&number).filter(|own| !(whole && own.is_aside)).ok_or(Errno::ESRCH)?;
        let counted = self.live.values().filter(|clock| !clock.is_aside).map(|clock| clock.read(enclave));
        Ok(if whole { self.past + counted.sum() } else { own.read(enclave) })
    }
}

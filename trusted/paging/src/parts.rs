//! One enclave's memory as many address spaces, so that none waits for another's tables or stops for its pauses.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use core::ops::Range;

use cloister_platform::sync::Mutex;
use cloister_platform::{AddressSpace, Cpu, ThreadId};

use crate::cpu::PagedCpu;
use crate::crew::Berth;
use crate::{Machine, Pages, Space, twins};

/// The address spaces of an arena's slots. The caller keeps their mappings apart, and their code from leaving them.
pub struct Parts {
    machine: &'static dyn Machine,
    enclave: Arc<dyn Pages>,
    range: Range<usize>,
    /// By their bases. Each keeps its pages while it has no thread, for the next.
    spaces: Mutex<BTreeMap<usize, &'static Arc<Space>>>,
}

impl Parts {
    /// Divides `range`, which nothing else in the enclave may use.
    pub fn new(machine: &'static dyn Machine, enclave: Arc<dyn Pages>, range: Range<usize>) -> Self {
        Self { machine, enclave, range, spaces: Mutex::default() }
    }

    /// The addresses at which no page is ever added unasked.
    pub fn bounds(&self) -> Range<usize> {
        twins::below_spare(self.range.clone())
    }

    /// The part that has this base. It is never forked, and starts no thread.
    pub fn space(&self, base: usize) -> &'static dyn AddressSpace {
        &**self.part(base)
    }

    /// The processor of a thread that runs in whichever part the base of its GS names.
    pub fn processor(&'static self, thread: ThreadId, raw: Box<dyn Cpu>) -> Box<dyn Cpu> {
        let berth = self.berth(raw.segments().gs, thread);
        Box::new(PagedCpu::new(raw, berth, Some(self)))
    }

    pub(crate) fn berth(&self, base: usize, thread: ThreadId) -> Arc<Berth> {
        Arc::new(Berth::new(self.part(base).clone(), thread))
    }

    fn part(&self, base: usize) -> &'static Arc<Space> {
        let new = || &*Box::leak(Box::new(Space::new(self.machine, self.enclave.clone(), self.range.clone(), true)));
        self.spaces.lock().entry(base).or_insert_with(new)
    }
}

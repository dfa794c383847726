//! The Guardian's decisions, apart from the processor that enforces them.
//!
//! Once the machine is sealed, these hold whatever Linux does:
//!
//! 1. Linux's translation is on, and every table that it can load is known here and writable by nobody (`memory`).
//! 2. No entry and no device reaches the Guardian's own memory.
//! 3. A frame that holds a protected process's plaintext is mapped only by spaces that expect those very contents.
//! 4. A protected process's tables are loaded, and its registers are in the processor, only while it runs (`process`).
//! 5. Linux reads and writes that process's plaintext only as its current system call allows.
//!
//! There is one lock, which the caller holds: every method takes `&mut self`.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;
#[cfg(test)]
#[macro_use]
extern crate std;

mod calls;
mod control;
mod machine;
mod memory;
mod process;
#[cfg(test)]
mod tests;

use alloc::collections::BTreeMap;

use cloister_guardian_format::board::{CORES, Provision};
use cloister_guardian_format::{Cipher, PAGE, SigningKey, VerifyingKey};

use calls::Counts;
pub use calls::Reply;
pub use control::{Control, VECTORS};
pub use machine::{Layout, Machine};
use memory::{Frames, Private};
pub use process::{Exception, Handover, Registers, View};
use process::{Running, Space};

/// All that the Guardian knows. Frames and roots go by their physical addresses.
pub struct Guardian<M> {
    machine: M,
    layout: Layout,
    keys: Keys,
    /// Known once the machine is sealed.
    kernel: Option<Kernel>,
    cores: [Core; CORES],
    frames: Frames,
    /// The frames that hold plaintext.
    private: BTreeMap<usize, Private>,
    /// The roots that Linux may never load, each with its address space identifier.
    cloaked: BTreeMap<usize, u16>,
    /// The protected processes, by their roots. A cloaked root has none before a fork and after the end.
    spaces: BTreeMap<usize, Space>,
    /// The last number that was given out as a nonce or a name.
    serial: usize,
    counts: Counts,
    /// Room for what is copied between a process and Linux, and for what that replaces.
    scratch: [[u8; PAGE]; 2],
}

struct Keys {
    guardian: SigningKey,
    signer: VerifyingKey,
    /// For the pages that processes have written.
    pages: Cipher,
    random: Cipher,
}

/// Linux's half of the address space.
#[derive(Clone, Copy)]
struct Kernel {
    root: usize,
    /// Where its linear map shows the first frame. This is only a hint: the counts decide what is safe.
    linear: usize,
}

#[derive(Default)]
struct Core {
    /// Whether its registers have been checked.
    is_sealed: bool,
    /// The root that Linux has in `TTBR0_EL1`, if that is not the empty table.
    loaded: Option<usize>,
    running: Option<Running>,
}

/// The Guardian did not do what Linux asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Refused;

impl<M: Machine> Guardian<M> {
    /// A Guardian that has not yet sealed its machine. There is none if the signer's key is no key.
    pub fn new(machine: M, layout: Layout, provision: &Provision) -> Option<Self> {
        let keys = Keys {
            guardian: SigningKey::from_bytes(&provision.secret),
            signer: VerifyingKey::from_bytes(&provision.signer).ok()?,
            pages: Cipher::derive(&provision.seed, &[b"pages"]),
            random: Cipher::derive(&provision.seed, &[b"random"]),
        };
        Some(Self {
            machine,
            frames: Frames::new(layout.memory.clone()),
            layout,
            keys,
            kernel: None,
            cores: Default::default(),
            private: BTreeMap::new(),
            cloaked: BTreeMap::new(),
            spaces: BTreeMap::new(),
            serial: 0,
            counts: Counts::default(),
            scratch: [[0; PAGE]; 2],
        })
    }

    /// Whether the trusted boot is over.
    pub fn is_sealed(&self) -> bool {
        self.kernel.is_some()
    }

    fn next_serial(&mut self) -> usize {
        self.serial += 1;
        self.serial
    }

    fn fill_with_random(&mut self, bytes: &mut [u8]) {
        let nonce = self.next_serial();
        self.keys.random.seal(nonce, bytes);
    }
}

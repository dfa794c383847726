//! The machine: QEMU's `virt`, with `highmem=off`, a GICv2 and an SMMUv3.

use core::ops::Range;

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// How many cores there are.
pub const CORES: usize = 2;
/// Linux's memory. It starts with the code that boots Linux.
pub const LINUX: Range<usize> = 0x4000_0000..0x7800_0000;
/// The Guardian's memory, which is the rest. It starts with a [`Provision`].
pub const GUARDIAN: Range<usize> = LINUX.end..0x8000_0000;

/// The serial port, which the Guardian shares with Linux.
pub const UART: usize = 0x0900_0000;
/// The SMMU's registers.
pub const SMMU: usize = 0x0905_0000;
/// The devices that Linux may map: the interrupt controller, the serial port, and PCI, which is behind the SMMU.
///
/// `fw_cfg` and the virtio-mmio slots are left out, since they reach memory without passing the SMMU.
pub const DEVICES: &[Range<usize>] = &[0x0800_0000..0x0803_0000, UART..UART + 0x1000, 0x1000_0000..0x4000_0000];

/// What begins each line that the Guardian writes to the serial port.
pub const REPORT_PREFIX: &str = "guardian: ";

/// What the trusted boot gives the Guardian.
#[derive(Clone, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct Provision {
    /// The Guardian's private key.
    pub secret: [u8; 32],
    /// The public key of whoever may adapt programs for it.
    pub signer: [u8; 32],
    /// Random bytes, which must be new for each boot: the key for evicted pages comes from them.
    pub seed: [u8; 32],
}

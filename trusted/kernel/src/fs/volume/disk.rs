//! What the engine needs from the world: a host file, random bytes, the time and a witness.

use core::ops::Range;

use cloister_abi::Timespec;
use cloister_hostcall::Handle;
use cloister_hostcall::files::{Change, Flush};
use cloister_hostcall::system::Clock;
use cloister_volume::{Disk, Machine, Root};

use crate::attestation::Notary;
use crate::prelude::*;

/// A volume's file on the host. Only ciphertext passes through here.
pub struct HostDisk {
    pub kernel: &'static Kernel,
    pub file: Handle,
    pub notary: Option<Arc<Notary>>,
}

impl Disk for HostDisk {
    fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let count = self.kernel.host.read_all(self.file, offset, buffer)?;
        buffer[count..].fill(0);
        Ok(())
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.kernel.host.write_all(self.file, offset, bytes)
    }

    fn allocate(&self, range: Range<u64>) -> Result<()> {
        self.kernel.host.change(self.file.into(), Change::Allocate(0, range))
    }

    fn flush(&self) -> Result<()> {
        self.kernel.host.flush(self.file, Flush::Data)
    }
}

impl Machine for HostDisk {
    fn random(&self, buffer: &mut [u8]) {
        self.kernel.platform.random(buffer);
    }

    fn now(&self) -> Timespec {
        self.kernel.host.now(Clock::RealtimeCoarse).into()
    }

    fn witness(&self, root: Root, parent: Root) -> bool {
        self.notary.as_ref().is_none_or(|notary| notary.record(root, parent))
    }
}

//! What a volume needs of the host: a disk, random bytes, the time, and a way to sleep on a lock.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::time::SystemTime;

use cloister_abi::{Errno, Timespec};
use cloister_platform::sync::{Sleep, set_sleep};
use cloister_volume::{Disk, Machine};
use rustix::fs::FallocateFlags;
use rustix::thread::futex;

/// The file that holds a volume.
pub struct HostDisk(pub File);

fn errno(error: io::Error) -> Errno {
    error.raw_os_error().map_or(Errno::EIO, |number| Errno::from_raw(number.cast_unsigned()))
}

impl Disk for HostDisk {
    fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<(), Errno> {
        let count = read_fully(|done, rest| self.0.read_at(rest, offset + done), buffer).map_err(errno)?;
        buffer[count..].fill(0);
        Ok(())
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), Errno> {
        self.0.write_all_at(bytes, offset).map_err(errno)
    }

    fn allocate(&self, range: Range<u64>) -> Result<(), Errno> {
        let start = range.start.max(self.0.metadata().map_err(errno)?.len());
        if start >= range.end {
            return Ok(());
        }
        rustix::fs::fallocate(&self.0, FallocateFlags::empty(), start, range.end - start)
            .map_err(|error| errno(error.into()))
    }

    fn flush(&self) -> Result<(), Errno> {
        self.0.sync_data().map_err(errno)
    }
}

/// Fills `buffer` unless the end comes first, and returns the count. `read` is told how many bytes it has given.
pub fn read_fully(mut read: impl FnMut(u64, &mut [u8]) -> io::Result<usize>, buffer: &mut [u8]) -> io::Result<usize> {
    let mut done = 0;
    while done < buffer.len() {
        match read(done as u64, &mut buffer[done..])? {
            0 => break,
            count => done += count,
        }
    }
    Ok(done)
}

pub struct HostMachine(());

impl HostMachine {
    pub fn new() -> Arc<Self> {
        set_sleep(&HostMachine(()));
        Arc::new(Self(()))
    }
}

impl Machine for HostMachine {
    fn random(&self, buffer: &mut [u8]) {
        // To go on without random bytes would repeat nonces.
        if getrandom::fill(buffer).is_err() {
            std::process::abort();
        }
    }

    fn now(&self) -> Timespec {
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().into()
    }
}

impl Sleep for HostMachine {
    fn wait(&self, word: &AtomicU32, expected: u32) {
        let _ = futex::wait(word, futex::Flags::PRIVATE, expected, None);
    }

    fn wake(&self, word: &AtomicU32) {
        let _ = futex::wake(word, futex::Flags::PRIVATE, 1);
    }
}

//! The life of a confined image on Linux, with no libc. The `direct` image and the carrier of enclaves are both such images.
//!
//! All of an image's processes share its statics, heap and stacks, and one table of descriptors. The first process, the
//! [`keeper`], is the parent of the others, and they end when it does.
//!
//! An image that is started with an argument lives [apart](is_apart) instead.

#![no_std]

extern crate alloc;

#[cfg(feature = "image")]
mod heap;
pub mod keeper;
pub mod requests;
pub mod signals;
pub mod slot;
#[cfg(feature = "image")]
mod start;
pub mod thread;

use alloc::vec::Vec;
use core::fmt::{self, Write};
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicPtr};

use cloister_abi::Errno;
use cloister_boot::STATUS_FAILED;
use cloister_hostcall::Handle;
use cloister_hostcall::streams::Streams;
use cloister_linux::{LinuxHost, descriptor, errno};
use cloister_platform::sync::Once;
use rustix::buffer::spare_capacity;

/// The addresses that the image leaves to a program or an enclave: from the usual `mmap_min_addr` to below where Linux
/// puts the image and its mappings, even with 32 random bits.
pub const LOW_ADDRESSES: Range<usize> = 0x1_0000..0x6e00_0000_0000;

static LOG: Once<Handle> = Once::new();
static IS_APART: AtomicBool = AtomicBool::new(false);
static AUXILIARY_VECTOR: AtomicPtr<[usize; 2]> = AtomicPtr::new(core::ptr::null_mut());

/// Names the image in reports of its bugs, and gives the function that the keeper runs.
///
/// That function gets the launcher's instructions, and the whole file that they came in. Every signal is blocked.
#[macro_export]
macro_rules! main {
    ($name:literal, $main:path) => {
        #[unsafe(no_mangle)]
        fn cloister_main(boot: cloister_boot::Boot, file: alloc::vec::Vec<u8>) -> ! {
            $main(boot, file)
        }

        #[panic_handler]
        fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
            $crate::fail(format_args!("{} {info}\nThis is a bug in Cloister; please report it.", $name))
        }
    };
}

/// Whether the image's statics, heap and stacks are private, so that a child gets a copy of them. Such an image has no
/// broker, and its words go to standard error.
pub fn is_apart() -> bool {
    IS_APART.load(Relaxed)
}

/// One of the `AT_*` values that Linux started the image with.
pub fn auxiliary_value(key: u32) -> Option<usize> {
    let first = core::ptr::NonNull::new(AUXILIARY_VECTOR.load(Relaxed))?;
    // SAFETY: the vector ends with a key of zero. It is on the keeper's first stack, of which each process has a copy.
    let entries = (0..).map(|index| unsafe { first.add(index).read() });
    entries.take_while(|&[found, _]| found != 0).find(|&[found, _]| found == key as usize).map(|[_, value]| value)
}

/// All of a file in memory that the launcher has handed over.
pub fn read_and_close(handle: Handle) -> Result<Vec<u8>, Errno> {
    let file = descriptor(handle);
    let size = rustix::fs::fstat(file).map_err(errno)?.st_size;
    let mut bytes = Vec::with_capacity(usize::try_from(size).map_err(|_| Errno::EINVAL)?);
    rustix::io::pread(file, spare_capacity(&mut bytes), 0).map_err(errno)?;
    LinuxHost.close(handle);
    Ok(bytes)
}

/// Ends the application if `action`, which completes "cannot ...", has failed.
pub fn or_fail<T>(action: &str, result: Result<T, Errno>) -> T {
    result
        .unwrap_or_else(|error| fail(format_args!("cannot {action}: {error}; check `ulimit -a` and `cloister doctor`")))
}

/// Says why the application cannot go on, and ends it. It takes no lock and no memory.
pub fn fail(reason: fmt::Arguments<'_>) -> ! {
    struct Log;
    impl Write for Log {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            let log = descriptor(LOG.get().copied().unwrap_or(Handle(2)));
            rustix::io::write(log, text.as_bytes()).map(drop).map_err(|_| fmt::Error)
        }
    }
    let _ = writeln!(Log, "cloister: {reason}");
    LinuxHost::end(STATUS_FAILED)
}

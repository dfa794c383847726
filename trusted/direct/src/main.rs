//! The `direct` platform: the kernel runs in the same address spaces as the program.
//!
//! Each guest address space is a host process. All of them share the kernel's statics, heap and stacks, and one table of
//! host descriptors. The first host process, the keeper, runs no guest code: it is the parent of the others, and they
//! end when it does.

#![no_std]
#![no_main]

extern crate alloc;

mod bytes;
mod cpu;
mod gate;
mod heap;
mod image;
mod keeper;
mod object;
mod platform;
mod signals;
mod slot;
mod space;
mod thread;

use alloc::boxed::Box;
use alloc::vec;
use core::fmt::{self, Write};

use cloister_abi::Errno;
use cloister_boot::{BOOT_HANDLE, Boot, STATUS_FAILED};
use cloister_hostcall::Handle;
use cloister_hostcall::streams::Streams;
use cloister_kernel::Kernel;
use cloister_linux::{LinuxHost, descriptor, errno};
use cloister_platform::Platform;
use cloister_platform::sync::Once;

use crate::platform::Direct;

static LOG: Once<Handle> = Once::new();

/// Runs the keeper, once the image is relocated.
fn main() -> ! {
    or_fail("reserve the kernel's memory", reserve_memory());
    let boot = or_fail("read the launcher's instructions", read_boot());
    LOG.call_once(|| boot.log);
    rustix::process::umask(rustix::fs::Mode::empty());
    or_fail("set up signals", signals::install());
    Direct::install();
    LinuxHost::connect(&boot.broker, &boot.network.grants);

    let service = or_fail("name a thread", Direct.reserve_thread());
    let kernel = or_fail("start the first process", Kernel::boot(&Direct, boot, service));
    or_fail(
        "start the service thread",
        thread::start(service, thread::Kind::Thread, Box::new(move |_| kernel.serve(service))),
    );
    keeper::run()
}

/// Makes the one reservation for the stacks and the heap. It takes memory only where it is touched.
fn reserve_memory() -> Result<(), Errno> {
    use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};
    let machine = rustix::system::sysinfo();
    let heap_size = usize::try_from(2 * machine.totalram * u64::from(machine.mem_unit)).map_err(|_| Errno::ENOMEM)?;
    let (length, flags) = (slot::AREA_SIZE + heap_size, MapFlags::SHARED | MapFlags::NORESERVE);
    // SAFETY: Linux chooses an address that is free.
    let start = unsafe { mmap_anonymous(core::ptr::null_mut(), length, ProtFlags::READ | ProtFlags::WRITE, flags) }
        .map_err(errno)?;
    if (start as usize).min(image::code().start) < space::GUEST.end {
        fail(format_args!("the host put the kernel among the program's addresses; run without `setarch -L`"));
    }
    // SAFETY: the two parts are distinct, zeroed, never unmapped, and used for nothing else.
    unsafe {
        slot::set_area(start as usize);
        heap::set_area(start as usize + slot::AREA_SIZE, heap_size)
    }
}

fn read_boot() -> Result<Boot, Errno> {
    let file = descriptor(BOOT_HANDLE);
    let size = rustix::fs::fstat(file).map_err(errno)?.st_size;
    let mut bytes = vec![0; usize::try_from(size).map_err(|_| Errno::EINVAL)?];
    rustix::io::pread(file, &mut bytes[..], 0).map_err(errno)?;
    LinuxHost.close(BOOT_HANDLE);
    Boot::decode(&bytes).map_err(|_| Errno::EINVAL)
}

fn or_fail<T>(action: &str, result: Result<T, Errno>) -> T {
    result
        .unwrap_or_else(|error| fail(format_args!("cannot {action}: {error}; check `ulimit -a` and `cloister doctor`")))
}

/// Says why the application cannot go on, and ends it. It takes no lock and no memory.
fn fail(reason: fmt::Arguments<'_>) -> ! {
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

#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    fail(format_args!("the kernel {info}\nThis is a bug in Cloister; please report it."))
}

// The precompiled `core` and `alloc` name these. With `panic = "abort"` nothing calls them.
core::arch::global_asm!(".globl rust_eh_personality, _Unwind_Resume", "rust_eh_personality:", "_Unwind_Resume:", "ud2");

//! The runtime of an SGX enclave: entries, exits, threads, exceptions and a heap. It knows nothing of the kernel.
//!
//! An image is a static PIE that implements [`Application`] and names it in [`enclave!`].

#![no_std]

extern crate alloc;

pub mod counter;
pub mod cpuid;
mod door;
mod event;
mod exits;
mod heap;
mod outside;
pub mod pages;
mod random;
pub mod report;
mod sleep;
mod start;
pub mod thread;

pub use cloister_enclave_abi::Exit;
use cloister_hostcall::Untrusted;
use cloister_sgx_abi::GprSgx;
pub use event::{Event, Exception, disbelieve};
pub use exits::{ask, end, exit, fail};
pub use outside::{Outside, Word};
pub use random::random;
pub use sleep::nap;
pub use start::{map, measured};

/// What an image adds to the runtime.
pub trait Application {
    /// Runs on thread 0, once.
    fn main(arguments: Untrusted<[usize; 3]>) -> !;

    /// Sees an asynchronous exit of the calling thread that the runtime has no use for, and says whether it dealt with
    /// it. The thread goes on with `registers`.
    ///
    /// This is the first stage of handling. The thread may have stopped at any instruction, with any lock and any stack
    /// pointer. So this runs on a small stack of its own, and must not lock, allocate, exit or fault. To do more, it
    /// points `registers` at a second stage.
    fn event(_registers: &mut GprSgx, _event: Event) -> bool {
        false
    }
}

/// Makes the crate an enclave's image that runs an [`Application`]. The advice follows the text of a panic.
#[macro_export]
macro_rules! enclave {
    ($application:ty) => {
        $crate::enclave!($application, "\nThis is a bug in Cloister; please report it.");
    };
    ($application:ty, $advice:literal) => {
        const _: () = {
            #[unsafe(naked)]
            #[unsafe(no_mangle)]
            unsafe extern "sysv64" fn _start() {
                core::arch::naked_asm!(
                    "lea r11, [rip + {dispatch}]",
                    "jmp {enter}",
                    dispatch = sym $crate::linkage::dispatch::<$application>,
                    enter = sym $crate::linkage::enter,
                )
            }

            #[global_allocator]
            static HEAP: $crate::linkage::Heap = $crate::linkage::Heap;

            #[panic_handler]
            fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
                $crate::fail(format_args!("the enclave {info}{}", $advice))
            }
        };
    };
}

/// What [`enclave!`] names.
#[doc(hidden)]
pub mod linkage {
    pub use crate::door::enter;
    pub use crate::heap::Heap;
    pub use crate::start::dispatch;
}

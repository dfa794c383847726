//! Confines an enclave inside its host's process, with a protection key. See `docs/keys.md`.
//!
//! [`confine`] puts a guard between the driver and a device:
//! - `visit` enters with every other key closed, and takes the thread back before one instruction has run outside.
//! - `code` keeps WRPKRU out of whatever the enclave can execute, so that it cannot open them.
//! - `thread` keeps Linux from tripping over the closed keys meanwhile.

mod code;
mod guard;
mod key;
mod thread;
mod visit;

use core::ops::Range;

use cloister_abi::Errno;
use cloister_sgx_abi::Exception;
pub use code::check_blueprint;
pub use guard::confine;
pub use key::{Key, Open, check, set_rights, tag};

use crate::Device;
use crate::signals::{Context, Info};

/// How an enclave tried to get out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Breach {
    /// XFRM has PKRU.
    #[error("asks for bit 9 of XFRM, with which XRSTOR changes PKRU")]
    Xfrm,
    /// Code at this offset of the enclave, or in the page there, holds the instruction's bytes.
    #[error("has the bytes of WRPKRU in its code, at offset {0:#x}")]
    Wrpkru(usize),
    /// A page would start with both permissions.
    #[error("has a page that is both writable and executable")]
    WritableCode,
    /// It reached for the registers of the inspector, or for its thread.
    #[error("touched the inspector")]
    Inspector,
    /// EEXIT went elsewhere than past ENCLU.
    #[error("exited to a wrong address")]
    Target,
    /// An exit left another `rsp` or `rbp` than the entry had.
    #[error("exited with a forged stack")]
    Stack,
    /// Each page that becomes code can take two of the process's mappings.
    #[error("has split its range in more places than its host allows")]
    Mappings,
    /// It outstayed [`Seat::allow`](crate::Seat::allow).
    #[error("stayed beyond its time limit")]
    Time,
}

/// Why protection keys cannot confine an enclave here.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Lack {
    /// CPUID does not show them as turned on.
    #[error("this machine has no protection keys")]
    Processor,
    /// It cannot deliver a signal to a thread that has closed its signal stack.
    #[error("protection keys need Linux 6.12.5 or later")]
    Linux,
    /// A process has 15.
    #[error("every protection key is in use")]
    UsedUp,
    /// Linux writes to such an area with the enclave's rights.
    #[error("this thread has an area for restartable sequences that is not glibc's")]
    Rseq,
    /// The guard would not see this signal.
    #[error("the application has replaced the handler of signal {0}")]
    Handler(u32),
    /// A system call failed.
    #[error("Linux refused a call that protection keys need: {0}")]
    Call(#[from] Errno),
}

/// What a signal means for a thread that was entering an enclave or inside it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// A process or a timer sent it.
    Sent,
    /// The processor raised this, which may be the single step.
    Raised(Exception),
}

impl Cause {
    /// What a signal says of itself.
    pub fn of(info: &Info, context: &Context) -> Self {
        if info.was_sent() { Self::Sent } else { Self::Raised(context.exception(info)) }
    }
}

/// A device that can be entered by ENCLU itself, without the vDSO.
pub trait Bare: Device {
    /// What a processor keeps during one visit.
    type Core;

    /// Its open file. Whoever can use that can get round the guard.
    fn descriptor(&self) -> i32;

    /// `pkey_mprotect`.
    ///
    /// # Safety
    /// As for [`Device::mprotect`].
    unsafe fn tag(&self, range: Range<usize>, protection: u32, key: u32) -> Result<(), Errno>;

    /// For a new visit.
    fn core(&self) -> Self::Core;

    /// Makes a signal and its context what they would be on an SGX processor. There may have been none.
    ///
    /// # Safety
    /// The caller handles that signal. The thread was about to run the ENCLU at `enclu`, or has run it.
    unsafe fn interpret(
        &self,
        core: &mut Self::Core,
        enclu: usize,
        signal: u32,
        info: &Info,
        context: &mut Context,
    ) -> Option<Cause>;
}

//! The seams between the kernel and a platform.
//!
//! The kernel sees the world through [`AddressSpace`] and the [`Host`], and never asks which platform it is on.
//! A platform is trusted code; the host behind it is not.

#![no_std]

extern crate alloc;

mod cpu;
mod identity;
mod pool;
mod space;
mod spinner;
pub mod sync;

use alloc::boxed::Box;
use alloc::sync::Arc;

use cloister_abi::Errno;
pub use cloister_hostcall::system::ThreadId;
use cloister_hostcall::system::{Account, Usage};
use cloister_hostcall::{Host, Reply};
pub use cpu::{Cpu, CpuFault, Driver, Exit, GATE_FLAG, GATE_JUMP, Registers, Segments, drive};
pub use identity::{Identity, Label, ReportData, SealedTo, Target};
pub use pool::{Pool, Worker};
pub use space::{AddressSpace, Advice, Backing, Code, CodeError, Fault, MemoryObject, Protection, SpaceKind};
pub use spinner::Spinner;

/// What a new thread does with its processor. The thread ends when it returns, and an address space ends with its last
/// thread.
pub type ThreadBody = Box<dyn FnOnce(Box<dyn Cpu>) + Send>;

/// Gives the body of a new address space's first thread. The thread that asked for the space calls it.
pub type Founder<'a> = Box<dyn FnOnce(Arc<dyn AddressSpace>) -> ThreadBody + 'a>;

/// One way of running programs.
pub trait Platform: Sync {
    /// The host calls.
    fn host(&self) -> &dyn Host;

    /// Names a thread that has not started, so that others can wake or interrupt it from its first instruction.
    ///
    /// The platform takes the name back when a thread that started under it ends.
    fn reserve_thread(&self) -> Result<ThreadId, Errno>;

    /// The same, for a thread that will start in an address space of this kind and no other.
    fn reserve_thread_for(&self, _kind: SpaceKind) -> Result<ThreadId, Errno> {
        self.reserve_thread()
    }

    /// Names a thread that waits in an empty ordinary address space, if there is one. It is only for [`Platform::spawn`],
    /// and starts a program sooner than a new address space or a fork would.
    fn reserve_spare(&self) -> Option<ThreadId> {
        None
    }

    /// Gives back the name of a thread that never started.
    fn release_thread(&self, thread: ThreadId);

    /// Starts a thread in a new, empty address space.
    fn spawn(&self, thread: ThreadId, founder: Founder<'_>) -> Result<(), Errno>;

    /// Starts a thread in a new, empty domain.
    fn spawn_domain(&self, _thread: ThreadId, _founder: Founder<'_>) -> Result<(), Errno> {
        Err(Errno::ENOEXEC)
    }

    /// Whether another domain could start at present.
    fn has_room_for_domain(&self) -> bool {
        true
    }

    /// Verifies whole pages, and keeps a copy that any domain can run.
    fn verify(&self, _bytes: &[u8]) -> Result<Arc<dyn Code>, CodeError> {
        Err(CodeError::Failed(Errno::ENOEXEC))
    }

    /// Makes the current or next [`Cpu::run`] of `thread` return, and ends its current or next park.
    fn interrupt(&self, thread: ThreadId);

    /// Use of the machine, for a platform whose threads and address spaces are not simply the host's.
    fn usage(&self, account: Account) -> Reply<Usage> {
        self.host().usage(account)
    }

    /// The host's number for a thread, where a debugger of the host's can follow it.
    fn host_thread(&self, _thread: ThreadId) -> Option<u32> {
        None
    }

    /// Makes an empty memory object.
    fn new_object(&self) -> Result<Arc<dyn MemoryObject>, Errno>;

    /// Fills `buffer` with random bytes that are fit for keys.
    fn random(&self, buffer: &mut [u8]);

    /// Where ordinary guest code can call the host's own vDSO function of this name, if it can. A thread is not interrupted
    /// in there, and must look at [`GATE_FLAG`] afterwards.
    fn host_function(&self, _name: &str) -> Option<usize> {
        None
    }

    /// The processor's features, as `AT_HWCAP` reports them.
    fn hardware_capabilities(&self) -> usize;

    /// The application's identity, where the processor has measured it.
    fn identity(&self) -> Option<&dyn Identity> {
        None
    }
}

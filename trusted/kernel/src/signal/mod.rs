//! Signals. What threads share is in the process's [`Crew`](crate::process::Crew), under its lock.

mod action;
mod deliver;
mod file;
mod frame;
mod info;
mod mask;
mod pending;
mod send;
mod set;
mod stack;
mod stop;

use core::cell::Cell;

pub use action::{Action, Actions, Effect};
use cloister_platform::CpuFault;
pub use deliver::InterruptedCall;
pub use file::SignalFile;
pub use info::{RawSigInfo, SigInfo};
pub use pending::Pending;
pub use set::{Signal, SignalSet};
pub use stack::SignalStack;

/// The signal state that only a thread itself touches.
#[derive(Clone, Default)]
pub struct LocalSignals {
    stack: Cell<SignalStack>,
    /// The mask to put back after a call that set a temporary one.
    saved_mask: Cell<Option<SignalSet>>,
    last_fault: Cell<CpuFault>,
}

//! A thread's alternate signal stack.

use crate::prelude::*;

/// `stack_t`.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct SignalStack {
    base: usize,
    flags: u32,
    padding: u32,
    size: usize,
}

impl Default for SignalStack {
    fn default() -> Self {
        Self { base: 0, flags: linux::SS_DISABLE, padding: 0, size: 0 }
    }
}

impl SignalStack {
    /// Whether `pointer` lies in it. A stack pointer at its very top does.
    pub(super) fn holds(&self, pointer: usize) -> bool {
        pointer > self.base && pointer - self.base <= self.size
    }

    /// Whether it is given up as a handler starts, and taken back as it returns.
    pub(super) fn disarms(&self) -> bool {
        self.flags & linux::SS_AUTODISARM != 0
    }

    /// Whether a thread with this stack pointer counts as running on it.
    pub(super) fn in_use(&self, pointer: usize) -> bool {
        !self.disarms() && self.holds(pointer)
    }

    /// Where a handler's frame goes, if the thread can switch to this stack from `pointer`.
    pub(super) fn top_for(&self, pointer: usize) -> Option<usize> {
        (self.size != 0 && !self.in_use(pointer)).then(|| self.base.wrapping_add(self.size))
    }
}

impl Task {
    /// The alternate stack, as `sigaltstack` reports it.
    pub fn signal_stack(&self) -> SignalStack {
        let stack = self.signals.stack.get();
        let state = match stack.size {
            0 => linux::SS_DISABLE,
            _ if stack.in_use(self.registers.borrow().rsp) => linux::SS_ONSTACK,
            _ => 0,
        };
        SignalStack { flags: state | stack.flags & linux::SS_AUTODISARM, ..stack }
    }

    /// Replaces the alternate stack.
    pub fn set_signal_stack(&self, stack: SignalStack) -> Result<()> {
        require(!self.signals.stack.get().in_use(self.registers.borrow().rsp), Errno::EPERM)?;
        self.signals.stack.set(match stack.flags & !linux::SS_AUTODISARM {
            linux::SS_DISABLE => SignalStack { flags: stack.flags, ..SignalStack::default() },
            0 | linux::SS_ONSTACK if stack.size < linux::MINSIGSTKSZ.widen() => return Err(Errno::ENOMEM),
            0 | linux::SS_ONSTACK => SignalStack { padding: 0, ..stack },
            _ => return Err(Errno::EINVAL),
        });
        Ok(())
    }
}

//! Signals. Linux says when one comes. The Guardian knows whether it is blocked and which handler takes it.

use alloc::rc::Rc;
use core::cell::RefCell;
use core::mem::offset_of;

use cloister_abi::Errno;
use cloister_abi::linux::general::*;
use cloister_abi::syscalls::low;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::Thread;
use super::frame::{Abort, AlternateStack, Frame, Info};
use super::granting::unless_bad_pointer;
use super::switch::untagged;
use super::syscall::{Call, Early, Sequel, failure};
use crate::memory::Miss;
use crate::{Guardian, Machine, Refused};

const SIGNALS: usize = 64;
const DEFAULT: usize = 0;
const IGNORE: usize = 1;
const BLOCKABLE: usize = !(1 << (SIGKILL - 1) | 1 << (SIGSTOP - 1));
const KNOWN_FLAGS: u32 = SA_NOCLDSTOP
    | SA_NOCLDWAIT
    | SA_SIGINFO
    | SA_ONSTACK
    | SA_RESTART
    | SA_NODEFER
    | SA_RESETHAND
    | SA_EXPOSE_TAGBITS
    | SA_RESTORER;

/// The kernel's `struct sigaction`.
#[derive(Clone, Copy, Default, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct Action {
    handler: usize,
    flags: usize,
    restorer: usize,
    mask: usize,
}

/// One thread's state.
#[derive(Clone)]
pub struct Signals {
    actions: Rc<RefCell<[Action; SIGNALS]>>,
    blocked: usize,
    /// The mask of a call such as `sigsuspend` that has been interrupted, until a handler is entered.
    waiting: Option<usize>,
    stack: AlternateStack,
    pub abort: Abort,
}

impl Default for Signals {
    fn default() -> Self {
        Self::inherited(0, 0)
    }
}

impl Signals {
    /// A new program's, given the sets that it inherits.
    pub fn inherited(ignored: usize, blocked: usize) -> Self {
        let actions = core::array::from_fn(|index| Action { handler: ignored >> index & IGNORE, ..Action::default() });
        let actions = Rc::new(RefCell::new(actions));
        Self {
            actions,
            blocked: blocked & BLOCKABLE,
            waiting: None,
            stack: AlternateStack::default(),
            abort: Abort::default(),
        }
    }

    /// A child's, given the flags of `clone`.
    pub fn for_child(&self, flags: u32, clears_handlers: bool) -> Self {
        let mut child = self.clone();
        if flags & CLONE_SIGHAND == 0 {
            let cleared = |it: Action| Action { handler: usize::from(it.handler == IGNORE), ..Action::default() };
            let actions = *self.actions.borrow();
            child.actions = Rc::new(RefCell::new(if clears_handlers { actions.map(cleared) } else { actions }));
        }
        if flags & (CLONE_VM | CLONE_VFORK) == CLONE_VM {
            child.stack = AlternateStack::default();
        }
        child
    }

    pub fn interrupt_wait(&mut self, mask: usize) {
        self.waiting = Some(mask & BLOCKABLE);
    }

    pub fn end_wait(&mut self) {
        self.waiting = None;
    }
}

impl<M: Machine> Guardian<M> {
    fn optional<T: FromBytes + IntoBytes>(&mut self, root: usize, address: usize) -> Result<Option<T>, Miss> {
        (address != 0).then(|| self.user_value(root, address)).transpose()
    }

    /// Writes a call's old value, if it is wanted. Gives the call's result: a bad pointer does not undo its change.
    fn give_old(&mut self, root: usize, address: usize, old: &[u8]) -> Result<usize, Miss> {
        match (address != 0).then(|| self.write_user(root, address, old)) {
            None | Some(Ok(())) => Ok(0),
            Some(Err(Miss::Forbidden)) => Ok(failure(Errno::EFAULT)),
            Some(Err(absent)) => Err(absent),
        }
    }

    /// The old action comes from here, since a program may call or restore it.
    pub(super) fn sigaction(&mut self, thread: &mut Thread, call: &mut Call) -> Result<(), Early> {
        let [signal, new, old, size, ..] = call.arguments;
        if size != size_of::<usize>() {
            return Err(Errno::EINVAL.into());
        }
        let new: Option<Action> = self.optional(thread.root, new)?;
        let is_fixed = new.is_some() && matches!(low(signal), SIGKILL | SIGSTOP);
        let mut actions = thread.signals.actions.borrow_mut();
        let action = actions.get_mut((low(signal) as usize).wrapping_sub(1));
        let action = action.filter(|_| !is_fixed).ok_or(Errno::EINVAL)?;
        let result = self.give_old(thread.root, old, action.as_bytes())?;
        let new = new.ok_or(Early::Answer(result))?;
        *action = Action { mask: new.mask & BLOCKABLE, flags: new.flags & KNOWN_FLAGS as usize, ..new };
        // Linux needs to know only that there is a handler.
        let told = Action { handler: action.handler.min(IGNORE + 1), restorer: 0, ..*action };
        (call.arguments[1], call.arguments[2]) = (thread.grants.note(told.as_bytes()), 0);
        call.sequel = Sequel::Decided(result);
        Ok(())
    }

    /// Linux hears of it only if the mask changes.
    pub(super) fn sigprocmask(&mut self, thread: &mut Thread, call: &mut Call) -> Result<(), Early> {
        let ([how, set, old, size, ..], before) = (call.arguments, thread.signals.blocked);
        if size != size_of::<usize>() {
            return Err(Errno::EINVAL.into());
        }
        let after = match (low(how), self.optional::<usize>(thread.root, set)?) {
            (_, None) => before,
            (SIG_BLOCK, Some(set)) => before | set & BLOCKABLE,
            (SIG_UNBLOCK, Some(set)) => before & !set,
            (SIG_SETMASK, Some(set)) => set & BLOCKABLE,
            _ => return Err(Errno::EINVAL.into()),
        };
        let result = self.give_old(thread.root, old, before.as_bytes())?;
        thread.signals.blocked = after;
        call.arguments[..3].copy_from_slice(&[SIG_SETMASK as usize, thread.grants.note(after.as_bytes()), 0]);
        call.sequel = Sequel::Decided(result);
        if after == before { Err(Early::Answer(result)) } else { Ok(()) }
    }

    /// Notes the mask that a call is to wait under, given its address.
    pub(super) fn prepare_wait(&mut self, root: usize, mask: usize, call: &mut Call) -> Result<(), Early> {
        let mask = unless_bad_pointer(self.optional(root, mask).map_err(Early::Miss))?;
        call.sequel = mask.flatten().map_or(Sequel::Return, Sequel::Wait);
        Ok(())
    }

    /// Linux never sees the stack pointer, so it has no use for this.
    pub(super) fn sigaltstack(&mut self, thread: &mut Thread, new: usize, old: usize) -> Result<(), Early> {
        let (before, sp) = (thread.signals.stack, thread.registers.sp);
        let after = self.optional(thread.root, new)?.map_or(Ok(before), |new| before.replaced(new, sp))?;
        if old != 0 {
            self.write_user(thread.root, old, before.seen_from(sp).as_bytes())?;
        }
        thread.signals.stack = after;
        Ok(())
    }

    /// Has a thread enter the handler of the signal that Linux describes in `buffer`. Gives the signals that it then blocks.
    pub(crate) fn enter_handler(&mut self, thread: &mut Thread, buffer: usize) -> Result<usize, Miss> {
        let Thread { root, registers, signals, .. } = thread;
        let mut info: Info = self.kernel_value(buffer)?;
        let (signal, is_fault) = (low(info[0]), low(info[1]).cast_signed() > 0 && low(info[1]) != SI_KERNEL);
        let index = (signal as usize).wrapping_sub(1);
        let action = *signals.actions.borrow().get(index).ok_or(Refused)?;
        // Code that blocks a signal counts on that.
        let mask = signals.waiting.into_iter().chain([signals.blocked]).find(|mask| mask >> index & 1 == 0);
        let mask = mask.ok_or(Refused)?;
        // Another thread may just have removed the handler.
        if matches!(action.handler, DEFAULT | IGNORE) {
            return Ok(signals.blocked);
        }

        let has = |flag| low(action.flags) & flag != 0;
        // Linux knows neither the program counter nor the whole of an address.
        match signal {
            SIGILL | SIGFPE | SIGTRAP if is_fault => info[2] = registers.pc,
            SIGSEGV | SIGBUS if is_fault && has(SA_EXPOSE_TAGBITS) => info[2] = signals.abort.address,
            SIGSEGV | SIGBUS if is_fault => info[2] = untagged(signals.abort.address),
            _ => (),
        }
        let mut frame = Frame::saving(registers, signals.stack, signals.abort);
        (frame.info, frame.blocked) = (info, signals.blocked);
        let top = signals.stack.top_from(registers.sp).filter(|_| has(SA_ONSTACK)).unwrap_or(registers.sp);
        let start = top.wrapping_sub(size_of::<Frame>()) & !15;
        if signals.stack.is_overrun(top, start) {
            return Err(Miss::Forbidden);
        }
        self.write_user(*root, start, frame.as_bytes())?;

        let image = &self.space(*root)?.image;
        registers.general[..3].copy_from_slice(&[signal as usize, start, start + size_of::<Info>()]);
        registers.general[29] = start + offset_of!(Frame, record);
        registers.general[30] = if has(SA_RESTORER) { action.restorer } else { image.at(image.manifest.signal_return) };
        (registers.sp, registers.pc, thread.continues) = (start, action.handler, false);
        if has(SA_RESETHAND) {
            signals.actions.borrow_mut()[index].handler = DEFAULT;
        }
        (signals.waiting, signals.stack) = (None, signals.stack.in_handler());
        signals.blocked = mask | action.mask | usize::from(!has(SA_NODEFER)) << index;
        Ok(signals.blocked)
    }

    /// Linux is given only the mask.
    pub(super) fn sigreturn(&mut self, thread: &mut Thread, call: &mut Call) -> Result<(), Early> {
        let frame: Frame = match self.user_value(thread.root, thread.registers.sp) {
            Err(Miss::Forbidden) => return Err(Early::BadStack),
            frame => frame?,
        };
        thread.registers = frame.registers(thread.registers.tls).ok_or(Early::BadStack)?;
        let signals = &mut thread.signals;
        signals.stack = signals.stack.replaced(frame.stack, thread.registers.sp).unwrap_or(signals.stack);
        signals.blocked = frame.blocked & BLOCKABLE;
        (call.arguments[0], call.sequel) = (signals.blocked, Sequel::Ignore);
        Ok(())
    }
}

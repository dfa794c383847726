//! What a thread does about its signals on the way back to the program.

use cloister_platform::{CpuFault, Registers};

use super::{Action, Effect, SigInfo, Signal, SignalSet};
use crate::memory::Paging;
use crate::prelude::*;
use crate::process::Status;
use crate::task::Departure;

/// A system call that a signal cut short.
#[derive(Clone, Copy)]
pub struct InterruptedCall {
    /// Its number.
    pub number: usize,
    /// The `ERESTART*` error, which says when it starts again.
    pub error: Errno,
}

impl InterruptedCall {
    fn restarts_after(self, handler: &Action) -> bool {
        self.error == Errno::ERESTARTNOINTR || (self.error == Errno::ERESTARTSYS && handler.has(linux::SA_RESTART))
    }

    /// Steps back over the `syscall` instruction.
    fn restart(self, registers: &mut Registers) {
        registers.rax = self.number;
        registers.rip = registers.rip.wrapping_sub(2);
    }
}

enum Step {
    Done,
    Leave,
    Ignore(SigInfo),
    Stop(Signal),
    StayStopped,
    Handle(SigInfo, Action),
}

impl Task {
    /// Acts on every signal that this thread can take. If `call` is given, `rax` already holds `-EINTR`.
    pub fn deliver_signals(&self, mut call: Option<InterruptedCall>) {
        while self.interrupted() {
            match self.next_step() {
                Step::Done => break,
                Step::Leave => return self.depart(Departure::Exit(0)),
                Step::Ignore(info) => _ = self.process.timers.signal_taken(info),
                Step::Stop(signal) => self.begin_stop(signal),
                Step::StayStopped => self.stay_stopped(),
                Step::Handle(info, action) => self.handle(self.process.timers.signal_taken(info), &action, call.take()),
            }
        }
        if let Some(call) = call {
            call.restart(&mut self.registers.borrow_mut());
        }
        self.restore_mask();
    }

    fn next_step(&self) -> Step {
        let crew = &mut *self.process.crew.lock();
        if crew.must_leave(&self.thread) {
            return Step::Leave;
        }
        if crew.stop.is_some() {
            return Step::StayStopped;
        }
        let taken = crew.take(self, !self.thread.blocked());
        crew.review(&self.thread);
        let Some(info) = taken else { return Step::Done };
        let action = crew.actions.lock().get(info.signal);
        match action.effect(info.signal) {
            Effect::Ignore => Step::Ignore(info),
            Effect::Terminate => {
                self.process.end(self.kernel, crew, Status::Killed(info.signal));
                Step::Leave
            }
            Effect::Stop => {
                crew.stop_is_cancelled = false;
                Step::Stop(info.signal)
            }
            Effect::Handle => {
                if action.has(linux::SA_RESETHAND) {
                    crew.actions.lock().reset(info.signal);
                }
                Step::Handle(info, action)
            }
        }
    }

    fn handle(&self, info: SigInfo, action: &Action, call: Option<InterruptedCall>) {
        if let Some(call) = call.filter(|call| call.restarts_after(action)) {
            call.restart(&mut self.registers.borrow_mut());
        }
        self.forget_deadline();
        let blocked = self.thread.blocked();
        let mask_after = self.signals.saved_mask.get().unwrap_or(blocked);
        if self.push_frame(info, action, mask_after).is_ok() {
            self.signals.saved_mask.set(None);
            let own = if action.has(linux::SA_NODEFER) { SignalSet::default() } else { info.signal.into() };
            self.set_blocked(blocked | action.mask | own);
        } else {
            if info.signal == Signal::SEGV {
                self.process.crew.lock().actions.lock().reset(Signal::SEGV);
            }
            self.force(SigInfo::kernel(Signal::SEGV));
        }
    }

    /// Turns an exception into a signal, unless it only means that a stack must grow or a page be fetched.
    pub fn handle_fault(&self, mut fault: CpuFault) {
        let mut signal = Signal::new(fault.signal).unwrap_or(Signal::SEGV);
        let [is_unmapped, is_forbidden] = [linux::SEGV_MAPERR, linux::SEGV_ACCERR]
            .map(|code| signal == Signal::SEGV && fault.code == code.cast_signed());
        if is_unmapped && self.memory.grow_stack(fault.address) {
            return;
        }
        if is_unmapped || is_forbidden {
            match self.memory.resolve_fault(&fault) {
                Paging::Done => return,
                Paging::Failed => (signal, fault.code) = (Signal::BUS, linux::BUS_ADRERR.cast_signed()),
                Paging::Unrelated => {}
            }
        }
        let mut registers = self.registers.borrow_mut();
        // Single steps would never get past a patched site, since the kernel moves `rip` out of each stub.
        if registers.rflags & Registers::TRAP_FLAG != 0 {
            let _ = self.memory.unpatch_all();
        }
        let original = self.memory.original_address(registers.rip);
        if fault.address == core::mem::replace(&mut registers.rip, original) {
            fault.address = original;
        }
        drop(registers);
        self.signals.last_fault.set(fault);
        self.force(SigInfo::fault(signal, fault.code, fault.address));
    }
}

//! A protected thread's system calls: which the Guardian answers, what Linux is told, and the check of its result.

use alloc::vec;

use cloister_abi::Errno;
use cloister_abi::linux::general::*;
use cloister_abi::syscalls::{Argument, Returns, Signature, aarch64, low};
use cloister_guardian_format::PAGE;

use super::capabilities::Grants;
use super::mapping::Change;
use super::switch::{Exception, Handover, INSTRUCTION, Outcome};
use super::{Life, Thread, clone};
use crate::memory::Miss;
use crate::{Guardian, Machine, Refused};

const RESTART_SYSCALL: usize = 128;
/// The results from here up are errors.
const FIRST_ERROR: usize = 4095_usize.wrapping_neg();
/// The most that `getrandom` gives at once. The other core may be waiting.
const MAX_RANDOM: usize = 256 * PAGE;

/// Each of these would let Linux use the process's memory or registers in a way that no capability describes.
const NOT_OFFERED: [&str; 6] = ["io_setup", "io_uring_setup", "pkey_mprotect", "rseq", "userfaultfd", "vmsplice"];

/// A call that Linux is serving.
pub struct Call {
    pub signature: &'static Signature,
    /// As Linux is given them.
    pub arguments: [usize; 6],
    pub sequel: Sequel,
    /// The largest result that its buffers allow.
    pub most: usize,
}

/// What remains to be done about a call.
pub enum Sequel {
    /// Its result goes to the thread.
    Return,
    /// The thread's registers are already what they should be.
    Ignore,
    /// It has taken effect already, with this result. Linux is only being told.
    Decided(usize),
    Map(Change),
    Clone(clone::Progress),
    /// It blocks these signals while it waits, in place of the thread's.
    Wait(usize),
    /// It gives an epoll set this data.
    Watch(usize),
}

/// Why a call does not reach Linux.
pub enum Early {
    /// The Guardian has the result.
    Answer(usize),
    Miss(Miss),
    /// The thread gets SIGSEGV.
    BadStack,
}

impl From<Errno> for Early {
    fn from(error: Errno) -> Self {
        Self::Answer(failure(error))
    }
}

impl From<Miss> for Early {
    fn from(miss: Miss) -> Self {
        Self::Miss(miss)
    }
}

impl From<Refused> for Early {
    fn from(refused: Refused) -> Self {
        Self::Miss(refused.into())
    }
}

pub fn failure(error: Errno) -> usize {
    (error.raw() as usize).wrapping_neg()
}

impl Outcome {
    /// Whether Linux wants the call made again.
    pub(super) fn is_again(self) -> bool {
        self.pc == Handover::PC - INSTRUCTION
    }

    /// There is none if the call failed, or is to be made again.
    pub(super) fn result(self) -> Option<usize> {
        Some(self.x0).filter(|&result| !self.is_again() && result < FIRST_ERROR)
    }

    pub(super) fn is(self, error: Errno) -> bool {
        !self.is_again() && self.x0 == failure(error)
    }
}

impl<M: Machine> Guardian<M> {
    pub(super) fn system_call(&mut self, thread: &mut Thread, exception: Exception) -> Option<Handover> {
        let prepared = self.prepare(thread);
        if prepared.is_err() {
            thread.grants = Grants::default();
        }
        thread.registers.general[0] = match prepared {
            Ok(call) => {
                let number = if thread.continues { RESTART_SYSCALL } else { call.signature.number };
                let handover = Handover { arguments: call.arguments, number, ..thread.handover(exception) };
                (thread.call, thread.continues) = (Some(call), false);
                return Some(handover);
            }
            Err(Early::BadStack) => return Some(thread.stack_fault()),
            Err(Early::Miss(Miss::Absent(need))) => return Some(thread.fault_for(need)),
            Err(Early::Miss(Miss::Forbidden)) => failure(Errno::EFAULT),
            Err(Early::Answer(result)) => result,
        };
        thread.continues = false;
        None
    }

    /// After a page is found absent the call is made again, so nothing may have changed by then.
    fn prepare(&mut self, thread: &mut Thread) -> Result<Call, Early> {
        let registers = &thread.registers.general;
        let signature = aarch64::lookup(low(registers[8]) as usize).ok_or(Errno::ENOSYS)?;
        let values = core::array::from_fn(|index| registers[index]);
        let mut call = Call { signature, arguments: [0; 6], sequel: Sequel::Return, most: usize::MAX };
        for (index, kind) in signature.resolve(&values).enumerate() {
            call.arguments[index] = if matches!(kind, Argument::Unused) { 0 } else { values[index] };
        }

        self.serve_linker(thread, &mut call)?;
        let [first, second, _, fourth, fifth, sixth] = call.arguments;
        match signature.name {
            name if NOT_OFFERED.contains(&name) => return Err(Errno::ENOSYS.into()),
            "getrandom" => return Err(Early::Answer(self.getrandom(thread.root, call.arguments)?)),
            "exit" => thread.may_end_alone = true,
            "set_tid_address" => thread.id_address = first,
            "set_robust_list" if second == size_of::<robust_list_head>() => thread.robust_list = first,
            "clone" | "clone3" => self.prepare_clone(thread.root, &mut call)?,
            "sigaltstack" => return self.sigaltstack(thread, first, second).and(Err(Early::Answer(0))),
            "rt_sigaction" => self.sigaction(thread, &mut call)?,
            "rt_sigprocmask" => self.sigprocmask(thread, &mut call)?,
            "rt_sigreturn" => self.sigreturn(thread, &mut call)?,
            "rt_sigsuspend" => self.prepare_wait(thread.root, first, &mut call)?,
            "ppoll" => self.prepare_wait(thread.root, fourth, &mut call)?,
            "epoll_pwait" | "epoll_pwait2" => self.prepare_wait(thread.root, fifth, &mut call)?,
            "pselect6" if sixth != 0 => {
                let mask = self.user_value(thread.root, sixth)?;
                self.prepare_wait(thread.root, mask, &mut call)?;
            }
            _ => self.prepare_change(thread.root, &mut call)?,
        }
        // Those above that changed something have no pointer to follow.
        self.grant(thread, &mut call)?;
        Ok(call)
    }

    /// Linux would choose the process's keys.
    fn getrandom(&mut self, root: usize, [buffer, size, flags, ..]: [usize; 6]) -> Result<usize, Early> {
        let contrary = GRND_RANDOM | GRND_INSECURE;
        if low(flags) & !(GRND_NONBLOCK | contrary) != 0 || low(flags) & contrary == contrary {
            return Err(Errno::EINVAL.into());
        }
        let mut bytes = vec![0; size.min(MAX_RANDOM)];
        // Each absent page starts the call again, so find them before doing the work.
        self.write_user(root, buffer, &bytes)?;
        self.fill_with_random(&mut bytes);
        self.write_user(root, buffer, &bytes)?;
        Ok(bytes.len())
    }

    /// Ends the thread's call, if it is in one. A result that cannot be true stops the process.
    pub(crate) fn settle(&mut self, thread: &mut Thread, mut outcome: Outcome) -> Result<(), Refused> {
        thread.life = thread.life.can_run().then_some(Life::Started).ok_or(Refused)?;
        let grants = core::mem::take(&mut thread.grants);
        let Some(call) = thread.call.take() else { return Ok(()) };
        if let Some(lie) = call.lie(outcome, &grants) {
            return Err(self.stop(thread.root, lie));
        }
        let ([first, second, third, ..], objects) = (call.arguments, &mut self.space(thread.root)?.objects);
        match (call.sequel, call.signature.name, outcome.result()) {
            (Sequel::Ignore, ..) => return Ok(()),
            (Sequel::Decided(result), ..) => outcome = Outcome { x0: result, pc: Handover::PC, x8: 0 },
            (Sequel::Map(change), ..) => outcome.x0 = self.settle_change(thread.root, change, outcome)?,
            (Sequel::Clone(progress), ..) => self.settle_clone(thread.root, progress, outcome)?,
            (Sequel::Wait(mask), ..) if outcome.is_again() || outcome.is(Errno::EINTR) => {
                thread.signals.interrupt_wait(mask)
            }
            (Sequel::Watch(data), _, result) => objects.end_watch(data, result.and(Some((first, third)))),
            (Sequel::Return, "semget", Some(id)) => objects.note_semaphores(id, low(first), low(second) as usize),
            (Sequel::Return, "shmget", Some(id)) => objects.note_segment(id, second),
            (Sequel::Return | Sequel::Wait(_), ..) => (),
        }
        if outcome.is_again() {
            thread.registers.pc = thread.registers.pc.wrapping_sub(INSTRUCTION);
            thread.continues = outcome.x8 == RESTART_SYSCALL;
        } else {
            thread.registers.general[0] = outcome.x0;
        }
        Ok(())
    }
}

impl Call {
    /// What no honest Linux would say of it.
    fn lie(&self, outcome: Outcome, grants: &Grants) -> Option<&'static str> {
        let wants_room = [Errno::ERANGE, Errno::EOVERFLOW, Errno::E2BIG].into_iter().any(|error| outcome.is(error));
        let ends_thread = self.signature.returns == Returns::Never && !matches!(self.sequel, Sequel::Ignore);
        match outcome.result() {
            result if ends_thread && (result.is_some() || self.signature.name.starts_with("exit")) => {
                Some("a call returned that should have ended its thread")
            }
            Some(result) if result > self.most || !grants.events.is_empty() && result > grants.written_events => {
                Some("a call's result was too large")
            }
            None if grants.has_raised && !wants_room => Some("a call that failed made one of its sizes larger"),
            _ => None,
        }
    }
}

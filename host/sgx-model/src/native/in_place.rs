//! A device on which enclave code runs on the calling thread, in the host's own process.
//!
//! As on hardware, the enclave can read and write all of the host's memory, and after EEXIT the thread goes on at whatever
//! address and with whatever stack the enclave chose. The process's handlers of faults become the model's, and pass on
//! every signal that is not an enclave's.

use core::arch::global_asm;
use core::ffi::c_void;
use core::ops::Range;
use core::ptr::null;

use cloister_abi::Errno;
use cloister_abi::linux::general::PROT_NONE;
use cloister_platform::Registers;
use cloister_platform::sync::Mutex;
use cloister_sgx_abi::{Leaf, vector};
use cloister_sgx_driver::keys::{self, Bare, Cause};
use cloister_sgx_driver::signals::{self, Context, Info, trap_system_calls};
use cloister_sgx_driver::{Device, Passed, Seat};
use rustix::fd::AsRawFd;

use super::execute::{Executor, Trap};
use super::link::{Ending, WINDOW};
use super::memory::Memory;
use super::process::crash;
use super::{enabled_components, frame};
use crate::device::mapping;
use crate::linux::{Argument, Linux, User, argument_size};
use crate::processor::{Exception, Processor, Xsave, ensure, is_zero};
use crate::{Settings, word};

/// One open of a stand-in for `/dev/sgx_enclave` that leaves the host at the enclave's mercy.
///
/// A thread takes no other signal while it is inside. Only the guard of [`keys`] can interrupt it.
pub struct InPlace {
    pub(super) linux: Mutex<Linux<Memory>>,
    xsave_size: usize,
}

// Like the vDSO, this finds its frame again through `rbp`, and trusts the enclave to have kept that.
global_asm!(
    ".globl cloister_model_enter, cloister_model_enclu, cloister_model_landing",
    ".hidden cloister_model_enter, cloister_model_enclu, cloister_model_landing",
    "cloister_model_enter:",
    "    push rbp",
    "    mov rbp, rsp",
    "    .irp register, rbx, r12, r13, r14, r15, rdi",
    "        push \\register",
    "    .endr",
    "    mov eax, esi",
    "    mov rbx, rdx",
    "    lea rcx, [rip + cloister_model_enclu]",
    "    mov rsi, [rdi + 8]",
    "    mov rdx, [rdi + 16]",
    "    mov r8, [rdi + 24]",
    "    mov r9, [rdi + 32]",
    "    mov rdi, [rdi]",
    // As long as ENCLU, and undefined on every processor.
    "cloister_model_enclu:",
    "    ud1 eax, eax",
    "    mov eax, {EEXIT}",
    "cloister_model_landing:",
    "    lea rsp, [rbp - 48]",
    "    pop rcx",
    "    mov [rcx], rdi",
    "    mov [rcx + 8], rsi",
    "    mov [rcx + 16], rdx",
    "    mov [rcx + 24], r8",
    "    mov [rcx + 32], r9",
    "    push 0",
    "    popfq",
    "    .irp register, r15, r14, r13, r12, rbx, rbp",
    "        pop \\register",
    "    .endr",
    "    ret",
    EEXIT = const Leaf::EExit as u32,
);

unsafe extern "sysv64" {
    /// Gives the last leaf.
    fn cloister_model_enter(passed: &mut Passed, leaf: u32, tcs: u64) -> u32;
    fn cloister_model_enclu();
    /// Where Linux sends a thread after an exception.
    fn cloister_model_landing();
}

impl InPlace {
    /// A processor with the secret and the size limit of `settings`. The caller unmaps the enclave's range after it has dropped the device.
    pub fn open(&Settings { secret, size_limit, .. }: &Settings) -> Result<Self, Errno> {
        signals::take_over_faults()?;
        let xsave = Xsave::new(enabled_components());
        let xsave_size = xsave.size(xsave.components);
        let processor = Processor::new(Memory::new()?, xsave, &Settings { secret, size_limit, ..Settings::default() })?;
        Ok(Self { linux: Mutex::new(Linux::new(processor, false)?), xsave_size })
    }

    /// Does what the processor would have done about a signal, and tells whether that ended the visit. It gives `None`
    /// unless the thread is inside, or has just tried the ENCLU at `enclu`. `sent` is what a signal that was sent stands for.
    ///
    /// # Safety
    /// The caller handles that signal.
    unsafe fn execute(
        &self,
        executor: &mut Executor,
        enclu: usize,
        sent: Trap,
        (signal, info, context): (u32, &Info, &mut Context),
    ) -> Option<Result<(), Ending>> {
        let was_inside = executor.core.is_inside();
        if was_inside {
            forbid_system_calls(false);
        } else if context.registers.rip != enclu || info.was_sent() {
            return None;
        }
        let trap = if info.was_sent() { sent } else { frame::trap(signal, info, context) };
        let mut outcome = Ok(());
        // SAFETY: the caller's promise, and the model uses neither FS nor GS.
        unsafe {
            frame::edit(context, self.xsave_size, |cpu| {
                let linux = &mut self.linux.lock();
                linux.tables.rights = linux.processor.xsave.rights(cpu.extended);
                outcome = if was_inside { executor.trap(linux, cpu, trap) } else { executor.enter(linux, cpu) };
            });
        }
        if outcome.is_ok() {
            forbid_system_calls(true);
        }
        Some(outcome)
    }
}

/// It uses no selector, which Linux would read with the enclave's PKRU.
fn forbid_system_calls(are_forbidden: bool) {
    // SAFETY: there is no selector.
    unsafe { trap_system_calls(are_forbidden.then_some(null())) }.unwrap_or_else(|error| crash("trap calls", error));
}

/// The caller's memory, which is ours.
struct Caller;

impl User for Caller {
    const MOST: usize = WINDOW;

    fn read(&mut self, address: u64, length: usize) -> &[u8] {
        // SAFETY: only `ioctl` leads here, and its caller vouches for the addresses.
        unsafe { core::slice::from_raw_parts(word(address) as *const u8, length) }
    }
}

impl Device for InPlace {
    unsafe fn ioctl(&self, request: u32, argument: *mut c_void) -> Result<(), Errno> {
        let ((size, is_written), mut bytes) = (argument_size(request), [0; size_of::<Argument>()]);
        ensure(size <= bytes.len(), Errno::ENOTTY)?;
        // SAFETY: the caller's structure has the size that the request's number gives.
        unsafe { argument.cast::<u8>().copy_to_nonoverlapping(bytes.as_mut_ptr(), size) };
        let result = self.linux.lock().ioctl(request, &mut bytes, &mut Caller);
        // SAFETY: as above.
        unsafe { argument.cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), if is_written { size } else { 0 }) };
        result
    }

    unsafe fn mmap(&self, range: Range<usize>, protection: u32) -> Result<(), Errno> {
        let ((pages, allowed), mut linux) = (mapping(&range, protection)?, self.linux.lock());
        linux.may_map(&pages, allowed)?;
        // SAFETY: the caller gives up the range.
        unsafe { linux.processor.epc.map(pages.clone()) }?;
        linux.mmap(pages, allowed)
    }

    unsafe fn mprotect(&self, range: Range<usize>, protection: u32) -> Result<(), Errno> {
        let (pages, allowed) = mapping(&range, protection)?;
        if range.is_empty() { Ok(()) } else { self.linux.lock().mprotect(pages, allowed) }
    }

    unsafe fn enter(&self, function: u32, passed: &mut Passed, seat: &Seat) -> Result<(), Errno> {
        // SAFETY: the seat is this thread's.
        let run = unsafe { &mut *seat.run.get() };
        let is_entry = matches!(Leaf::from_raw(function), Some(Leaf::EEnter | Leaf::EResume));
        ensure(is_entry && is_zero(&run.reserved), Errno::EINVAL)?;

        let (mut executor, mut exception) = (Executor::new(&Settings::default()), None);
        let [enclu, landing] = [cloister_model_enclu, cloister_model_landing].map(|label| label as usize);
        let mut catcher = |signal, info: &Info, context: &mut Context| {
            // SAFETY: this is the handler.
            let outcome = unsafe { self.execute(&mut executor, enclu, Trap::Interrupt, (signal, info, context)) };
            if let Some(Err(Ending::Faulted(fault))) = outcome {
                (exception, context.registers.rip) = (Some(fault), landing);
            }
            outcome.is_some()
        };
        // SAFETY: the catcher acts only from that ENCLU on. The caller answers for what the enclave does.
        let leaf = unsafe { signals::catching(&mut catcher, || cloister_model_enter(passed, function, run.tcs)) }?;
        run.function = leaf;
        if let Some(exception) = exception {
            exception.describe(run, passed);
        }
        Ok(())
    }

    unsafe fn interrupt(&self, _: &Seat, _: &mut Registers) {}
}

impl Bare for InPlace {
    type Core = Executor;

    fn descriptor(&self) -> i32 {
        self.linux.lock().processor.epc.file.as_raw_fd()
    }

    unsafe fn tag(&self, range: Range<usize>, protection: u32, key: u32) -> Result<(), Errno> {
        let ((pages, allowed), mut linux) = (mapping(&range, protection)?, self.linux.lock());
        linux.mprotect(pages.clone(), allowed)?;
        // SAFETY: that has dropped the pages' translations, and the handler opens every key before it uses new ones.
        unsafe { keys::tag(range, PROT_NONE, key) }?;
        linux.tables.keys.set(pages, key)
    }

    fn core(&self) -> Executor {
        Executor::new(&Settings::default()).masking_xrstor()
    }

    unsafe fn interpret(
        &self,
        executor: &mut Executor,
        enclu: usize,
        signal: u32,
        info: &Info,
        context: &mut Context,
    ) -> Option<Cause> {
        // SAFETY: the caller's promise. A guard has a key, and the thread gets its own rights back from the frame.
        let outcome = unsafe {
            keys::set_rights(0);
            self.execute(executor, enclu, Trap::Recall, (signal, info, context))
        };
        let Some(outcome) = outcome else { return Some(Cause::of(info, context)) };
        let is_stepping = context.registers.rflags & Registers::TRAP_FLAG != 0;
        match outcome.err()? {
            Ending::Interrupted => Some(Cause::Sent),
            Ending::Faulted(exception) => Some(Cause::Raised(exception)),
            Ending::Exited => is_stepping.then_some(Cause::Raised(Exception::plain(vector::DEBUG))),
        }
    }
}

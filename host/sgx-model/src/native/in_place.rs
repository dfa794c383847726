//! A device on which enclave code runs on the calling thread, in the host's own process.
//!
//! As on hardware, the enclave can read and write all of the host's memory, and after EEXIT the thread goes on at whatever
//! address and with whatever stack the enclave chose. The process's handlers of faults become the model's, and pass on
//! every signal that is not an enclave's.

use core::arch::{global_asm, naked_asm};
use core::ffi::c_void;
use core::mem::{MaybeUninit, offset_of};
use core::ops::Range;
use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::Relaxed;

use cloister_abi::Errno;
use cloister_abi::linux::general as linux;
use cloister_linux::raw;
use cloister_platform::Registers;
use cloister_platform::sync::{Mutex, Once};
use cloister_sgx_abi::Leaf;
use cloister_sgx_driver::{Device, Passed, Seat};

use super::enabled_components;
use super::execute::Executor;
use super::frame::{ALL_BUT_FAULTS, Action, Context, FAULTS, Info, set_signal_mask, trap_system_calls};
use super::link::{Ending, WINDOW};
use super::memory::Memory;
use crate::device::mapping;
use crate::linux::{Argument, Linux, User, argument_size};
use crate::processor::{Exception, Processor, Xsave, ensure, is_zero};
use crate::{Settings, word};

/// The size of the signal stack during a visit. It is odd, so that the handler can tell it from the host's own.
const STACK_SIZE: usize = (64 << 10) - 1;

/// What each of [`FAULTS`] did before.
static PREVIOUS: Once<Result<[Action; FAULTS.len()], Errno>> = Once::new();

/// One open of a stand-in for `/dev/sgx_enclave` that leaves the host at the enclave's mercy.
///
/// A thread takes no other signal while it is inside, so it cannot be interrupted.
pub struct InPlace {
    linux: Mutex<Linux<Memory>>,
    xsave_size: usize,
}

/// One thread's stay inside. It lies just below the signal stack, where the handler finds it without FS.
#[repr(C)]
struct Visit<'a> {
    /// Its own address, which no stack of the host's would have there.
    proof: usize,
    device: &'a InPlace,
    executor: Executor,
    /// While it is 1, Linux turns each system call into `SIGSYS`.
    selector: AtomicU8,
    exception: Option<Exception>,
}

#[repr(C)]
struct Room<'a> {
    visit: Visit<'a>,
    stack: MaybeUninit<[u8; STACK_SIZE]>,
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
    /// A processor with this secret. The caller unmaps the enclave's range after it has dropped the device.
    pub fn open(secret: [u8; 32]) -> Result<Self, Errno> {
        PREVIOUS.call_once(install).as_ref().map_err(|&error| error)?;
        let xsave = Xsave::new(enabled_components());
        let xsave_size = xsave.size(xsave.components);
        let processor = Processor::new(Memory::new()?, xsave, &crate::Settings { secret, ..Default::default() })?;
        Ok(Self { linux: Mutex::new(Linux::new(processor, false)?), xsave_size })
    }
}

fn install() -> Result<[Action; FAULTS.len()], Errno> {
    let mut previous = [Action::default(); _];
    for (signal, previous) in FAULTS.into_iter().zip(&mut previous) {
        // SAFETY: `entry` is such a handler.
        *previous = unsafe { Action::new(entry).install(signal) }?;
    }
    Ok(previous)
}

/// Linux leaves the alignment check on if the enclave had set it.
#[unsafe(naked)]
extern "C" fn entry() {
    naked_asm!("push 0", "popfq", "jmp {}", sym handle)
}

extern "C" fn handle(signal: u32, info: &Info, context: &mut Context) {
    let [stack, _, size] = context.stack;
    let visit = stack.wrapping_sub(offset_of!(Room<'_>, stack)) as *mut Visit<'_>;
    // SAFETY: only `enter` makes a signal stack of that size, and it is waiting for us. Handlers do not nest.
    let visit = unsafe { (size == STACK_SIZE && (*visit).proof == visit as usize).then(|| &mut *visit) };
    let is_entering = context.registers.rip == cloister_model_enclu as *const () as usize;
    let Some(visit) = visit.filter(|visit| is_entering || visit.executor.core.is_inside()) else {
        return pass_on(signal, info, context);
    };
    visit.selector.store(0, Relaxed);
    let (trap, executor) = (context.trap(signal, info), &mut visit.executor);
    // SAFETY: this is the handler of that signal, and the model uses neither FS nor GS.
    unsafe {
        context.edit(visit.device.xsave_size, |cpu| {
            let linux = &mut visit.device.linux.lock();
            let outcome =
                if executor.core.is_inside() { executor.trap(linux, cpu, trap) } else { executor.enter(linux, cpu) };
            if let Err(Ending::Faulted(exception)) = outcome {
                (visit.exception, cpu.registers.rip) = (Some(exception), cloister_model_landing as *const () as u64);
            }
        });
    }
    visit.selector.store(executor.core.is_inside().into(), Relaxed);
}

/// Does what the host had asked for.
fn pass_on(signal: u32, info: &Info, context: &mut Context) {
    const IGNORE: usize = 1;
    let previous = PREVIOUS.get().and_then(|all| all.ok()?.into_iter().zip(FAULTS).find(|&(_, it)| it == signal));
    match previous.map_or(0, |(action, _)| action.handler) {
        // Only a signal that was sent can be ignored.
        IGNORE if info.code <= 0 => {}
        0 | IGNORE => {
            // SAFETY: the default action has no handler.
            let _ = unsafe { Action::default().install(signal) };
            let [process, thread] =
                [rustix::process::getpid(), rustix::thread::gettid()].map(|id| id.as_raw_pid().unsigned_abs());
            let _ = raw::signal_thread(process, thread, signal);
        }
        // SAFETY: the host installed this function, which may ignore the last two arguments.
        handler => unsafe {
            core::mem::transmute::<usize, extern "C" fn(u32, &Info, &mut Context)>(handler)(signal, info, context);
        },
    }
}

/// Sets the calling thread's signal stack, and gives the old one.
///
/// # Safety
/// The stack lasts until the next call.
unsafe fn set_signal_stack(stack: [usize; 3]) -> Result<[usize; 3], Errno> {
    let mut old = [0; 3];
    // SAFETY: Linux reads one description and writes the other.
    unsafe { raw::syscall(linux::__NR_sigaltstack, [stack.as_ptr() as usize, &raw mut old as usize]) }.map(|_| old)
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

        let executor = Executor::new(&Settings::default());
        let visit = Visit { proof: 0, device: self, executor, selector: AtomicU8::new(0), exception: None };
        let mut room = MaybeUninit::<Room<'_>>::uninit();
        let room = room.as_mut_ptr();
        // SAFETY: the room outlasts its use as a signal stack and as a selector. Only the handler touches it meanwhile.
        // The caller answers for what the enclave does.
        let (leaf, exception) = unsafe {
            (&raw mut (*room).visit).write(Visit { proof: room as usize, ..visit });
            let stack = set_signal_stack([&raw mut (*room).stack as usize, 0, STACK_SIZE])?;
            // A handler of the host's would run with the enclave's stack and FS.
            let mask = set_signal_mask(ALL_BUT_FAULTS);
            let leaf = trap_system_calls(Some(&(*room).visit.selector))
                .map(|()| cloister_model_enter(passed, function, run.tcs));
            let restored = trap_system_calls(None).and(set_signal_stack(stack));
            set_signal_mask(mask);
            (restored.and(leaf)?, (*room).visit.exception)
        };
        run.function = leaf;
        if let Some(exception) = exception {
            exception.describe(run, passed);
        }
        Ok(())
    }

    unsafe fn interrupt(&self, _: &Seat, _: &mut Registers) {}
}

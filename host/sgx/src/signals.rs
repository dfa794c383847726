//! Linux's signals, for a thread that runs enclave code without the vDSO. Nothing here uses thread-local storage.

use core::arch::{asm, global_asm, naked_asm};
use core::mem::{MaybeUninit, offset_of};

use cloister_abi::Errno;
use cloister_abi::linux::{general as linux, prctl};
use cloister_linux::raw;
use cloister_platform::Registers;
use cloister_platform::sync::Once;
use cloister_sgx_abi::{Exception, vector};

/// The signals that an instruction can cause.
pub const FAULTS: [u32; 6] =
    [linux::SIGSYS, linux::SIGSEGV, linux::SIGBUS, linux::SIGILL, linux::SIGFPE, linux::SIGTRAP];
/// A mask that blocks every other.
pub const ALL_BUT_FAULTS: u64 = {
    let [a, b, c, d, e, f] = FAULTS;
    !((1 << a | 1 << b | 1 << c | 1 << d | 1 << e | 1 << f) >> 1)
};
/// The length of `cloister_restorer`.
const RESTORER_SIZE: usize = 8;
/// The size of the signal stack in [`catching`]. It is odd, so that the handler can tell it from the host's own.
const STACK_SIZE: usize = (64 << 10) - 1;

/// What each of [`FAULTS`] did before [`take_over_faults`].
static PREVIOUS: Once<Result<[Action; FAULTS.len()], Errno>> = Once::new();

/// The start of `siginfo_t`.
#[repr(C)]
pub struct Info {
    signal: u32,
    errno: i32,
    /// What raised it.
    pub code: i32,
    address: u64,
    /// What a timer was made with.
    pub value: usize,
}

impl Info {
    /// Whether a process or a timer sent it, so that no instruction caused it.
    pub fn was_sent(&self) -> bool {
        self.code <= 0
    }
}

/// The start of `struct ucontext`.
#[repr(C)]
pub struct Context {
    flags_and_link: [usize; 2],
    /// The signal stack's lowest address, its flags and its size.
    pub stack: [usize; 3],
    /// What the thread goes on with.
    pub registers: Registers,
    /// CS, GS, FS and SS.
    pub selectors: [u16; 4],
    error_code: [u32; 2],
    vector: [u8; 8],
    mask_and_address: [usize; 2],
    /// An XSAVE area, in the standard format.
    pub extended: *mut u8,
}

impl Context {
    /// What raised a signal that was not sent, other than `SIGSYS`.
    pub fn exception(&self, info: &Info) -> Exception {
        let address = if self.vector[0] == vector::PAGE { info.address } else { 0 };
        Exception { vector: self.vector[0], error_code: self.error_code[0], address }
    }
}

/// Linux's `struct sigaction`.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Action {
    /// A function's address, `SIG_DFL` or `SIG_IGN`.
    handler: usize,
    flags: usize,
    restorer: usize,
    mask: u64,
}

impl Action {
    /// The handler runs on the signal stack, with every signal blocked.
    pub fn new(handler: extern "C" fn()) -> Self {
        let flags = (linux::SA_SIGINFO | linux::SA_ONSTACK | linux::SA_RESTORER) as usize;
        Self { handler: handler as usize, flags, restorer: cloister_restorer as *const () as usize, mask: u64::MAX }
    }

    /// Gives the action that it replaces.
    ///
    /// # Safety
    /// The handler keeps to Linux's conventions.
    pub unsafe fn install(&self, signal: u32) -> Result<Self, Errno> {
        // SAFETY: the caller's promise.
        unsafe { Self::exchange(signal, self) }
    }

    /// # Safety
    /// `new` is null, or as for [`Action::install`].
    unsafe fn exchange(signal: u32, new: *const Self) -> Result<Self, Errno> {
        let mut old = Self::default();
        let arguments = [signal as usize, new as usize, &raw mut old as usize, size_of::<u64>()];
        // SAFETY: Linux reads one action and writes the other.
        unsafe { raw::syscall(linux::__NR_rt_sigaction, arguments) }.map(|_| old)
    }
}

/// Sets the calling thread's mask, and gives the old one.
pub fn set_signal_mask(mask: u64) -> u64 {
    let mut old = 0;
    let arguments = [linux::SIG_SETMASK as usize, &raw const mask as usize, &raw mut old as usize, size_of::<u64>()];
    // SAFETY: Linux reads one mask and writes the other. With these arguments the call cannot fail.
    let _ = unsafe { raw::syscall(linux::__NR_rt_sigprocmask, arguments) };
    old
}

// The only system call that `trap_system_calls` lets through.
global_asm!(
    ".globl cloister_restorer, cloister_untrapped_call",
    ".hidden cloister_restorer, cloister_untrapped_call",
    "cloister_restorer:",
    "    mov eax, {}",
    "cloister_untrapped_call:",
    "    syscall",
    "    ret",
    const linux::__NR_rt_sigreturn,
);

unsafe extern "C" {
    fn cloister_restorer();
    fn cloister_untrapped_call();
}

/// Has Linux turn the calling thread's system calls into `SIGSYS` while the byte at `selector` is 1, or always if that is
/// null. With `None` it stops.
///
/// # Safety
/// The selector lasts until the next call.
pub unsafe fn trap_system_calls(selector: Option<*const u8>) -> Result<(), Errno> {
    let (on, exempt) = (prctl::PR_SYS_DISPATCH_ON as usize, cloister_restorer as *const () as usize);
    let [mode, start, length, selector] = selector.map_or([0; 4], |it| [on, exempt, RESTORER_SIZE, it as usize]);
    let result;
    // SAFETY: this is Linux's convention, and Linux only reads the selector.
    unsafe {
        asm!(
            "call {}", sym cloister_untrapped_call,
            inlateout("rax") linux::__NR_prctl as usize => result,
            in("rdi") prctl::PR_SET_SYSCALL_USER_DISPATCH as usize,
            in("rsi") mode, in("rdx") start, in("r10") length, in("r8") selector,
            lateout("rcx") _, lateout("r11") _,
        );
    }
    Errno::from_register(result).map_or(Ok(()), Err)
}

/// Sees a signal, and says whether that was all that it needed.
pub type Catcher<'a> = dyn FnMut(u32, &Info, &mut Context) -> bool + 'a;

/// A signal stack, and what its handler finds just below it.
#[repr(C)]
struct Room<'a> {
    /// Its own address, which no stack of the host's would have there.
    proof: usize,
    catcher: *mut Catcher<'a>,
    stack: MaybeUninit<[u8; STACK_SIZE]>,
}

/// Makes the process's handlers of [`FAULTS`] those that [`catching`] needs. They pass on every other thread's signals.
pub fn take_over_faults() -> Result<(), Errno> {
    let install = || {
        let mut previous = [Action::default(); _];
        for (signal, previous) in FAULTS.into_iter().zip(&mut previous) {
            // SAFETY: `entry` is such a handler.
            *previous = unsafe { Action::new(entry).install(signal) }?;
        }
        Ok(previous)
    };
    PREVIOUS.call_once(install).map(drop)
}

/// One of [`FAULTS`] whose handler is no longer that of [`take_over_faults`].
pub fn lost_fault() -> Option<u32> {
    let ours = Action::new(entry);
    let is_ours = |now: Action| now.handler == ours.handler && now.flags & ours.flags == ours.flags;
    // SAFETY: this changes nothing.
    FAULTS.into_iter().find(|&signal| !unsafe { Action::exchange(signal, core::ptr::null()) }.is_ok_and(is_ours))
}

/// Runs `body` with the calling thread's [`FAULTS`] going to `catcher`, on a stack of their own. Other signals wait, since
/// their handlers would run on whatever stack an enclave chose.
///
/// # Safety
/// The catcher is safe to call at any instruction of the body at which one of those signals can come.
pub unsafe fn catching<R>(catcher: &mut Catcher<'_>, body: impl FnOnce() -> R) -> Result<R, Errno> {
    let mut room = MaybeUninit::<Room<'_>>::uninit();
    let room = room.as_mut_ptr();
    let mask = set_signal_mask(ALL_BUT_FAULTS);
    // SAFETY: the room outlasts its use as a signal stack, and only the handler touches it meanwhile.
    let outcome = unsafe {
        (&raw mut (*room).proof).write(room as usize);
        (&raw mut (*room).catcher).write(catcher);
        // Without the flag, a stack pointer that an enclave aimed into this stack would decide where a frame goes.
        set_signal_stack([&raw mut (*room).stack as usize, linux::SS_AUTODISARM as usize, STACK_SIZE]).and_then(|old| {
            let result = body();
            set_signal_stack(old).map(|_| result)
        })
    };
    set_signal_mask(mask);
    outcome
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

/// Linux leaves the alignment check on if the enclave had set it.
#[unsafe(naked)]
extern "C" fn entry() {
    naked_asm!("push 0", "popfq", "jmp {}", sym handle)
}

extern "C" fn handle(signal: u32, info: &Info, context: &mut Context) {
    let [stack, _, size] = context.stack;
    let room = stack.wrapping_sub(offset_of!(Room<'_>, stack)) as *const Room<'_>;
    // SAFETY: only `catching` makes a signal stack of that size, and it is waiting for us. Handlers do not nest.
    if !unsafe { size == STACK_SIZE && (*room).proof == room as usize && (*(*room).catcher)(signal, info, context) } {
        pass_on(signal, info, context);
    }
}

/// Does what the host had asked for.
fn pass_on(signal: u32, info: &Info, context: &mut Context) {
    const IGNORE: usize = 1;
    let previous = PREVIOUS.get().and_then(|all| all.ok()?.into_iter().zip(FAULTS).find(|&(_, it)| it == signal));
    let previous = previous.map_or_else(Action::default, |(action, _)| action);
    if previous.handler > IGNORE && previous.flags & linux::SA_RESETHAND as usize != 0 {
        // SAFETY: the default action has no handler.
        let _ = unsafe { Action::default().install(signal) };
    }
    match previous.handler {
        IGNORE if info.was_sent() => {}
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

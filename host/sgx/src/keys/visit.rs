//! One stay in the enclave, from ENCLU to the signal that ends it.
//!
//! The thread enters with the trap flag set, which the processor hides until EEXIT. So every way out is a signal, which comes
//! before any instruction outside has run. The handler judges the registers, and then throws them away: the thread always
//! goes on at [`cloister_keys_return`], with a stack pointer that the enclave has never seen.

use core::arch::global_asm;
use core::mem::offset_of;
use core::ptr::null_mut;

use cloister_abi::Errno;
use cloister_abi::linux::general::PROT_READ;
use cloister_bare::xsave;
use cloister_linux::errno;
use cloister_platform::Registers;
use cloister_sgx_abi::{ENCLU, Exception, Leaf, PAGE_SIZE};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

use super::thread::{Ticker, WithoutRseq};
use super::{Bare, Breach, Cause, Key, Lack};
use crate::signals::{self, Context, Info};
use crate::{Error, Passed};

/// `rflags` with nothing that a program can change.
const PLAIN_FLAGS: usize = 0x202;

/// How a visit ended, if the enclave kept to the rules.
pub enum Ending {
    /// With EEXIT, and these registers.
    Exit(Passed),
    /// With a signal that was sent. This leaf goes on.
    Interrupt(Leaf),
    /// With an exception inside, and then the leaf is ERESUME, or with one of the leaf itself.
    Exception(Leaf, Exception),
}

/// The stack that an enclave is entered with: a page that it can read and not write, which holds the flags. No other memory
/// is left to pop them from once the keys are closed.
pub struct Doorstep(usize);

impl Doorstep {
    pub fn new(key: &Key) -> Result<Self, Errno> {
        // SAFETY: Linux chooses an address that is free, and only the entry reads the page afterwards.
        unsafe {
            let page = mmap_anonymous(null_mut(), PAGE_SIZE, ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE);
            let page = Self(page.map_err(errno)? as usize);
            (page.0 as *mut usize).write(PLAIN_FLAGS | Registers::TRAP_FLAG);
            key.tag(page.0..page.0 + PAGE_SIZE, PROT_READ).map(|()| page)
        }
    }
}

impl Drop for Doorstep {
    fn drop(&mut self) {
        // SAFETY: the page is ours, and a visit borrows us.
        let _ = unsafe { munmap(self.0 as *mut _, PAGE_SIZE) };
    }
}

/// What to enter with.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Visit<'a> {
    pub leaf: Leaf,
    /// PKRU.
    pub rights: u32,
    pub tcs: usize,
    pub passed: Passed,
    pub doorstep: &'a Doorstep,
}

// The second argument is where to keep the stack pointer. That word is zero unless the thread may be in the enclave.
global_asm!(
    ".globl cloister_keys_enter, cloister_keys_enclu, cloister_keys_return",
    ".hidden cloister_keys_enter, cloister_keys_enclu, cloister_keys_return",
    "cloister_keys_enter:",
    "    .irp register, rbx, rbp, r12, r13, r14, r15, rax",
    "        push \\register",
    "    .endr",
    "    stmxcsr [rsp]",
    "    fnstcw [rsp + 4]",
    // The enclave is shown none of the host's registers.
    "    mov eax, {COMPONENTS}",
    "    xor edx, edx",
    "    xrstor64 [rip + {INITIAL}]",
    "    mov r12, rsi",
    "    mov r13, [rdi + {doorstep}]",
    "    mov r13, [r13]",
    "    mov eax, [rdi + {rights}]",
    "    mov r10d, [rdi + {leaf}]",
    "    mov rbx, [rdi + {tcs}]",
    "    mov rsi, [rdi + {passed} + 8]",
    "    mov r11, [rdi + {passed} + 16]",
    "    mov r8, [rdi + {passed} + 24]",
    "    mov r9, [rdi + {passed} + 32]",
    "    mov rdi, [rdi + {passed}]",
    "    xor ecx, ecx",
    "    mov [r12], rsp",
    "    wrpkru",
    "    mov rsp, r13",
    "    mov rbp, r13",
    "    mov eax, r10d",
    "    mov rdx, r11",
    "    .irp register, r10d, r11d, r12d, r13d, r14d, r15d",
    "        xor \\register, \\register",
    "    .endr",
    "    lea rcx, [rip + cloister_keys_enclu]",
    "    popfq",
    // An asynchronous exit comes back here too, and is resumed unless Linux has a signal for us.
    "cloister_keys_enclu:",
    "    enclu",
    "    ud2",
    //
    "cloister_keys_return:",
    "    wrpkru",
    "    push {PLAIN_FLAGS}",
    "    popfq",
    "    mov eax, {COMPONENTS}",
    "    xrstor64 [rip + {INITIAL}]",
    "    ldmxcsr [rsp]",
    "    fldcw [rsp + 4]",
    "    .irp register, rax, r15, r14, r13, r12, rbp, rbx",
    "        pop \\register",
    "    .endr",
    "    ret",
    COMPONENTS = const xsave::COMPONENTS,
    INITIAL = sym xsave::INITIAL,
    PLAIN_FLAGS = const PLAIN_FLAGS,
    doorstep = const offset_of!(Visit<'_>, doorstep),
    rights = const offset_of!(Visit<'_>, rights),
    leaf = const offset_of!(Visit<'_>, leaf),
    tcs = const offset_of!(Visit<'_>, tcs),
    passed = const offset_of!(Visit<'_>, passed),
);

unsafe extern "sysv64" {
    fn cloister_keys_enter(visit: *const u8, stack_pointer: *mut usize);
    fn cloister_keys_enclu();
    /// Takes the host's PKRU in `eax`, with `ecx` and `edx` zero.
    fn cloister_keys_return();
}

impl Visit<'_> {
    /// # Safety
    /// The TCS is that of an enclave on `device`, which cannot change PKRU. It may use all that `rights` opens.
    pub unsafe fn make<D: Bare>(&self, device: &D, key: &Key) -> Result<Ending, Error> {
        if let Some(signal) = signals::lost_fault() {
            return Err(Lack::Handler(signal).into());
        }
        let (mut stack_pointer, mut ending, mut core, hosts_rights) = (0_usize, None, device.core(), key.rights());
        let (stack_pointer, enclu) = (&raw mut stack_pointer, cloister_keys_enclu as *const () as usize);
        let mut catcher = |signal, info: &Info, context: &mut Context| {
            // SAFETY: the word outlasts the visit, and only this thread touches it.
            let rsp = unsafe { stack_pointer.read_volatile() };
            if rsp == 0 {
                return Ticker::sent(info);
            }
            // SAFETY: this is the handler, and the word says that the thread has got as far as that.
            let Some(cause) = (unsafe { device.interpret(&mut core, enclu, signal, info, context) }) else {
                return true;
            };
            ending = Some(self.judge(&context.registers, enclu, cause));
            let (rip, rax) = (cloister_keys_return as *const () as usize, hosts_rights as usize);
            context.registers = Registers { rip, rsp, rax, rflags: PLAIN_FLAGS, ..Registers::default() };
            // SAFETY: as above.
            unsafe { stack_pointer.write_volatile(0) };
            cause != Cause::Sent || Ticker::sent(info)
        };
        let enter = || -> Result<(), Lack> {
            let _arrangements = (WithoutRseq::begin()?, Ticker::start()?);
            // SAFETY: the catcher brings the thread back as from a call. The caller answers for what the enclave can reach.
            unsafe { cloister_keys_enter((&raw const *self).cast(), stack_pointer) };
            Ok(())
        };
        // SAFETY: the catcher acts only between that call's two stores to the word.
        unsafe { signals::catching(&mut catcher, enter) }.map_err(Lack::Call)??;
        Ok(ending.unwrap_or(Err(Breach::Target))?)
    }

    /// The enclave chooses every register at EEXIT but `eax`, which names that leaf. A signal's kind proves nothing, since one
    /// that was sent can swallow the single step's.
    fn judge(&self, registers: &Registers, enclu: usize, cause: Cause) -> Result<Ending, Breach> {
        let &Registers { rax, rip, rsp, rbp, rdi, rsi, rdx, r8, r9, .. } = registers;
        let [eax, _]: [u32; 2] = zerocopy::transmute!(rax);
        let has_its_stack = [rsp, rbp] == [self.doorstep.0 + size_of::<usize>(), self.doorstep.0];
        let leaf = match Leaf::from_raw(eax) {
            Some(Leaf::EExit) if rip != enclu + ENCLU.len() => return Err(Breach::Target),
            Some(Leaf::EExit) if has_its_stack => return Ok(Ending::Exit([rdi, rsi, rdx, r8, r9])),
            Some(Leaf::EExit) => return Err(Breach::Stack),
            // An asynchronous exit takes both pointers from the frame, which the enclave can write.
            _ if rip == enclu && !has_its_stack => return Err(Breach::Stack),
            Some(Leaf::EResume) => Leaf::EResume,
            _ => self.leaf,
        };
        Ok(match cause {
            Cause::Sent => Ending::Interrupt(leaf),
            Cause::Raised(exception) => Ending::Exception(leaf, exception),
        })
    }
}

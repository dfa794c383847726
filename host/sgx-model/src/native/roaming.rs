//! Lets other processes map an [`InPlace`] enclave and enter it.
//!
//! Such a *visitor* may be any program, whose signal handlers are its own. So nothing is caught there. The visitor gets a
//! private view of the code, in which EEXIT is the jump that it amounts to. It can run no other leaf, and only the page
//! tables check what it does. The first word of a TCS says whether a visitor is inside, as it does for the processor.

use core::arch::naked_asm;
use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Release};

use cloister_abi::Errno;
use cloister_linux::errno;
use cloister_sgx_abi::{GprSgx, Leaf, Tcs};
use cloister_sgx_driver::Passed;
use rustix::fd::{BorrowedFd, OwnedFd};
use rustix::mm::{MapFlags, MprotectFlags, ProtFlags, mmap, mprotect};
use zerocopy::IntoBytes;

use super::in_place::InPlace;
use crate::processor::{Core, Cpu, Epc, Exception, Xsave};
use crate::word;

/// `mov eax, 4` and `enclu`.
const EEXIT: [u8; 8] = [0xb8, Leaf::EExit as u8, 0, 0, 0, 0x0f, 0x01, 0xd7];
/// `mov eax, 4`, `jmp rbx` and `int3`.
const JUMP: [u8; 8] = [0xb8, Leaf::EExit as u8, 0, 0, 0, 0xff, 0xe3, 0xcc];

impl InPlace {
    /// What visitors [`map`].
    pub fn share(&self) -> Result<OwnedFd, Errno> {
        rustix::io::fcntl_dupfd_cloexec(&self.linux.lock().processor.epc.file, 0).map_err(errno)
    }

    /// Tells the model that the last visitor of a TCS is dead. If it was inside, the TCS is left as by the asynchronous exit
    /// that a kill causes, but the frame does not hold that visitor's registers.
    pub fn bury(&self, tcs: usize) {
        let (mut linux, mut state) = (self.linux.lock(), 0_u64);
        linux.processor.epc.read(tcs as u64, state.as_mut_bytes());
        if state == 0 {
            return;
        }
        let registers = GprSgx { rax: Leaf::EEnter as u64, rbx: tcs as u64, ..GprSgx::default() };
        let (mut core, mut cpu) = (Core::default(), Cpu { registers, extended: &mut Xsave::initial() });
        if linux.enter(&mut core, &mut cpu).is_ok() {
            linux.processor.raise(&mut core, &mut cpu, None);
        }
        linux.processor.epc.write(tcs as u64, 0_u64.as_bytes());
    }
}

/// Maps some of the enclave whose pages are in `file`.
///
/// # Safety
/// Nothing else uses the range.
pub unsafe fn map(file: BorrowedFd<'_>, range: Range<usize>, protection: ProtFlags) -> Result<(), Errno> {
    let (start, is_code) = (range.start as *mut _, protection.contains(ProtFlags::EXEC));
    let (sharing, first) =
        if is_code { (MapFlags::PRIVATE, ProtFlags::READ | ProtFlags::WRITE) } else { (MapFlags::SHARED, protection) };
    // SAFETY: the caller gives us the range.
    unsafe { mmap(start, range.len(), first, sharing | MapFlags::FIXED, file, range.start as u64) }.map_err(errno)?;
    if !is_code {
        return Ok(());
    }
    // SAFETY: it has just been mapped, and nobody writes to an enclave's code.
    let mut code = unsafe { core::slice::from_raw_parts_mut(start.cast::<u8>(), range.len()) };
    while let Some(at) = code.array_windows().position(|bytes| *bytes == EEXIT) {
        code = &mut code[at..];
        code[..JUMP.len()].copy_from_slice(&JUMP);
    }
    // SAFETY: the range is still ours.
    unsafe { mprotect(start, range.len(), MprotectFlags::from_bits_retain(protection.bits())) }.map_err(errno)
}

/// EENTER, in the enclave that starts at `base`. It returns at EEXIT.
///
/// # Safety
/// The enclave is [mapped](map), and `tcs` is one of its TCSs that the device itself is not using. The calling thread has
/// blocked its signals. The enclave can write to all of the process's memory, and must restore `rsp`.
pub unsafe fn enter(base: usize, tcs: usize, passed: &mut Passed) -> Result<(), Exception> {
    let fields = tcs as *mut Tcs;
    // SAFETY: the page is mapped. Only its first word changes, and only atomically.
    let (state, [entry, fs, gs]) = unsafe {
        (AtomicU64::from_ptr(&raw mut (*fields).state), [(*fields).oentry, (*fields).ofs_base, (*fields).ogs_base])
    };
    if state.swap(1, Acquire) != 0 {
        return Err(Exception::PROTECTION);
    }
    // SAFETY: the caller's promise.
    unsafe { visit(passed, tcs, base + word(entry), base + word(fs), base + word(gs)) };
    state.store(0, Release);
    Ok(())
}

#[unsafe(naked)]
unsafe extern "sysv64" fn visit(passed: &mut Passed, tcs: usize, entry: usize, fs: usize, gs: usize) {
    naked_asm!(
        "    rdfsbase r10",
        "    rdgsbase r11",
        "    .irp register, rbp, rbx, r12, r13, r14, r15, rdi, r10, r11",
        "        push \\register",
        "    .endr",
        "    wrfsbase rcx",
        "    wrgsbase r8",
        "    mov rbx, rsi",
        "    mov r11, rdx",
        "    mov rsi, [rdi + 8]",
        "    mov rdx, [rdi + 16]",
        "    mov r8, [rdi + 24]",
        "    mov r9, [rdi + 32]",
        "    mov rdi, [rdi]",
        "    lea rcx, [rip + 2f]",
        "    xor eax, eax",
        "    jmp r11",
        "2:  pop rcx",
        "    wrgsbase rcx",
        "    pop rcx",
        "    wrfsbase rcx",
        "    pop rcx",
        "    mov [rcx], rdi",
        "    mov [rcx + 8], rsi",
        "    mov [rcx + 16], rdx",
        "    mov [rcx + 24], r8",
        "    mov [rcx + 32], r9",
        "    .irp register, r15, r14, r13, r12, rbx, rbp",
        "        pop \\register",
        "    .endr",
        "    ret",
    )
}

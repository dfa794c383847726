//! The only way into the enclave, and the only way out.
//!
//! The host chooses every register but two: `rbx` is the thread's TCS, and `rax` its level, the number of asynchronous
//! exits that it has not been resumed from. Every entry at level 0 starts on an empty stack.
//!
//! An entry at level 1 finds a thread that was stopped, usually because its process was killed. It *evicts* that thread:
//! it changes the saved frame so that resuming it only leaves, to whoever made this entry. The TCS is then free again.

use core::arch::naked_asm;
use core::mem::offset_of;
use core::sync::atomic::AtomicBool;

use cloister_bare::xsave;
use cloister_enclave_abi::{XFRM_ALLOWED, slot};
use cloister_sem_abi::{Error, entry};
use cloister_sgx_abi::{GprSgx, Leaf, PAGE_SIZE};

static STARTED: AtomicBool = AtomicBool::new(false);
static RELOCATED: AtomicBool = AtomicBool::new(false);

/// `rflags` with no direction, alignment check or result. Popping it from here needs no stack.
static PLAIN_FLAGS: usize = 0x202;

/// Where in a slot the first frame has its registers.
const SAVED: usize = slot::FRAMES.start + PAGE_SIZE - size_of::<GprSgx>();

/// Where EENTER leads. The slot's block keeps the host's return address, `rsp` and `rbp`.
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "sysv64" fn _start() {
    naked_asm!(
        "    sub rbx, {TCS}",
        "    mov [rbx + {BLOCK}], rcx",
        "    mov [rbx + {BLOCK} + 8], rsp",
        "    mov [rbx + {BLOCK} + 16], rbp",
        "    lea rsp, [rip + {PLAIN_FLAGS}]",
        "    popfq",
        "    test rax, rax",
        "    jnz 4f",
        "    lea rsp, [rbx + {STACK}]",
        "    mov r12, rdi",
        "    mov r13, rsi",
        "    mov r14, rdx",
        "    mov edi, {MALFORMED}",
        "    cmp r12, {START}",
        "    je 2f",
        "    cmp byte ptr [rip + {RELOCATED}], 0",
        "    jne 3f",
        "    jmp {exit}",
        //
        "2:  mov al, 1",
        "    xchg [rip + {STARTED}], al",
        "    test al, al",
        "    jnz {exit}",
        "    call {relocate}",
        "    mov byte ptr [rip + {RELOCATED}], 1",
        //
        "3:  lfence",
        "    mov eax, {COMPONENTS}",
        "    xor edx, edx",
        "    xrstor64 [rip + {INITIAL}]",
        "    mov rdi, r12",
        "    mov rsi, r13",
        "    mov rdx, r14",
        "    mov rcx, rbx",
        "    call {dispatch}",
        "    mov rdi, rax",
        "    jmp {exit}",
        //
        // The processor does not save the host's stack at ERESUME, so the frame gets this entry's.
        "4:  mov edi, {EVICTED}",
        "    lea rax, [rip + {exit}]",
        "    mov [rbx + {SAVED} + {rip}], rax",
        "    mov [rbx + {SAVED} + {rbx}], rbx",
        "    mov [rbx + {SAVED} + {rdi}], rdi",
        "    mov [rbx + {SAVED} + {urbp}], rbp",
        "    mov rax, [rbx + {BLOCK} + 8]",
        "    mov [rbx + {SAVED} + {ursp}], rax",
        "    jmp {exit}",
        PLAIN_FLAGS = sym PLAIN_FLAGS,
        STARTED = sym STARTED,
        RELOCATED = sym RELOCATED,
        INITIAL = sym xsave::INITIAL,
        relocate = sym cloister_bare::image::relocate,
        dispatch = sym crate::dispatch,
        exit = sym exit,
        COMPONENTS = const XFRM_ALLOWED,
        TCS = const slot::TCS,
        BLOCK = const slot::BLOCK,
        STACK = const slot::STACK.end,
        SAVED = const SAVED,
        START = const entry::START,
        EVICTED = const entry::EVICTED,
        MALFORMED = const Error::Malformed.raw(),
        rip = const offset_of!(GprSgx, rip),
        rbx = const offset_of!(GprSgx, rbx),
        rdi = const offset_of!(GprSgx, rdi),
        ursp = const offset_of!(GprSgx, ursp),
        urbp = const offset_of!(GprSgx, urbp),
    )
}

/// Leaves the enclave from anywhere on a thread's stack.
#[unsafe(naked)]
pub extern "sysv64" fn leave(result: usize) -> ! {
    naked_asm!("mov rbx, rsp", "and rbx, -{SIZE}", "jmp {exit}", SIZE = const slot::SIZE, exit = sym exit)
}

/// Takes the slot in `rbx` and the result in `rdi`. It uses no stack, and leaves nothing else in the registers.
#[unsafe(naked)]
unsafe extern "sysv64" fn exit() {
    naked_asm!(
        "mov eax, {COMPONENTS}",
        "xor edx, edx",
        "xrstor64 [rip + {INITIAL}]",
        ".irp register, ecx, esi, r8d, r9d, r10d, r11d, r12d, r13d, r14d, r15d",
        "    xor \\register, \\register",
        ".endr",
        "lea rsp, [rip + {PLAIN_FLAGS}]",
        "popfq",
        "mov rsp, [rbx + {BLOCK} + 8]",
        "mov rbp, [rbx + {BLOCK} + 16]",
        "mov rbx, [rbx + {BLOCK}]",
        "mov eax, {EEXIT}",
        "enclu",
        "ud2",
        COMPONENTS = const XFRM_ALLOWED,
        INITIAL = sym xsave::INITIAL,
        PLAIN_FLAGS = sym PLAIN_FLAGS,
        BLOCK = const slot::BLOCK,
        EEXIT = const Leaf::EExit as u32,
    )
}

//! The only way into the enclave, and the only way out.
//!
//! The host chooses every register at an entry but two: `rbx` is the thread's TCS, and `rax` its level, the number of
//! asynchronous exits that it has not been resumed from. Everything that is believed here follows from those.
//!
//! The host can also stop a thread at any instruction, while it still has the host's stack pointer or already has it
//! again. That is harmless, because the only entry at level 1 is an event, which has its own stack and never uses the
//! thread's. There is no entry at level 2: a thread has two frames, so the processor refuses it.

use core::arch::naked_asm;
use core::mem::offset_of;
use core::sync::atomic::AtomicBool;

use cloister_bare::xsave;
use cloister_enclave_abi::{Entry, Exit, Refusal, Words, XFRM_ALLOWED, slot};
use cloister_sgx_abi::{GprSgx, Leaf, PAGE_SIZE};

use crate::thread::Block;

/// Once this is set, every entry is refused.
pub static STOPPED: AtomicBool = AtomicBool::new(false);
static STARTED: AtomicBool = AtomicBool::new(false);
static RELOCATED: AtomicBool = AtomicBool::new(false);

/// `rflags` with no direction, alignment check or result. Popping it from here needs no stack.
static PLAIN_FLAGS: usize = 0x202;

/// How far the registers in a thread's first frame lie below its block.
pub const REGISTERS_BELOW_BLOCK: usize = slot::BLOCK - (slot::FRAMES.start + PAGE_SIZE - size_of::<GprSgx>());

/// Where EENTER leads, with the function that takes an accepted entry in `r11`.
///
/// # Safety
/// Only an image's entry point may jump here.
#[unsafe(naked)]
pub unsafe extern "sysv64" fn enter() {
    naked_asm!(
        "    lea rsp, [rip + {PLAIN_FLAGS}]",
        "    popfq",
        "    sub rbx, {TCS} - {BLOCK}",
        "    mov [rbx + {returns} + 8 * rax], rcx",
        "    mov r12, rax",
        "    mov r13, rdi",
        "    mov r14, rsi",
        "    mov r15, rdx",
        // From here, `esi` is the refusal that the next check would give.
        "    mov esi, {Stopped}",
        "    cmp byte ptr [rip + {STOPPED}], 0",
        "    jne 9f",
        "    test r12, r12",
        "    jnz 5f",
        "    cmp r13, {RETURN}",
        "    je 4f",
        "    cmp r13, {THREAD}",
        "    je 2f",
        "    mov esi, {NoEvent}",
        "    cmp r13, {EVENT}",
        "    je 9f",
        "    mov esi, {Unknown}",
        "    mov rax, {START}",
        "    cmp r13, rax",
        "    jne 9f",
        //
        // The start. Until it has run, thread 0 is the only one.
        "    mov esi, {SecondStart}",
        "    mov al, 1",
        "    xchg [rip + {STARTED}], al",
        "    test al, al",
        "    jnz 9f",
        "    lea rsp, [rbx - {BLOCK} + {STACK}]",
        "    call {relocate}",
        "    mov byte ptr [rip + {RELOCATED}], 1",
        "    jmp 6f",
        //
        // A new thread. The last one on this TCS may still have an exit to finish.
        "2:  mov esi, {UnaskedThread}",
        "    cmp qword ptr [rbx + {suspended}], 0",
        "    jne 9f",
        "    xchg [rbx + {asked}], al",
        "    test al, al",
        "    jz 9f",
        "    lea rsp, [rbx - {BLOCK} + {STACK}]",
        "    jmp 6f",
        //
        // The answer to an exit, which undoes what `call` did.
        "4:  mov esi, {UnaskedReturn}",
        "    xchg [rbx + {suspended}], rax",
        "    test rax, rax",
        "    jz 9f",
        "    lfence",
        "    mov rsp, rax",
        "    mov eax, {COMPONENTS}",
        "    xor edx, edx",
        "    xrstor64 [rbx + {extended}]",
        "    pop rax",
        "    wrgsbase rax",
        "    pop rax",
        "    wrfsbase rax",
        "    mov rax, r14",
        "    .irp register, ecx, esi, edi, r8d, r9d, r10d, r11d",
        "        xor \\register, \\register",
        "    .endr",
        "    .irp register, r15, r14, r13, r12, rbp, rbx",
        "        pop \\register",
        "    .endr",
        "    ret",
        //
        // An event. No Rust code can run before the relocations, and none has yet that could need it.
        "5:  mov esi, {Reentry}",
        "    cmp r13, {EVENT}",
        "    jne 9f",
        "    mov edi, {RESUME}",
        "    xor esi, esi",
        "    cmp byte ptr [rip + {RELOCATED}], 0",
        "    je 8f",
        "    lea rsp, [rbx - {BLOCK} + {EVENT_STACK}]",
        //
        "6:  lfence",
        "    mov eax, {COMPONENTS}",
        "    xor edx, edx",
        "    xrstor64 [rip + {INITIAL}]",
        "    .irp register, rdx, r9, r8, r15, r14, r13",
        "        push \\register",
        "    .endr",
        "    mov rdi, rsp",
        "    .irp register, eax, ebx, ecx, esi, ebp, r8d, r9d, r10d, r12d, r13d, r14d, r15d",
        "        xor \\register, \\register",
        "    .endr",
        "    call r11",
        "    ud2",
        //
        "9:  mov byte ptr [rip + {STOPPED}], 1",
        "    mov edi, {REFUSE}",
        "8:  .irp register, r15d, r8d, r9d",
        "        xor \\register, \\register",
        "    .endr",
        "    jmp {clean_and_exit}",
        PLAIN_FLAGS = sym PLAIN_FLAGS,
        STOPPED = sym STOPPED,
        STARTED = sym STARTED,
        RELOCATED = sym RELOCATED,
        INITIAL = sym xsave::INITIAL,
        relocate = sym cloister_bare::image::relocate,
        clean_and_exit = sym clean_and_exit,
        COMPONENTS = const XFRM_ALLOWED,
        TCS = const slot::TCS,
        BLOCK = const slot::BLOCK,
        STACK = const slot::STACK.end,
        EVENT_STACK = const slot::EVENT_STACK.end,
        returns = const offset_of!(Block, returns),
        suspended = const offset_of!(Block, suspended),
        asked = const offset_of!(Block, asked),
        extended = const offset_of!(Block, extended),
        START = const Entry::START,
        THREAD = const Entry::THREAD,
        RETURN = const Entry::RETURN,
        EVENT = const Entry::EVENT,
        RESUME = const Exit::Resume.encode()[0],
        REFUSE = const Exit::Refuse { refusal: 0 }.encode()[0],
        Stopped = const Refusal::Stopped as u32,
        Unknown = const Refusal::Unknown as u32,
        SecondStart = const Refusal::SecondStart as u32,
        UnaskedThread = const Refusal::UnaskedThread as u32,
        UnaskedReturn = const Refusal::UnaskedReturn as u32,
        NoEvent = const Refusal::NoEvent as u32,
        Reentry = const Refusal::Reentry as u32,
    )
}

/// Leaves the enclave, and returns the host's answer. It keeps FS, GS and all extended state, which may be a guest's.
///
/// # Safety
/// `block` is the calling thread's, which is not in an event.
#[unsafe(naked)]
pub unsafe extern "sysv64" fn call(words: &Words, block: &Block) -> usize {
    naked_asm!(
        ".irp register, rbx, rbp, r12, r13, r14, r15",
        "    push \\register",
        ".endr",
        "rdfsbase rax",
        "push rax",
        "rdgsbase rax",
        "push rax",
        "mov eax, {COMPONENTS}",
        "xor edx, edx",
        "xsave64 [rsi + {extended}]",
        "mov [rsi + {suspended}], rsp",
        "jmp {leave}",
        COMPONENTS = const XFRM_ALLOWED,
        extended = const offset_of!(Block, extended),
        suspended = const offset_of!(Block, suspended),
        leave = sym leave,
    )
}

/// Leaves the enclave, and abandons the stack.
///
/// # Safety
/// `block` is the calling thread's, and nothing on its stack is in use by another.
#[unsafe(naked)]
pub unsafe extern "sysv64" fn leave(words: &Words, block: &Block, in_event: bool) -> ! {
    naked_asm!(
        "mov rbx, rsi",
        "movzx r12d, dl",
        "mov rsi, [rdi + 8]",
        "mov r15, [rdi + 16]",
        "mov r8, [rdi + 24]",
        "mov r9, [rdi + 32]",
        "mov rdi, [rdi]",
        "jmp {}",
        sym clean_and_exit,
    )
}

/// Takes the block in `rbx`, the level in `r12`, and the exit in its registers but with `r15` for `rdx`.
#[unsafe(naked)]
unsafe extern "sysv64" fn clean_and_exit() {
    naked_asm!(
        "mov eax, {COMPONENTS}",
        "xor edx, edx",
        "xrstor64 [rip + {INITIAL}]",
        "mov rdx, r15",
        // The processor has kept the host's `rsp` and `rbp` in this level's frame.
        "imul rax, r12, {FRAME}",
        "lea rax, [rbx + rax - {REGISTERS_BELOW_BLOCK}]",
        "mov rbx, [rbx + {returns} + 8 * r12]",
        ".irp register, ecx, r10d, r11d, r12d, r13d, r14d, r15d",
        "    xor \\register, \\register",
        ".endr",
        "lea rsp, [rip + {PLAIN_FLAGS}]",
        "popfq",
        "mov rsp, [rax + {ursp}]",
        "mov rbp, [rax + {urbp}]",
        "mov eax, {EEXIT}",
        "enclu",
        "ud2",
        COMPONENTS = const XFRM_ALLOWED,
        INITIAL = sym xsave::INITIAL,
        PLAIN_FLAGS = sym PLAIN_FLAGS,
        FRAME = const PAGE_SIZE,
        REGISTERS_BELOW_BLOCK = const REGISTERS_BELOW_BLOCK,
        returns = const offset_of!(Block, returns),
        ursp = const offset_of!(GprSgx, ursp),
        urbp = const offset_of!(GprSgx, urbp),
        EEXIT = const Leaf::EExit as u32,
    )
}

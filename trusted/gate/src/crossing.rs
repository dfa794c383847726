//! The way into guest code, and the way back.
//!
//! The kernel uses the general registers, the flags and xmm0 to xmm15, so the gate saves those. The rest of the guest's
//! state stays in the processor. Nothing here touches the guest's stack.

use core::arch::{asm, global_asm};
use core::mem::offset_of;

use cloister_platform::Registers;

use crate::block::Block;

/// How the gate enters a guest that is being stepped, or has a GS of its own.
#[derive(Clone, Copy)]
pub enum Detour {
    /// With `iretq`, which an enclave may not run.
    Return,
    /// With an invalid instruction, at which the platform's handler loads [`Block::destination`].
    Trap,
}

/// Why a run ended.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
#[expect(missing_docs, reason = "each is the `Exit` of that name")]
pub enum Cause {
    Syscall,
    TrappedSyscall,
    ForeignSyscall,
    Fault,
    Interrupted,
}

/// `rflags` as the kernel needs it: only the fixed bit and the interrupt flag.
pub const PLAIN_FLAGS: usize = 0x202;
/// CF, PF, AF, ZF, SF and OF.
const ARITHMETIC_FLAGS: usize = 0x8d5;
/// The flags that a domain may start with: those, DF and AC.
pub const DOMAIN_FLAGS: usize = ARITHMETIC_FLAGS | Registers::DIRECTION_FLAG | Registers::ALIGNMENT_FLAG;
/// TF and RF, which must take effect at the guest's first instruction and no sooner.
const STEPPING_FLAGS: usize = 0x1_0100;
/// The selector of a 64-bit process's code.
pub const CODE_SELECTOR: u16 = 0x33;
/// That of its stack.
pub const STACK_SELECTOR: u16 = 0x2b;

// The macros below walk through the registers in this order.
const _: () =
    assert!(offset_of!(Registers, r8) == 0 && offset_of!(Registers, rdi) == 64 && offset_of!(Registers, rcx) == 112);

global_asm!(
    ".macro load_registers",
    "    .set at, 0",
    "    .irp register, r8, r9, r10, r11, r12, r13, r14, r15, rdi, rsi, rbp, rbx, rdx, rax, rcx",
    "        mov \\register, [rcx + at]",
    "        .set at, at + 8",
    "    .endr",
    ".endm",
    //
    // In both macros, the block is at `bias` from the base of `segment`. For unusual flags, this one goes on to label 2.
    ".macro enter_guest entering, segment, bias",
    "    .irp register, rbx, rbp, r12, r13, r14, r15",
    "        push \\register",
    "    .endr",
    "    mov [rdi + {kernel_stack}], rsp",
    "    mov [rdi + {registers}], rsi",
    // From here on, the guest's state is whole in memory. A handler sends the thread to `gate_back_out`.
    "\\entering:",
    "    mov al, 1",
    // The exchange is a fence: either we see the flag, or whoever set it sees the selector and stops us.
    "    xchg [rdi + {selector}], al",
    "    mov eax, {INTERRUPTED}",
    "    cmp byte ptr [rdi + {interrupted}], 0",
    "    jne gate_back_out",
    "    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
    "        movaps xmm\\n, [rdi + {vectors} + 16 * \\n]",
    "    .endr",
    "    mov rcx, rsi",
    "    mov rdx, [rcx + {rflags}]",
    "    mov rax, [rcx + {rip}]",
    "    mov [rdi + {resume}], rax",
    "    mov rax, rdx",
    "    and rax, ~{ARITHMETIC_FLAGS}",
    "    xor rax, {PLAIN_FLAGS}",
    "    or rax, [rdi + {guest_gs}]",
    "    jnz 2f",
    // The addition overflows if OF was set, and `sahf` sets the other five. That is much faster than `popfq`.
    "    bt edx, 11",
    "    setc al",
    "    add al, 127",
    "    mov ah, dl",
    "    sahf",
    "4:  mov rsp, [rcx + {rsp}]",
    "    load_registers",
    "    jmp qword ptr \\segment:[{resume} + \\bias]",
    ".endm",
    //
    // The address to go on at is in `rcx`. Like `syscall`, this overwrites `r11`.
    ".macro take_system_call segment, bias",
    "    mov r11, \\segment:[{registers} + \\bias]",
    "    .set at, 0",
    "    .irp register, r8, r9, r10, r11, r12, r13, r14, r15, rdi, rsi, rbp, rbx, rdx, rax, rcx, rsp, rcx",
    "        mov [r11 + at], \\register",
    "        .set at, at + 8",
    "    .endr",
    "    mov rsp, \\segment:[{kernel_stack} + \\bias]",
    "    pushfq",
    "    pop rax",
    "    mov [r11 + {rflags}], rax",
    "    mov [r11 + {saved_r11}], rax",
    "    and rax, ~{ARITHMETIC_FLAGS}",
    "    cmp rax, {PLAIN_FLAGS}",
    "    je 3f",
    "    push {PLAIN_FLAGS}",
    "    popfq",
    "3:  mov rdi, \\segment:[{this} + \\bias]",
    "    mov eax, {SYSCALL}",
    ".endm",
    //
    ".globl gate_enter, gate_entering, gate_by_trap, gate_by_return, gate_entered, gate_syscall, gate_leave, gate_back_out",
    ".globl domain_enter, domain_entering, domain_entered, domain_syscall",
    ".balign 64",
    "gate_enter:",
    "    enter_guest gate_entering, gs, 0",
    // Unusual flags, or a GS of the guest's own.
    "2:  mov eax, edx",
    "    and eax, {STEPPING_FLAGS}",
    "    or rax, [rdi + {guest_gs}]",
    "    jnz 5f",
    "    push rdx",
    "    popfq",
    "    jmp 4b",
    "5:  jmp [rdi + {detour}]",
    "gate_by_trap:",
    "    ud2",
    "gate_by_return:",
    "    mov rax, [rdi + {guest_gs}]",
    "    test rax, rax",
    "    cmovz rax, rdi",
    "    wrgsbase rax",
    "    push {STACK_SELECTOR}",
    "    push qword ptr [rcx + {rsp}]",
    "    push rdx",
    "    push {CODE_SELECTOR}",
    "    push qword ptr [rcx + {rip}]",
    "    load_registers",
    "    iretq",
    "gate_entered:",
    //
    // A domain's GS is its slot, so its thread is found through FS. It is never stepped.
    ".balign 64",
    "domain_enter:",
    "    enter_guest domain_entering, fs, -{view}",
    "2:  push rdx",
    "    popfq",
    "    jmp 4b",
    "domain_entered:",
    ".balign 64",
    "domain_syscall:",
    "    take_system_call fs, -{view}",
    "    jmp gate_leave",
    //
    // Patched code jumps here.
    ".balign 64",
    "gate_syscall:",
    "    take_system_call gs, 0",
    // A handler sends a thread to these two with the block in `rdi`, the cause in `eax` and the kernel's stack.
    "gate_leave:",
    "    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
    "        movaps [rdi + {vectors} + 16 * \\n], xmm\\n",
    "    .endr",
    "gate_back_out:",
    "    mov byte ptr [rdi + {selector}], 0",
    "    .irp register, r15, r14, r13, r12, rbp, rbx",
    "        pop \\register",
    "    .endr",
    "    pop rcx",
    "    jmp rcx",
    this = const offset_of!(Block, this),
    registers = const offset_of!(Block, registers),
    kernel_stack = const offset_of!(Block, kernel_stack),
    resume = const offset_of!(Block, resume),
    guest_gs = const offset_of!(Block, guest_gs),
    view = const offset_of!(Block, view),
    detour = const offset_of!(Block, detour),
    selector = const offset_of!(Block, selector),
    interrupted = const offset_of!(Block, interrupted),
    vectors = const offset_of!(Block, vectors),
    saved_r11 = const offset_of!(Registers, r11),
    rsp = const offset_of!(Registers, rsp),
    rip = const offset_of!(Registers, rip),
    rflags = const offset_of!(Registers, rflags),
    SYSCALL = const Cause::Syscall as u32,
    INTERRUPTED = const Cause::Interrupted as u32,
    PLAIN_FLAGS = const PLAIN_FLAGS,
    ARITHMETIC_FLAGS = const ARITHMETIC_FLAGS,
    STEPPING_FLAGS = const STEPPING_FLAGS,
    CODE_SELECTOR = const CODE_SELECTOR,
    STACK_SELECTOR = const STACK_SELECTOR,
);

unsafe extern "sysv64" {
    // Labels, not functions.
    pub fn gate_enter();
    pub fn domain_enter();
    pub fn gate_entering();
    pub fn gate_by_trap();
    pub fn gate_by_return();
    pub fn gate_entered();
    pub fn gate_syscall();
    pub fn gate_leave();
    pub fn gate_back_out();
    pub fn domain_entering();
    pub fn domain_entered();
    pub fn domain_syscall();
}

/// Runs guest code. It goes there and comes back by jumps, which leave the processor's list of open calls alone.
///
/// # Safety
/// `block` is the calling thread's. Either `entry` is `gate_enter` and GS points to the block, or it is `domain_enter`, FS points
/// to the block's view and GS to the slot.
#[inline(always)]
pub unsafe fn cross(entry: unsafe extern "sysv64" fn(), block: &Block, registers: &mut Registers) -> Cause {
    let cause: u32;
    // SAFETY: apart from how it is reached and left, the code at `entry` is a function of those two that gives a `Cause`.
    unsafe {
        asm!(
            "lea rcx, [rip + 2f]",
            "push rcx",
            "jmp rax",
            "2:",
            "mov edx, eax",
            inlateout("rax") address(entry) => _,
            in("rdi") block,
            in("rsi") registers,
            lateout("edx") cause,
            clobber_abi("sysv64"),
        );
        core::mem::transmute::<u32, Cause>(cause)
    }
}

/// The address of a label.
pub fn address(label: unsafe extern "sysv64" fn()) -> usize {
    label as usize
}

//! The real device's way in, through a function that keeps the vDSO's contract. Its ENCLU is `ud2`, whose signal handler
//! plays both the processor and Linux.

use std::arch::{asm, global_asm, naked_asm};
use std::cell::Cell;
use std::mem::offset_of;

use cloister_sgx_abi::linux::Run;
use cloister_sgx_abi::vector;

use super::*;
use crate::{Function, Hardware};

const TCS: usize = 0x2_0000;

global_asm!(
    ".globl like_vdso, like_vdso_exited, like_vdso_faulted, like_vdso_end",
    "like_vdso:",
    "    push rbp",
    "    mov rbp, rsp",
    "    push rbx",
    "    push rbx",
    "    mov eax, ecx",
    "    mov r10, [rbp + 16]",
    "    mov rbx, [r10 + {tcs}]",
    "    ud2",
    "like_vdso_exited:",
    "    mov eax, {EEXIT}",
    "like_vdso_faulted:",
    "    mov r10, [rbp + 16]",
    "    mov [r10 + {function}], eax",
    "    mov [rsp], r10",
    "    call [r10 + {handler}]",
    "    mov rbx, [rbp - 8]",
    "    leave",
    "    ret",
    "like_vdso_end:",
    tcs = const offset_of!(Run, tcs),
    function = const offset_of!(Run, function),
    handler = const offset_of!(Run, user_handler),
    EEXIT = const Leaf::EExit as u32,
);

unsafe extern "C" {
    static like_vdso: u8;
    static like_vdso_exited: u8;
    static like_vdso_faulted: u8;
    static like_vdso_end: u8;
}

/// One entry, during which a signal comes after some number of instructions.
struct Trial<'a> {
    device: &'a Hardware,
    seat: &'a Seat,
    steps: Cell<usize>,
    tells_device: bool,
    has_entered: Cell<bool>,
    /// Once the signal has come, whether that was before the enclave ran.
    was_early: Cell<Option<bool>>,
}

std::thread_local!(static TRIAL: Cell<usize> = const { Cell::new(0) });

/// Linux leaves the alignment check on.
#[unsafe(naked)]
extern "C" fn entry() {
    naked_asm!("push 0", "popfq", "jmp {}", sym handle)
}

extern "C" fn handle(signal: i32, _: *mut libc::siginfo_t, context: &mut libc::ucontext_t) {
    // SAFETY: only a trial raises these signals, and `Registers` is the start of the context's registers.
    let (trial, registers) = unsafe {
        (&*(TRIAL.get() as *const Trial<'_>), &mut *context.uc_mcontext.gregs.as_mut_ptr().cast::<Registers>())
    };
    if signal == libc::SIGILL && registers.rbx != TCS {
        (registers.rip, registers.rdi) = (&raw const like_vdso_faulted as usize, vector::PROTECTION.into());
    } else if signal == libc::SIGILL {
        trial.has_entered.set(true);
        let Registers { rdi, rsi, rdx, r8, r9, rsp, rbp, rflags, .. } = *registers;
        let [rdi, rsi, rdx, r8, r9] = [rdi, rsi, rdx, r8, r9].map(|value| value + 10);
        let (rip, rflags) = (&raw const like_vdso_exited as usize, rflags | Registers::ALIGNMENT_FLAG);
        *registers = Registers { rdi, rsi, rdx, r8, r9, rsp, rbp, rip, rflags, ..Registers::default() };
    } else if trial.steps.replace(trial.steps.get().wrapping_sub(1)) == 0 {
        registers.rflags &= !Registers::TRAP_FLAG;
        trial.was_early.set(Some(!trial.has_entered.get()));
        trial.seat.interrupted.store(true, SeqCst);
        if trial.tells_device {
            // SAFETY: this is the handler of the seat's thread.
            unsafe { trial.device.interrupt(trial.seat, registers) };
        }
    }
}

/// Enters with a signal after each instruction in turn. Counts the times that the enclave ran although the signal came
/// first, and the times that it did not run.
fn interrupt_everywhere(leaf: Leaf, tells_device: bool) -> (usize, usize) {
    for signal in [libc::SIGILL, libc::SIGTRAP] {
        // SAFETY: zeros are a valid action, and the handler takes what `SA_SIGINFO` gives.
        unsafe {
            let action = libc::sigaction {
                sa_sigaction: entry as *const () as usize,
                sa_flags: libc::SA_SIGINFO,
                ..std::mem::zeroed()
            };
            assert_eq!(libc::sigaction(signal, &raw const action, std::ptr::null_mut()), 0);
        }
    }
    let enter = Function(&raw const like_vdso as usize..&raw const like_vdso_end as usize);
    let device =
        &Hardware { file: rustix::fs::memfd_create(c"device", rustix::fs::MemfdFlags::CLOEXEC).unwrap(), enter };
    let (seat, mut missed, mut stopped) = (&Seat::new(TCS), 0, 0);
    for steps in 0.. {
        let trial = Trial {
            device,
            seat,
            steps: steps.into(),
            tells_device,
            has_entered: false.into(),
            was_early: None.into(),
        };
        let mut passed = [1, 2, 3, 4, 5];
        TRIAL.set(&raw const trial as usize);
        seat.interrupted.store(false, SeqCst);
        // SAFETY: the trap flag only raises the signal that `handle` takes, and the seat is ours.
        let (last, flags) = unsafe {
            let flags: usize;
            asm!("pushfq", "or qword ptr [rsp], {}", "popfq", const Registers::TRAP_FLAG);
            let result = device.enter(leaf as u32, &mut passed, seat);
            asm!("pushfq", "mov {}, [rsp]", "and qword ptr [rsp], ~{}", "popfq", out(reg) flags, const Registers::TRAP_FLAG);
            (result.map(|()| Leaf::from_raw((*seat.run.get()).function)), flags)
        };
        assert_eq!(flags & Registers::ALIGNMENT_FLAG, 0);
        if trial.has_entered.get() {
            assert_eq!((last, passed), (Ok(Some(Leaf::EExit)), [11, 12, 13, 14, 15]));
        } else {
            assert_eq!(last, Ok(Some(Leaf::EResume)));
        }
        let Some(was_early) = trial.was_early.get() else { break };
        missed += usize::from(was_early && trial.has_entered.get());
        stopped += usize::from(!trial.has_entered.get());
    }
    (missed, stopped)
}

#[test]
fn no_signal_is_lost_on_the_way_to_eresume() {
    let ((missed_without, _), (missed, stopped)) =
        [false, true].map(|on| interrupt_everywhere(Leaf::EResume, on)).into();
    assert!(missed_without > 0 && stopped > missed_without);
    assert_eq!(missed, 0);
}

#[test]
fn no_signal_spoils_an_eenter() {
    let (early, stopped) = interrupt_everywhere(Leaf::EEnter, true);
    assert!(early > 0 && stopped == 0);
}

#[test]
fn a_function_of_this_machines_vdso_is_found_and_works() {
    // SAFETY: this only reads the auxiliary vector.
    let vdso = usize::try_from(unsafe { libc::getauxval(libc::AT_SYSINFO_EHDR) }).unwrap();
    // SAFETY: that is the vDSO's address.
    let [time, nothing] =
        ["__vdso_time", "__vdso_nothing"].map(|name| unsafe { cloister_bare::vdso::Vdso::at(vdso) }?.find(name));
    let code = time.unwrap();
    assert!(!code.is_empty() && nothing.is_none());
    // SAFETY: both functions have this signature, and take a null pointer.
    unsafe {
        let time: extern "C" fn(*mut i64) -> i64 = std::mem::transmute(code.start);
        let none = std::ptr::null_mut();
        assert!([libc::time(none), time(none), libc::time(none)].is_sorted());
    }
}

//! An enclave with nothing but the runtime, which does one thing that a test asks for.

#![no_std]
#![no_main]

extern crate alloc;

use alloc::boxed::Box;
use alloc::vec;
use alloc::vec::Vec;
use core::arch::asm;
use core::arch::x86_64::__cpuid_count;
use core::hint::black_box;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::SeqCst;
use core::time::Duration;

use cloister_bare::xsave::{AREA_SIZE, Area};
use cloister_enclave::{Application, Event, Exit, Outside, end, exit, fail, nap, thread};
use cloister_hostcall::Untrusted;
use cloister_platform::sync::Mutex;
use cloister_probe::*;
use cloister_sgx_abi::{GprSgx, Leaf, vector};

cloister_enclave::enclave!(Probe);

struct Probe;

static FAULTS: AtomicUsize = AtomicUsize::new(0);

impl Application for Probe {
    fn main(arguments: Untrusted<[usize; 3]>) -> ! {
        match arguments.check(Some).unwrap_or_default() {
            [MODES, ..] => (0..2).for_each(|_| tell(modes())),
            [KEEP, ..] => tell(with_secrets(tell_nothing).into()),
            [LEAK, ..] => tell(with_secrets(leak).into()),
            [FAULT, ..] => {
                // SAFETY: the handler steps over it.
                unsafe { asm!("ud2") };
                tell(FAULTS.load(SeqCst));
            }
            // SAFETY: it faults, which stops the enclave.
            [TRESPASS, 0, _] => unsafe { (tell as *mut u8).write_volatile(0) },
            // SAFETY: as above.
            [TRESPASS, ..] => unsafe { asm!("call {}", in(reg) &raw const FAULTS) },
            [ALLOCATE, ..] => allocate(),
            [HEAP, ..] => (0..2).for_each(|_| use_heap()),
            [STACK, depth, _] => tell(descend(depth)),
            [THREADS, count, _] => (0..2).for_each(|_| tell(contend(count))),
            [CPUID, ..] => tell(__cpuid_count(0xd, 0).ebx as usize),
            _ => fail(format_args!("no such task")),
        }
        end()
    }

    fn event(registers: &mut GprSgx, event: Event) -> bool {
        let is_invalid = event.exception.is_some_and(|exception| exception.vector == vector::INVALID_OPCODE);
        if is_invalid {
            FAULTS.fetch_add(1, SeqCst);
            registers.rip += 2;
        }
        is_invalid
    }
}

fn tell(finding: usize) {
    let _ = exit(Exit::HostCall { missed: finding });
}

/// From the bottom: x87's control word, its status word's exceptions, its tags, MXCSR, and the flags that are modes.
fn modes() -> usize {
    let (mut area, flags): (_, usize);
    area = Area([0; AREA_SIZE]);
    // SAFETY: the area is aligned and large enough.
    unsafe { asm!("fxsave64 [{}]", "pushfq", "pop {}", in(reg) &raw mut area, out(reg) flags) };
    let bytes = [0, 1, 2, 4, 24, 25].map(|at| area.0[at]);
    bytes.iter().rfold((flags & !0x8d5) >> 8, |word, &byte| word << 8 | usize::from(byte))
}

extern "sysv64" fn tell_nothing() {
    tell(0);
}

extern "sysv64" fn leak() {
    // SAFETY: nothing enters again.
    unsafe { asm!("xor ebx, ebx", "enclu", in("eax") Leaf::EExit as u32, options(noreturn)) }
}

/// Calls `action` with the secret in registers of every kind. Says whether those that the runtime keeps for a guest, or
/// for its caller, still have it afterwards.
fn with_secrets(action: extern "sysv64" fn()) -> bool {
    let difference: u64;
    // SAFETY: it keeps to the calling convention, and the runtime needs neither FS nor GS.
    unsafe {
        asm!(
            "push rbx",
            "push rbp",
            ".irp register, rbx, rbp, rcx, rdx, rsi, rdi, r8, r9, r10, r11, r13, r14, r15",
            "    mov \\register, r12",
            ".endr",
            "movq mm3, r12",
            "movq xmm15, r12",
            "vinsertf128 ymm15, ymm15, xmm15, 1",
            "shr rcx, 20",
            "wrfsbase rcx",
            "wrgsbase rcx",
            "call rax",
            "movq rcx, mm3",
            "emms",
            "vextractf128 xmm0, ymm15, 1",
            "movq rdx, xmm0",
            "xor eax, eax",
            ".irp register, rbx, rbp, rcx, rdx, r13, r14, r15",
            "    xor \\register, r12",
            "    or rax, \\register",
            ".endr",
            "shr r12, 20",
            ".irp instruction, rdfsbase, rdgsbase",
            "    \\instruction rcx",
            "    xor rcx, r12",
            "    or rax, rcx",
            ".endr",
            "pop rbp",
            "pop rbx",
            inout("rax") action => difference, inout("r12") SECRET => _, out("r13") _, out("r14") _, out("r15") _,
            clobber_abi("sysv64"),
        );
    }
    difference == 0
}

fn allocate() {
    if let Ok(memory) = Outside::allocate(size_of::<u64>()) {
        memory.word(0).store(SECRET);
        tell(memory.address());
    }
}

fn use_heap() {
    let blocks: Vec<_> = (0..=200_u8).map(|byte| vec![byte; usize::from(byte) * 50]).collect();
    let large = black_box(vec![7_u8; 3 << 20]);
    assert!((0..=200).zip(black_box(blocks)).all(|(byte, block)| block.iter().all(|&it| it == byte)));
    tell(large.as_ptr().addr());
}

#[inline(never)]
fn descend(depth: usize) -> usize {
    let mut frame = [1_u8; 1000];
    black_box(&mut frame);
    if depth == 0 { 0 } else { descend(depth - 1) + usize::from(black_box(&frame)[depth % 1000]) }
}

fn contend(count: usize) -> usize {
    static TOTAL: Mutex<usize> = Mutex::new(0);
    static ENDED: AtomicUsize = AtomicUsize::new(0);
    let mut total = TOTAL.lock();
    *total = 0;
    for _ in 0..count {
        let body = Box::new(|| {
            *TOTAL.lock() += 1;
            ENDED.fetch_add(1, SeqCst);
        });
        if let Err(error) = thread::reserve().and_then(|thread| thread::start(thread, body)) {
            fail(format_args!("no thread: {error}"));
        }
    }
    drop(total);
    while ENDED.compare_exchange(count, 0, SeqCst, SeqCst).is_err() {
        nap(Duration::from_millis(1));
    }
    *TOTAL.lock()
}

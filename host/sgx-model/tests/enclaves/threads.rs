//! EENTER, EEXIT, asynchronous exits and ERESUME.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use crate::rig::*;

const XMM0: usize = 160;
const MXCSR: usize = 24;

fn word<T: FromBytes>(state: &State, at: usize) -> T {
    T::read_from_prefix(&state.extended[at..]).unwrap().0
}

#[test]
fn an_entry_sets_the_bases_and_an_exit_cleans_nothing() {
    let rig = Rig::new();
    rig.load(code!("rdfsbase rdi", "mov rsi, gs:[0]", "wrfsbase rdx", "movq xmm0, rsi", "std"));
    let given = registers!(fs_base: 0x11000, gs_base: 0x22000, rsp: 0x33, rbp: 0x44, r9: 0x55);
    let mut state = rig.state(Leaf::EEnter, TCS, CODE, given);
    let after = rig.enclu(&mut state).unwrap();
    assert_eq!((after.rdi, after.rsi.to_le_bytes(), after.r9, after.r13), (rig.base + DATA, *b"constant", 0x55, 0));
    assert_eq!((after.fs_base, after.gs_base, after.rip, state.registers.rcx), (0x11000, 0x22000, HOST_RIP + 3, AEP));
    assert_eq!((word(&state, XMM0), after.rflags & 0x400), (*b"constant", 0x400));
    assert_eq!((rig.saved().ursp, rig.saved().urbp), (0x33, 0x44));
}

#[test]
fn an_exception_saves_everything_and_shows_nothing() {
    let rig = Rig::new();
    rig.load(code!(
        "movq xmm0, r8",
        "wrgsbase r8",
        "mov rsp, r8",
        "mov rbp, r8",
        "stc",
        "ud2",
        "movq rdx, xmm0",
        "rdgsbase rsi"
    ));
    let given =
        registers!(rax: 1, rbx: 2, rcx: 3, rdx: 4, rsi: 5, rdi: 6, r8: 0x5ec, rsp: 0x33, rbp: 0x44, gs_base: 0x22000);
    let mut state = rig.state(Leaf::EEnter, TCS, CODE, given);
    assert_eq!(rig.enclu(&mut state), Err(Exception::INVALID_OPCODE));
    let synthetic = registers!(rax: 3, rbx: rig.base + TCS, rcx: AEP, rip: AEP, rsp: 0x33, rbp: 0x44, gs_base: 0x22000, rflags: 0x202);
    assert_eq!((state.registers, word(&state, XMM0), word(&state, MXCSR)), (synthetic, 0_u64, 0x1fb0_u32));

    let saved = rig.saved();
    assert_eq!([saved.rax, saved.rbx, saved.rcx, saved.rdx, saved.rsi, saved.rdi], [1, 2, 3, 4, 5, 6]);
    assert_eq!((saved.rsp, saved.fs_base, saved.gs_base, saved.rflags), (0x5ec, rig.base + DATA, 0x5ec, 0x1_0203));
    assert_eq!(rig.read::<u64>(FRAME + XMM0 as u64), 0x5ec);

    // The thread goes on with what its frame holds by then, but for the trap flag.
    rig.write(SAVED, &GprSgx { rip: saved.rip + 2, rdi: 7, rflags: 0x141, ..saved });
    let after = rig.resume(TCS).unwrap();
    assert_eq!((after.rax, after.rdi, after.rdx, after.rsi, after.rflags), (1, 7, 0x5ec, 0x5ec, 0x243));
}

#[test]
fn exceptions_are_reported_as_miscselect_says() {
    let cases = [
        (code!("xor ecx, ecx", "div ecx"), vector::DIVIDE),
        (code!("push 0x40000", "popfq", "mov eax, [rsp + 1]"), vector::ALIGNMENT),
        (code!("push 0", "ldmxcsr [rsp]", "divss xmm0, xmm0"), vector::SIMD),
        (code!("push 0x340", "fldcw [rsp]", "fldz", "fldz", "fdivp", "fwait"), vector::X87),
        (code!("hlt"), vector::PROTECTION),
        (code!("mov [rdi + 9], al"), vector::PAGE),
    ];
    for misc_select in [MiscSelect::EXINFO, MiscSelect::empty()] {
        let rig = Plan::with(|plan| plan.secs.misc_select = misc_select).build();
        for (code, vector) in cases {
            let exception =
                rig.start(code, registers!(rsp: rig.base + DATA + 64, rdi: rig.base + CONSTANT)).unwrap_err();
            let is_hidden = misc_select.is_empty() && matches!(vector, vector::PROTECTION | vector::PAGE);
            assert_eq!((exception.vector, rig.saved().exit_info.vector()), (vector, (!is_hidden).then_some(vector)));
            rig.abandon();
        }
        let told = ExInfo { address: rig.base + CONSTANT + 9, error_code: 7, reserved: 0 };
        assert_eq!(rig.read::<ExInfo>(EXINFO), if misc_select.is_empty() { ExInfo::default() } else { told });
    }
}

#[test]
fn each_exception_takes_a_frame() {
    let rig = Rig::new();
    assert_eq!(rig.resume(TCS), Err(Exception::PROTECTION));
    rig.start(code!("ud2"), GprSgx::default()).unwrap_err();
    assert_eq!(rig.enter(TCS, CODE + 2, GprSgx::default()).unwrap().r13, 1);
    assert_eq!(rig.enter(TCS, CODE, GprSgx::default()), Err(Exception::INVALID_OPCODE));
    assert_eq!(rig.enter(TCS, CODE + 2, GprSgx::default()), Err(Exception::PROTECTION));
    rig.load(code!("nop", "nop"));
    assert_eq!([rig.resume(TCS).unwrap().r13, rig.resume(TCS).unwrap().r13], [1, 0]);
    assert_eq!(rig.resume(TCS), Err(Exception::PROTECTION));
}

#[test]
fn eresume_checks_the_frame() {
    let rig = Rig::new();
    rig.start(code!("ud2"), GprSgx::default()).unwrap_err();
    rig.load(code!("nop", "nop"));
    // A bit of MXCSR, a component outside XFRM, the compact format, and the tops of `rip` and of FS's base.
    for (at, byte) in [(FRAME + 27, 1_u8), (FRAME + 512, 7), (FRAME + 527, 0x80), (SAVED + 143, 1), (SAVED + 175, 1)] {
        let good: u8 = rig.read(at);
        rig.write(at, &byte);
        assert_eq!(rig.resume(TCS), Err(Exception::PROTECTION), "at {at:#x}");
        rig.write(at, &good);
    }
    rig.resume(TCS).unwrap();
}

#[test]
fn eresume_takes_the_users_flags_from_the_frame() {
    let rig = Rig::new();
    for (saved, resumed) in [(u64::MAX, 0x24_4ed7), (0, 0x202)] {
        rig.start(code!("ud2", "pushfq", "pop rax"), registers!(rsp: rig.base + DATA + 64)).unwrap_err();
        rig.write(SAVED, &GprSgx { rip: rig.saved().rip + 2, rflags: saved, ..rig.saved() });
        assert_eq!(rig.resume(TCS).unwrap().rax, resumed);
    }
}

#[test]
fn eresume_keeps_the_stack_that_eenter_saved() {
    let rig = Rig::new();
    rig.start(code!("ud2"), registers!(rsp: 0x33)).unwrap_err();
    let mut state = rig.state(Leaf::EResume, TCS, 0, registers!(rsp: 0x44));
    assert_eq!((rig.enclu(&mut state), state.registers.rsp), (Err(Exception::INVALID_OPCODE), 0x33));
}

#[test]
fn eenter_checks_the_tcs() {
    let enter = |change: fn(&mut Tcs)| {
        let rig = Plan::with(|plan| change(plan.tcs())).build();
        rig.start(&[], GprSgx::default()).map(drop).map_err(|fault| (fault.vector, fault.address % SIZE))
    };
    let refused = Err((vector::PROTECTION, 0));
    assert_eq!(enter(|_| ()), Ok(()));
    assert_eq!(enter(|tcs| tcs.nssa = 0), refused);
    assert_eq!(enter(|tcs| tcs.ossa += 64), refused);
    assert_eq!(enter(|tcs| tcs.ofs_base += 64), refused);
    assert_eq!(enter(|tcs| tcs.ogs_base = 1 << 50), refused);
    assert_eq!(enter(|tcs| tcs.oentry = 1 << 50), refused);
    assert_eq!(enter(|tcs| tcs.oentry = SIZE), refused);
    assert_eq!(enter(|tcs| tcs.flags = TcsFlags::AEX_NOTIFY), refused);
    assert_eq!(enter(|tcs| tcs.ossa = CONSTANT), Err((vector::PAGE, CONSTANT)));
    assert_eq!(enter(|tcs| tcs.ossa = FREE), Err((vector::PAGE, FREE)));

    let rig = Rig::new();
    assert_eq!(rig.enter(TCS + 8, CODE, GprSgx::default()), Err(Exception::PROTECTION));
    assert_eq!(rig.enter(DATA, CODE, GprSgx::default()), fault(rig.base + DATA, PageFlags::W, EPCM));
    assert_eq!(rig.run(code!("bts rbx, 60", "mov eax, 4", "enclu"), GprSgx::default()), Err(Exception::PROTECTION));
}

#[test]
fn the_vector_registers_in_xfrm_are_saved() {
    if !is_x86_feature_detected!("avx") {
        return eprintln!("skipped: this processor has no AVX");
    }
    let rig = Plan::with(|plan| plan.secs.attributes.xfrm = 7).build();
    rig.load(code!("vbroadcastsd ymm0, qword ptr gs:[0]", "ud2", "vextractf128 xmm1, ymm0, 1", "vmovq rax, xmm1"));
    let mut state = rig.state(Leaf::EEnter, TCS, CODE, GprSgx::default());
    rig.enclu(&mut state).unwrap_err();
    assert_eq!((word(&state, 576), rig.read(FRAME + 576)), (0_u64, *b"constant"));
    rig.write(SAVED, &GprSgx { rip: rig.saved().rip + 2, ..rig.saved() });
    assert_eq!(rig.resume(TCS).unwrap().rax.to_le_bytes(), *b"constant");
}

fn wait_until(condition: impl Fn() -> bool) {
    while !condition() {
        thread::sleep(Duration::from_millis(1));
    }
}

/// Does `meanwhile` while the thread spins inside, with 0x5ec in `xmm0`. Gives the thread's ending.
fn while_inside(rig: &Rig, seat: &Seat, meanwhile: impl FnOnce()) -> Ending {
    let flag = unsafe { AtomicU64::from_ptr(rig.outside as *mut u64) };
    rig.load(code!("movq xmm0, rsi", "inc qword ptr [rdi]", "2: cmp qword ptr [rdi], 0", "jne 2b", "movq rsi, xmm0"));
    let (mut state, seat) =
        (rig.state(Leaf::EEnter, TCS, CODE, registers!(rdi: rig.outside, rsi: 0x5ec)), address(seat));
    thread::scope(|scope| {
        let inside = scope.spawn(|| rig.model.enclu(&mut state, unsafe { &*(seat as *const Seat) }).unwrap());
        wait_until(|| flag.load(SeqCst) == 1);
        meanwhile();
        flag.store(0, SeqCst);
        inside.join().unwrap()
    })
}

#[test]
fn a_tcs_takes_one_thread_at_a_time() {
    let rig = Rig::new();
    let second = || assert_eq!(rig.enter(TCS, CODE, GprSgx::default()), Err(Exception::PROTECTION));
    assert_eq!(while_inside(&rig, &Seat::default(), second), Ending::Exited);
    rig.run(&[], GprSgx::default()).unwrap();
}

#[test]
fn the_host_can_interrupt_a_thread() {
    let (rig, seat) = (Rig::new(), Seat::default());
    let ending = while_inside(&rig, &seat, || {
        seat.interrupted.store(true, SeqCst);
        unsafe { rig.model.interrupt(&seat, &mut Default::default()) };
        wait_until(|| rig.counters.asynchronous_exits.load(SeqCst) == 1);
    });
    assert_eq!((ending, rig.saved().exit_info), (Ending::Interrupted, ExitInfo::default()));
    let mut state = rig.state(Leaf::EResume, TCS, 0, GprSgx::default());
    assert_eq!(rig.model.enclu(&mut state, &seat), Ok(Ending::Interrupted));
    assert_eq!(rig.resume(TCS).unwrap().rsi, 0x5ec);
}

#[test]
fn interrupts_that_only_linux_sees_overwrite_the_frame() {
    let (ticking, tracked) = (Plan::with(|plan| plan.settings.tick = 200).build(), Rig::new());
    for (rig, is_tracked) in [(ticking, false), (tracked, true)] {
        let ending = while_inside(&rig, &Seat::default(), || {
            let before = rig.counters.resumes.load(SeqCst);
            if is_tracked {
                rig.restrict(CONSTANT, PageFlags::R).unwrap();
            }
            wait_until(|| rig.counters.resumes.load(SeqCst) > before);
        });
        assert_eq!((ending, rig.saved().rsi), (Ending::Exited, 0x5ec));
    }
}

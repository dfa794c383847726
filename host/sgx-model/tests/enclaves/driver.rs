//! Mappings, the vDSO, and the model's own life.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use cloister_sgx_model::Costs;

use crate::rig::*;

#[test]
fn a_mapping_cannot_allow_more_than_a_page_was_added_with() {
    let rig = Rig::new();
    for map in [Rig::mmap, Rig::mprotect] {
        assert_eq!(map(&rig, CONSTANT..CONSTANT + PAGE, PageFlags::RW), Err(Errno::EACCES));
        assert_eq!(map(&rig, 0..SIZE, PageFlags::RWX), Err(Errno::EACCES));
        assert_eq!(map(&rig, TCS..TCS + PAGE, PageFlags::RWX), Err(Errno::EACCES));
        assert_eq!(map(&rig, CONSTANT..CONSTANT + PAGE, PageFlags::R), Ok(()));
    }
    assert_eq!(rig.mmap(FREE..SIZE + PAGE, PageFlags::R), Err(Errno::EACCES));
    assert_eq!(rig.mprotect(FREE..SIZE + PAGE, PageFlags::R), Err(Errno::ENOMEM));
    assert_eq!(rig.read::<[u8; 8]>(CONSTANT), *b"constant");
}

#[test]
fn a_page_under_an_earlier_mapping_that_allows_more_faults() {
    let rig = Plan::default().load();
    let page = Page::new(FREE, PageType::Regular, PageFlags::R, &[]);
    rig.add(&page).unwrap();
    rig.init(&Plan::with(|plan| plan.pages.push(page)).signed()).unwrap();
    assert_eq!(rig.touch(FREE, PageFlags::R), fault(rig.base + FREE, PageFlags::R, ABSENT));
    rig.mprotect(FREE..FREE + PAGE, PageFlags::R).unwrap();
    assert_eq!(rig.touch(FREE, PageFlags::R), Ok(()));
}

#[test]
fn an_unknown_request_is_refused() {
    let rig = Rig::new();
    assert_eq!(unsafe { rig.model.ioctl(0x4008_a40f, (&raw mut *Box::new(0_u64)).cast()) }, Err(Errno::ENOTTY));
}

#[test]
fn requests_may_not_overlap() {
    let (rig, has_met) = (Rig::new(), AtomicBool::new(false));
    let ask = || {
        while !has_met.load(Relaxed) {
            if let Err(error) = rig.restrict(CONSTANT, PageFlags::R) {
                has_met.store(true, Relaxed);
                assert_eq!(error, Errno::EBUSY);
            }
        }
    };
    std::thread::scope(|scope| drop([scope.spawn(ask), scope.spawn(ask)]));
    assert_eq!(rig.restrict(CONSTANT, PageFlags::R), Ok(()));
}

/// An enclave whose entry is `code`.
fn entered_at(code: &[u8]) -> (Rig, Seat) {
    let rig = Plan::with(|plan| plan.tcs().oentry = CODE).build();
    rig.write(CODE, code);
    let mut seat = Seat::default();
    seat.run.get_mut().tcs = rig.base + TCS;
    (rig, seat)
}

#[test]
fn the_vdso_passes_five_registers() {
    let (rig, mut seat) =
        entered_at(code!("inc rdi", "inc rsi", "inc rdx", "inc r8", "inc r9", "mov rbx, rcx", "mov eax, 4", "enclu"));
    let mut passed = [10, 20, 30, 40, 50];
    assert_eq!(unsafe { rig.model.enter(Leaf::EEnter as u32, &mut passed, &seat) }, Ok(()));
    assert_eq!((passed, seat.run.get_mut().function), ([11, 21, 31, 41, 51], Leaf::EExit as u32));
    assert_eq!(unsafe { rig.model.enter(Leaf::EExit as u32, &mut passed, &seat) }, Err(Errno::EINVAL));
    seat.run.get_mut().reserved[215] = 1;
    assert_eq!(unsafe { rig.model.enter(Leaf::EEnter as u32, &mut passed, &seat) }, Err(Errno::EINVAL));
}

#[test]
fn the_vdso_reports_exceptions_with_their_leaf() {
    let (rig, mut seat) = entered_at(code!("mov [rdi], al"));
    let mut enter = || {
        let mut passed = [(rig.base + CONSTANT + 5) as usize; 5];
        unsafe { rig.model.enter(Leaf::EEnter as u32, &mut passed, &seat) }.unwrap();
        let run = seat.run.get_mut();
        (Leaf::from_raw(run.function).unwrap(), run.exception_vector, run.exception_error_code, run.exception_addr)
    };
    for _ in 0..2 {
        assert_eq!(enter(), (Leaf::EResume, 14, 7, rig.base + CONSTANT));
    }
    assert_eq!(enter(), (Leaf::EEnter, 13, 0, 0));
}

#[test]
fn the_vdso_needs_its_stack_and_its_return_address() {
    for mistake in [code!("inc rbp"), code!("dec rsp"), code!("inc rcx")] {
        let (rig, seat) = entered_at(&[mistake, code!("mov rbx, rcx", "mov eax, 4", "enclu")].concat());
        assert_eq!(unsafe { rig.model.enter(Leaf::EEnter as u32, &mut [0; 5], &seat) }, Err(Errno::EFAULT));
    }
}

#[test]
fn calls_fail_once_the_processor_is_gone() {
    let (closed, killed) = (Rig::new(), Rig::new());
    closed.model.close();
    assert_eq!(unsafe { libc::kill(killed.model.process_id().cast_signed(), libc::SIGKILL) }, 0);
    for rig in [closed, killed] {
        let mut state = rig.state(Leaf::EEnter, TCS, CODE, GprSgx::default());
        assert_eq!(rig.model.enclu(&mut state, &Seat::default()), Err(Errno::EIO));
        assert_eq!(rig.remove(FREE), Err(Errno::EIO));
        assert!(!std::fs::exists(format!("/proc/{}", rig.model.process_id())).unwrap());
    }
}

#[test]
fn transitions_are_counted() {
    let rig = Rig::new();
    rig.write(DATA, &SecInfo::new(PageType::Regular, PageFlags::RW | PageFlags::PENDING));
    rig.load(code!("enclu"));
    let counts = || rig.counters.named().map(|(_, count)| count.load(Relaxed));
    assert_eq!(counts(), [2, 2, 0, 0, 0, 0]);
    rig.enter(TCS, CODE, registers!(rax: Leaf::EAccept as u64, rbx: rig.base + DATA, rcx: rig.base + FREE)).unwrap();
    assert_eq!(counts(), [3, 3, 1, 1, 1, 1]);
    let times = [TCS, DATA].map(|page| rig.model.time_elsewhere((rig.base + page).try_into().unwrap()));
    assert_eq!(times.map(|time| time.is_zero()), [false, true]);
}

#[test]
fn transitions_take_at_least_their_cost() {
    let costs = Costs { entry: 10_000_000, exit: 20_000_000, asynchronous_exit: 40_000_000 };
    let rig = Plan::with(|plan| plan.settings.costs = costs).build();
    let start = Instant::now();
    rig.load(code!("ud2"));
    assert!(start.elapsed() >= Duration::from_millis(30));
    rig.enter(TCS, CODE, GprSgx::default()).unwrap_err();
    assert!(start.elapsed() >= Duration::from_millis(80));
}

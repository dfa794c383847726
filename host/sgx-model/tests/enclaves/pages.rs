//! SGX2: pages that come, change and go.

use PageType::{Regular, Trim};
use cloister_sgx_abi::linux::{ModifyTypes, RemovePages, RestrictPermissions};

use std::sync::atomic::Ordering::SeqCst;

use crate::rig::*;

const MISMATCH: Result<u64, Exception> = Ok(ErrorCode::PageAttributesMismatch as u64);
const FRESH: PageFlags = PageFlags::RW.union(PageFlags::PENDING);

fn extend(rig: &Rig, page: u64, flags: PageFlags) -> Result<u64, Exception> {
    rig.page_leaf(Leaf::EModPe, SecInfo::new(Regular, flags), page, 0)
}

#[test]
fn a_new_page_is_useless_until_it_is_accepted_once() {
    let rig = Rig::new();
    assert_eq!(rig.touch(FREE, PageFlags::R), fault(rig.base + FREE, PageFlags::R, EPCM));
    assert_eq!(extend(&rig, FREE, PageFlags::X), fault(rig.base + FREE, PageFlags::R, EPCM));
    assert_eq!(rig.accept(FREE, Regular, PageFlags::RWX | PageFlags::PENDING), MISMATCH);
    assert_eq!(rig.accept(FREE, Regular, PageFlags::RW | PageFlags::PR), MISMATCH);
    assert_eq!(rig.accept(FREE, Trim, PageFlags::MODIFIED), MISMATCH);
    assert_eq!(rig.accept(FREE, Regular, FRESH), Ok(0));
    assert_eq!(rig.accept(FREE, Regular, FRESH), MISMATCH);
    assert_eq!(rig.touch(FREE, PageFlags::W), Ok(()));
    assert_eq!(rig.touch(FREE, PageFlags::X), fault(rig.base + FREE, PageFlags::X, EPCM));
}

#[test]
fn linux_adds_a_page_only_where_a_mapping_allows_the_access() {
    let rig = Rig::new();
    rig.mprotect(FREE..FREE + PAGE, NONE).unwrap();
    assert_eq!(rig.accept(FREE, Regular, FRESH), fault(rig.base + FREE, PageFlags::R, ABSENT));
    rig.mprotect(FREE..FREE + PAGE, PageFlags::R).unwrap();
    assert_eq!(rig.touch(FREE, PageFlags::W), fault(rig.base + FREE, PageFlags::W, ABSENT));
    rig.grow(FREE);
}

#[test]
fn eaccept_checks_its_operands() {
    let rig = Rig::new();
    for (kind, flags) in
        [(Regular, PageFlags::RW), (Regular, FRESH | PageFlags::MODIFIED), (Trim, NONE), (PageType::Secs, FRESH)]
    {
        assert_eq!(rig.accept(FREE, kind, flags), GP);
    }
    assert_eq!(rig.page_leaf(Leaf::EAccept, SecInfo { reserved: [1; _], ..SecInfo::new(Regular, FRESH) }, FREE, 0), GP);
    assert_eq!(rig.accept(FREE + 64, Regular, FRESH), GP);
    assert_eq!(rig.accept(SIZE, Regular, FRESH), GP);
    assert_eq!(rig.leaf(Leaf::EAccept, [DATA + 32, FREE, 0]), GP);
    assert_eq!(rig.leaf(Leaf::EAccept, [rig.outside.wrapping_sub(rig.base), FREE, 0]), GP);
    assert_eq!(rig.leaf(Leaf::EAccept, [TCS, FREE, 0]), fault(rig.base + TCS, PageFlags::R, EPCM));
    assert_eq!(rig.leaf(Leaf::EAccept, [DATA, FREE, 0]), Ok(0));
}

#[test]
fn eacceptcopy_fills_a_new_page() {
    let rig = Rig::new();
    let copy = |kind, flags, to, from| rig.page_leaf(Leaf::EAcceptCopy, SecInfo::new(kind, flags), to, from);
    assert_eq!(copy(Regular, PageFlags::W, FREE, CONSTANT), GP);
    assert_eq!(copy(PageType::Tcs, NONE, FREE, CONSTANT), GP);
    assert_eq!(copy(Regular, PageFlags::R, FREE, CONSTANT + 64), GP);
    assert_eq!(copy(Regular, PageFlags::R, FREE, rig.outside.wrapping_sub(rig.base)), GP);
    assert_eq!(copy(Regular, PageFlags::R, FREE, TCS), fault(rig.base + TCS, PageFlags::R, EPCM));
    assert_eq!(copy(Regular, PageFlags::R, FREE, CONSTANT), Ok(0));
    assert_eq!(copy(Regular, PageFlags::R, FREE, DATA), MISMATCH);
    assert_eq!(rig.read::<[u8; 8]>(FREE), *b"constant");
    assert_eq!(rig.touch(FREE, PageFlags::W), fault(rig.base + FREE, PageFlags::W, EPCM));
}

#[test]
fn the_enclave_extends_permissions_and_the_host_restricts_them() {
    let rig = Rig::new();
    rig.grow(FREE);
    rig.write(FREE, code!("jmp rsi"));
    assert_eq!(extend(&rig, FREE, PageFlags::X), Ok(0));
    assert_eq!(rig.touch(FREE, PageFlags::X), Ok(()));
    // It never takes any away.
    assert_eq!(rig.touch(FREE + 8, PageFlags::W), Ok(()));
    assert_eq!(rig.accept(FREE, Regular, PageFlags::RX | PageFlags::PR), MISMATCH);

    rig.restrict(FREE, PageFlags::RX).unwrap();
    assert_eq!(rig.touch(FREE + 8, PageFlags::W), fault(rig.base + FREE, PageFlags::W, EPCM));
    assert_eq!(rig.accept(FREE, Regular, PageFlags::R | PageFlags::PR), MISMATCH);
    assert_eq!(rig.accept(FREE, Regular, PageFlags::RX | PageFlags::PR), Ok(0));
    assert_eq!(rig.touch(FREE, PageFlags::X), Ok(()));

    rig.restrict(FREE, NONE).unwrap();
    rig.restrict(FREE, PageFlags::RWX).unwrap();
    assert_eq!(rig.accept(FREE, Regular, PageFlags::PR), Ok(0));
    assert_eq!(rig.touch(FREE, PageFlags::R), fault(rig.base + FREE, PageFlags::R, EPCM));
    assert_eq!(extend(&rig, FREE, PageFlags::W), GP);
    assert_eq!(extend(&rig, FREE, PageFlags::RW), Ok(0));
    assert_eq!(rig.read::<[u8; 2]>(FREE), code!("jmp rsi"));
}

#[test]
fn a_page_is_removed_only_after_the_enclave_has_given_it_up() {
    let rig = Rig::new();
    rig.grow(FREE);
    rig.write(FREE, &1_u8);
    assert_eq!(rig.remove(FREE), Err(Errno::EPERM));
    rig.retype(FREE, Trim).unwrap();
    assert_eq!(rig.touch(FREE, PageFlags::R), fault(rig.base + FREE, PageFlags::R, EPCM));
    assert_eq!(rig.remove(FREE), Err(Errno::EPERM));
    assert_eq!(rig.accept(FREE, Trim, PageFlags::MODIFIED), Ok(0));
    assert_eq!(rig.accept(FREE, Regular, FRESH), MISMATCH);
    assert_eq!(rig.remove(FREE), Ok(()));
    assert_eq!(rig.remove(FREE), Err(Errno::EFAULT));
    rig.grow(FREE);
    assert_eq!(rig.read::<u8>(FREE), 0);
}

#[test]
fn a_request_stops_at_the_first_page_that_cannot_change() {
    let rig = Rig::new();
    rig.grow(FREE);
    rig.touch(FREE + PAGE, PageFlags::R).unwrap_err();
    let (offset, length, refused) = (FREE, 2 * PAGE, (Err(Errno::EFAULT), PAGE, ErrorCode::PageNotModifiable as u64));
    let mut restrict = RestrictPermissions { offset, length, permissions: 1, result: 0, count: 0 };
    assert_eq!((rig.ioctl(&mut restrict), restrict.count, restrict.result), refused);
    assert_eq!(rig.ioctl(&mut restrict), Err(Errno::EINVAL));
    let mut modify = ModifyTypes { offset, length, page_type: Trim as u64, result: 0, count: 0 };
    assert_eq!((rig.ioctl(&mut modify), modify.count, modify.result), refused);
    assert_eq!(rig.ioctl(&mut modify), Err(Errno::EINVAL));
    assert_eq!(rig.accept(FREE, Trim, PageFlags::MODIFIED), Ok(0));
    let mut remove = RemovePages { offset, length, count: 0 };
    assert_eq!((rig.ioctl(&mut remove), remove.count), (Err(Errno::EPERM), PAGE));
    assert_eq!(rig.ioctl(&mut remove), Err(Errno::EINVAL));
}

#[test]
fn linux_checks_requests_to_change_pages() {
    assert_eq!(Plan::default().load().restrict(DATA, PageFlags::R), Err(Errno::EINVAL));
    let rig = Rig::new();
    assert_eq!(rig.restrict(FREE, PageFlags::R), Err(Errno::EFAULT));
    assert_eq!(rig.restrict(SIZE, PageFlags::R), Err(Errno::EINVAL));
    assert_eq!(rig.restrict(DATA, PageFlags::W), Err(Errno::EINVAL));
    assert_eq!(rig.restrict(DATA, PageFlags::PR), Err(Errno::EINVAL));
    assert_eq!(rig.restrict(TCS, PageFlags::R), Err(Errno::EINVAL));
    assert_eq!(rig.retype(DATA, Regular), Err(Errno::EINVAL));
    assert_eq!(rig.retype(TCS, PageType::Tcs), Err(Errno::EINVAL));
    assert_eq!(rig.retype(CONSTANT, PageType::Tcs), Err(Errno::EPERM));
    assert_eq!(rig.restrict(DATA, PageFlags::R), Ok(()));
}

/// Has the host turn a page that holds `contents` into a TCS, whose frames follow it.
fn propose_tcs(contents: Tcs) -> Rig {
    let rig = Rig::new();
    (0..3).for_each(|page| rig.grow(FREE + page * PAGE));
    rig.write(FREE, &contents);
    rig.retype(FREE, PageType::Tcs).unwrap();
    rig.load(&[]);
    rig
}

#[test]
fn a_new_thread_runs_from_its_acceptance_to_its_trimming() {
    let rig = propose_tcs(tcs(FREE));
    let enter = || rig.enter(FREE, CODE, GprSgx::default()).map(drop);
    // Linux no longer maps the page where execution is allowed.
    assert_eq!(rig.accept(FREE, PageType::Tcs, PageFlags::MODIFIED), fault(rig.base + FREE, PageFlags::R, ABSENT));
    rig.mprotect(FREE..FREE + PAGE, PageFlags::RW).unwrap();
    assert_eq!(enter(), fault(rig.base + FREE, PageFlags::W, EPCM));
    assert_eq!(rig.accept(FREE, PageType::Tcs, PageFlags::MODIFIED), Ok(0));
    assert_eq!(enter(), Ok(()));
    rig.retype(FREE, Trim).unwrap();
    assert_eq!(enter(), fault(rig.base + FREE, PageFlags::W, EPCM));
}

#[test]
fn a_new_tcs_must_be_clean() {
    let good = tcs(FREE);
    let opted_in = Tcs { flags: TcsFlags::DEBUG_OPT_IN, ..good };
    for bad in [
        opted_in,
        Tcs { cssa: 2, ..good },
        Tcs { aep: 1, ..good },
        Tcs { state: 1, ..good },
        Tcs { reserved: [1; _], ..good },
    ] {
        let rig = propose_tcs(bad);
        rig.mprotect(FREE..FREE + PAGE, PageFlags::RW).unwrap();
        assert_eq!(rig.accept(FREE, PageType::Tcs, PageFlags::MODIFIED), GP);
    }
}

#[test]
fn a_thread_can_lose_the_race_to_add_a_page() {
    let rig = Plan::with(|plan| plan.settings.tick = 100_000).build();
    (0..7).for_each(|page| rig.grow(FREE + page * PAGE));
    let last = FREE + 7 * PAGE;
    let lost = rig.accept(last, PageType::Regular, PageFlags::RW | PageFlags::PENDING);
    assert_eq!(lost, fault(rig.base + last, PageFlags::R, ABSENT));
    rig.grow(last);
}

#[test]
fn a_page_that_is_removed_under_a_thread_can_stay_mapped() {
    let rig = Plan::with(|plan| plan.settings.tick = 100_000).build();
    rig.grow(FREE);
    rig.retype(FREE, PageType::Trim).unwrap();
    assert_eq!(rig.accept(FREE, PageType::Trim, PageFlags::MODIFIED), Ok(0));
    let flag = unsafe { std::sync::atomic::AtomicU8::from_ptr(rig.outside as *mut u8) };
    std::thread::scope(|scope| {
        let spin = code!("mov byte ptr [rdi], 1", "2:", "pause", "cmp byte ptr [rdi], 1", "je 2b");
        scope.spawn(|| rig.run(spin, registers!(rdi: rig.outside)).unwrap());
        while flag.load(SeqCst) == 0 {
            std::thread::yield_now();
        }
        let removed = rig.remove(FREE);
        flag.store(0, SeqCst);
        removed.unwrap();
    });
    rig.mprotect(FREE..FREE + PAGE, PageFlags::RWX).unwrap();
    let stuck = rig.accept(FREE, PageType::Regular, PageFlags::RW | PageFlags::PENDING);
    assert_eq!(stuck, fault(rig.base + FREE, PageFlags::R, EPCM));
    rig.mmap(FREE..FREE + PAGE, PageFlags::RWX).unwrap();
    rig.grow(FREE);
}

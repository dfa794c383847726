//! Building an enclave and changing its pages, on a Linux that is busy.

use cloister_abi::linux::general::{PROT_EXEC, PROT_NONE, PROT_READ, PROT_WRITE};
use cloister_sgx_abi::linux::{Create, Init};

use super::*;
use crate::Step;
use crate::enclave::MOST_REMAPS;

#[test]
fn signals_neither_repeat_nor_skip_a_page_of_the_build() {
    let actor = Actor::default();
    let (whole, cut) = ((SIZE, Ok(())), (0, Err(Errno::EINTR)));
    actor.script().stumbles = [whole, whole, cut, (1, Ok(())), whole, cut].into();
    actor.build().unwrap();
    let (code, all) = (SIZE - 0x4000, PROT_READ | PROT_WRITE | PROT_EXEC);
    let expected = [
        Deed::Request(Create::NUMBER, 0..0),
        Deed::Request(AddPages::NUMBER, 0x2_0000..0x2_1000),
        Deed::Request(AddPages::NUMBER, code..code),
        Deed::Request(AddPages::NUMBER, code..code + PAGE_SIZE),
        Deed::Request(AddPages::NUMBER, code + PAGE_SIZE..SIZE),
        Deed::Request(Init::NUMBER, 0..0),
        Deed::Request(Init::NUMBER, 0..0),
        Deed::Protect(0x1_0000..SIZE, PROT_NONE),
        Deed::Protect(0x1_0000..0x2_0000, all),
        Deed::Protect(0x2_0000..0x2_1000, PROT_READ | PROT_WRITE),
        Deed::Protect(0x2_1000..code, all),
        Deed::Protect(code..SIZE, PROT_READ | PROT_EXEC),
    ];
    assert_eq!(actor.take_deeds(), expected);
}

#[test]
fn a_build_that_fails_names_its_step() {
    for (successes, step) in [(0, Step::Create), (2, Step::Add), (3, Step::Init)] {
        let actor = Actor::default();
        actor.script().stumbles =
            std::iter::repeat_n((SIZE, Ok(())), successes).chain([(0, Err(Errno::EPERM))]).collect();
        assert_eq!(actor.build().err(), Some(Error::Build { step, error: Errno::EPERM }));
    }
}

#[test]
fn a_change_goes_on_from_a_page_that_linux_was_writing_out() {
    let actor = Actor::default();
    let (enclave, range) = (actor.build().unwrap(), || 0x3_0000..0x3_4000);
    let changes: [(u32, &dyn Fn() -> _); 3] = [
        (RestrictPermissions::NUMBER, &|| enclave.restrict(range(), 1)),
        (ModifyTypes::NUMBER, &|| enclave.retype(range(), PageType::Trim)),
        (RemovePages::NUMBER, &|| enclave.remove(range())),
    ];
    for (number, change) in changes {
        actor.take_deeds();
        actor.script().stumbles = [(1, Err(Errno::EAGAIN)), (2, Err(Errno::EBUSY))].into();
        assert_eq!(change(), Ok(()));
        let done = [0x3_0000..0x3_1000, 0x3_1000..0x3_3000, 0x3_3000..0x3_4000];
        assert_eq!(actor.take_deeds(), done.map(|range| Deed::Request(number, range)));

        actor.script().stumbles = [(1, Err(Errno::EFAULT))].into();
        assert_eq!(change(), Err(Errno::EFAULT));
    }
}

#[test]
fn pages_that_a_thread_could_have_touched_are_mapped_afresh() {
    let actor = Actor::default();
    let (enclave, page, all) = (actor.build().unwrap(), || 0x1_1000..0x1_2000, PROT_READ | PROT_WRITE | PROT_EXEC);
    let remove = || enclave.remove(page()).map(|()| actor.take_deeds().pop().unwrap()).unwrap();
    assert_eq!(remove(), Deed::Request(RemovePages::NUMBER, page()));
    enclave.arrivals.fetch_add(1, SeqCst);
    assert!((1..MOST_REMAPS).all(|_| remove() == Deed::Protect(page(), all)));
    assert_eq!(remove(), Deed::Protect(0x1_0000..0x2_0000, all));
}

#[test]
fn a_new_tcs_is_no_longer_mapped_for_execution() {
    let actor = Actor::default();
    let (enclave, page) = (actor.build().unwrap(), || 0x3_0000..0x3_1000);
    actor.take_deeds();
    enclave.retype(page(), PageType::Tcs).unwrap();
    let expected = [Deed::Protect(page(), PROT_READ | PROT_WRITE), Deed::Request(ModifyTypes::NUMBER, page())];
    assert_eq!(actor.take_deeds(), expected);
}

#[test]
fn pages_outside_the_enclave_are_left_alone() {
    let actor = Actor::default();
    let enclave = actor.build().unwrap();
    actor.take_deeds();
    for range in [SIZE..SIZE + PAGE_SIZE, 0x3_0001..0x3_1000] {
        assert_eq!(enclave.retype(range, PageType::Tcs), Err(Errno::EINVAL));
    }
    assert_eq!(actor.take_deeds(), []);
}

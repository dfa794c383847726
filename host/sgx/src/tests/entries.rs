//! The order of entries after exceptions and interrupts.

use cloister_enclave_abi::Entry;

use super::*;

const FIRST: Deed = Deed::Enter(Leaf::EEnter, [Entry::RETURN, 7]);
const RESUME: Deed = Deed::Enter(Leaf::EResume, [0; 2]);
const HANDLED: Ending = Ending::Exit(Exit::Resume);
const DONE: Ending = Ending::Exit(Exit::EndThread);

fn event(vector: Option<usize>) -> Deed {
    Deed::Enter(Leaf::EEnter, [Entry::EVENT, vector.unwrap_or(usize::MAX)])
}

/// Makes one call, whose entries end in these ways.
fn call(endings: &[Ending], prepare: fn(&Enclave, &Seat)) -> (Result<Exit, Error>, Vec<Deed>) {
    let (actor, seat) = (Actor::default(), Seat::new(0x2_0000));
    let enclave = actor.build().unwrap();
    actor.take_deeds();
    actor.script().endings.extend(endings);
    prepare(&enclave, &seat);
    // SAFETY: the seat is ours, and there is no enclave.
    let result = unsafe { enclave.call(&seat, Entry::Return { result: 7 }, |vector| vector) };
    assert!(actor.script().depths.array_windows().all(|[one, next]| one == next), "ERESUME needs the stack of EENTER");
    (result, actor.take_deeds())
}

#[test]
fn an_exception_is_reported_and_then_the_thread_resumes() {
    let expected = vec![FIRST, event(Some(6)), RESUME, event(None), RESUME];
    let endings = [Ending::Exception(6), HANDLED, Ending::Interrupt, HANDLED, DONE];
    assert_eq!(call(&endings, |_, _| ()), (Ok(Exit::EndThread), expected));
}

#[test]
fn a_page_that_linux_failed_to_add_is_tried_once_more() {
    let deeds = |endings: &[Ending]| call(endings, |_, _| ()).1;
    let [one, other, null] = [0x3_0000, 0x3_1000, 0].map(|page| Ending::PageFault(page, PageFault::USER));
    let refused = Ending::PageFault(0x3_0000, PageFault::PRESENT | PageFault::SGX);
    assert_eq!(deeds(&[one, other, DONE]), [FIRST, RESUME, RESUME]);
    assert_eq!(deeds(&[one, one, HANDLED, DONE]), [FIRST, RESUME, event(Some(14)), RESUME]);
    assert_eq!(deeds(&[refused, one, HANDLED, DONE]), [FIRST, event(Some(14)), RESUME, RESUME]);
    assert_eq!(deeds(&[null, HANDLED, DONE]), [FIRST, event(Some(14)), RESUME]);
}

#[test]
fn an_event_that_is_interrupted_is_finished_and_then_repeated() {
    let endings = [Ending::Exception(14), Ending::Interrupt, Ending::Interrupt, HANDLED, HANDLED, DONE];
    let expected = vec![FIRST, event(Some(14)), RESUME, RESUME, event(None), RESUME];
    assert_eq!(call(&endings, |_, _| ()), (Ok(Exit::EndThread), expected));
}

#[test]
fn a_signal_that_came_outside_the_enclave_does_not_hide_an_exception() {
    let (_, deeds) = call(&[Ending::Exception(6), HANDLED, DONE], |_, seat| seat.interrupted.store(true, SeqCst));
    assert_eq!(deeds, [FIRST, event(Some(6)), RESUME]);
}

#[test]
fn an_enclave_that_cannot_go_on_gives_the_reason() {
    let result = |endings| call(endings, |_, _| ()).0;
    assert_eq!(result(&[Ending::Refusal]), Err(Error::Lost(14)));
    assert_eq!(result(&[Ending::Interrupt, HANDLED, Ending::Refusal, Ending::Refusal]), Err(Error::Lost(14)));
    assert_eq!(result(&[Ending::Interrupt, Ending::Exception(13)]), Err(Error::Nested { vector: 13, address: 0 }));
    assert_eq!(result(&[Ending::Interrupt, Ending::Exit(Exit::Fail { length: 3 })]), Ok(Exit::Fail { length: 3 }));
    assert_eq!(call(&[], |enclave, _| assert!(enclave.close() && !enclave.close())), (Err(Error::Closed), vec![]));
}

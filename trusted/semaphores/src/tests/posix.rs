use cloister_sem_abi::{Error, Handle, Op, bell, flag, limit};

use super::rig::{Rig, SMALL};

#[test]
fn a_count_stays_between_zero_and_its_limit() {
    let rig = Rig::new();
    let party = rig.admit(1, 1);
    let lock = rig.lock(party, 1);
    assert_eq!(rig.ask(party, Op::Take, lock, flag::NO_WAIT), Ok(0));
    assert_eq!(rig.ask(party, Op::Take, lock, flag::NO_WAIT), Err(Error::WouldBlock));
    let full = rig.open(party, "full", flag::CREATE, limit::VALUE.into()).unwrap();
    assert_eq!(rig.ask(party, Op::Post, full, 0), Err(Error::Overflow));
    assert_eq!([lock, full].map(|it| rig.value(party, it)), [Ok(0), Ok(limit::VALUE.into())]);
    assert_eq!(rig.open(party, "over", flag::CREATE, u64::from(limit::VALUE) + 1), Err(Error::Invalid));
}

#[test]
fn an_unlinked_semaphore_lasts_until_its_last_holder_has_gone() {
    let rig = Rig::new();
    let parent = rig.admit(1, 1);
    let lock = rig.lock(parent, 3);
    assert_eq!(rig.open(parent, "lock", flag::CREATE | flag::EXCLUSIVE, 0), Err(Error::Exists));
    let child = rig.fork(parent);
    rig.unlink(parent, "lock").unwrap();
    assert_eq!(rig.open(parent, "lock", 0, 0), Err(Error::NotFound));
    rig.ask(parent, Op::Close, lock, 0).unwrap();
    assert_eq!((rig.value(child, lock), rig.report().objects), (Ok(3), [1, 0, 0]));
    rig.end(child, lock);
    assert_eq!(rig.report().objects, [0; 3]);
}

#[test]
fn a_post_rings_only_while_somebody_waits() {
    let rig = Rig::new();
    let party = rig.admit(1, 1);
    let lock = rig.lock(party, 0);
    let [waiter, tones] = rig.step(party, Op::Take, lock, 0).waiter().unwrap();
    assert_eq!([rig.step(party, Op::Post, lock, 0).tones, tones], [bell::PLAIN; 2]);
    assert_eq!(rig.step(party, Op::Take, lock, waiter).outcome(), Ok(0));
    assert_eq!(rig.step(party, Op::Post, lock, 0).tones, 0);
}

#[test]
fn a_false_wake_up_grants_nothing() {
    let rig = Rig::new();
    let party = rig.admit(1, 1);
    let (lock, mut waiter) = (rig.lock(party, 0), 0);
    for _ in 0..2 * SMALL.waiters {
        [waiter, _] = rig.step(party, Op::Take, lock, waiter).waiter().unwrap();
    }
}

#[test]
fn a_woken_waiter_that_gives_up_or_dies_passes_on_its_turn() {
    let rig = Rig::new();
    let parties @ [first, second, _] = [(); 3].map(|()| rig.admit(1, 1));
    let [lock, ..] = parties.map(|party| rig.lock(party, 0));
    let [[waiter, _], ..] = parties.map(|party| rig.step(party, Op::Take, lock, 0).waiter().unwrap());
    rig.step(first, Op::Post, lock, 0);
    assert_eq!(rig.step(first, Op::Abandon, lock, waiter).tones, bell::PLAIN);
    assert!(!rig.end(first, lock));
    assert!(rig.end(second, lock));
}

#[test]
fn a_destroyed_semaphore_keeps_its_posts_for_those_who_were_waiting() {
    for flags in [0, flag::SHARED] {
        let rig = Rig::new();
        let party = rig.admit(1, 1);
        let handle = Handle(rig.ask(party, Op::Create, Handle(0), flags).unwrap());
        let [[first, _], [second, _]] = [(); 2].map(|()| rig.step(party, Op::Take, handle, 0).waiter().unwrap());
        rig.step(party, Op::Post, handle, 0);
        assert_eq!(rig.step(party, Op::Destroy, handle, 0).tones, bell::ALL_TONES);
        for op in [Op::Take, Op::Post, Op::Value, Op::Destroy] {
            assert_eq!(rig.ask(party, op, handle, 0), Err(Error::Stale));
        }
        let outcomes = [first, second].map(|waiter| rig.step(party, Op::Take, handle, waiter).outcome());
        assert_eq!((outcomes, rig.report().objects), ([Ok(0), Err(Error::Stale)], [0; 3]));
    }
}

#[test]
fn a_destroyed_semaphore_goes_when_its_last_waiter_gives_up_or_dies() {
    let rig = Rig::new();
    let [maker, dying] = [(); 2].map(|()| rig.admit(1, 1));
    let handle = Handle(rig.ask(maker, Op::Create, Handle(0), flag::SHARED).unwrap());
    let [[waiter, _], _] = [maker, dying].map(|party| rig.step(party, Op::Take, handle, 0).waiter().unwrap());
    rig.step(maker, Op::Post, handle, 0);
    rig.step(maker, Op::Destroy, handle, 0);
    rig.step(maker, Op::Abandon, handle, waiter);
    assert_eq!(rig.report().objects, [0, 1, 0]);
    rig.end(dying, handle);
    assert_eq!(rig.report().objects, [0; 3]);
}

#[test]
fn a_private_semaphore_is_one_processs_and_ends_with_it() {
    let rig = Rig::new();
    let parent = rig.admit(1, 1);
    let create = |party| rig.ask(party, Op::Create, Handle(2), 0).map(Handle);
    let handles: Vec<_> = (0..SMALL.private).map(|_| create(parent).unwrap()).collect();
    let child = rig.fork(parent);
    assert_eq!([parent, child].map(|party| rig.value(party, handles[0])), [Ok(2), Err(Error::Denied)]);
    assert_eq!(create(child), Err(Error::Full));
    rig.end(parent, Handle::NONE);
    assert_eq!(rig.report().objects, [0; 3]);
    create(child).unwrap();
}

#[test]
fn only_a_shared_semaphore_that_nobody_holds_makes_room() {
    let rig = Rig::new();
    let [gone, living] = [(); 2].map(|()| rig.admit(1, 1));
    let create = |party| rig.ask(party, Op::Create, Handle(2), flag::SHARED).map(Handle);
    let (forgotten, found) = (create(gone).unwrap(), create(gone).unwrap());
    rig.end(gone, Handle::NONE);
    assert_eq!(rig.value(living, found), Ok(2));
    (1..SMALL.shared).for_each(|_| assert!(create(living).is_ok()));
    assert_eq!(create(living), Err(Error::Full));
    assert_eq!([found, forgotten].map(|it| rig.value(living, it)), [Ok(2), Err(Error::Stale)]);
}

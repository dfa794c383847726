//! Slots' bounds, and one tenant after another.

use cloister_hostcall::system::Account;

use super::*;

#[test]
fn slots_have_guards_on_both_sides_and_run_out() {
    let rig = Rig::new();
    let mut slots = Vec::from_iter(std::iter::from_fn(|| rig.try_spawn().ok()));
    assert_eq!(rig.try_spawn().err(), Some(Errno::EAGAIN));
    let bases = Vec::from_iter(slots.iter().map(Thread::base));
    assert_eq!(bases, Vec::from_iter((1..=mock::SLOTS).map(|index| 2 * index * SLOT_SIZE)));
    slots.remove(3);
    assert_eq!(rig.spawn().base(), bases[3]);
}

#[test]
fn no_request_reaches_past_the_slot() {
    let rig = Rig::new();
    let [below, slot, above] = [(); 3].map(|()| rig.spawn());
    [&below, &above].into_iter().for_each(|neighbour| neighbour.map_zeros(0..1));
    for offset in [2 * SLOT_SIZE + page(0), page(0).wrapping_sub(2 * SLOT_SIZE)] {
        assert_eq!(rig.mock.load(slot.base().wrapping_add(offset)), Ok(0), "a neighbour is there");
        assert_eq!((slot.peek(offset), slot.copy_out(offset, &[1])), (None, 0));
        assert!(slot.load(offset).is_err() && slot.compare_exchange(offset, 0, 1).is_err());
        let range = offset..offset + PAGE_SIZE;
        slot.map_zeros(0..1);
        let attempts = [
            slot.map(range.clone(), WRITABLE, Backing::Zero, false),
            slot.unmap(range.clone()),
            slot.protect(range.clone(), Protection::READ),
            slot.advise(range.clone(), Advice::Discard),
            slot.remap(range.clone(), pages(0..1)),
            slot.remap(pages(0..1), range),
            slot.residency(offset, &mut [0]),
        ];
        assert!(attempts.iter().all(Result::is_err), "{attempts:?}");
    }
    // Were something mapped above the guest's end, a copy would still stop there.
    let end = slot.base() + GUEST.end;
    rig.mock.map(end - PAGE_SIZE..end + PAGE_SIZE, WRITABLE, Backing::Zero, false).unwrap();
    assert_eq!((slot.copy_out(GUEST.end - 3, &[1; 8]), slot.copy_in(GUEST.end - 3, &mut [0; 8])), (3, 3));
}

struct Program {
    code: Arc<dyn Code>,
    data: Arc<dyn MemoryObject>,
}

impl Program {
    fn new(rig: Rig) -> Self {
        Self { code: rig.code(1, &[]), data: rig.object(2, 3) }
    }

    fn load(&self, slot: &Thread) {
        slot.map_code(0, &self.code).unwrap();
        slot.map_object(1..3, &self.data, false);
        slot.map_zeros(3..5);
        slot.map_zeros(100..200);
    }

    /// Runs it, and leaves a secret in every kind of place.
    fn run(&self, slot: &Thread) {
        self.load(slot);
        slot.run_at(page(0));
        slot.map_zeros(5..6);
        slot.map_object(7..8, &slot.rig.object(1, 0), true);
        [1, 2, 3, 4, 5, 7, 150].into_iter().for_each(|index| slot.poke(page(index) + 9, 0x5e));
        slot.protect(pages(2..4), Protection::empty()).unwrap();
    }
}

fn has_secret(rig: Rig) -> bool {
    rig.mock.pages.lock().unwrap().values().any(|page| page.bytes().unwrap().contains(&0x5e))
}

#[test]
fn the_same_program_starts_again_clean_and_with_no_change_to_the_arena() {
    for in_place in [false, true] {
        let rig = Rig::new();
        let (program, mut slot) = (Program::new(rig), rig.spawn());
        program.run(&slot);
        assert!(has_secret(rig));
        if in_place {
            slot.unmap(GUEST).unwrap();
        } else {
            drop(slot);
            slot = rig.spawn();
        }
        assert!(!has_secret(rig));
        let before = rig.mock.changes.load(SeqCst);
        program.load(&slot);
        assert_eq!((slot.run_at(page(0)), rig.mock.changes.load(SeqCst)), (Exit::Interrupted, before));
        assert_eq!([2, 3, 5].map(|index| slot.peek(page(index))), [Some(3), Some(0), None]);
        slot.poke(page(2), 1);
    }
}

#[test]
fn another_program_finds_nothing_that_it_did_not_map() {
    let looks: [fn(&Thread); 3] = [
        |slot| assert_eq!(slot.peek(page(0)), None),
        |slot| assert!(slot.load(page(1)).is_err()),
        |slot| assert_eq!(slot.run_at(page(0)), Exit::Interrupted),
    ];
    for look in looks {
        let rig = Rig::new();
        Program::new(rig).run(&rig.spawn());
        let slot = rig.spawn();
        slot.map_object(2..3, &rig.object(1, 4), false);
        assert_eq!(slot.protect(pages(1..2), WRITABLE), Err(Errno::ENOMEM));
        assert!(rig.mock.pages.lock().unwrap().len() > 1, "there are no leftovers to find");
        look(&slot);
        assert_eq!(rig.mock.pages.lock().unwrap().len(), 1);
        assert_eq!(slot.peek(page(2)), Some(4));
    }
}

#[test]
fn a_slot_that_cannot_be_cleaned_is_emptied_or_never_used_again() {
    for failing in 1..8 {
        let rig = Rig::new();
        let (program, first) = (Program::new(rig), rig.spawn());
        program.run(&first);
        rig.mock.failing_change.store(rig.mock.changes.load(SeqCst) + failing, SeqCst);
        drop(first);
        rig.mock.failing_change.store(0, SeqCst);
        let next = rig.spawn();
        program.load(&next);
        next.run_at(page(0));
        assert!((0..200).all(|index| next.peek(page(index) + 9) != Some(0x5e)), "{failing}");
    }
}

#[test]
fn a_tenancy_that_has_ended_cannot_reach_the_next() {
    let rig = Rig::new();
    let (old, base) = {
        let first = rig.spawn();
        (first.space.clone(), first.base())
    };
    let slot = rig.spawn();
    slot.map_zeros(0..1);
    assert_eq!(slot.base(), base);
    assert_eq!((old.copy_out(page(0), &[1]), old.unmap(pages(0..1))), (0, Err(Errno::ESRCH)));
}

#[test]
fn a_thread_moves_to_a_new_slot_and_takes_its_account_along() {
    let rig = Rig::new();
    let pass = |seconds| *rig.mock.time.lock().unwrap() += Duration::from_secs(seconds);
    let used = |account| rig.domains.usage(account).map(|usage| usage.user.as_secs());
    pass(100);
    let parent = rig.spawn();
    parent.map_zeros(0..1);
    let child = parent.sibling();
    assert_eq!(parent.base(), child.base());
    pass(2);
    assert_eq!([Account::Thread(child.id), Account::Space(parent.id)].map(used), [Some(2), Some(4)]);

    let new = child.on_cpu(|cpu| cpu.relocate()).unwrap();
    assert!(new.load(page(0)).is_err() && parent.load(page(0)).is_ok() && parent.base() != child.base());
    pass(1);
    let accounts = [Account::Space(child.id), Account::Space(parent.id)];
    assert_eq!(accounts.map(used), [Some(3), Some(3)]);
    drop(child);
    assert_eq!(accounts.map(used), [None, Some(3)]);
}

//! Copies of a slot.

use super::*;

fn written_pages(rig: Rig) -> usize {
    rig.mock.pages.lock().unwrap().values().filter(|page| page.written.is_some()).count()
}

#[test]
fn private_pages_are_copied_and_shared_ones_stay_shared() {
    let rig = Rig::new();
    let (parent, object) = (rig.spawn(), rig.object(8, 9));
    parent.map_zeros(0..100);
    // This one goes on past the end of its object.
    parent.map_object(100..110, &object, false);
    parent.map_object(110..111, &object, true);
    parent.map_code(111, &rig.code(1, &[])).unwrap();
    [7, 101].into_iter().for_each(|index| parent.poke(page(index), 1));
    // These two are written, and no different.
    parent.poke(page(8), 0);
    parent.poke(page(102), 9);

    let child = parent.try_fork().unwrap();
    assert_eq!(written_pages(rig), 4 + 2);
    [7, 101, 110].into_iter().for_each(|index| parent.poke(page(index), 2));
    let seen = [0, 7, 101, 102, 109, 110, 111].map(|index| child.peek(page(index)));
    assert_eq!(seen, [Some(0), Some(1), Some(1), Some(9), None, Some(2), Some(NOP)]);
    assert_eq!(child.run_at(page(111) + 1), Exit::Interrupted);
    child.advise(pages(101..102), Advice::Discard).unwrap();
    assert_eq!(child.peek(page(101)), Some(9));
}

#[test]
fn pages_that_can_no_longer_be_read_or_written_are_copied_and_stay_so() {
    let rig = Rig::new();
    let parent = rig.spawn();
    parent.map_zeros(0..2);
    [0, 1].into_iter().for_each(|index| parent.poke(page(index), 5));
    parent.protect(pages(0..1), Protection::empty()).unwrap();
    parent.protect(pages(1..2), Protection::READ).unwrap();
    let grandchild = parent.try_fork().unwrap().try_fork().unwrap();
    for slot in [&parent, &grandchild] {
        assert_eq!((slot.peek(page(0)), slot.peek(page(1)), slot.copy_out(page(1), &[1])), (None, Some(5), 0));
        slot.protect(pages(0..1), Protection::READ).unwrap();
        assert_eq!(slot.peek(page(0)), Some(5));
    }
}

#[test]
fn moved_pages_are_copied_from_their_new_place() {
    let rig = Rig::new();
    let (parent, object) = (rig.spawn(), rig.object(4, 0));
    (1..4).for_each(|index| object.write(u64::from(index) * PAGE_SIZE as u64, &[index]).unwrap());
    parent.map_object(0..3, &object, false);
    parent.poke(page(1), 8);
    parent.remap(pages(1..3), pages(10..13)).unwrap();
    let child = parent.try_fork().unwrap();
    assert_eq!([0, 1, 10, 11, 12].map(|index| child.peek(page(index))), [Some(0), None, Some(8), Some(2), Some(3)]);
}

#[test]
fn a_child_takes_over_what_the_last_one_left_but_for_copies_that_should_follow_their_object() {
    let rig = Rig::new();
    let (parent, [program, file]) = (rig.spawn(), [(); 2].map(|()| rig.object(2, 9)));
    parent.map_object(0..2, &program, false);
    parent.run_at(page(0));
    parent.map_object(5..7, &file, false);
    parent.poke(page(0), 1);
    parent.protect(pages(0..1), Protection::READ).unwrap();
    parent.try_fork().unwrap().run_at(page(0));

    let before = rig.mock.changes.load(SeqCst);
    let child = parent.try_fork().unwrap();
    // One page is protected, and the file is mapped.
    assert_eq!(rig.mock.changes.load(SeqCst) - before, 2);
    file.write(0, &[4]).unwrap();
    assert_eq!([0, 1, 5].map(|index| child.peek(page(index))), [Some(1), Some(9), Some(4)]);
    assert_eq!(child.copy_out(page(0), &[2]), 0);
}

#[test]
fn pages_in_swap_are_copied() {
    for admits_swapping in [false, true] {
        let rig = Rig::new();
        let parent = rig.spawn();
        parent.map_zeros(0..50);
        parent.poke(page(30), 1);
        rig.mock.hides_pages.store(true, SeqCst);
        rig.mock.admits_swapping.store(admits_swapping, SeqCst);
        assert_eq!(parent.try_fork().unwrap().peek(page(30)), Some(admits_swapping.into()));
    }
}

#[test]
fn a_fork_that_fails_leaves_nothing_behind() {
    let rig = Rig::new();
    let parent = rig.spawn();
    [0..2, 4..6].into_iter().for_each(|indices| parent.map_zeros(indices));
    parent.poke(page(0), 1);
    rig.mock.failing_change.store(rig.mock.changes.load(SeqCst) + 2, SeqCst);
    assert_eq!(parent.try_fork().err(), Some(Errno::ENOMEM));
    assert_eq!(rig.mock.pages.lock().unwrap().len(), 4);
    assert_eq!(parent.try_fork().unwrap().peek(page(0)), Some(1));
}

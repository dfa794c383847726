//! Only whole pieces of verified code are executable.

use cloister_platform::CodeError;

use super::*;

#[test]
fn only_whole_pages_that_verify_become_code() {
    let (domains, mut bytes) = (Rig::new().domains, [NOP; PAGE_SIZE]);
    assert!(domains.verify(&bytes).is_ok());
    assert!(matches!(domains.verify(&bytes[..64]), Err(CodeError::Failed(Errno::EINVAL))));
    bytes[100..102].copy_from_slice(&[0x0f, 0x05]);
    assert!(matches!(domains.verify(&bytes), Err(CodeError::Refused(_))));
}

#[test]
fn nothing_else_can_be_made_executable() {
    struct Forged;
    impl Code for Forged {
        fn length(&self) -> usize {
            PAGE_SIZE
        }
    }
    let rig = Rig::new();
    let (slot, object, code) = (rig.spawn(), &rig.object(1, NOP), rig.code(1, &[]));
    for backing in [Backing::Zero, Backing::Object { object, offset: 0, shared: false }] {
        assert_eq!(slot.map(pages(0..1), RUNNABLE, backing, false), Err(Errno::EACCES));
        assert_eq!(rig.mock.map(0..PAGE_SIZE, RUNNABLE, backing, false), Ok(()), "the arena itself would");
    }
    assert_eq!(slot.map_code(0, &(Arc::new(Forged) as _)), Err(Errno::EINVAL));
    assert_eq!(slot.map(pages(0..1), Protection::all(), Backing::Code(&code), false), Err(Errno::EACCES));
    assert_eq!(slot.map(pages(0..2), RUNNABLE, Backing::Code(&code), false), Err(Errno::EACCES));

    slot.map_code(0, &code).unwrap();
    assert_eq!(slot.protect(pages(0..1), RUNNABLE), Ok(()));
    assert_eq!(slot.protect(pages(0..1), Protection::all()), Err(Errno::EACCES));
    slot.protect(pages(0..1), WRITABLE).unwrap();
    slot.poke(page(0), 0x0f);
    assert_eq!(slot.protect(pages(0..1), RUNNABLE), Err(Errno::EACCES));
    slot.map_code(1, &code).unwrap();
    assert_eq!(slot.peek(page(1)), Some(NOP), "the write reached the verified copy");
}

#[test]
fn a_piece_leaves_whole_or_not_at_all() {
    let rig = Rig::new();
    let slot = rig.spawn();
    slot.map_zeros(0..1);
    slot.map_code(1, &rig.code(2, &[])).unwrap();
    let attempts = [
        slot.unmap(pages(0..2)),
        slot.protect(pages(2..3), Protection::READ),
        slot.map(pages(2..4), WRITABLE, Backing::Zero, false),
        slot.map_code(2, &rig.code(1, &[])),
        slot.remap(pages(0..1), pages(2..3)),
        slot.remap(pages(1..3), pages(5..7)),
        slot.remap(pages(1..3), pages(1..4)),
    ];
    assert_eq!(attempts, [Err(Errno::EACCES); 7]);
    assert_eq!(slot.unmap(pages(0..3)), Ok(()));
}

/// Checks that each executable page is in its place in a whole piece. A piece here has three pages, which are numbered by the
/// operand of their first instruction.
fn assert_only_pieces_run(slot: &Thread, seed: u64) {
    let (base, all) = (slot.base(), slot.rig.mock.pages.lock().unwrap());
    let runs = |address| all.get(&address).filter(|page| page.protection.contains(Protection::EXECUTE));
    for (&address, page) in all.range(base..base + SLOT_SIZE).filter(|(address, _)| runs(**address).is_some()) {
        assert!(page.protection == RUNNABLE && page.written.is_none(), "seed {seed}");
        let first = address - usize::from(page.bytes().unwrap()[1]) * PAGE_SIZE;
        let numbers =
            [0, 1, 2].map(|index| runs(first + index * PAGE_SIZE).map(|page| page.bytes().unwrap()[..2].to_vec()));
        assert_eq!(numbers, [0, 1, 2].map(|index| Some(std::vec![0xb0, index])), "seed {seed}");
    }
}

#[test]
fn random_requests_leave_only_whole_pieces_executable() {
    let mut bytes = [NOP; 3 * PAGE_SIZE];
    bytes.chunks_mut(PAGE_SIZE).zip(0..).for_each(|(page, index)| page[..2].copy_from_slice(&[0xb0, index]));
    for seed in 0..60 {
        let (rig, mut random) = (Rig::new(), fastrand::Rng::with_seed(seed));
        let (mut slot, code, object) = (rig.spawn(), rig.code(3, &bytes), &rig.object(40, 0xcc));
        for _ in 0..150 {
            let [range, other] =
                [(); 2].map(|()| (random.usize(..9), random.usize(..5))).map(|(at, n)| pages(at..at + n));
            let protection = Protection::from_bits_truncate(random.u32(..8));
            let advice = [Advice::Discard, Advice::Lock(true), Advice::Populate(true)][random.usize(..3)];
            let _ = match random.u8(..11) {
                0 => slot.map(range, protection, Backing::Object { object, offset: 0, shared: random.bool() }, false),
                1 => slot.map(range, protection, Backing::Code(&code), false),
                2 | 3 => slot.map_code(random.usize(..9), &code),
                4 => slot.unmap(if random.bool() { range } else { GUEST }),
                5 => slot.protect(range, protection),
                6 => slot.remap(range, other),
                7 => slot.advise(range, advice),
                8 => slot.try_fork().map(|child| slot = child),
                _ => slot
                    .compare_exchange(range.start, slot.load(range.start).unwrap_or(0), 1)
                    .map(drop)
                    .map_err(Errno::from),
            };
            // Leftovers may be cut up, but are gone before anything runs, which finding the base does.
            if random.bool() {
                assert_only_pieces_run(&slot, seed);
            }
        }
    }
}

#[test]
fn a_failure_halfway_leaves_no_code_beside_writable_code() {
    for failing in 1..=2 {
        let rig = Rig::new();
        let slot = rig.spawn();
        slot.map_code(0, &rig.code(2, &[])).unwrap();
        rig.mock.failing_change.store(rig.mock.changes.load(SeqCst) + failing, SeqCst);
        assert_eq!(slot.protect(pages(0..2), WRITABLE), Err(Errno::ENOMEM));
        let all = Vec::from_iter(rig.mock.pages.lock().unwrap().values().map(|page| page.protection));
        assert_eq!(all, if failing == 1 { [Protection::READ, RUNNABLE] } else { [WRITABLE, Protection::READ] });
        // The table has not forgotten a page that still runs.
        assert_eq!(slot.unmap(pages(0..1)).is_err(), failing == 1);
    }
}

//! Mappings of trusted files, whose blocks are fetched as they are touched.

use super::*;
use crate::tests::domains;
use crate::tests::{executable, seeds};

fn map(guest: &Guest, length: usize, protection: u32, flags: u32) -> usize {
    let fd = open(guest, "/signed/large");
    let start = sys!(guest, mmap(0, length, protection, flags, fd, 0)).unwrap();
    sys!(guest, close(fd)).unwrap();
    start
}

/// The signal that kills a child which loads from `address`, or 0.
fn signal_for_load(guest: &Guest, address: usize) -> u32 {
    guest.wait(guest.fork(move |guest| assert_ne!(guest.load::<u8>(address), 0)))
}

/// Checks that whatever another thread could read now, with no help from the kernel, is what `expected` has.
#[track_caller]
fn assert_open_pages_hold(guest: &Guest, start: usize, expected: &[u8]) {
    for (address, expected) in (start..).step_by(PAGE_SIZE).zip(expected.chunks(PAGE_SIZE)) {
        let mut page = vec![0; expected.len()];
        assert!(guest.space.read(address, &mut page).is_err() || page == expected, "at {:#x}", address - start);
    }
}

#[test]
fn only_what_is_touched_is_read_and_only_once() {
    trusting(|guest, host| {
        let start = map(guest, LARGE + PAGE_SIZE, PROT_READ, MAP_SHARED | MAP_POPULATE);
        let pages = &host.application.kernel().pages;
        let before = pages.used();
        assert_eq!(guest.load_bytes(start + 5 * BLOCK, 9), large()[5 * BLOCK..][..9]);
        // The first block is the program, which is a host file.
        assert_eq!([before, pages.used()], [BLOCK as u64, 2 * BLOCK as u64]);
        assert!(guest.load_bytes(start, LARGE + 9) == [large(), vec![0; 9]].concat());
        assert_eq!(signal_for_load(guest, start + LARGE + PAGE_SIZE), SIGBUS);
        sys!(guest, munmap(start, LARGE + PAGE_SIZE)).unwrap();

        host.put("large", b"");
        let child = guest.fork(|guest| {
            assert!(guest.load_bytes(map(guest, LARGE, PROT_READ, MAP_PRIVATE), LARGE) == large());
        });
        assert_eq!((guest.wait(child), host.said()), (0, String::new()));
    });
}

#[test]
fn a_change_after_mapping_raises_sigbus() {
    trusting(|guest, host| {
        let start = map(guest, LARGE, PROT_READ, MAP_PRIVATE);
        let first: u8 = guest.load(start);
        host.flip("large", 0);
        host.flip("large", 2 * BLOCK - 1);
        let plain = sys!(guest, mmap(0, LARGE, PROT_READ, MAP_PRIVATE, open(guest, "/host/large"), 0)).unwrap();
        assert_eq!([plain, start].map(|start| guest.load::<u8>(start)), [!first, first]);
        assert_eq!([BLOCK, 2 * BLOCK].map(|offset| signal_for_load(guest, start + offset)), [SIGBUS, 0]);
        host.assert_refused("large", "its contents are not those that were signed");

        let [_, writer] = guest.pipe();
        assert_eq!(sys!(guest, write(writer, start + BLOCK, 1)), Err(Errno::EFAULT));
        assert_eq!(sys!(guest, madvise(start, LARGE, MADV_POPULATE_READ)), Err(Errno::EFAULT));
        assert_open_pages_hold(guest, start, &large());
    });
}

#[test]
fn the_kernel_fetches_what_it_touches_itself() {
    trusting(|guest, _| {
        let (start, large) = (map(guest, LARGE, READ_WRITE, MAP_PRIVATE), large());
        let copy = guest.create("/tmp/copy", "");
        assert_eq!(sys!(guest, write(copy, start + 5, 3 * BLOCK)), Ok(3 * BLOCK));
        assert!(read_at(guest, copy, 0, LARGE).unwrap() == large[5..][..3 * BLOCK]);

        assert_eq!(sys!(guest, pread64(open(guest, "/signed/small"), start + 9 * BLOCK - 2, 4, 0)), Ok(4));
        assert_eq!(guest.load_bytes(start + 9 * BLOCK - 2, 5), [&SMALL[..4], &[large[9 * BLOCK + 2]]].concat());

        let word = u32::read_from_prefix(&large[20 * BLOCK..]).unwrap().0;
        assert_eq!(sys!(guest, futex(start + 20 * BLOCK, FUTEX_WAIT, word, [0, 1])), Err(Errno::ETIMEDOUT));
        let set_to_seven = (FUTEX_OP_SET << 28) | (7 << 12);
        assert_eq!(sys!(guest, futex(start, FUTEX_WAKE_OP, 1, 1, start + 30 * BLOCK, set_to_seven)), Ok(0));
        assert_eq!(guest.load::<u32>(start + 30 * BLOCK), 7);
    });
}

#[test]
fn protections_hold_before_and_after_a_block_is_fetched() {
    trusting(|guest, _| {
        let [shared, hidden] = [(PROT_READ, MAP_SHARED), (PROT_NONE, MAP_PRIVATE)]
            .map(|(protection, flags)| map(guest, LARGE, protection, flags));
        for _ in 0..2 {
            assert_eq!(guest.wait(guest.fork(move |guest| guest.store(shared, &1_u8))), SIGSEGV);
            assert_eq!(sys!(guest, uname(shared)), Err(Errno::EFAULT));
            assert_eq!(signal_for_load(guest, hidden), SIGSEGV);
            guest.load::<u8>(shared);
        }
        assert_eq!(sys!(guest, mprotect(shared, LARGE, READ_WRITE)), Err(Errno::EACCES));
        assert_eq!(sys!(guest, madvise(shared, BLOCK, MADV_REMOVE)), Err(Errno::EACCES));

        let second_view = sys!(guest, mremap(shared, 0, LARGE, MREMAP_MAYMOVE)).unwrap();
        assert_open_pages_hold(guest, second_view, &large());
        assert!(guest.load_bytes(second_view, LARGE) == large());
    });
}

#[test]
fn a_trusted_program_runs() {
    let application = Application::new(false);
    let script = |guest: &Guest| {
        let data = guest.load_bytes(executable::BASE + PAGE_SIZE, executable::DATA.len() + 1);
        assert_eq!(data, [executable::DATA, &[0]].concat());
        sys!(guest, exit_group(7)).unwrap();
    };
    let entry = Guest::routine(application.mock, __NR_exit_group, script);
    let host = Trusting::with(application, &[("program", &executable::at_fixed_address(entry))]);
    assert_eq!(host.start(|boot| boot.program.path = "/signed/program".into(), |_, _| unreachable!()), Ok(7));
}

#[test]
fn a_trusted_domain_is_verified_once_and_only_as_it_was_signed() {
    let application = Application::new(false);
    let domain = domains::program(application, b"", |_| {});
    let host = Trusting::with(application, &[("one", &domain), ("other", &domain)]);
    let script = move |guest: &Guest, host: Trusting| {
        assert_eq!([(); 2].map(|()| domains::spawn(guest, 0, "/signed/one")), [Ok(0); 2]);
        assert_eq!(application.mock.verifications.load(std::sync::atomic::Ordering::SeqCst), 1);
        // From one harmless instruction to another.
        let mut changed = domain.clone();
        changed[PAGE_SIZE] = 0x90;
        host.put("other", &changed);
        assert_eq!(domains::spawn(guest, 0, "/host/other"), Ok(0));
        assert_eq!(domains::spawn(guest, 0, "/signed/other"), Err(Errno::EIO));
    };
    assert_eq!(host.start(|_| {}, script), Ok(0));
}

/// The cache has room for an eighth of the file, so blocks keep being emptied while others read and write.
#[test]
fn no_page_is_ever_wrong_while_mappings_change_and_memory_is_short() {
    for seed in seeds(2) {
        let amend = |boot: &mut Boot| (boot.machine.memory, boot.machine.processors) = (16 * BLOCK as u64, 2);
        let script = move |guest: &Guest, _| {
            let (mut random, original) = (fastrand::Rng::with_seed(seed), large());
            let steady = map(guest, LARGE, PROT_READ, MAP_SHARED);
            let scan = move |guest: &Guest| {
                for (address, page) in (steady..).step_by(PAGE_SIZE).zip(large().chunks(PAGE_SIZE)) {
                    assert!(guest.load_bytes(address, page.len()) == page);
                }
            };
            let (thread, child) = (guest.start_thread(scan), guest.fork(scan));

            let (mut start, mut model) = (map(guest, LARGE, READ_WRITE, MAP_PRIVATE), original.clone());
            for _ in 0..200 {
                let at = random.usize(..model.len());
                let page = at - at % PAGE_SIZE..model.len().min(at - at % PAGE_SIZE + PAGE_SIZE);
                match random.u8(..8) {
                    0 => {
                        sys!(guest, mprotect(start + page.start, PAGE_SIZE, PROT_READ)).unwrap();
                        sys!(guest, mprotect(start, model.len(), READ_WRITE)).unwrap();
                    }
                    1 => {
                        sys!(guest, madvise(start + page.start, PAGE_SIZE, MADV_DONTNEED)).unwrap();
                        model[page.clone()].copy_from_slice(&original[page]);
                    }
                    2 => {
                        let length = LARGE.min(random.usize(1..300) * PAGE_SIZE);
                        start = sys!(guest, mremap(start, model.len(), length, MREMAP_MAYMOVE)).unwrap();
                        model.truncate(length);
                        model.extend(&original[model.len()..length]);
                    }
                    3 | 4 => {
                        model[at] = random.u8(..);
                        guest.store(start + at, &model[at]);
                    }
                    _ => assert_eq!(guest.load::<u8>(start + at), model[at]),
                }
                assert_open_pages_hold(guest, start, &model);
                assert_open_pages_hold(guest, steady, &original);
            }
            guest.join(thread);
            assert_eq!(guest.wait(child), 0);
        };
        assert_eq!(Trusting::new(&[]).start(amend, script), Ok(0));
    }
}

#[test]
fn a_file_larger_than_the_cache_is_mapped_in_bounded_memory() {
    // The cache may take half of the memory, and a process 16 blocks more.
    for (memory, most) in [(256 << 20, LARGE..=LARGE), (40 * BLOCK as u64, 20 * BLOCK..=36 * BLOCK)] {
        let script = move |guest: &Guest, host: Trusting| {
            // The program's own pages.
            let before = host.application.kernel().pages.used().widen();
            let (start, large) = (map(guest, LARGE, PROT_READ, MAP_PRIVATE), large());
            let touch = |offset| {
                assert_eq!(guest.load::<u8>(start + offset), large[offset]);
                host.application.kernel().pages.used().widen() - before
            };
            let peak = (0..LARGE).step_by(BLOCK).cycle().take(200).map(touch).max().unwrap();
            assert!(most.contains(&peak), "{peak}");
        };
        assert_eq!(Trusting::new(&[]).start(|boot| boot.machine.memory = memory, script), Ok(0));
    }
}

#[test]
fn scattered_touches_leave_a_bounded_number_of_pieces() {
    trusting(|guest, _| {
        let starts: Vec<_> = (0..300).map(|_| map(guest, LARGE, PROT_READ, MAP_PRIVATE)).collect();
        let touched = starts.iter().flat_map(|&start| (start..start + 60 * BLOCK).step_by(2 * BLOCK));
        assert_eq!(touched.filter(|&address| guest.load::<u8>(address) != 0).count(), 9000);
        let open = guest.space.mapped().into_iter().filter(|(_, protection)| !protection.is_empty()).count();
        assert!(open < 8192, "{open}");
    });
}

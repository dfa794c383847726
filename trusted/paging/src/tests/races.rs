//! Threads that want the same pages at the same time.

use core::sync::atomic::AtomicBool;
use core::time::Duration;
use std::thread;

use super::mock::DELAYS;
use super::prelude::*;
use Instruction::{Add, Load, Move, Store, Swap};

/// Processes that share the first pages.
fn sharing<const N: usize>(mock: &'static Mock, object: &Object) -> [Process; N] {
    let first = Process::new(mock);
    first.map_object(0..4, object, true);
    [(); N].map(|()| first.fork().unwrap())
}

#[test]
fn no_increment_is_lost() {
    within_time(|| {
        let mock = Mock::new();
        let object = mock.object(4);
        let [one, two, three] = sharing(mock, &object);
        let threads = [one.thread(), one, two];
        let jobs = threads.each_ref().map(|thread| thread.begin(|guest| guest.repeat(&[Add(page(0), 1)], 20_000)));
        let mut added = 0;
        while added < 200 {
            let seen = three.space.load(page(0)).unwrap();
            added += u32::from(three.space.compare_exchange(page(0), seen, seen + 1) == Ok(seen));
            object.write(8, &added.to_ne_bytes()).unwrap();
        }
        assert!(jobs.iter().all(|job| job.recv().unwrap().is_ok()));
        drop(threads);
        assert_eq!([three.run(Load(page(0))), three.run(Load(page(0) + 8))], [Ok(60_200), Ok(200)]);
    });
}

#[test]
fn a_spinlock_guards_another_page() {
    within_time(|| {
        let mock = Mock::new();
        let processes: [_; 3] = sharing(mock, &mock.object(4));
        let jobs = processes.each_ref().map(|process| {
            process.begin(|guest| {
                for _ in 0..200 {
                    while guest.run(Swap(page(0), 1)) == Ok(1) {}
                    let count = guest.run(Load(page(1))).unwrap();
                    guest.repeat(&[Store(page(1), count + 1), Store(page(0), 0)], 1).unwrap();
                }
            })
        });
        jobs.iter().for_each(|job| job.recv().unwrap());
        assert_eq!(processes[0].run(Load(page(1))), Ok(600));
    });
}

/// Two slow threads need four pages at once, in opposite orders, while four others each take one page back at any chance.
#[test]
fn instructions_that_need_several_pages_finish() {
    within_time(|| {
        let mock = Mock::new();
        let (processes, stop) = (sharing::<6>(mock, &mock.object(4)), Arc::new(AtomicBool::new(false)));
        for (index, process) in processes[..4].iter().enumerate() {
            let stop = stop.clone();
            process.run(Store(page(index), 0)).unwrap();
            process.begin(move |guest| {
                while !stop.load(SeqCst) {
                    guest.run(Add(page(index) + 8, 1)).unwrap();
                    thread::sleep(Duration::from_micros(10));
                }
            });
        }
        let (low, high) = (page(1) - 2, page(3) - 2);
        let jobs = [(4, Move(low, high)), (5, Move(high, low))].map(|(index, instruction)| {
            let space = processes[index].space.clone();
            processes[index].begin(move |guest| {
                DELAYS.set(Some(0));
                for _ in 0..10 {
                    for counter in (0..4).map(|index| page(index) + 8) {
                        let seen = space.load(counter);
                        while space.load(counter) == seen {
                            thread::sleep(Duration::from_micros(10));
                        }
                    }
                    guest.run(instruction).unwrap();
                }
                DELAYS.get().unwrap()
            })
        });
        let faults = jobs.map(|job| job.recv().unwrap());
        stop.store(true, SeqCst);
        // Taking the pages one at a time needs thousands.
        assert!(faults.iter().all(|&faults| faults < 500), "{faults:?}");
    });
}

#[test]
fn an_instruction_that_needs_one_page_twice_and_cannot_be_moved_is_stopped() {
    within_time(|| {
        let mock = Mock::new();
        let (process, object) = (Process::new(mock), mock.object(1));
        (0..2).for_each(|index| process.map_object(index..index + 1, &object, true));
        assert_eq!(process.run(Store(page(0), 0x0102_0304)), Ok(0x0102_0304));
        assert_eq!(process.run(Load(page(1) - 2)), Ok(0x0304_0000));
        assert!(matches!(process.run(Move(page(0), page(1) + 4)), Err((linux::SIGBUS, ..))));
    });
}

/// The threads raise counters in order of address, so at any instant they fall by at most one from first to last.
#[test]
fn a_fork_sees_one_instant() {
    within_time(|| {
        const PAGES: usize = 48;
        let mock = Mock::new();
        let (parent, stop) = (Process::new(mock), Arc::new(AtomicBool::new(false)));
        parent.map_zeros(0..PAGES);
        let (guest_thread, guest_stop) = (parent.thread(), stop.clone());
        guest_thread.begin(move |guest| {
            let program: Vec<_> = (0..PAGES).map(|index| Add(page(index), 1)).collect();
            while !guest_stop.load(SeqCst) {
                guest.repeat(&program, 100).unwrap();
            }
        });
        let (space, kernel_stop) = (parent.space.clone(), stop.clone());
        let kernel_thread = thread::spawn(move || {
            for (count, index) in (1u32..).flat_map(|count| (0..PAGES).map(move |index| (count, index))) {
                if kernel_stop.load(SeqCst) || space.copy_out(page(index) + 4, &count.to_ne_bytes()) < 4 {
                    break;
                }
            }
        });
        while parent.space.load(page(0)) == Ok(0) {
            thread::yield_now();
        }
        for _ in 0..40 {
            let child = parent.fork().unwrap();
            for offset in [0, 4] {
                let counts: Vec<_> = (0..PAGES).map(|index| child.space.load(page(index) + offset).unwrap()).collect();
                assert!(counts.is_sorted_by(|a, b| a >= b) && counts[0] - counts[PAGES - 1] <= 1, "{counts:?}");
            }
        }
        stop.store(true, SeqCst);
        kernel_thread.join().unwrap();
    });
}

#[test]
fn a_file_is_cut_and_punched_under_running_processes() {
    within_time(|| {
        let mock = Mock::new();
        let (object, stop) = (mock.object(4), Arc::new(AtomicBool::new(false)));
        let processes: [_; 3] = sharing(mock, &object);
        processes[2].map_object(0..4, &object, false);
        let jobs = processes.each_ref().map(|process| {
            let stop = stop.clone();
            process.begin(move |guest| {
                while !stop.load(SeqCst) {
                    let result = guest.repeat(&[Add(page(0), 1), Load(page(2)), Add(page(3), 1)], 10);
                    assert!(matches!(result, Ok(_) | Err((linux::SIGBUS, ..))), "{result:?}");
                }
            })
        });
        for _ in 0..50 {
            object.resize(4 * PAGE_SIZE as u64).unwrap();
            let child = processes[2].fork().unwrap();
            object.discard(0..PAGE_SIZE as u64).unwrap();
            object.resize(PAGE_SIZE as u64).unwrap();
            assert_eq!([child.space.load(page(3)), processes[2].space.load(page(3))], [Err(Fault); 2]);
        }
        stop.store(true, SeqCst);
        jobs.iter().for_each(|job| job.recv().unwrap());
    });
}

//! What is not done: the faults, pages and copies that are spared.

use super::prelude::*;
use Instruction::{Load, Store};

fn touch(process: &Process, pages: impl Iterator<Item = usize>) {
    let program: Vec<_> = pages.map(|index| Store(page(index), 1)).collect();
    process.begin(move |guest| guest.repeat(&program, 1)).recv().unwrap().unwrap();
}

#[test]
fn a_huge_reservation_takes_no_pages() {
    let mock = Mock::new();
    let process = Process::new(mock);
    assert_eq!(process.space.map(BOUNDS, READ_WRITE, Backing::Zero, true), Err(Errno::ENOMEM));
    process.space.map(BOUNDS, READ_WRITE, Backing::Zero, false).unwrap();
    assert_eq!(process.space.load(BOUNDS.end - 4), Ok(0));
    assert_eq!(mock.present.load(SeqCst), 0);
    assert_eq!(process.run(Store(1 << 40, 7)), Ok(7));
    process.space.protect(BOUNDS, Protection::READ).unwrap();
    assert_eq!(mock.present.load(SeqCst), 8);
    assert_eq!(process.fork().unwrap().run(Load(1 << 40)), Ok(7));
    process.space.unmap(BOUNDS).unwrap();
    assert_eq!(mock.present.load(SeqCst), 0);
}

#[test]
fn a_sweep_takes_few_faults_in_either_direction() {
    let mock = Mock::new();
    let process = Process::new(mock);
    process.map_zeros(0..1024);
    touch(&process, 0..1024);
    assert_eq!(mock.faults.swap(0, SeqCst), 9);
    process.map_zeros(2048..3072);
    touch(&process, (2048..3072).rev());
    assert_eq!(mock.faults.swap(0, SeqCst), 9);
    for (shared, start) in [(false, 4096), (true, 8192)] {
        process.map_object(start..start + 1024, &mock.object(1024), shared);
        touch(&process, start..start + 1024);
        assert_eq!(mock.faults.swap(0, SeqCst), 13);
    }
}

#[test]
fn a_fork_copies_only_private_pages_that_are_in_the_enclave() {
    let mock = Mock::new();
    let (parent, object) = (Process::new(mock), mock.object(16));
    parent.map_zeros(0..1000);
    parent.map_object(1008..1024, &object, false);
    parent.map_object(1024..1040, &object, true);
    assert_eq!(parent.run(Load(page(1008))), Ok(0));
    touch(&parent, [0, 1010, 1030].into_iter());
    let present = mock.present.load(SeqCst);

    let child = parent.fork().unwrap();
    assert_eq!(mock.forked_bytes.swap(0, SeqCst), (8 + 1) * PAGE_SIZE);
    let grandchild = child.fork().unwrap();
    assert_eq!([mock.forked_bytes.load(SeqCst), mock.present.load(SeqCst)], [0, present]);
    assert_eq!([0, 1010, 1030].map(|index| grandchild.run(Load(page(index)))), [Ok(1); 3]);
}

#[test]
fn the_kernel_leaves_a_shared_page_with_its_writer() {
    let mock = Mock::new();
    let (writer, object) = (Process::new(mock), mock.object(1));
    writer.map_object(0..1, &object, true);
    let other = writer.fork().unwrap();
    assert_eq!(writer.run(Store(page(0), 1)), Ok(1));
    assert_eq!(other.space.compare_exchange(page(0), 1, 2), Ok(1));
    object.write(1, &[1]).unwrap();
    assert_eq!(writer.run(Load(page(0))), Ok(0x102));
    assert_eq!(mock.faults.load(SeqCst), 1);
}

#[test]
fn a_fork_that_fails_leaves_no_enclave() {
    let mock = Mock::new();
    let parent = Process::new(mock);
    mock.refuses_threads.store(true, SeqCst);
    assert_eq!(parent.fork().err(), Some(Errno::EAGAIN));
    assert_eq!(mock.enclaves.load(SeqCst), 1);
}

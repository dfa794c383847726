//! Running out of space, and using it again.

use super::*;

fn name(number: u64) -> String {
    format!("file {number}")
}

/// Adds files until the disk is full, and returns the numbers of those that were taken whole.
fn fill(volume: &Volume, first: u64, size: usize) -> Range<u64> {
    let refused = |&number: &u64| match put(volume, &name(number), &noise(number, size)) {
        Ok(_) => false,
        Err(error) => (assert_eq!(error, Error::Full), true).1,
    };
    first..(first..).find(refused).unwrap()
}

#[test]
fn a_full_disk_loses_nothing_and_allows_deleting() {
    for (size, options) in [(300_000, Options::default()), (100, TIGHT), (0, TIGHT), (0, Options::default())] {
        let (disk, volume) = create(options);
        let size_now = disk.0.lock().size;
        disk.0.lock().capacity = Some(size_now + 600);
        let numbers = fill(&volume, 0, size);
        assert!(numbers.end >= 7, "{numbers:?}");
        volume.sync().unwrap();

        let disk = disk.cut(&mut Rng::with_seed(1));
        let volume = open(&disk, Access::Write).unwrap();
        for number in numbers.clone() {
            assert!(get(&volume, &name(number)).unwrap() == noise(number, size));
        }
        let last = fill(&volume, 1 << 20, 0);
        let inode = volume.lookup(TOP_FOLDER, name(0).as_bytes()).unwrap().inode;
        volume.resize(inode, size as u64 / 2).unwrap();
        for number in numbers.clone().chain(last) {
            volume.remove(TOP_FOLDER, name(number).as_bytes(), false).unwrap();
        }
        let again = fill(&volume, 1 << 21, size);
        assert!(again.end - again.start >= numbers.end * 3 / 4, "{again:?} after {numbers:?}");
        close_and_audit(&disk, &volume);
    }
}

#[test]
fn writing_over_a_file_again_and_again_does_not_grow_the_disk() {
    for synced in [true, false] {
        let (disk, volume) = create(Options::default());
        let (inode, bytes) = (put(&volume, "file", b"").unwrap(), noise(1, 1 << 20));
        for _ in 0..100 {
            volume.write(inode, 0, &bytes).unwrap();
            if synced {
                volume.sync().unwrap();
            }
        }
        assert!(disk.0.lock().size * BLOCK < if synced { 10 << 20 } else { 20 << 20 });
    }
}

#[test]
fn an_unlinked_file_keeps_its_space_until_its_last_hold_ends() {
    let (_, volume) = create(TIGHT);
    let inode = put(&volume, "file", &[1; 8192]).unwrap();
    (0..2).for_each(|_| volume.hold(inode).unwrap());
    volume.remove(TOP_FOLDER, b"file", false).unwrap();
    volume.release(inode);
    assert_eq!((volume.read(inode, 0, &mut [0; 9]), volume.stored_bytes()), (Ok(9), Ok(8192)));
    volume.release(inode);
    assert_eq!((volume.hold(inode), volume.stored_bytes()), (Err(Error::Refused(Errno::ENOENT)), Ok(0)));
}

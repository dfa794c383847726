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
        disk.0.lock().capacity = Some(size_now + 800);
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
fn what_was_written_or_set_aside_can_be_written_on_a_full_disk() {
    const SIZE: u64 = 8 << 20;
    let (disk, volume) = create(Options::default());
    disk.0.lock().capacity = Some(8000);
    let (written, reserved) =
        (put(&volume, "written", &noise(1, index(SIZE))).unwrap(), put(&volume, "reserved", b"").unwrap());
    let events = disk.watch(|| volume.allocate(reserved, 0..SIZE).unwrap());
    assert!(events.is_empty());
    assert_eq!(volume.stat(reserved).map(|file| (file.size, file.blocks * 512)), Ok((0, SIZE)));
    assert_eq!(volume.allocate(put(&volume, "too large", b"").unwrap(), 0..8 * SIZE), Err(Error::Full));
    fill(&volume, 0, 5000);
    volume.sync().unwrap();

    let (disk, mut random) = (disk.cut(&mut Rng::with_seed(1)), Rng::with_seed(1));
    let volume = Volume::open(disk.clone(), TestMachine::fresh(), key(), Access::Write, Options::default()).unwrap();
    fill(&volume, 1 << 20, 5000);
    assert_eq!(volume.write(written, SIZE, &[1; 1 << 20]), Err(Error::Full));
    for (inode, name) in [(written, "written"), (reserved, "reserved")] {
        let mut expected = noise(inode, index(SIZE));
        assert_eq!(volume.write(inode, 0, &expected), Ok(expected.len()));
        // Scattered writes make the records grow.
        for _ in 0..3000 {
            let (offset, bytes) = (random.u64(..SIZE - 100), noise(random.u64(..), 100));
            assert_eq!(volume.write(inode, offset, &bytes), Ok(100));
            expected[index(offset)..][..100].copy_from_slice(&bytes);
        }
        assert!(get(&volume, name).unwrap() == expected);
    }
    close_and_audit(&disk, &volume);
}

#[test]
fn a_block_that_is_set_aside_never_shows_what_was_there_before() {
    let (disk, volume) = create(TIGHT);
    put(&volume, "old", &[7; 1 << 20]).unwrap();
    volume.remove(TOP_FOLDER, b"old", false).and_then(|()| volume.sync()).unwrap();
    let inode = put(&volume, "new", b"").unwrap();
    volume
        .allocate(inode, 0..4 << 20)
        .and_then(|()| volume.extend(inode, 4 << 20))
        .and_then(|()| volume.sync())
        .unwrap();
    let volume = open(&disk.cut(&mut Rng::with_seed(1)), Access::Read).unwrap();
    assert!(get(&volume, "new").unwrap() == [0; 4 << 20]);
    assert_eq!((volume.next_hole(inode, 0), check(&volume)), (Ok(0), Report::default()));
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

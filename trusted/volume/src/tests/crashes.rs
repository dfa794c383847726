//! Power is cut at every write and flush of a workload.

use super::disk::Event;
use super::model::Files;
use super::operations::Pair;
use super::*;
use crate::Disk;

/// How many different outcomes of each cut are tried.
const OUTCOMES: usize = 4;

/// Replays `events` on `disk`, and calls `at_each` after each.
fn replay(disk: &Simulated, events: &[Event], honest: bool, mut at_each: impl FnMut()) {
    for event in events {
        match event {
            Event::Write(offset, bytes) => disk.write(*offset, bytes).unwrap(),
            Event::Flush if honest => disk.flush().unwrap(),
            Event::Flush => {}
        }
        at_each();
    }
}

fn state_of(disk: &Arc<Simulated>) -> Option<u64> {
    open(disk, Access::Read).and_then(|volume| Files::of(&volume)).ok().map(|files| files.digest())
}

/// Runs a workload, and returns how many cuts there were and how many of them lost something that was acknowledged.
fn cut_everywhere(seed: u64, steps: usize, honest: bool) -> (usize, usize) {
    let (mut pair, mut random) = (Pair::new(seed, true), Rng::with_seed(seed));
    let (mirror, disk) = (pair.disk.copy(), pair.disk.clone());
    // The states since the last one that was acknowledged.
    let mut allowed = vec![pair.model.named().digest()];
    let (mut cuts, mut losses) = (0, 0);
    for _ in 0..steps {
        let ending = random.u8(..60);
        let events = disk.watch(|| {
            pair.step();
            match ending {
                0 => _ = pair.volume.close().unwrap(),
                1..20 => pair.volume.sync().unwrap(),
                _ => {}
            }
        });
        allowed.push(pair.model.named().digest());
        replay(&mirror, &events, honest, || {
            for _ in 0..OUTCOMES {
                cuts += 1;
                losses += usize::from(state_of(&mirror.cut(&mut random)).is_none_or(|state| !allowed.contains(&state)));
            }
            if honest && random.u8(..8) == 0 {
                // Either the power went, or only the writer died.
                let survivor = if random.bool() { mirror.cut(&mut random) } else { mirror.copy() };
                carry_on(&survivor, &allowed, &mut random);
            }
        });
        if ending < 20 {
            allowed.drain(..allowed.len() - 1);
        }
    }
    (cuts, losses)
}

/// The next writer needs no repair, and power may be cut again at any of its first writes.
fn carry_on(disk: &Arc<Simulated>, allowed: &[u64], random: &mut Rng) {
    let (mirror, mut allowed, mut volume) = (disk.copy(), allowed.to_vec(), None);
    let events = disk.watch(|| {
        let volume = volume.insert(open(disk, Access::Write).unwrap());
        let files = Files::of(volume).unwrap();
        assert!(allowed.contains(&files.digest()));
        assert_eq!(volume.usage().unwrap().files, files.0.len() as u64, "files with no name are gone");
        let inode = put(volume, "after the crash", b"").unwrap();
        allowed.push(Files::of(volume).unwrap().digest());
        volume.write(inode, 0, &noise(1, 100_000)).unwrap();
        allowed.push(Files::of(volume).unwrap().digest());
        volume.sync().unwrap();
    });
    replay(&mirror, &events, true, || assert!(allowed.contains(&state_of(&mirror.cut(random)).unwrap())));
    assert_eq!(state_of(&mirror.cut(random)).as_ref(), allowed.last());
    close_and_audit(disk, &volume.unwrap());
}

#[test]
fn nothing_acknowledged_is_lost_in_ten_thousand_cuts() {
    for seed in seeds(5) {
        let (cuts, losses) = cut_everywhere(seed, 700, true);
        println!("seed {seed}: {cuts} cuts");
        assert!(cuts >= 2000);
        assert_eq!(losses, 0);
    }
}

#[test]
fn the_same_cuts_do_lose_data_on_a_disk_that_ignores_flushes() {
    assert!(cut_everywhere(0, 60, false).1 > 0);
}

#[test]
fn cutting_a_large_file_short_is_atomic_though_it_takes_many_commits() {
    let (disk, volume) = create(Options { memory: 32 << 10, ..TIGHT });
    let (contents, mut random) = (noise(1, 6 << 20), Rng::with_seed(1));
    let inode = put(&volume, "large", &contents).unwrap();
    volume.sync().unwrap();
    let (mirror, mut unfinished) = (disk.copy(), 0);
    let events = disk.watch(|| volume.resize(inode, 5000).unwrap());
    replay(&mirror, &events, true, || {
        let disk = mirror.cut(&mut random);
        let reader = open(&disk, Access::Read).unwrap();
        if reader.stat(inode).unwrap().size == 5000 {
            unfinished += usize::from(reader.stored_bytes().unwrap() > 2 * BLOCK);
            let writer = open(&disk, Access::Write).unwrap();
            assert_eq!(writer.stored_bytes(), Ok(2 * BLOCK));
            writer.resize(inode, 1 << 20).unwrap();
            assert!(get(&writer, "large").unwrap() == [&contents[..5000], &vec![0; (1 << 20) - 5000]].concat());
        } else {
            assert!(get(&reader, "large").unwrap() == contents);
        }
    });
    assert!(unfinished > 0);
}

#[test]
fn after_a_failed_flush_nothing_more_is_acknowledged() {
    let (disk, volume) = create(TIGHT);
    put(&volume, "kept", b"safe").unwrap();
    volume.sync().unwrap();
    put(&volume, "unsure", b"unsafe").unwrap();
    disk.0.lock().failing_flushes = true;
    assert_eq!(volume.sync(), Err(Error::Disk(Errno::EIO)));
    disk.0.lock().failing_flushes = false;

    assert_eq!(volume.sync(), Err(Error::Stopped));
    assert_eq!(volume.close(), Err(Error::Stopped));
    assert_eq!(put(&volume, "later", b""), Err(Error::Stopped));
    assert_eq!(get(&volume, "unsure").unwrap(), b"unsafe");
    assert_eq!(get(&open(&disk.cut(&mut Rng::with_seed(1)), Access::Write).unwrap(), "kept").unwrap(), b"safe");
}

#[test]
fn a_reader_writes_nothing_even_after_a_crash() {
    let (disk, volume) = create(TIGHT);
    for name in ["in the tree", "in the log"] {
        put(&volume, name, b"text").unwrap();
        volume.sync().unwrap();
    }
    let events = disk.watch(|| {
        let reader = open(&disk, Access::Read).unwrap();
        assert_eq!(get(&reader, "in the log").unwrap(), b"text");
        assert_eq!(put(&reader, "new", b""), Err(Error::Refused(Errno::EROFS)));
        assert_eq!((reader.sync(), reader.close()), (Ok(()), Ok(volume.root())));
    });
    assert!(events.is_empty());
}

#[test]
fn a_volume_whose_making_was_cut_short_can_be_made_again() {
    let options = Options::default();
    let make = |disk: &Arc<Simulated>| Volume::create(disk.clone(), TestMachine::fresh(), key(), FOLDER, options);
    let is_unfinished = |disk: &Simulated| {
        let size = disk.0.lock().size;
        Volume::is_unfinished(disk, size * BLOCK, options)
    };
    let disk = Arc::new(Simulated::default());
    disk.0.lock().failing_flushes = true;
    assert!(make(&disk).is_err());
    disk.0.lock().failing_flushes = false;
    assert_eq!(open(&disk, Access::Read).err(), Some(Error::NotAVolume));
    assert!(is_unfinished(&disk) && !Volume::is_unfinished(&*disk, 1 << 30, options));

    let volume = make(&disk).unwrap();
    assert!(!is_unfinished(&disk));
    close_and_audit(&disk, &volume);

    // One that was used and has lost its headers is damaged, not new.
    put(&volume, "first", b"text").and_then(|_| volume.sync()).unwrap();
    put(&volume, "second", b"text").and_then(|_| volume.sync()).unwrap();
    crate::header::ADDRESSES.into_iter().for_each(|address| disk.edit(address, |block| block.fill(0)));
    assert!(!is_unfinished(&disk));
}

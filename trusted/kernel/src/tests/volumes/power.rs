//! What survives a loss of power.

use super::*;
use crate::tests::mock::Event;
use crate::tests::seeds;

const RECORD: usize = 5000;
const WAYS: usize = 7;

fn events(setup: Setup) -> usize {
    setup.application.host.with_disk(setup.file, |disk, _| disk.events.len())
}

/// Adds a record to a file, and makes it durable in one of the ways that there are.
fn append(guest: &Guest, number: usize) {
    let (offset, record) = (number * RECORD, noise(number as u64, RECORD));
    let fd = open(guest, "log", O_CREAT | O_RDWR | if number.is_multiple_of(WAYS) { O_DSYNC } else { 0 });
    if number % WAYS < 5 {
        assert_eq!(write_at(guest, fd, offset, &record), Ok(RECORD));
    } else {
        sys!(guest, ftruncate(fd, offset + RECORD)).unwrap();
        let start = guest.map(256, MAP_SHARED, fd);
        guest.store(start + offset, &record[..]);
        if number % WAYS == 5 {
            sys!(guest, msync(start, 256 * PAGE_SIZE, MS_SYNC)).unwrap();
        }
    }
    match number % WAYS {
        1 | 6 => sys!(guest, fsync(fd)),
        2 => sys!(guest, fdatasync(fd)),
        3 => sys!(guest, syncfs(fd)),
        4 => sys!(guest, sync()),
        _ => Ok(0),
    }
    .unwrap();
}

#[test]
fn nothing_that_was_acknowledged_is_lost_at_any_cut() {
    let (setup, acknowledged) =
        (Setup::new(&image_with(&[("state", b"0")]), 16 * MIB), Arc::new(Mutex::new(Vec::new())));
    let marks = acknowledged.clone();
    let outcome = setup.run(move |guest, setup| {
        for number in 0..3 * WAYS {
            // With no sync, and while it is still open.
            guest.create("/vol/new", &"1".repeat(RECORD + number));
            sys!(guest, rename("/vol/new", "/vol/state")).unwrap();
            append(guest, number);
            marks.lock().push(events(setup));
        }
    });
    assert_eq!(outcome, Ok(0));
    let (disk, acknowledged) =
        (setup.application.host.with_disk(setup.file, |disk, _| disk.clone()), acknowledged.lock());
    let whole: Vec<u8> = (0..3 * WAYS as u64).flat_map(|number| noise(number, RECORD)).collect();
    let mut has_lost_some = false;
    for mut random in seeds(2).map(Rng::with_seed) {
        for cut in 0..=disk.events.len() {
            let (volume, count) =
                (inspect(disk.after_cut(cut, &mut random)), acknowledged.partition_point(|&at| at <= cut));
            let (log, state) = (stored(&volume, "log").unwrap_or_default(), stored(&volume, "state").unwrap());
            assert!(log.starts_with(&whole[..count * RECORD]), "record {count} at cut {cut}");
            assert!(state == b"0" && count == 0 || state.len() + 1 >= RECORD + count, "at cut {cut}");
            let is_in_commit = cut > 0 && matches!(disk.events.get(cut), Some(Event::Flush));
            has_lost_some |= is_in_commit && log.len() == count * RECORD;
        }
    }
    assert!(has_lost_some, "the cuts harmed nothing");
}

#[test]
fn changes_become_durable_with_no_sync() {
    let outcome = Setup::new(&image_with(&[]), 16 * MIB).run(|guest, setup| {
        guest.create("/vol/file", "text");
        let durable = || {
            let image = setup.application.host.with_disk(setup.file, |disk, _| {
                let flushed = disk.events.iter().rposition(|event| matches!(event, Event::Flush));
                disk.after_cut(flushed.map_or(0, |last| last + 1), &mut Rng::with_seed(0))
            });
            stored(&inspect(image), "file")
        };
        while durable().as_deref() != Some(b"text") {
            std::thread::sleep(Duration::from_millis(250));
        }
    });
    assert_eq!(outcome, Ok(0));
}

#[test]
fn the_end_saves_what_other_processes_still_hold() {
    let setup = Setup::new(&image_with(&[("mapped", b"old")]), 16 * MIB);
    let outcome = setup.run(|guest, _| {
        let [reader, writer] = guest.pipe();
        guest.fork(move |guest| {
            guest.create("/vol/written", "a secret text");
            guest.store(guest.map(1, MAP_SHARED, open(guest, "mapped", O_RDWR)), b"new");
            sys!(guest, write(writer, "x", 1)).unwrap();
            sys!(guest, pause()).unwrap();
        });
        guest.read(reader).unwrap();
        sys!(guest, kill(sys!(guest, getpid()).unwrap(), SIGKILL)).unwrap();
    });
    assert_eq!(outcome, Ok(128 + 9));
    let volume = inspect(setup.image());
    assert_eq!(["written", "mapped"].map(|name| stored(&volume, name).unwrap()), [&b"a secret text"[..], b"new"]);
    assert_eq!(setup.contents_of(setup.final_root), volume.root().0);
    assert!(!setup.image().windows(6).any(|bytes| bytes == b"secret" || bytes == b"mapped"));
}

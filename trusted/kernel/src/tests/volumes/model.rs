//! The cache and the mapped pages, against a plain array.

use super::*;
use crate::tests::seeds;

/// Longer than the cache, and than the mapped pages may be.
const SPAN: usize = 3 * MIB;

/// One file, and a shared mapping of all that it can ever hold.
struct Model {
    random: Rng,
    expected: Vec<u8>,
    fd: usize,
    mapping: Option<usize>,
}

impl Model {
    /// Some bytes below `end`. They often start or end with a block.
    fn part(&mut self, end: usize) -> core::ops::Range<usize> {
        let [grain, longest] =
            [[1, PAGE_SIZE, 1 << 17], [40, 3 * PAGE_SIZE, 300_000]].map(|them| them[self.random.usize(..3)]);
        let start = if self.random.u8(..4) == 0 { self.expected.len().min(end) } else { self.random.usize(..=end) };
        let start = if self.random.bool() { start } else { start - start % grain };
        start..end.min(start + self.random.usize(1..longest).next_multiple_of(grain))
    }

    fn step(&mut self, guest: &Guest) {
        let (fd, size) = (self.fd, self.expected.len());
        let (anywhere, inside) = (self.part(SPAN), self.part(size));
        match (self.random.u8(..32), self.mapping) {
            (0..8, _) if !anywhere.is_empty() => {
                let bytes = noise(self.random.u64(..), anywhere.len());
                assert_eq!(write_at(guest, fd, anywhere.start, &bytes), Ok(bytes.len()));
                self.expected.resize(size.max(anywhere.end), 0);
                self.expected[anywhere].copy_from_slice(&bytes);
            }
            (8, _) => {
                sys!(guest, ftruncate(fd, anywhere.end)).unwrap();
                self.expected.resize(anywhere.end, 0);
            }
            (9, _) if !anywhere.is_empty() => {
                let mode = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
                sys!(guest, fallocate(fd, mode, anywhere.start, anywhere.len())).unwrap();
                self.expected[anywhere.start.min(size)..anywhere.end.min(size)].fill(0);
            }
            (10, _) if !anywhere.is_empty() => {
                sys!(guest, fallocate(fd, 0, anywhere.start, anywhere.len())).unwrap();
                self.expected.resize(size.max(anywhere.end), 0);
            }
            (11, _) => {
                sys!(guest, close(fd)).unwrap();
                self.fd = open(guest, "file", O_RDWR);
            }
            (12, _) => assert_eq!(sys!(guest, fsync(fd)), Ok(0)),
            (13, None) => self.mapping = Some(guest.map(SPAN / PAGE_SIZE, MAP_SHARED, fd)),
            (13, Some(start)) => self.mapping = sys!(guest, munmap(start, SPAN)).map(|_| None).unwrap(),
            (14, Some(start)) => assert_eq!(sys!(guest, msync(start, SPAN, MS_SYNC)), Ok(0)),
            (15..20, Some(start)) if !inside.is_empty() => {
                let (address, bytes) = (start + inside.start, noise(self.random.u64(..), inside.len()));
                self.expected[inside].copy_from_slice(&bytes);
                if self.random.u8(..4) == 0 {
                    assert_eq!(guest.wait(guest.fork(move |guest| guest.store(address, &bytes[..]))), 0);
                } else {
                    guest.store(address, &bytes[..]);
                }
            }
            (20..24, Some(start)) if !inside.is_empty() => {
                assert!(guest.load_bytes(start + inside.start, inside.len()) == self.expected[inside]);
            }
            (24, _) => {
                // In order, so that the helper reads ahead.
                for (offset, part) in (0..).step_by(100_000).zip(self.expected.chunks(100_000)) {
                    assert!(read_at(guest, fd, offset, 100_000).unwrap() == part, "at {offset}");
                }
            }
            _ => {
                let expected = &self.expected[anywhere.start.min(size)..anywhere.end.min(size)];
                assert!(read_at(guest, fd, anywhere.start, anywhere.len()).unwrap() == expected, "at {anywhere:?}");
            }
        }
        assert_eq!(sys!(guest, lseek(self.fd, 0, SEEK_END)), Ok(self.expected.len()));
    }
}

#[test]
fn reads_writes_and_mappings_agree_with_an_array() {
    for seed in seeds(3) {
        let (setup, result) = (Setup::new(&image_with(&[]), 64 * MIB), Arc::new(Mutex::new(Vec::new())));
        let expected = result.clone();
        let outcome = setup.run(move |guest, _| {
            let fd = open(guest, "file", O_CREAT | O_RDWR);
            let mut model = Model { random: Rng::with_seed(seed), expected: Vec::new(), fd, mapping: None };
            (0..400).for_each(|_| model.step(guest));
            *result.lock() = model.expected;
        });
        assert_eq!((outcome, setup.said()), (Ok(0), String::new()));
        let volume = inspect(setup.image());
        assert!(stored(&volume, "file").unwrap() == *expected.lock());
        assert_eq!(volume.check(&mut |_| {}), Ok(Default::default()));
    }
}

#[test]
fn a_file_can_be_written_from_and_read_into_its_own_mapping() {
    let contents = noise(1, MIB);
    let setup = Setup::new(&image_with(&[("file", &contents)]), 16 * MIB);
    let outcome = setup.run(|guest, _| {
        let fd = open(guest, "file", O_RDWR);
        let start = guest.map(MIB / PAGE_SIZE, MAP_SHARED, fd);
        assert_eq!(sys!(guest, pwrite64(fd, start, MIB, MIB)), Ok(MIB));
        assert_eq!(sys!(guest, pread64(fd, start + 1, MIB / 2, MIB)), Ok(MIB / 2));
    });
    assert_eq!(outcome, Ok(0));
    let expected = [&contents[..1], &contents[..MIB / 2], &contents[MIB / 2 + 1..], &contents].concat();
    assert!(stored(&inspect(setup.image()), "file").unwrap() == expected);
}

#[test]
fn the_cache_serves_what_fits_and_holds_no_more() {
    let setup = Setup::new(&image_with(&[("small", &noise(1, MIB / 8)), ("large", &noise(2, 6 * MIB))]), 16 * MIB);
    let outcome = setup.run(|guest, setup| {
        // Backwards, since a stream leaves nothing in the cache.
        let misses = |name, pieces: usize| {
            let fd = open(guest, name, O_RDONLY);
            setup.application.host.take_calls();
            (1..pieces).rev().for_each(|piece| drop(read_at(guest, fd, piece << 14, 1 << 14).unwrap()));
            sys!(guest, close(fd)).unwrap();
            setup.application.host.take_calls().get("read").copied().unwrap_or(0)
        };
        assert!(misses("small", 8) >= 7);
        assert_eq!(misses("small", 8), 0);
        assert!(misses("large", 384) >= 383);
        assert!(misses("large", 384) >= 384 - 140);
    });
    assert_eq!(outcome, Ok(0));
}

#[test]
fn a_few_dirty_blocks_do_not_keep_a_whole_file_in_the_cache() {
    const RUN: usize = MIB / 8;
    let outcome = Setup::new(&image_with(&[("file", &[1; 6 * MIB])]), 16 * MIB).run(|guest, setup| {
        let fd = open(guest, "file", O_RDWR);
        let misses = || {
            setup.application.host.take_calls();
            for offset in (RUN..6 * MIB).step_by(RUN).rev() {
                assert_eq!(
                    (read_at(guest, fd, offset, RUN).unwrap().len(), write_at(guest, fd, offset, &[2])),
                    (RUN, Ok(1))
                );
            }
            setup.application.host.take_calls().get("read").copied().unwrap_or(0)
        };
        assert!(misses() >= 47 && misses() >= 24);
    });
    assert_eq!(outcome, Ok(0));
}

#[test]
fn a_file_with_no_name_is_freed_at_its_last_close_and_never_written() {
    let setup = Setup::new(&image_with(&[]), 16 * MIB);
    let outcome = setup.run(|guest, setup| {
        for _ in 0..100 {
            let fd = open(guest, "", O_TMPFILE | O_RDWR);
            assert_eq!(write_at(guest, fd, 0, &[1; MIB / 4]), Ok(MIB / 4));
            sys!(guest, close(fd)).unwrap();
        }
        // The committer may have come by a few times.
        assert!(setup.application.host.take_calls().get("write").is_none_or(|&writes| writes < 100));
    });
    assert_eq!(outcome, Ok(0));
    let volume = inspect(setup.image());
    assert_eq!((volume.usage().unwrap().files, volume.stored_bytes()), (1, Ok(0)));
}

//! A disk that is full, fails, is damaged or lies.

use super::*;

#[test]
fn a_full_disk_refuses_a_write_and_keeps_all_before_it() {
    // In order, and scattered, which takes the most records.
    for (length, stride) in [(100_000, 100_000), (10, 1 << 16)] {
        let (setup, accepted) = (Setup::new(&image_with(&[("mapped", &[1; MIB])]), 8 * MIB), Arc::new(Mutex::new(0)));
        let count = accepted.clone();
        let outcome = setup.run(move |guest, _| {
            let (fd, mut pieces) = (open(guest, "file", O_CREAT | O_RDWR), 0);
            let start = guest.map(MIB / PAGE_SIZE, MAP_SHARED, open(guest, "mapped", O_RDWR));
            guest.store(start, &2_u8);
            while write_at(guest, fd, pieces * stride, &noise(pieces as u64, length)) == Ok(length) {
                pieces += 1;
            }
            *count.lock() = pieces;
            assert!(pieces * length.max(PAGE_SIZE) > 2 * MIB);
            let rest = open(guest, "file", O_RDWR | O_APPEND);
            while write_at(guest, rest, 0, &[3; PAGE_SIZE]).is_ok() {}
            assert_eq!(write_at(guest, rest, 0, &[3; PAGE_SIZE]), Err(Errno::ENOSPC));
            // The first block has had room kept for it.
            guest.store(start + PAGE_SIZE, &2_u8);
            assert_eq!(guest.wait(guest.fork(move |guest| guest.store(start + MIB / 2, &[2_u8; MIB / 2]))), SIGBUS);
            assert_eq!(sys!(guest, sync()).and(sys!(guest, fsync(fd))), Ok(0));
        });
        assert_eq!((outcome, setup.said()), (Ok(0), String::new()));
        let volume = inspect(setup.image());
        let (file, mapped) = (stored(&volume, "file").unwrap(), stored(&volume, "mapped").unwrap());
        assert!((0..*accepted.lock()).all(|piece| file[piece * stride..][..length] == noise(piece as u64, length)));
        assert_eq!([mapped[0], mapped[1], mapped[PAGE_SIZE]], [2, 1, 2]);

        let outcome = Setup::new(&setup.image(), 8 * MIB).run(|guest, _| {
            sys!(guest, unlink("/vol/file")).unwrap();
            assert_eq!(write_at(guest, open(guest, "other", O_CREAT | O_RDWR), 0, &[4; MIB]), Ok(MIB));
        });
        assert_eq!(outcome, Ok(0));
    }
}

#[test]
fn a_sync_reports_a_failed_write_and_a_later_one_makes_up_for_it() {
    let setup = Setup::new(&image_with(&[]), 16 * MIB);
    let outcome = setup.run(|guest, setup| {
        let (host, fd) = (setup.application.host, open(guest, "file", O_CREAT | O_RDWR));
        sys!(guest, fsync(fd)).unwrap();
        host.lie("write", Lie::Error(Errno::EIO));
        assert_eq!(write_at(guest, fd, 0, b"text"), Ok(4));
        assert_eq!(sys!(guest, fsync(fd)), Err(Errno::EIO));
        sys!(guest, close(fd)).unwrap();
        let fd = open(guest, "file", O_RDWR);
        assert_eq!([sys!(guest, fdatasync(fd)), sys!(guest, syncfs(fd))], [Err(Errno::EIO); 2]);
        // Nor does the cache grow without end.
        assert!(write_at(guest, fd, PAGE_SIZE, &[1; 4 * MIB]).unwrap() < 2 * MIB);
        assert_eq!(write_at(guest, fd, 4 * MIB, b"more"), Err(Errno::EIO));
        host.confess();
        assert_eq!(read_at(guest, fd, 0, 4).unwrap(), b"text");
        assert_eq!(sys!(guest, fsync(fd)), Ok(0));
        assert!(stored(&inspect(setup.image()), "file").unwrap().starts_with(b"text"));
    });
    assert_eq!(outcome, Ok(0));
}

#[test]
fn a_failed_flush_stops_the_volume_and_fails_the_run() {
    let setup = Setup::new(&image_with(&[]), 16 * MIB);
    let outcome = setup.run(|guest, setup| {
        setup.application.host.lie("flush", Lie::Error(Errno::EIO));
        let fd = guest.create("/vol/file", "text");
        assert_eq!(sys!(guest, fsync(fd)), Err(Errno::EIO));
        setup.application.host.confess();
        assert_eq!([sys!(guest, fsync(fd)), write_at(guest, fd, MIB, b"more")], [Err(Errno::EIO); 2]);
    });
    assert_eq!(outcome, Ok(STATUS_FAILED));
    assert!(setup.said().contains("cloister: cannot save all changes to data.vol: it takes no more changes"));
    assert!(setup.contents_of(setup.final_root).is_empty());
}

#[test]
fn a_damaged_block_fails_alone() {
    const BAD: usize = 100 * PAGE_SIZE;
    let contents = noise(1, MIB);
    let mut image = image_with(&[("file", &contents)]);
    let spoils = |image: &[u8], place: &usize| {
        let mut image = image.to_vec();
        image[*place] ^= 1;
        inspect(image).read(TOP_FOLDER + 1, BAD as u64, &mut [0]).is_err()
    };
    let place = (BAD..image.len()).step_by(PAGE_SIZE).find(|place| spoils(&image, place)).unwrap();
    image[place] ^= 1;

    let outcome = Setup::new(&image, 16 * MIB).run(move |guest, setup| {
        let fd = open(guest, "file", O_RDWR);
        assert!(read_at(guest, fd, 0, MIB).unwrap() == contents[..BAD]);
        assert_eq!(read_at(guest, fd, BAD + 9, 1), Err(Errno::EIO));
        assert!(read_at(guest, fd, BAD + PAGE_SIZE, MIB).unwrap() == contents[BAD + PAGE_SIZE..]);
        assert_eq!(write_at(guest, fd, BAD, b"part"), Err(Errno::EIO));
        let start = guest.map(MIB / PAGE_SIZE, MAP_SHARED, fd);
        let signal = |offset| guest.wait(guest.fork(move |guest| _ = guest.load::<u8>(start + offset)));
        assert_eq!([signal(0), signal(BAD)], [0, SIGBUS]);
        let said = "cloister: cannot use all of data.vol: a block is damaged; `cloister volume check` names the files";
        assert!(setup.said().lines().map(|line| line.starts_with(said)).eq([true]));

        assert_eq!(write_at(guest, fd, BAD, &[5; PAGE_SIZE]), Ok(PAGE_SIZE));
        assert_eq!(guest.load::<u8>(start + BAD), 5);
    });
    assert_eq!(outcome, Ok(0));
}

#[test]
fn no_lie_yields_wrong_data() {
    let errors = [Errno::EIO, Errno::ENOENT, Errno::ENOSPC, Errno::EINTR].map(Lie::Error);
    let lies = errors.into_iter().chain([0, 4000, u64::MAX].map(Lie::Number));
    let contents: &[u8] = noise(1, 3 * MIB / 2).leak();
    let image = image_with(&[("old", &contents[..MIB / 4])]);
    let mut told = BTreeMap::new();
    for (call, lie) in lies.flat_map(|lie| ["read", "write", "flush", "change", "stat_fs"].map(|call| (call, lie))) {
        println!("{call} tells {lie:?}");
        let setup = Setup::new(&image, 16 * MIB);
        let outcome = setup.run(move |guest, setup| {
            let (old, new) = (open(guest, "old", O_RDONLY), open(guest, "new", O_CREAT | O_RDWR));
            setup.application.host.lie(call, lie);
            let written = write_at(guest, new, 0, contents).unwrap_or(0);
            let _ = (sys!(guest, fsync(new)), sys!(guest, fallocate(new, FALLOC_FL_KEEP_SIZE, 0, 9 * MIB)));
            for (fd, expected) in [(old, &contents[..MIB / 4]), (new, &contents[..written])] {
                let result = read_at(guest, fd, 0, 2 * MIB);
                assert!(result.as_ref().map_or_else(|&error| error == Errno::EIO, |read| expected.starts_with(read)));
            }
        });
        assert!(matches!(outcome, Ok(0 | STATUS_FAILED)), "{outcome:?}");
        *told.entry(call).or_insert(0) += setup.application.host.confess();
    }
    assert!(told.values().all(|&count| count > 0), "{told:?}");
}

#[test]
fn a_truncation_that_fails_while_it_frees_blocks_has_still_happened() {
    let setup = Setup::new(&image_with(&[("file", &noise(1, 16 * MIB))]), 32 * MIB);
    let outcome = setup.run(|guest, setup| {
        let (host, fd) = (setup.application.host, open(guest, "file", O_RDWR));
        assert_eq!(read_at(guest, fd, 0, 4).unwrap().len(), 4);
        host.lie("read", Lie::Error(Errno::EIO));
        assert_eq!(sys!(guest, ftruncate(fd, 0)), Err(Errno::EIO));
        host.confess();
        assert_eq!(sys!(guest, lseek(fd, 0, linux::SEEK_END)), Ok(0));
        assert_eq!(read_at(guest, fd, 0, 4).unwrap(), b"");
    });
    assert_eq!(outcome, Ok(0));
    assert_eq!(stored(&inspect(setup.image()), "file").unwrap(), b"");
}

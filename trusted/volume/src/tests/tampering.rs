//! A host that flips, swaps and replays blocks.

use super::disk::Event;
use super::model::{File, Files};
use super::operations::Pair;
use super::*;
use crate::store::records::Kind;
use crate::tree::Link;

/// A closed volume, an earlier copy of it, and its files.
fn history() -> (Arc<Simulated>, Arc<Simulated>, Files) {
    let (mut pair, mut earlier) = (Pair::new(3, true), None);
    for _ in 0..2 {
        earlier = Some(pair.disk.copy());
        (0..400).for_each(|_| pair.step());
        pair.volume.close().unwrap();
    }
    (pair.disk, earlier.unwrap(), pair.model.named())
}

/// The files that give an error. All others must be right, and a check must name these.
fn casualties(disk: &Arc<Simulated>, files: &Files) -> Vec<u64> {
    let volume = open(disk, Access::Read).unwrap();
    let report = check(&volume);
    let failed = |&(&inode, file): &(&u64, &File)| match File::of(&volume, inode) {
        Ok(seen) => (assert!(seen == *file), false).1,
        Err(error) => (assert_eq!(error, Error::Damaged), true).1,
    };
    let failed: Vec<u64> = files.0.iter().filter(failed).map(|(&inode, _)| inode).collect();
    // A folder also fails when one of its files cannot be looked up.
    let named = |inode: &u64| report.touches(*inode) || files.0[inode].names.values().any(|&file| report.touches(file));
    assert!(failed.iter().all(named));
    assert!(report.damaged_files.iter().all(|inode| failed.contains(inode) || !files.0.contains_key(inode)));
    failed
}

fn links(volume: &Volume) -> Vec<Link> {
    let mut links = Vec::new();
    volume.store.lock().tree.walk(&volume.device, &mut |link| Ok((links.push(*link), true).1)).unwrap();
    links
}

#[test]
fn a_flipped_bit_costs_at_most_the_file_whose_contents_it_is_in() {
    let ((disk, _, files), mut random) = (history(), Rng::with_seed(1));
    let mut lost = 0;
    for address in disk.addresses() {
        let copy = disk.copy();
        copy.flip(address, random.usize(..BLOCK_SIZE * 8));
        let failed = casualties(&copy, &files);
        assert!(failed.len() <= 1 && failed.iter().all(|inode| files.0[inode].is(FileKind::Regular)));
        lost += failed.len();
    }
    assert_eq!(lost, files.0.values().map(|file| file.stored.len()).sum());
}

#[test]
fn every_bit_of_a_label_has_a_spare() {
    let (disk, volume) = create(TIGHT);
    for (address, bit) in crate::header::ADDRESSES.into_iter().flat_map(|at| (0..900).map(move |bit| (at, bit))) {
        let copy = disk.copy();
        copy.flip(address, bit);
        let opened = open(&copy, Access::Read).unwrap();
        assert_eq!((opened.root(), check(&opened).damaged_copies), (volume.root(), 1));
    }
}

#[test]
fn swapped_and_replayed_blocks_never_give_wrong_data() {
    let ((disk, earlier, files), mut random) = (history(), Rng::with_seed(2));
    let (addresses, mut swaps_seen, mut replays_seen) = (disk.addresses(), 0, 0);
    let block = |disk: &Simulated, address| disk.0.lock().blocks.get(&address).map_or([0; BLOCK_SIZE], |block| **block);
    for &address in &addresses {
        let (copy, other) = (disk.copy(), addresses[random.usize(20..addresses.len())]);
        copy.edit(address, |own| *own = block(&disk, other));
        copy.edit(other, |own| *own = block(&disk, address));
        swaps_seen += casualties(&copy, &files).len();

        let copy = disk.copy();
        copy.edit(address, |own| *own = block(&earlier, address));
        replays_seen += casualties(&copy, &files).len();
    }
    assert!(swaps_seen > 0 && replays_seen > 0);
}

#[test]
fn losing_both_copies_of_a_leaf_costs_only_the_files_in_it() {
    let (disk, volume) = create(TIGHT);
    let folder = volume.make(TOP_FOLDER, b"folder", FOLDER).unwrap().inode;
    (0..300).for_each(|number| _ = volume.make(folder, format!("{number}").as_bytes(), FILE).unwrap());
    volume.close().unwrap();
    let files = Files::of(&volume).unwrap();
    for link in &links(&volume)[1..] {
        assert!(link[0].address.get().abs_diff(link[1].address.get()) > 1, "the copies lie apart");
        let copy = disk.copy();
        copy.flip(link[0].address.get(), 0);
        assert_eq!(check(&open(&copy, Access::Read).unwrap()), Report { damaged_copies: 1, ..Report::default() });
        copy.flip(link[1].address.get(), 0);
        assert!((1..40).contains(&casualties(&copy, &files).len()));
    }
}

#[test]
fn a_damaged_file_can_be_deleted_or_written_over() {
    let (disk, volume) = create(TIGHT);
    for name in ["deleted", "replaced"] {
        let inode = put(&volume, name, &noise(1, 9000)).unwrap();
        let chunk = volume.view(|view| view.chunk(&Kind::Chunk.numbered(inode, 0))).unwrap();
        disk.flip(chunk.0[1].unwrap().address.get(), 77);
        assert_eq!(get(&volume, name).map_err(Errno::from), Err(Errno::EIO));
        assert_eq!(volume.read(inode, 0, &mut [0; BLOCK_SIZE]), Ok(BLOCK_SIZE));
    }
    volume.remove(TOP_FOLDER, b"deleted", false).unwrap();
    volume.write(volume.lookup(TOP_FOLDER, b"replaced").unwrap().inode, BLOCK, &[1; BLOCK_SIZE]).unwrap();
    close_and_audit(&disk, &volume);
}

#[test]
fn only_the_expected_root_tells_a_whole_old_volume() {
    let (disk, earlier, _) = history();
    let root = open(&disk, Access::Read).unwrap().root();
    let old_root = open(&earlier, Access::Read).unwrap().root();
    let expecting = |disk: Arc<Simulated>| {
        Volume::open(disk, TestMachine::fresh(), key(), Access::Write, Options { expected_root: Some(root), ..TIGHT })
    };
    assert_eq!(expecting(earlier).err(), Some(Error::WrongRoot(old_root)));
    assert!(expecting(disk).is_ok());
}

#[test]
fn damage_to_the_log_is_survived_or_reported() {
    let (disk, volume) = create(Options { log_blocks: 24, ..Options::default() });
    let (mut roots, mut records) = (Vec::new(), Vec::new());
    for name in ["checkpoint", "first", "second", "third"] {
        put(&volume, name, name.as_bytes()).unwrap();
        records.extend(disk.watch(|| volume.sync().unwrap()).into_iter().take(1));
        roots.push(volume.root());
    }
    let Event::Write(second, _) = records[2] else { panic!("a commit starts with a write") };
    disk.flip(second / BLOCK, 999);
    assert_eq!(open(&disk, Access::Read).unwrap().root(), roots[3]);

    disk.flip(second / BLOCK + 1, 999);
    assert_eq!(open(&disk, Access::Read).err(), Some(Error::DamagedLog));
    assert_eq!(open(&disk, Access::Write).err(), Some(Error::DamagedLog));
    let salvaged = open(&disk, Access::Salvage).unwrap();
    assert_eq!((salvaged.root(), get(&salvaged, "first").unwrap()), (roots[1], b"first".to_vec()));
}

#[test]
fn nothing_readable_and_no_repeated_block_reaches_the_disk() {
    let (disk, volume) = create(TIGHT);
    let events = disk.watch(|| {
        for name in ["secret name", "secret name too"] {
            let inode = put(&volume, name, &b"secret contents!".repeat(2000)).unwrap();
            volume.set_attribute(inode, b"secret", b"secret", crate::AttributeMode::Any).unwrap();
            volume.sync().unwrap();
        }
    });
    let mut seen = BTreeSet::new();
    for event in &events {
        let Event::Write(_, bytes) = event else { continue };
        assert!(!bytes.windows(6).any(|window| window == b"secret"));
        assert!(bytes.chunks(BLOCK_SIZE).all(|block| seen.insert(&block[BLOCK_SIZE - 16..])));
    }
}

#[test]
fn copies_of_a_volume_never_share_a_key_stream() {
    let (disk, _) = create(TIGHT);
    let ciphertext = |seed| {
        let disk = disk.copy();
        let volume = Volume::open(disk.clone(), TestMachine::seeded(seed), key(), Access::Write, TIGHT).unwrap();
        match disk.watch(|| _ = put(&volume, "file", &[0; BLOCK_SIZE]).unwrap()).pop() {
            Some(Event::Write(_, bytes)) => bytes,
            _ => panic!("nothing was written"),
        }
    };
    assert_eq!(ciphertext(1), ciphertext(1), "nothing but the random salt tells two writers apart");
    assert_ne!(ciphertext(1), ciphertext(2));
}

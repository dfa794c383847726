//! What every later version must still read, and what this one must refuse.

use cloister_abi::DeviceId;

use super::model::Files;
use super::*;
use crate::{AttributeMode, Disk, VERSION, header};

/// The root of the sample of each version.
const SAMPLE_ROOTS: [&str; 2] = [
    "17fb37df5596a40cf1a1d5aaa3ad5f4401ef2880090f4c621ad87c0a401f657f",
    "c387d7b026d2ea80afab8d9e7bc8afc3e1d354bfde68c7e6305afd06d27c3c4c",
];

fn sample(version: u32) -> String {
    format!("{}/samples/version-{version}.vol", env!("CARGO_MANIFEST_DIR"))
}

/// A volume with every kind of record, whose writer died with commits in the log.
fn make_sample(version: u32) -> (Arc<Simulated>, Volume) {
    let (disk, options) = (Arc::new(Simulated::default()), Options { log_blocks: 8, ..Options::default() });
    let machine = TestMachine::seeded(1);
    machine.seconds.store(1_800_000_000, Relaxed);
    let volume = Volume::create(disk.clone(), machine, key(), FOLDER, options).unwrap();
    let folder = volume.make(TOP_FOLDER, "dossier é".as_bytes(), New { uid: 1000, gid: 100, ..FOLDER }).unwrap().inode;
    let file = put(&volume, "sparse", &b"Kept since version 1.\n".repeat(400)).unwrap();
    volume.write(file, 200_000, b"far").unwrap();
    if version >= 2 {
        volume.allocate(file, 180_000..220_000).unwrap();
    }
    volume.link(file, folder, b"link").unwrap();
    volume.set_attribute(file, b"user.long", &[b'v'; 5000], AttributeMode::Any).unwrap();
    volume.make(folder, b"symlink", New { target: b"../sparse", ..New::plain(FileKind::Symlink, 0o777) }).unwrap();
    let null = New { special: DeviceId { major: 1, minor: 3 }, ..New::plain(FileKind::CharDevice, 0o666) };
    volume.make(folder, b"null", null).unwrap();
    volume.create_unnamed(FILE).unwrap();
    volume.sync().unwrap();
    put(&volume, "logged", b"only in the log").unwrap();
    volume.sync().unwrap();
    (disk, volume)
}

#[test]
fn the_sample_of_each_version_is_read_and_written() {
    for version in 1..=VERSION {
        let disk = Arc::new(Simulated::default());
        disk.write(0, &std::fs::read(sample(version)).unwrap()).unwrap();
        let (volume, expected) = (open(&disk, Access::Write).unwrap(), make_sample(version).1);
        assert_eq!(volume.root().to_string(), SAMPLE_ROOTS[version as usize - 1]);
        assert_eq!(get(&volume, "logged").unwrap(), b"only in the log");
        assert!(Files::of(&volume).unwrap() == Files::of(&expected).unwrap());
        assert_eq!(volume.lookup(TOP_FOLDER, b"sparse"), expected.lookup(TOP_FOLDER, b"sparse"));
        put(&volume, "new", b"text").unwrap();
        close_and_audit(&disk, &volume);
    }
}

#[test]
#[ignore = "makes the sample for a new version"]
fn write_sample() {
    let (disk, volume) = make_sample(VERSION);
    let mut bytes = vec![0; index((disk.addresses().last().unwrap() + 1) * BLOCK)];
    disk.read(0, &mut bytes).unwrap();
    std::fs::File::create_new(sample(VERSION))
        .and_then(|mut file| std::io::Write::write_all(&mut file, &bytes))
        .unwrap();
    println!("root {}", volume.root());
}

#[test]
fn each_reason_not_to_open_is_named() {
    let (disk, _) = create(TIGHT);
    let spoiled = |edit: fn(&mut [u8; BLOCK_SIZE])| {
        let copy = disk.copy();
        header::ADDRESSES.into_iter().for_each(|address| copy.edit(address, edit));
        open(&copy, Access::Read).err()
    };
    assert_eq!(spoiled(|_| {}), None);
    assert_eq!(spoiled(|block| block[16] = 9), Some(Error::Newer(9)));
    assert_eq!(spoiled(|block| block.fill(0)), Some(Error::NotAVolume));
    assert_eq!(spoiled(|block| block[200] ^= 1), Some(Error::Damaged));
    let wrong = Volume::open(disk, TestMachine::fresh(), Key::new(&[8; Key::SIZE]), Access::Read, TIGHT);
    assert_eq!(wrong.err(), Some(Error::WrongKey));
}

#[test]
fn one_header_that_a_newer_writer_sealed_is_enough_to_refuse_the_volume() {
    const LABEL: usize = 68;
    let (disk, volume) = create(TIGHT);
    let checkpoint = volume.journal.lock().checkpoint;
    disk.edit(16, |block| block[16] = 9);
    assert!(open(&disk, Access::Read).is_ok(), "without the seal it is only damage");
    disk.edit(16, |block| {
        let (label, envelope) = block.split_at_mut(LABEL);
        volume.device.cipher.wrap(label, checkpoint.as_bytes(), envelope).unwrap();
    });
    assert_eq!(open(&disk, Access::Read).err(), Some(Error::Newer(9)));
}

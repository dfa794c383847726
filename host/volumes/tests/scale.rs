//! A volume on the host's disk, at full size. It takes minutes, so it runs only by name.

#![cfg(test)]

use std::time::Instant;

use cloister_abi::FileKind;
use cloister_volume::{New, TOP_FOLDER};
use cloister_volumes::{Access, Fault, Key, Report, Step, VolumeFile, Walk, Watcher};

const FILE: New<'_> = New::plain(FileKind::Regular, 0o644);
const MEBIBYTE: usize = 1 << 20;
/// The most that the whole process may ever hold.
const MEMORY_LIMIT: usize = 96 * MEBIBYTE;

struct Silent;

impl Watcher for Silent {
    fn expect(&self, _: u64) {}
    fn advance(&self, _: u64) {}
    fn failed(&self, _: &std::path::Path, _: &Fault) {}
    fn skipped(&self, _: &std::path::Path, _: &str) {}
}

fn peak_memory() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
}

#[test]
#[ignore = "takes 11 GB of disk"]
fn a_million_files_and_ten_gigabytes_fit_in_bounded_memory() {
    let (folder, key, started) = (tempfile::tempdir().unwrap(), || Key::new(&[1; Key::SIZE]), Instant::now());
    let path = folder.path().join("volume");
    let open = |access| VolumeFile::open(&path, key(), access, None).unwrap();
    let note = |done| {
        let size = path.metadata().unwrap().len() >> 20;
        println!("{:6.1?} {done}: file {size} MiB, peak memory {} MiB", started.elapsed(), peak_memory() / MEBIBYTE);
    };
    let part = |number: u64| number.to_le_bytes().repeat(MEBIBYTE / 8);
    VolumeFile::create(&path, key()).unwrap();

    let file = open(Access::Write);
    let crowded = file.volume.make(TOP_FOLDER, b"crowded", New::plain(FileKind::Directory, 0o755)).unwrap();
    for number in 0..1_000_000 {
        let inode = file.volume.make(crowded.inode, format!("file {number}").as_bytes(), FILE).unwrap().inode;
        if number % 100 == 0 {
            file.volume.write(inode, 0, b"text").unwrap();
        }
    }
    note("made a million files in one folder");
    let large = file.volume.make(TOP_FOLDER, b"large", FILE).unwrap().inode;
    (0..10 << 10).for_each(|number| assert_eq!(file.volume.write(large, number << 20, &part(number)), Ok(MEBIBYTE)));
    file.close().unwrap();
    note("wrote 10 GiB");
    drop(file);

    let file = open(Access::Write);
    note("opened");
    let steps = Walk::below(&file.volume, "".as_ref(), crowded);
    assert_eq!(steps.filter(|step| matches!(step, Step::File { .. })).count(), 1_000_000);
    note("listed");
    let mut buffer = vec![0; MEBIBYTE];
    for number in 0..10 << 10 {
        assert!(file.volume.read(large, number << 20, &mut buffer) == Ok(MEBIBYTE) && buffer == part(number));
    }
    note("read");
    assert_eq!(file.check(&Silent).unwrap(), Report::default());
    note("checked");
    ["crowded", "large"].iter().for_each(|name| file.remove(name.as_ref(), true).unwrap());
    file.close().unwrap();
    note("deleted");
    let usage = file.volume.usage().unwrap();
    assert!(usage.files == 1 && usage.blocks - usage.free_blocks < 1100, "{usage:?}");
    assert!(peak_memory() < MEMORY_LIMIT);
}

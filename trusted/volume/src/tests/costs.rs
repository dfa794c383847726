//! What operations ask of the disk.

use super::disk::Event;
use super::*;

/// The calls that write, the blocks that they write, and the flushes.
fn cost(events: &[Event]) -> (usize, usize, usize) {
    events.iter().fold((0, 0, 0), |(writes, blocks, flushes), event| match event {
        Event::Write(_, bytes) => (writes + 1, blocks + bytes.len() / BLOCK_SIZE, flushes),
        Event::Flush => (writes, blocks, flushes + 1),
    })
}

#[test]
fn a_database_commit_takes_two_writes_and_one_flush() {
    let (disk, volume) = create(Options::default());
    let inode = put(&volume, "log", &noise(1, 16 << 20)).unwrap();
    volume.sync().unwrap();
    let commit = |number: u64| {
        volume.write(inode, number / 4 * 8192, &[1; 8192]).unwrap();
        volume.sync().unwrap();
    };
    assert_eq!(cost(&disk.watch(|| commit(0))), (2, 4, 1));
    assert_eq!(cost(&disk.watch(|| volume.sync().unwrap())), (0, 0, 0));
    let before = disk.addresses().len();
    (0..100).for_each(commit);
    assert!(disk.addresses().len() < before + 8, "commits go to blocks that were written before");
    // Checkpoints add little.
    let (writes, blocks, flushes) = cost(&disk.watch(|| (0..2000).for_each(commit)));
    assert!(writes < 4100 && blocks < 8200 && flushes < 2010, "{writes} {blocks} {flushes}");
}

#[test]
fn a_large_transfer_takes_about_one_call_a_mebibyte() {
    let (disk, volume) = create(Options::default());
    let bytes = noise(1, 32 << 20);
    let (writes, blocks, _) =
        cost(&disk.watch(|| _ = put(&volume, "file", &bytes).and_then(|_| volume.close()).unwrap()));
    assert!(writes < 48 && blocks < 8192 * 102 / 100, "{writes} {blocks}");

    let before = disk.0.lock().reads;
    assert!(get(&volume, "file").unwrap() == bytes);
    assert!(disk.0.lock().reads - before < 40);
}

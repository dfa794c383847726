//! Images that make no sense. Damage from outside fails authentication at once, so most of these are sealed with the key.

use super::operations::Pair;
use super::*;
use crate::device::{Device, Pointer};
use crate::header::Checkpoint;
use crate::log::Log;
use crate::store::Cursor;
use crate::tree::{Link, entry};
use crate::{AttributeMode, Rename};

fn mutate(bytes: &mut [u8], random: &mut Rng) {
    for _ in 0..random.usize(1..4).min(bytes.len()) {
        let start = random.usize(..bytes.len());
        let end = bytes.len().min(start + [1, 1, 2, 8][random.usize(..4)]);
        match random.u8(..5) {
            0 => bytes[start..end].fill(0),
            1 => bytes[start..end].fill(0xFF),
            2 => bytes[start] = random.u8(..20),
            3 => bytes.copy_within(..end - start, start),
            _ => bytes[start] ^= 1 << random.u8(..8),
        }
    }
}

/// Spoils a node at or below `link`, and seals it and those above it again.
fn spoil_node(device: &Device, link: Link, random: &mut Rng) -> Link {
    let mut block = vec![0; BLOCK_SIZE];
    device.read(&[Some(link[0])], &mut block).unwrap();
    if block[0] > 0 && random.u8(..4) > 0 {
        let child = random.choice(entry::decode(&block[1..]).unwrap()).unwrap().1.unwrap();
        let at = block.windows(child.len()).position(|window| window == child).unwrap();
        let spoiled = spoil_node(device, Link::read_from_bytes(&child).unwrap(), random);
        block[at..at + child.len()].copy_from_slice(spoiled.as_bytes());
    } else {
        let used = block.iter().rposition(|&byte| byte != 0).unwrap();
        mutate(&mut block[..=used], random);
    }
    link.map(|Pointer { address, .. }| {
        let mut block = block.clone();
        let pointers = device.seal(&[address.get()], &mut block).unwrap();
        device.write(&[address.get()], &block).map(|()| pointers[0]).unwrap()
    })
}

/// A record for the log that spoils a few keys or values.
fn spoiled_record(volume: &Volume, random: &mut Rng) -> Vec<u8> {
    let (mut cursor, mut records) = (Cursor::new(Vec::new()), Vec::new());
    while cursor.from.is_some() {
        records.extend(volume.store.lock().scan(&mut cursor, usize::MAX).unwrap());
    }
    let mut changes = BTreeMap::new();
    for _ in 0..3 {
        let (mut key, mut value) = random.choice(&records).unwrap().clone();
        mutate(if random.u8(..3) == 0 { &mut key } else { &mut value }, random);
        changes.insert(key, (random.u8(..8) > 0).then_some(value));
    }
    let mut record = Vec::new();
    changes.iter().for_each(|(key, value)| entry::encode(&mut record, key, value.as_deref()));
    if random.u8(..8) == 0 {
        mutate(&mut record, random);
    }
    record
}

fn spoil(disk: &Arc<Simulated>, random: &mut Rng) {
    let volume = open(disk, Access::Read).unwrap();
    let (device, mut checkpoint) = (&volume.device, volume.journal.lock().checkpoint);
    match random.u8(..10) {
        0 => return (0..2).for_each(|copy| disk.edit(copy * 16, |block| mutate(&mut block[..80], random))),
        1 => mutate(checkpoint.as_mut_bytes(), random),
        2..6 => checkpoint.top = spoil_node(device, checkpoint.top, random),
        _ => {
            checkpoint.logging = 1;
            let mut log = Log::new(checkpoint.root(&device.cipher), checkpoint.log());
            log.append(device, &spoiled_record(&volume, random)).unwrap();
        }
    }
    (0..2).for_each(|copy| Checkpoint::write(&checkpoint, device, copy, Default::default()).unwrap());
}

/// Calls everything on every file, and returns whether anything was found to be damaged.
fn exercise(volume: &Volume, inodes: &[u64]) -> bool {
    let mut errors = vec![volume.check(&mut |_| {}).err(), volume.usage().err()];
    errors.push(volume.copy_to(&create(TIGHT).1, &mut |_| {}).err());
    for &inode in inodes {
        let size = volume.stat(inode).map_or(0, |file| file.size);
        errors.extend([
            volume.read(inode, size.saturating_sub(9000), &mut [0; 20_000]).err(),
            volume.next_data(inode, 1).and_then(|data| volume.next_hole(inode, data)).err(),
            volume.read_link(inode).err(),
            volume.names_after(inode, b"").err(),
            volume.attribute_names(inode).and_then(|_| volume.attribute(inode, b"x")).err(),
            volume.set_attribute(inode, b"x", b"value", AttributeMode::Any).err(),
            volume.write(inode, size / 2, b"text").err(),
            volume.allocate(inode, 3000..30_000).err(),
            volume.punch_hole(inode, 5..9000).err(),
            volume.resize(inode, size / 3).err(),
            volume.link(inode, TOP_FOLDER, b"link").and_then(|_| volume.remove(TOP_FOLDER, b"link", false)).err(),
            volume.make(inode, b"new", FOLDER).err(),
        ]);
    }
    for &inode in inodes.iter().rev() {
        for listed in volume.list(inode, 0).unwrap_or_default() {
            errors.push(volume.rename((inode, &listed.name), (inode, b"moved"), Rename::Replace).err());
            errors.push(volume.remove(inode, b"moved", listed.kind == FileKind::Directory).err());
        }
    }
    errors.push(volume.close().err());
    errors.contains(&Some(Error::Damaged))
}

#[test]
fn a_spoiled_image_neither_panics_nor_hangs() {
    let mut pair = Pair::new(5, true);
    (0..300).for_each(|_| pair.step());
    pair.volume.close().unwrap();
    let (inodes, mut outcomes) = (Vec::from_iter(pair.model.files.keys().copied()), BTreeSet::new());
    for seed in seeds(2000) {
        println!("seed {seed}");
        let (disk, mut random) = (pair.disk.copy(), Rng::with_seed(seed));
        spoil(&disk, &mut random);
        outcomes.insert(match open(&disk, Access::Write).or_else(|_| open(&disk, Access::Salvage)) {
            Ok(volume) if exercise(&volume, &inodes) => "damaged inside",
            Ok(_) => "usable",
            Err(Error::NotAVolume) => "not a volume",
            Err(Error::WrongKey) => "wrong key",
            Err(_) => "refused",
        });
    }
    assert!(outcomes.len() == 5 || seeds(2000) != (0..2000), "{outcomes:?}");
}

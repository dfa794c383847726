//! Random operations, done to a volume and to the model.

use cloister_abi::DeviceId;

use super::model::{File, Files, Model};
use super::*;
use crate::{AttributeMode, Rename, Update};

pub struct Pair {
    pub disk: Arc<Simulated>,
    pub volume: Volume,
    pub model: Model,
    pub random: Rng,
    machine: Arc<TestMachine>,
    /// Whether to keep files few and small, and to do only what is atomic.
    small: bool,
    /// The errors that were met.
    pub refusals: BTreeSet<u32>,
}

impl Pair {
    pub fn new(seed: u64, small: bool) -> Self {
        let (disk, machine) = (Arc::new(Simulated::default()), TestMachine::seeded(seed));
        let volume = Volume::create(disk.clone(), machine.clone(), key(), FOLDER, TIGHT).unwrap();
        let (model, random) = (Model::new(FOLDER), Rng::with_seed(!seed));
        Self { disk, volume, model, random, machine, small, refusals: BTreeSet::new() }
    }

    /// Drops the volume with its holds, and opens it again after a loss of power.
    pub fn restart(&mut self) {
        self.disk = self.disk.cut(&mut self.random);
        self.volume = Volume::open(self.disk.clone(), self.machine.clone(), key(), Access::Write, TIGHT).unwrap();
        self.model.holds.clear();
        self.model.collect();
    }

    /// Usually a file of this kind, and now and then any file or one that does not exist.
    fn pick(&mut self, kind: Option<FileKind>) -> u64 {
        let kind = kind.filter(|_| self.random.u8(..20) > 0);
        let fitting = self.model.files.iter().filter(|(_, file)| kind.is_none_or(|kind| file.is(kind)));
        let numbers: Vec<u64> = fitting.map(|(&inode, _)| inode).collect();
        self.random.choice(numbers).unwrap_or(0) + u64::from(self.random.u8(..50) == 0)
    }

    /// A folder, and a name that is in it with this chance.
    fn place(&mut self, chance: f64) -> (u64, Vec<u8>) {
        let folder = if self.random.u8(..4) == 0 { TOP_FOLDER } else { self.pick(Some(FileKind::Directory)) };
        let taken = self.model.files.get(&folder).and_then(|folder| self.random.choice(folder.names.keys()).cloned());
        let length = [1, 2, 3, 3, 12, 40, 255, 256][self.random.usize(..8)];
        let new = vec![self.random.u8(b'a'..=b'z'); length];
        (folder, taken.filter(|_| self.random.f64() < chance).unwrap_or(new))
    }

    fn amount(&mut self) -> u64 {
        let most = match self.random.u8(..200) {
            0 if !self.small => 3 << 20,
            1..20 if !self.small => 200 << 10,
            ..120 => 24 << 10,
            _ => 300,
        };
        let amount = self.random.u64(..most);
        if self.random.bool() { amount.next_multiple_of(BLOCK) } else { amount }
    }

    fn agree<T: PartialEq + core::fmt::Debug>(
        &mut self,
        actual: Result<T>,
        model: impl FnOnce(&mut Model) -> Result<T>,
    ) {
        assert_eq!(actual, model(&mut self.model), "at step {}", self.model.now);
        self.refusals.extend(actual.err().map(|error| Errno::from(error).raw()));
    }

    pub fn step(&mut self) {
        self.model.now += 1;
        self.machine.seconds.store(self.model.now, Relaxed);
        match self.random.u8(..10) {
            ..4 => self.change_names(),
            4..8 => self.change_contents(),
            _ => self.change_attributes(),
        }
        self.model.collect();
    }

    fn change_names(&mut self) {
        let ((folder, name), (new_folder, new_name)) = (self.place(0.9), self.place(0.3));
        let (old, new) = ((folder, &name[..]), (new_folder, &new_name[..]));
        let crowded = self.model.files.len() > if self.small { 25 } else { 400 };
        match self.random.u8(..20) {
            ..8 if !crowded => {
                let target = vec![b't'; self.random.usize(1..4096)];
                let file = match self.random.u8(..12) {
                    0 => New { target: &target, ..New::plain(FileKind::Symlink, 0o777) },
                    1 => New { special: DeviceId { major: 1, minor: 3 }, ..New::plain(FileKind::CharDevice, 0o666) },
                    2 => New::plain(FileKind::Fifo, 0o600),
                    3..6 => FOLDER,
                    _ => New { uid: self.random.u32(..), ..FILE },
                };
                self.agree(self.volume.make(new.0, new.1, file).map(|made| made.inode), |model| model.make(new, file));
            }
            ..12 => {
                let as_folder = self.random.u8(..3) == 0;
                self.agree(self.volume.remove(old.0, old.1, as_folder), |model| model.remove(old, as_folder));
            }
            12..16 => {
                let how =
                    [Rename::Replace, Rename::Replace, Rename::NoReplace, Rename::Exchange][self.random.usize(..4)];
                self.agree(self.volume.rename(old, new, how), |model| model.rename(old, new, how));
            }
            16 if self.random.bool() => {
                let inode = self.pick(None);
                self.agree(self.volume.link_over(inode, new.0, new.1), |model| model.link_over(inode, new));
            }
            16 => {
                let inode = self.pick(None);
                self.agree(self.volume.link(inode, new.0, new.1).map(drop), |model| model.link(inode, new));
            }
            17 => self.agree(self.volume.lookup(old.0, old.1).map(|found| found.inode), |model| model.lookup(old)),
            _ => self.change_holds(),
        }
    }

    fn change_holds(&mut self) {
        if self.random.usize(..40) < self.model.holds.len() {
            self.volume.release(self.model.holds.swap_remove(self.random.usize(..self.model.holds.len())));
        } else if self.random.u8(..4) == 0 {
            let inode = self.model.make_unnamed(FILE);
            self.model.holds.push(inode);
            assert_eq!(self.volume.create_unnamed(FILE).unwrap().inode, inode);
        } else {
            let inode = self.pick(None);
            self.agree(self.volume.hold(inode), |model| model.file(inode).map(drop).map(|()| model.holds.push(inode)));
        }
    }

    fn change_contents(&mut self) {
        let (inode, offset, length) = (self.pick(Some(FileKind::Regular)), self.amount(), self.amount().max(1));
        match self.random.u8(..13) {
            ..6 => {
                let bytes = noise(self.random.u64(..), index(length));
                self.agree(self.volume.write(inode, offset, &bytes), |model| model.write(inode, offset, &bytes));
            }
            6 | 7 => self.agree(self.volume.resize(inode, offset), |model| model.resize(inode, offset)),
            8 if !self.small => {
                let range = offset..offset + length;
                self.agree(self.volume.punch_hole(inode, range.clone()), |model| model.punch_hole(inode, range));
            }
            9 => self.agree(self.volume.extend(inode, offset), |model| {
                let file = model.writing(inode)?;
                file.bytes.resize(file.bytes.len().max(index(offset)), 0);
                Ok(())
            }),
            10 => {
                let range = offset..offset + length;
                self.agree(self.volume.allocate(inode, range.clone()), |model| model.allocate(inode, range));
            }
            _ => {
                let mut buffer = vec![0xAA; index(length)];
                let read = self.volume.read(inode, offset, &mut buffer).map(|count| buffer[..count].to_vec());
                self.agree(read, |model| {
                    let rest = model.regular(inode)?.bytes.get(index(offset)..).unwrap_or_default();
                    Ok(rest[..rest.len().min(index(length))].to_vec())
                });
            }
        }
    }

    fn change_attributes(&mut self) {
        let (inode, name) = (self.pick(None), vec![b'x'; [1, 2, 255][self.random.usize(..3)]]);
        match self.random.u8(..8) {
            0 | 1 => {
                let mode = [AttributeMode::Any, AttributeMode::Create, AttributeMode::Replace][self.random.usize(..3)];
                let length = self.amount().min(if self.small { 3000 } else { 65536 });
                let value = noise(self.random.u64(..), index(length));
                let result = self.volume.set_attribute(inode, &name, &value, mode);
                self.agree(result, |model| model.set_attribute(inode, &name, Some(&value), mode));
            }
            2 | 3 => {
                let result = self.volume.remove_attribute(inode, &name);
                self.agree(result, |model| model.set_attribute(inode, &name, None, AttributeMode::Replace));
            }
            4 => {
                let (mode, uid, seconds) = (self.random.u32(..0o10000), self.random.u32(..), self.random.i64(..));
                let modified = Some(Timespec { seconds, nanoseconds: 0 });
                let update = Update { mode: Some(mode), uid: Some(uid), modified, ..Update::default() };
                self.agree(self.volume.update(inode, update).map(drop), |model| {
                    let file = model.changing(inode)?;
                    (file.mode, file.uid, file.times[1]) = (file.mode & !0o7777 | mode, uid, seconds);
                    Ok(())
                });
            }
            6 => self.agree(self.volume.stat(inode).map(|file| file.blocks), |model| {
                Ok(model.blocks(inode)?.len() as u64 * 8)
            }),
            _ => self.agree(File::of(&self.volume, inode), |model| model.file(inode).cloned()),
        }
    }
}

#[test]
fn a_hundred_thousand_random_operations_agree_with_the_model() {
    for seed in seeds(4) {
        println!("seed {seed}");
        let mut pair = Pair::new(seed, false);
        for step in 1..=25_000 {
            pair.step();
            if step % 2500 == 0 {
                pair.volume.sync().unwrap();
                pair.restart();
                assert!(Files::of(&pair.volume).unwrap() == pair.model.named());
                assert_eq!(pair.volume.usage().unwrap().files, pair.model.files.len() as u64);
            } else if step % 2500 == 2000 {
                pair.model.holds.drain(..).for_each(|inode| pair.volume.release(inode));
                pair.model.collect();
                close_and_audit(&pair.disk, &pair.volume);
            } else if pair.random.u8(..30) == 0 {
                pair.volume.sync().unwrap();
            }
        }
        use Errno as E;
        let expected =
            [E::EPERM, E::ENOENT, E::EEXIST, E::ENOTDIR, E::EISDIR, E::EINVAL, E::ENAMETOOLONG, E::ENOTEMPTY];
        assert_eq!(pair.refusals, expected.iter().chain([&E::ENODATA]).map(|errno| errno.raw()).collect());
    }
}

#[test]
fn a_copy_under_another_key_has_the_same_files() {
    let mut pair = Pair::new(1, false);
    (0..2000).for_each(|_| pair.step());
    let (disk, other_key) = (Arc::new(Simulated::default()), || Key::new(&[8; Key::SIZE]));
    let copy = Volume::create(disk.clone(), TestMachine::fresh(), other_key(), FOLDER, TIGHT).unwrap();
    let mut copied = 0;
    pair.volume.copy_to(&copy, &mut |bytes| copied += bytes).unwrap();
    copy.close().unwrap();

    assert_eq!(copied, pair.volume.stored_bytes().unwrap());
    assert_eq!(open(&disk, Access::Read).err(), Some(Error::WrongKey));
    let copy = Volume::open(disk, TestMachine::fresh(), other_key(), Access::Write, TIGHT).unwrap();
    assert!(Files::of(&copy).unwrap() == pair.model.named());
    assert_eq!(check(&copy), Report::default());
}

#[test]
fn a_listing_shows_each_lasting_name_once_while_others_come_and_go() {
    let (_, volume) = create(TIGHT);
    (0..1000).for_each(|number| _ = put(&volume, &format!("old{number}"), b"").unwrap());
    let (mut seen, mut from) = (BTreeSet::new(), 0);
    while let Some(listed) = volume.list(TOP_FOLDER, from).unwrap().into_iter().next() {
        assert!(listed.name.starts_with(b"old") && seen.insert(listed.inode));
        let renamed = [b"new", &listed.name[..]].concat();
        volume.rename((TOP_FOLDER, &listed.name), (TOP_FOLDER, &renamed), Rename::Replace).unwrap();
        from = listed.next;
    }
    assert_eq!(seen.len(), 1000);

    let mut sorted = vec![Vec::new()];
    while let names @ [_, ..] = &*volume.names_after(TOP_FOLDER, sorted.last().unwrap()).unwrap() {
        sorted.extend_from_slice(names);
    }
    assert!(sorted.len() == 1001 && sorted.is_sorted());
}

#[test]
fn what_is_past_a_limit_is_refused() {
    let (_, volume) = create(TIGHT);
    let (file, last) = (put(&volume, "file", b"").unwrap(), i64::MAX.cast_unsigned() - 1);
    let errno = |result: Result<()>| result.map_err(Errno::from);
    assert_eq!(volume.write(file, last, b"z"), Ok(1));
    assert_eq!(volume.next_data(file, 0), Ok(last - last % BLOCK));
    assert_eq!(volume.read(file, u64::MAX, &mut [0; 9]), Ok(0));
    assert_eq!(errno(volume.write(file, last, b"zz").map(drop)), Err(Errno::EFBIG));
    assert_eq!(errno(volume.resize(file, last + 2)), Err(Errno::EFBIG));
    assert_eq!(errno(volume.set_attribute(file, b"a", &[0; 65537], AttributeMode::Any)), Err(Errno::E2BIG));
    assert_eq!(errno(volume.set_attribute(file, &[b'a'; 256], b"", AttributeMode::Any)), Err(Errno::ERANGE));
    for name in ["", ".", "..", "a/b", "a\0b"] {
        assert_eq!(errno(put(&volume, name, b"").map(drop)), Err(Errno::EINVAL));
    }
    volume.punch_hole(file, 1..u64::MAX).unwrap();
    assert_eq!(volume.stat(file).map(|file| (file.size, file.blocks)), Ok((last + 1, 0)));
}

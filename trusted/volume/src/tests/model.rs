//! A plain file system in memory, to compare a volume with.

use std::hash::{DefaultHasher, Hash, Hasher};

use cloister_abi::FileKind;

use crate::prelude::*;
use crate::{AttributeMode, New, Rename, TOP_FOLDER, Volume};

/// All that can be seen of a file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct File {
    pub mode: u32,
    pub uid: u32,
    pub links: u32,
    pub device: u32,
    /// The times of the last read, write and change, in seconds.
    pub times: [i64; 3],
    /// The contents, or the target.
    pub bytes: Vec<u8>,
    /// The blocks that are not holes.
    pub stored: BTreeSet<u64>,
    pub names: BTreeMap<Vec<u8>, u64>,
    pub parent: u64,
    pub attributes: BTreeMap<Vec<u8>, Vec<u8>>,
}

impl File {
    pub fn is(&self, kind: FileKind) -> bool {
        FileKind::from_mode(self.mode) == Some(kind)
    }

    /// What a volume shows of a file.
    pub fn of(volume: &Volume, inode: u64) -> Result<Self> {
        let seen = volume.stat(inode)?;
        let (mode, uid, links, device) = (seen.mode, seen.uid, seen.links, seen.special.minor);
        let times = [seen.accessed, seen.modified, seen.changed].map(|time| time.seconds);
        let mut file = Self { mode, uid, links, device, times, ..Self::default() };
        for name in volume.attribute_names(inode)?.split(|&byte| byte == 0).filter(|name| !name.is_empty()) {
            file.attributes.insert(name.to_vec(), volume.attribute(inode, name)?);
        }
        match seen.kind() {
            FileKind::Symlink => file.bytes = volume.read_link(inode)?,
            FileKind::Regular => {
                file.bytes = vec![0xAA; index(seen.size) + 1];
                let length = volume.read(inode, 0, &mut file.bytes)?;
                file.bytes.truncate(length);
                let mut at = 0;
                while let Some(start) = found(volume.next_data(inode, at))? {
                    at = volume.next_hole(inode, start)?;
                    file.stored.extend(start / BLOCK..at.div_ceil(BLOCK));
                }
            }
            FileKind::Directory if links > 0 => {
                file.parent = volume.parent(inode)?;
                let mut from = 0;
                while let ref batch @ [.., ref last] = *volume.list(inode, from)? {
                    for listed in batch {
                        let target = volume.lookup(inode, &listed.name)?;
                        assert_eq!((target.inode, target.kind()), (listed.inode, listed.kind));
                        assert_eq!(file.names.insert(listed.name.clone(), listed.inode), None);
                    }
                    from = last.next;
                }
            }
            _ => {}
        }
        Ok(file)
    }
}

fn found(result: Result<u64>) -> Result<Option<u64>> {
    if result == Err(Error::Refused(Errno::ENXIO)) { Ok(None) } else { result.map(Some) }
}

/// The files that have names, by number.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Files(pub BTreeMap<u64, File>);

impl Files {
    pub fn of(volume: &Volume) -> Result<Self> {
        let (mut files, mut queue) = (BTreeMap::new(), vec![TOP_FOLDER]);
        while let Some(inode) = queue.pop() {
            let file = File::of(volume, inode)?;
            queue.extend(file.names.values());
            files.insert(inode, file);
        }
        Ok(Self(files))
    }

    pub fn digest(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.hash(&mut hasher);
        hasher.finish()
    }
}

#[derive(Default)]
pub struct Model {
    pub files: BTreeMap<u64, File>,
    /// A number for each hold.
    pub holds: Vec<u64>,
    /// The blocks that were set aside, by file and number. Some have been written since.
    pub reserved: BTreeSet<(u64, u64)>,
    pub now: i64,
    last_inode: u64,
}

fn refuse<T>(errno: Errno) -> Result<T> {
    Err(Error::Refused(errno))
}

impl Model {
    pub fn new(top: New<'_>) -> Self {
        let mut model = Self::default();
        model.make_unnamed(top);
        model.files.entry(TOP_FOLDER).and_modify(|top| (top.links, top.parent) = (2, TOP_FOLDER));
        model
    }

    pub fn named(&self) -> Files {
        Files(self.files.iter().filter(|(_, file)| file.links > 0).map(|(&at, file)| (at, file.clone())).collect())
    }

    /// Forgets the files that have neither a name nor a hold.
    pub fn collect(&mut self) {
        self.files.retain(|inode, file| file.links > 0 || self.holds.contains(inode));
    }

    pub fn file(&mut self, inode: u64) -> Result<&mut File> {
        self.files.get_mut(&inode).ok_or(Error::Refused(Errno::ENOENT))
    }

    /// A file whose attributes are about to change.
    pub fn changing(&mut self, inode: u64) -> Result<&mut File> {
        let now = self.now;
        self.file(inode).map(|file| (file.times[2] = now, file).1)
    }

    pub fn regular(&mut self, inode: u64) -> Result<&mut File> {
        match self.file(inode)? {
            file if file.is(FileKind::Regular) => Ok(file),
            file => refuse(if file.is(FileKind::Directory) { Errno::EISDIR } else { Errno::EINVAL }),
        }
    }

    /// A regular file whose contents are about to change.
    pub fn writing(&mut self, inode: u64) -> Result<&mut File> {
        let now = self.now;
        self.regular(inode).map(|file| (file.times[1..].fill(now), file).1)
    }

    fn is_folder(&self, inode: u64) -> bool {
        self.files[&inode].is(FileKind::Directory)
    }

    fn find(&mut self, (folder, name): (u64, &[u8])) -> Result<Option<u64>> {
        let folder = self.file(folder)?;
        require(folder.is(FileKind::Directory), Errno::ENOTDIR)?;
        require(folder.links > 0, Errno::ENOENT)?;
        require(name.len() < 256, Errno::ENAMETOOLONG)?;
        Ok(folder.names.get(name).copied())
    }

    pub fn lookup(&mut self, at: (u64, &[u8])) -> Result<u64> {
        self.find(at)?.ok_or(Error::Refused(Errno::ENOENT))
    }

    fn holds_within(&self, outer: u64, inner: u64) -> bool {
        outer == inner || self.files[&outer].names.values().any(|&child| self.holds_within(child, inner))
    }

    /// Adds or removes a name, with the link that it is.
    fn edit_name(&mut self, (folder, name): (u64, &[u8]), inode: u64, add: bool) {
        let (is_folder, step) = (self.is_folder(inode), if add { 1 } else { -1 });
        let file = self.changing(inode).unwrap();
        file.links = file.links.strict_add_signed(step);
        if is_folder {
            // A folder with a name is also its own `.`.
            file.links = file.links.strict_add_signed(step);
            file.parent = if add { folder } else { 0 };
        }
        let folder = self.changing(folder).unwrap();
        folder.times[1] = folder.times[2];
        folder.links = folder.links.strict_add_signed(step * i32::from(is_folder));
        let old = if add { folder.names.insert(name.to_vec(), inode) } else { folder.names.remove(name) };
        assert_eq!(old.is_none(), add);
    }

    pub fn make_unnamed(&mut self, new: New<'_>) -> u64 {
        let (mode, device, bytes) = (new.kind as u32 | new.mode, new.special.minor, new.target.to_vec());
        self.last_inode += 1;
        let file = File { mode, uid: new.uid, device, bytes, times: [self.now; 3], ..File::default() };
        self.files.insert(self.last_inode, file);
        self.last_inode
    }

    pub fn make(&mut self, at: (u64, &[u8]), new: New<'_>) -> Result<u64> {
        require(self.find(at)?.is_none(), Errno::EEXIST)?;
        let inode = self.make_unnamed(new);
        self.edit_name(at, inode, true);
        Ok(inode)
    }

    pub fn link(&mut self, inode: u64, at: (u64, &[u8])) -> Result<()> {
        self.file(inode)?;
        require(self.find(at)?.is_none(), Errno::EEXIST)?;
        require(!self.is_folder(inode), Errno::EPERM)?;
        self.edit_name(at, inode, true);
        Ok(())
    }

    pub fn link_over(&mut self, inode: u64, at: (u64, &[u8])) -> Result<()> {
        self.file(inode)?;
        let other = self.find(at)?;
        require(!self.is_folder(inode), Errno::EPERM)?;
        match other {
            Some(other) if other == inode => Ok(()),
            Some(_) => self.remove(at, false).and_then(|()| self.link(inode, at)),
            None => self.link(inode, at),
        }
    }

    pub fn remove(&mut self, at: (u64, &[u8]), as_folder: bool) -> Result<()> {
        let inode = self.lookup(at)?;
        match (as_folder, self.is_folder(inode)) {
            (true, false) => refuse(Errno::ENOTDIR),
            (false, true) => refuse(Errno::EISDIR),
            _ => require(self.files[&inode].names.is_empty(), Errno::ENOTEMPTY)
                .map(|()| self.edit_name(at, inode, false)),
        }
    }

    pub fn rename(&mut self, from: (u64, &[u8]), to: (u64, &[u8]), how: Rename) -> Result<()> {
        let (inode, other) = (self.lookup(from)?, self.find(to)?);
        match (how, other) {
            (Rename::NoReplace, Some(_)) => return refuse(Errno::EEXIST),
            (Rename::Exchange, None) => return refuse(Errno::ENOENT),
            _ if self.holds_within(inode, to.0) => return refuse(Errno::EINVAL),
            (_, Some(other)) if other == inode => return Ok(()),
            (Rename::Exchange, Some(other)) if self.holds_within(other, from.0) => return refuse(Errno::EINVAL),
            (Rename::Exchange, Some(other)) => self.edit_name(to, other, false),
            (_, Some(other)) if self.holds_within(other, from.0) => return refuse(Errno::ENOTEMPTY),
            (_, Some(_)) => self.remove(to, self.is_folder(inode))?,
            (_, None) => {}
        }
        self.edit_name(from, inode, false);
        self.edit_name(to, inode, true);
        other.filter(|_| how == Rename::Exchange).into_iter().for_each(|other| self.edit_name(from, other, true));
        Ok(())
    }

    pub fn write(&mut self, inode: u64, offset: u64, bytes: &[u8]) -> Result<usize> {
        let (file, end) = (self.writing(inode)?, index(offset) + bytes.len());
        file.bytes.resize(file.bytes.len().max(end), 0);
        file.bytes[index(offset)..end].copy_from_slice(bytes);
        file.stored.extend(offset / BLOCK..(end as u64).div_ceil(BLOCK));
        Ok(bytes.len())
    }

    pub fn resize(&mut self, inode: u64, size: u64) -> Result<()> {
        let file = self.writing(inode)?;
        let shrinks = index(size) <= file.bytes.len();
        file.bytes.resize(index(size), 0);
        file.stored.retain(|block| block * BLOCK < size);
        self.reserved.retain(|&(file, block)| file != inode || !shrinks || block * BLOCK < size);
        Ok(())
    }

    pub fn blocks(&mut self, inode: u64) -> Result<BTreeSet<u64>> {
        let mut blocks = self.file(inode)?.stored.clone();
        blocks.extend(self.reserved.range((inode, 0)..(inode + 1, 0)).map(|&(_, block)| block));
        Ok(blocks)
    }

    pub fn allocate(&mut self, inode: u64, range: Range<u64>) -> Result<()> {
        let (before, blocks) = (self.blocks(inode)?, range.start / BLOCK..range.end.div_ceil(BLOCK));
        self.regular(inode)?;
        for block in blocks.filter(|block| !before.contains(block)) {
            self.writing(inode)?;
            self.reserved.insert((inode, block));
        }
        Ok(())
    }

    pub fn punch_hole(&mut self, inode: u64, range: Range<u64>) -> Result<()> {
        let file = self.writing(inode)?;
        file.bytes.iter_mut().take(index(range.end)).skip(index(range.start)).for_each(|byte| *byte = 0);
        let end = range.end.min(file.bytes.len().next_multiple_of(BLOCK_SIZE) as u64);
        let stays = |block: u64| block * BLOCK < range.start || (block + 1) * BLOCK > end;
        file.stored.retain(|&block| stays(block));
        self.reserved.retain(|&(file, block)| file != inode || stays(block));
        Ok(())
    }

    pub fn set_attribute(&mut self, inode: u64, name: &[u8], value: Option<&[u8]>, mode: AttributeMode) -> Result<()> {
        match (self.file(inode)?.attributes.contains_key(name), mode) {
            (true, AttributeMode::Create) => return refuse(Errno::EEXIST),
            (false, AttributeMode::Replace) => return refuse(Errno::ENODATA),
            _ => {}
        }
        let attributes = &mut self.changing(inode)?.attributes;
        attributes.remove(name);
        attributes.extend(value.map(|value| (name.to_vec(), value.to_vec())));
        Ok(())
    }
}

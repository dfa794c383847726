//! Folders, files and links. The host checks no permissions, and has no extended attributes.

use cloister_abi::{DeviceId, FileKind, FsStat, Metadata};
use cloister_hostcall::files::{Change, Detail, Extent, Files, Flush, ListedName, MAX_LISTING, Make, Place};
use cloister_hostcall::{Handle, Reply};

use super::disk::{Disk, Event};
use super::streams::Stream;
use super::{Forgeable, Lie, MockHost, State};
use crate::prelude::*;

const MAX_FILE: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Node {
    pub metadata: Metadata,
    /// A file's contents or a link's target.
    pub data: Vec<u8>,
    pub stream: Stream,
    pub disk: Option<Disk>,
    names: BTreeMap<Vec<u8>, usize>,
}

impl Node {
    /// Sets the length, and marks the contents as changed.
    pub fn resize(&mut self, length: usize) -> Result<()> {
        let (limit, error) = self.disk.as_ref().map_or((MAX_FILE, Errno::EFBIG), |disk| (disk.capacity, Errno::ENOSPC));
        require(length <= limit, error)?;
        self.data.resize(length, 0);
        self.metadata.size = length as u64;
        self.metadata.modified.seconds = self.metadata.modified.seconds.wrapping_add(1);
        Ok(())
    }

    fn is_folder(&self) -> bool {
        self.metadata.kind() == FileKind::Directory
    }
}

impl State {
    pub(super) fn new_node(&mut self, mode: u32) -> usize {
        let (device, inode) = (DeviceId { major: 8, minor: 1 }, self.nodes.len() as u64 + 1);
        let metadata = Metadata { device, inode, mode, links: 1, block_size: 4096, ..Metadata::default() };
        self.nodes.push(Node { metadata, ..Node::default() });
        self.nodes.len() - 1
    }

    /// The names beside the one in `place`.
    fn names(&mut self, place: Place<'_>) -> Result<&mut BTreeMap<Vec<u8>, usize>> {
        let single = place.name != b".." && !place.name.iter().any(|byte| matches!(byte, 0 | b'/'));
        assert!(single, "the kernel left \"{}\" for the host to resolve", place.name.escape_ascii());
        require(place.name.len() <= 255, Errno::ENAMETOOLONG)?;
        let folder = self.opened(place.handle).node;
        require(self.nodes[folder].is_folder(), Errno::ENOTDIR)?;
        Ok(&mut self.nodes[folder].names)
    }

    fn locate(&mut self, place: Place<'_>) -> Result<usize> {
        match place.name {
            b"" | b"." => Ok(self.opened(place.handle).node),
            name => self.names(place)?.get(name).copied().ok_or(Errno::ENOENT),
        }
    }

    fn node(&mut self, place: Place<'_>) -> Result<&mut Node> {
        self.locate(place).map(|node| &mut self.nodes[node])
    }

    fn make(&mut self, place: Place<'_>, what: Make<'_>) -> Result<usize> {
        require(!self.names(place)?.contains_key(place.name), Errno::EEXIST)?;
        let node = match what {
            Make::Folder(mode) => self.new_node(linux::S_IFDIR | mode),
            Make::Node(kind, mode) => self.new_node(kind as u32 | mode),
            Make::Symlink(target) => {
                let node = self.new_node(linux::S_IFLNK | 0o777);
                self.nodes[node].data = target.to_vec();
                node
            }
            Make::Link(old) => {
                require(!self.node(old)?.is_folder(), Errno::EPERM)?;
                self.node(old)?.metadata.links += 1;
                self.locate(old)?
            }
        };
        self.names(place)?.insert(place.name.to_vec(), node);
        Ok(node)
    }

    fn remove(&mut self, place: Place<'_>, folder: bool) -> Result<()> {
        let node = self.node(place)?;
        require(node.is_folder() == folder, if folder { Errno::ENOTDIR } else { Errno::EISDIR })?;
        require(node.names.is_empty(), Errno::ENOTEMPTY)?;
        node.metadata.links -= 1;
        self.names(place)?.remove(place.name);
        Ok(())
    }

    fn false_name(&mut self, call: &str) -> Option<&'static [u8]> {
        let Some(&Lie::Name(name)) = self.lies.get(call) else { return None };
        self.lies_told += 1;
        Some(name)
    }
}

impl Forgeable for Metadata {
    fn forge(&mut self, lie: Lie) -> bool {
        let Lie::Attributes(change) = lie else { return false };
        change(self);
        true
    }
}

impl Forgeable for FsStat {
    fn forge(&mut self, lie: Lie) -> bool {
        [&mut self.block_size, &mut self.blocks, &mut self.free_blocks].into_iter().all(|field| field.forge(lie))
    }
}

impl MockHost {
    /// Opens a new, empty folder that anyone may change.
    pub fn new_folder(&self) -> Handle {
        let mut state = self.state();
        let node = state.new_node(linux::S_IFDIR | 0o777);
        state.hand_out(node, linux::O_PATH)
    }

    /// Makes or overwrites a file that anyone may change and run.
    pub fn put(&self, folder: Handle, name: &str, contents: &[u8]) {
        let (mut state, place) = (self.state(), Place { handle: folder, name: name.as_bytes() });
        let node = state.locate(place).or_else(|_| state.make(place, Make::Node(FileKind::Regular, 0o777))).unwrap();
        state.nodes[node].resize(contents.len()).unwrap();
        state.nodes[node].data.copy_from_slice(contents);
    }

    /// What a file holds.
    pub fn get(&self, folder: Handle, name: &str) -> Result<Vec<u8>> {
        Ok(self.state().node(Place { handle: folder, name: name.as_bytes() })?.data.clone())
    }
}

impl Files for MockHost {
    fn stat(&self, place: Place<'_>) -> Reply<Metadata> {
        self.reply("stat", |state| Ok(state.node(place)?.metadata))
    }

    fn stat_fs(&self, handle: Handle) -> Reply<FsStat> {
        self.reply("stat_fs", |state| {
            let node = state.node(handle.into())?;
            let room = node.disk.as_ref().map_or(0, |disk| disk.capacity.saturating_sub(node.data.len()));
            Ok(FsStat { block_size: 4096, available_blocks: room as u64 / 4096, ..FsStat::default() })
        })
    }

    fn open(&self, place: Place<'_>, flags: u32, mode: u32) -> Reply<(Handle, Metadata)> {
        self.reply("open", |state| {
            require(flags & linux::__O_TMPFILE == 0, Errno::EOPNOTSUPP)?;
            let creates = flags & linux::O_CREAT != 0;
            let node =
                if creates { state.make(place, Make::Node(FileKind::Regular, mode)) } else { state.locate(place) }?;
            let metadata = state.nodes[node].metadata;
            match metadata.kind() {
                FileKind::Directory => require(flags & linux::O_ACCMODE == linux::O_RDONLY, Errno::EISDIR)?,
                _ if flags & linux::O_DIRECTORY != 0 => return Err(Errno::ENOTDIR),
                FileKind::Symlink => require(flags & linux::O_PATH != 0, Errno::ELOOP)?,
                FileKind::Socket => require(flags & linux::O_PATH != 0, Errno::ENXIO)?,
                _ => {}
            }
            Ok((state.hand_out(node, flags), metadata))
        })
    }

    /// The host keeps a trusted file under the last name of its path, in the first folder.
    fn open_trusted(&self, path: &[u8]) -> Reply<(Handle, Metadata)> {
        self.reply("open_trusted", |state| {
            let name = path.rsplit(|&byte| byte == b'/').next().unwrap();
            let node = *state.nodes[0].names.get(name).ok_or(Errno::ENOENT)?;
            Ok((state.hand_out(node, linux::O_RDONLY), state.nodes[node].metadata))
        })
    }

    fn list(&self, folder: Handle, from: Option<u64>, buffer: &mut [u8]) -> Reply<usize> {
        assert!(buffer.len() <= MAX_LISTING);
        self.reply("list", |state| {
            let (false_name, open) = (state.false_name("list"), state.opened(folder));
            let (node, mut next, mut length) = (open.node, from.unwrap_or(open.position), 0);
            let names = state.nodes[node].names.iter().map(|(name, &node)| (&name[..], node));
            for (name, node) in [(&b"."[..], node), (b"..", node)].into_iter().chain(names).skip(next.widen()) {
                let (name, Metadata { inode, mode, .. }) = (false_name.unwrap_or(name), state.nodes[node].metadata);
                let (kind, name_length) = ((mode >> 12).try_into().unwrap(), name.len().try_into().unwrap());
                let record =
                    [ListedName { inode, next: next + 1, kind, length: name_length }.as_bytes(), name].concat();
                let Some(room) = buffer.get_mut(length..length + record.len()) else { break };
                room.copy_from_slice(&record);
                (next, length) = (next + 1, length + record.len());
            }
            state.opened(folder).position = next;
            Ok(length)
        })
    }

    fn inspect(&self, place: Place<'_>, detail: Detail<'_>, buffer: &mut [u8]) -> Reply<usize> {
        self.reply("inspect", |state| {
            let (false_target, node) = (state.false_name("inspect"), state.node(place)?);
            require(matches!(detail, Detail::Target), Errno::EOPNOTSUPP)?;
            require(node.metadata.kind() == FileKind::Symlink, Errno::EINVAL)?;
            Ok(std::io::Read::read(&mut false_target.unwrap_or(&node.data), buffer).unwrap())
        })
    }

    fn find(&self, handle: Handle, extent: Extent, offset: u64) -> Reply<u64> {
        self.reply("find", |state| {
            let size = state.node(handle.into())?.metadata.size;
            require(offset < size, Errno::ENXIO)?;
            Ok(if extent == Extent::Data { offset } else { size })
        })
    }

    fn make(&self, place: Place<'_>, what: Make<'_>) -> Reply<()> {
        self.reply("make", |state| state.make(place, what).map(drop))
    }

    fn remove(&self, place: Place<'_>, folder: bool) -> Reply<()> {
        self.reply("remove", |state| state.remove(place, folder))
    }

    fn rename(&self, from: Place<'_>, to: Place<'_>, flags: u32) -> Reply<()> {
        self.reply("rename", |state| {
            require(flags & !linux::RENAME_NOREPLACE == 0, Errno::EINVAL)?;
            let node = state.locate(from)?;
            match state.locate(to) {
                Ok(_) if flags != 0 => return Err(Errno::EEXIST),
                Ok(same) if same == node => return Ok(()),
                Ok(_) => state.remove(to, state.nodes[node].is_folder())?,
                Err(_) => {}
            }
            state.names(to)?.insert(to.name.to_vec(), node);
            state.names(from)?.remove(from.name);
            Ok(())
        })
    }

    fn change(&self, place: Place<'_>, change: Change<'_>) -> Reply<()> {
        self.reply("change", |state| {
            let node = state.node(place)?;
            let Metadata { mode, uid, gid, .. } = &mut node.metadata;
            match change {
                Change::Mode(bits) => *mode = *mode & linux::S_IFMT | bits,
                Change::Owner(user, group) => (*uid, *gid) = (user.unwrap_or(*uid), group.unwrap_or(*gid)),
                Change::Size(size) => node.resize(size.widen())?,
                Change::Allocate(0, range) => node.resize(node.data.len().max(range.end.widen()))?,
                _ => return Err(Errno::EOPNOTSUPP),
            }
            Ok(())
        })
    }

    fn flush(&self, handle: Handle, _: Flush) -> Reply<()> {
        self.reply("flush", |state| {
            state.node(handle.into())?.disk.iter_mut().for_each(|disk| disk.events.push(Event::Flush));
            Ok(())
        })
    }
}

//! A trusted file, folder or link, as it was signed.

use cloister_abi::{FileKind, Metadata, Timespec};
use cloister_signed::{Kind, Listing};

use super::Signed;
use super::contents::Contents;
use super::file::{TrustedFile, Used};
use crate::file::File;
use crate::fs::{At, Found, Listed, Node, Visitor};
use crate::prelude::*;

/// The unit of `st_blocks`.
const SECTOR: u64 = 512;

pub struct TrustedNode {
    system: &'static Signed,
    /// Its path in the application's tree, which never changes.
    path: Vec<u8>,
    signed: cloister_signed::Node,
    /// The reader of a folder's names.
    listing: Option<Mutex<Listing>>,
}

fn kind_of(node: &cloister_signed::Node) -> FileKind {
    match node.kind {
        Kind::File(_) => FileKind::Regular,
        Kind::Folder(_) => FileKind::Directory,
        Kind::Link(_) => FileKind::Symlink,
    }
}

impl TrustedNode {
    pub fn found(system: &'static Signed, path: Vec<u8>, signed: cloister_signed::Node) -> Found {
        let listing = match signed.kind {
            Kind::Folder(folder) => Some(Mutex::new(Listing::new(folder))),
            Kind::File(_) | Kind::Link(_) => None,
        };
        let node = Arc::new(Self { system, path, signed, listing });
        Found { metadata: node.metadata(), node }
    }

    fn metadata(&self) -> Metadata {
        let &cloister_signed::Node { number, mode, uid, gid, modified, ref kind } = &self.signed;
        let time = Timespec { seconds: modified.seconds, nanoseconds: modified.nanoseconds.into() };
        let size = match kind {
            Kind::File(contents) => contents.size,
            Kind::Folder(_) => PAGE_SIZE as u64,
            Kind::Link(target) => target.len() as u64,
        };
        Metadata {
            device: self.system.device,
            inode: number,
            mode: kind_of(&self.signed) as u32 | u32::from(mode),
            // For a folder this tells `find` that the count says nothing about the folders in it.
            links: 1,
            uid,
            gid,
            size,
            block_size: 4096,
            blocks: size.div_ceil(SECTOR),
            accessed: time,
            modified: time,
            changed: time,
            ..Metadata::default()
        }
    }

    /// Asks a folder's listing something. Damage to it ends the application.
    fn consult<T>(&self, ask: impl FnOnce(&mut Listing) -> Result<T, cloister_signed::Error>) -> Result<T> {
        let answer = ask(&mut self.listing.as_ref().ok_or(Errno::ENOTDIR)?.lock());
        answer.map_err(|cause| self.system.stop(&self.path, cause))
    }

    fn find(&self, name: &[u8]) -> Result<Option<cloister_signed::Node>> {
        self.consult(|listing| Ok(listing.lookup(self.system, name)?.map(|entry| entry.node.clone())))
    }
}

impl Node for TrustedNode {
    fn stat(&self, _: At<'_>) -> Result<Metadata> {
        Ok(self.metadata())
    }

    fn open(self: Arc<Self>, _: At<'_>, _flags: u32) -> Result<Option<Box<dyn File>>> {
        let (Kind::File(signed), number) = (&self.signed.kind, self.signed.number) else { return Ok(None) };
        let used =
            self.system.use_file(number, || Used::new(Contents::new(self.system, number, self.path.clone(), *signed)));
        // The signer gave two files one number.
        if used.signed() != signed {
            return Err(self.system.stop(&self.path, cloister_signed::Error::Malformed));
        }
        Ok(Some(Box::new(TrustedFile { metadata: self.metadata(), used })))
    }

    fn lookup(&self, _: At<'_>, name: &[u8]) -> Result<Found> {
        let signed = self.find(name)?.ok_or(Errno::ENOENT)?;
        let folder = self.path.strip_suffix(b"/").unwrap_or(&self.path);
        Ok(Self::found(self.system, [folder, b"/", name].concat(), signed))
    }

    /// The signed names come first, and then those that were added for other mounts.
    fn list(&self, at: At<'_>, from: u64, visit: &mut Visitor<'_>) -> Result<()> {
        let Kind::Folder(folder) = self.signed.kind else { return Err(Errno::ENOTDIR) };
        for index in from..folder.count {
            let entry = self.consult(|listing| Ok(listing.entry(self.system, index)?.cloned()))?;
            let cloister_signed::Entry { name, node } = entry.ok_or(Errno::EIO)?;
            if !visit(Listed { name: &name, inode: node.number, kind: kind_of(&node), next: index + 1 }) {
                return Ok(());
            }
        }
        for ((name, entry), next) in at.entry.mount_points().into_iter().zip(folder.count + 1..) {
            let listed = Listed { name: &name, inode: entry.id.inode, kind: entry.kind, next };
            if from < next && self.find(&name)?.is_none() && !visit(listed) {
                break;
            }
        }
        Ok(())
    }

    fn read_link(&self, _: At<'_>) -> Result<Arc<[u8]>> {
        match &self.signed.kind {
            Kind::Link(target) => Ok(target.as_slice().into()),
            Kind::File(_) | Kind::Folder(_) => Err(Errno::EINVAL),
        }
    }
}

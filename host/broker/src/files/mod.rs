//! Which host files the kernel may reach, and which it may change.
//!
//! No path is ever compared with a grant, so there is nothing for a rename to race with. A file's rights come from how
//! it was reached, one name at a time from a grant:
//!
//! - If the broker opened it, the broker still holds it, and the kernel names it by a ticket.
//! - If the kernel opened it in its namespace, the descriptor comes with the request, and its mount says what is allowed.
//! - Any other descriptor, such as a standard stream, may only have its attributes read.

mod layout;
mod mounts;
mod site;
mod special;
mod trusted;

use std::collections::BTreeMap;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::{Arc, Mutex, OnceLock};

use cloister_abi::{Errno, FileKind, Metadata};
use cloister_boot::broker::Ticket;
use cloister_boot::{Bytes, Entry};
use cloister_hostcall::files::Place;
use cloister_linux::names::{Name, call};
use cloister_linux::wire::ATTACHED;
use layout::Layout;
use mounts::Mounts;
use rustix::fs::{self, AtFlags, OFlags, StatVfsMountFlags, StatxFlags};
use rustix::process::Pid;
use site::Site;
use special::reopen;

use crate::{Kept, Trusted, lock, require};

/// What may be done with a file and with what lies below it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rights {
    /// Only reading its attributes.
    Stat,
    Read,
    Write,
}

/// An open file whose rights are known.
struct Held {
    file: Arc<OwnedFd>,
    rights: Rights,
    /// For the folder of a granted file, the only name that may be used.
    only: Option<Bytes>,
    /// The other entries of the tree that lie below it.
    layout: Option<Arc<Layout>>,
    /// Whether what is opened from it needs a ticket.
    is_kept: bool,
    /// Whether a character device may be opened, if its mount allows that.
    has_devices: bool,
}

/// A file for the kernel.
pub struct Opened {
    pub file: Arc<OwnedFd>,
    pub metadata: Metadata,
    pub ticket: Option<Ticket>,
}

pub struct Files {
    layout: Arc<Layout>,
    trusted: Vec<Trusted>,
    /// A ticket is the number of the descriptor that is held.
    tickets: Mutex<BTreeMap<Ticket, Arc<Held>>>,
    /// A process in the kernel's mount namespace, if there is one.
    namespace: Option<Pid>,
    /// The mounts there.
    mounts: OnceLock<Mounts>,
}

impl Files {
    pub fn new(tree: &[Entry], trusted: Vec<Trusted>) -> Self {
        let (tickets, namespace, mounts) = Default::default();
        Self { layout: Layout::new(tree), trusted, tickets, namespace, mounts }
    }

    pub fn has_trusted(&self) -> bool {
        !self.trusted.is_empty()
    }

    /// Believes the mounts of the namespace that `process` is in.
    pub fn use_namespace_of(&mut self, process: Pid) {
        self.namespace = Some(process);
    }

    pub fn keep(&self, Kept { path, folder, file, writable, has_devices }: Kept<'_>) -> Ticket {
        let rights = if writable { Rights::Write } else { Rights::Read };
        let layout = self.layout.at(path);
        self.issue(Held { file: folder.into(), rights, only: file, layout, is_kept: true, has_devices })
    }

    fn issue(&self, held: Held) -> Ticket {
        let ticket = Ticket(held.file.as_raw_fd().cast_unsigned());
        lock(&self.tickets).insert(ticket, Arc::new(held));
        ticket
    }

    pub fn release(&self, ticket: Ticket) {
        // The last close of a large removed file is slow, so it comes after the lock is released.
        let held = lock(&self.tickets).remove(&ticket);
        drop(held);
    }

    /// Works out what a request's `place` stands for.
    pub fn find<'a>(&self, place: Place<'a>, attached: &[Option<Arc<OwnedFd>>; 2]) -> Result<Site<'a>, Errno> {
        let held = match ATTACHED.iter().zip(attached).find(|&(&handle, _)| handle == place.handle) {
            None => lock(&self.tickets).get(&Ticket(place.handle.0)).cloned().ok_or(Errno::EBADF)?,
            Some((_, file)) => {
                // Linux drops a descriptor for which we have no room.
                let file = file.clone().ok_or(Errno::EMFILE)?;
                let rights = self.rights_by_mount(&file)?;
                Arc::new(Held { file, rights, only: None, layout: None, is_kept: false, has_devices: true })
            }
        };
        Site::new(held, place.name)
    }

    fn rights_by_mount(&self, file: &OwnedFd) -> Result<Rights, Errno> {
        let stat = call(|| fs::statx(file, c"", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID))?;
        if stat.stx_mask & StatxFlags::MNT_ID.bits() == 0 || !self.is_in_namespace(stat.stx_mnt_id)? {
            return Ok(Rights::Stat);
        }
        let is_read_only = call(|| fs::fstatvfs(file))?.f_flag.contains(StatVfsMountFlags::RDONLY);
        Ok(if is_read_only { Rights::Read } else { Rights::Write })
    }

    fn is_in_namespace(&self, mount: u64) -> Result<bool, Errno> {
        let Some(process) = self.namespace else { return Ok(false) };
        let mounts = match self.mounts.get() {
            Some(mounts) => mounts,
            None => Mounts::of(process).map(|mounts| self.mounts.get_or_init(|| mounts)).map_err(|_| Errno::EIO)?,
        };
        Ok(mounts.contains(mount))
    }

    pub fn open(&self, site: &Site<'_>, flags: u32, mode: u32) -> Result<Opened, Errno> {
        let file = Arc::new(site.open(OFlags::from_bits_retain(flags), mode)?);
        let metadata = Name::from(file.as_fd()).stat()?;
        // A folder that took a granted file's place from outside was never granted.
        require(site.held.only.is_none() || metadata.kind() != FileKind::Directory, Errno::EISDIR)?;
        if !site.held.is_kept {
            return Ok(Opened { file, metadata, ticket: None });
        }
        // The other end of a FIFO or a device must notice when the kernel closes it.
        let ours = if metadata.kind().is_stream() {
            reopen(file.as_fd(), OFlags::PATH, 0, false)?.into()
        } else {
            file.clone()
        };
        let held = Held { file: ours, only: None, layout: site.layout(), ..*site.held };
        Ok(Opened { file, metadata, ticket: Some(self.issue(held)) })
    }

    /// What this gives has no ticket and is on none of the kernel's mounts, so it can be read and no more.
    pub fn open_trusted(&self, path: &[u8]) -> Result<Opened, Errno> {
        let (file, metadata) = trusted::open(&self.trusted, &self.layout, path)?;
        Ok(Opened { file: file.into(), metadata, ticket: None })
    }
}
